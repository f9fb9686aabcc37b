"""Validates data against its schema.

A compiled validator says whether it fits; the slower `jsonschema` says why not.
"""

from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

import jsonschema_rs

from reconciler.definitions.schemas import Schema, schema_of
from reconciler.model.diagnostics import FieldPath, Violation, field_label, nearest, quoted_key

if TYPE_CHECKING:
    from jsonschema import ValidationError

_TYPE_WORDS = {
    "string": "text",
    "integer": "a whole number",
    "boolean": "true or false",
    "array": "a list",
    "object": "a mapping",
}


class Validator:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self.accepts = jsonschema_rs.Draft202012Validator(schema).is_valid

    def problems(self, data: Any, field: FieldPath = ()) -> list[Violation]:
        if self.accepts(data):
            return []
        from jsonschema import Draft202012Validator

        errors = list(Draft202012Validator(self._schema).iter_errors(data))
        mistyped = {tuple(error.absolute_path) for error in errors if error.validator == "type"}
        found = [
            problem
            for error in errors
            if error.validator == "type" or tuple(error.absolute_path) not in mistyped
            for problem in _explain(error, (*field, *error.absolute_path))
        ]
        # Python's `$` lets a final line break through, so only the compiled validator sees that fault.
        return list(dict.fromkeys(found)) or [
            Violation(field, "a value ends with a line break", "write it on one line")
        ]


@cache
def validator_of(kind: str, key: str | None = None) -> Validator:
    return Validator(schema_of(kind) if key is None else schema_of(kind)["properties"][key])


def name_problem(kind: str, key: str, name: object) -> Violation | None:
    return next(iter(validator_of(kind, key).problems(name, (key,))), None)


def misspellings(mapping: dict[str, Any], schema: Schema) -> dict[str, str | None]:
    """Map each unknown key to the key that it was most likely meant to be."""
    known = schema.get("properties", {})
    return {key: nearest(key, known) for key in mapping if key not in known}


def _explain(error: "ValidationError", field: FieldPath) -> Iterator[Violation]:
    schema: Any = error.schema
    value: Any = error.instance
    limit: Any = error.validator_value
    it = field_label(field)
    match error.validator:
        case "additionalProperties":
            for key, guess in misspellings(value, schema).items():
                fix = f"did you mean `{guess}`?" if guess else f"the keys here are {', '.join(schema['properties'])}"
                yield Violation((*field, key), f"unknown key {quoted_key(key)}" + (f" in {it}" if field else ""), fix)
        case "required":
            for key in limit:
                if key not in value and key not in misspellings(value, schema).values():
                    yield Violation(field, f"{it} has no `{key}`", f"add `{key}`. {_help(schema['properties'][key])}")
        case "type":
            yield _wrong_type(field, schema, value)
        case "enum":
            guess = nearest(value, limit)
            fix = f"did you mean `{guess}`?" if guess else _help(schema)
            yield Violation(field, f"{it} must be {'one of ' * (len(limit) > 1)}{', '.join(limit)}", fix)
        case "minLength" | "minItems":
            yield Violation(field, f"{it} is empty", f"give it a value. {_help(schema)}".strip())
        case "pattern" | "not":
            if value != "":
                yield Violation(field, f"{it} {schema['errorMessage']}", _help(schema))
        case "minProperties" | "maxProperties" | "oneOf":
            if isinstance(value, dict) and not misspellings(value, schema):
                keys = ", ".join([choice["required"][0] for choice in schema.get("oneOf", ())] or schema["properties"])
                yield Violation(field, f"{it} must have exactly one of {keys}", "keep one key in each entry")
        case "uniqueItems":
            yield Violation(field, f"{it} lists the same thing twice", "remove the repeat")
        case "maxItems":
            yield Violation(field, f"{it} has {len(value)} entries, and the most is {limit}", "shorten the list")
        case "maxLength":
            yield Violation(field, f"{it} has {len(value)} characters, and the most is {limit}", "shorten it")
        case "minimum":
            yield Violation(field, f"{it} must be at least {limit}", _help(schema))
        case "maximum":
            yield Violation(field, f"{it} must be at most {limit}", _help(schema))
        case keyword:
            yield Violation(field, f"{it} breaks the schema's `{keyword}`", _help(schema))


def _wrong_type(field: FieldPath, schema: Schema, value: object) -> Violation:
    types = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
    if "string" in types:  # numbers and booleans are then only there for editors
        types = [name for name in types if name in ("string", "array", "object")]
    message = f"{field_label(field)} must be {' or '.join(_TYPE_WORDS[name] for name in types)}"
    if types == ["string"]:
        return Violation(field, message, "give one value; quote it if it holds `: ` or starts with { or [")
    if "array" in types and isinstance(value, dict):
        return Violation(field, message, "start each entry with `- `")
    if "object" in types and "properties" in schema:
        return Violation(
            field, message, f"write `key: value` pairs; the keys here are {', '.join(schema['properties'])}"
        )
    return Violation(field, message, _help(schema))


def _help(schema: Schema) -> str:
    return str(schema.get("description", "correct the value"))
