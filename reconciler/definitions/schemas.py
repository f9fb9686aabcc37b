"""The shipped JSON Schemas: one file per kind, named after it, and `common.json` for what they share."""

import json
from copy import deepcopy
from functools import cache
from typing import Any

from reconciler.definitions.shipped import SCHEMAS
from reconciler.model.errors import CannotRun

Schema = dict[str, Any]

CONFIG_KIND = "Config"


@cache
def kind_names() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in SCHEMAS.glob("[A-Z]*.json")))


@cache
def _kinds_in_lower_case() -> dict[str, str]:
    return {name.lower(): name for name in kind_names()}


def kind_named(text: str) -> str | None:
    return _kinds_in_lower_case().get(text.lower())


@cache
def schema_of(kind: str) -> Schema:
    """Return a kind's schema with every `$ref` inlined. The value is shared, so do not change it."""
    schema: Schema = _inline(_file(f"{kind}.json"), f"{kind}.json")
    return schema


def json_schema(kind: str | None) -> Schema:
    """Return a self-contained schema for one kind or, with None, for any definition file."""
    if kind is not None:
        name = kind_named(kind)
        if name is None:
            raise CannotRun(f"there is no kind `{kind}`", f"use one of {', '.join(kind_names())}")
        return deepcopy(schema_of(name))
    kinds = {name: json_schema(name) for name in kind_names()}
    dialect = {schema.pop("$schema") for schema in kinds.values()}.pop()
    choices = [
        {"if": {"required": ["kind"], "properties": {"kind": {"const": name}}}, "then": {"$ref": f"#/$defs/{name}"}}
        for name in kinds
    ]
    return {
        "$schema": dialect,
        "title": "A reconcile definition",
        "type": "object",
        "properties": {"kind": {"description": "The kind of object.", "enum": list(kinds)}},
        "allOf": [*choices, {"if": {"required": ["kind"]}, "else": {"$ref": f"#/$defs/{CONFIG_KIND}"}}],
        "$defs": kinds,
    }


@cache
def _file(name: str) -> Schema:
    schema: Schema = json.loads((SCHEMAS / name).read_bytes())
    return schema


def _inline(part: Any, file: str) -> Any:
    if isinstance(part, list):
        return [_inline(item, file) for item in part]
    if not isinstance(part, dict):
        return part
    own = {key: _inline(value, file) for key, value in part.items() if key not in ("$ref", "$defs")}
    if own.pop("x-any-kind", False):
        own["enum"] = list(kind_names())
    if "$ref" not in part:
        return own
    other, _, pointer = part["$ref"].partition("#/")
    section, name = pointer.split("/")
    return _inline(_file(other or file)[section][name], other or file) | own
