"""A schema, compiled into what reading needs to know about each value.

The `x-` keywords are described in docs/definitions.md.
"""

from functools import cache
from typing import Any

from reconciler.definitions.schemas import Schema, schema_of


class SchemaShape:
    def __init__(self, schema: Schema) -> None:
        declared = schema.get("type", ())
        self.types = frozenset([declared] if isinstance(declared, str) else declared)
        self.choices: dict[str, str] = {choice.lower(): choice for choice in schema.get("enum", ())}
        self.keywords: list[str] = schema.get("x-keywords", [])
        self.shorthand: dict[str, Any] | None = schema.get("x-shorthand")
        self.form: str | None = schema.get("x-form")
        self.key_form: str | None = schema.get("propertyNames", {}).get("x-form")
        self.never_blank: bool = schema.get("x-never-blank", False)
        self.is_set: bool = schema.get("x-set", False)
        self.keys_as_list: bool = schema.get("x-keys-as-list", False)
        self.notes_on: str | None = schema.get("x-notes-on")
        self.holds_secrets: bool = schema.get("x-holds-secrets", False)
        self.default: Any = schema.get("default")
        self.required = frozenset(schema.get("required", ()))
        named: dict[str, Schema] = schema.get("properties", {})
        self.properties = {key: SchemaShape(part) for key, part in named.items()}
        self.defaults = {key: part.default for key, part in self.properties.items() if part.default is not None}
        self.includes = {key: part["x-include"] for key, part in named.items() if "x-include" in part}
        self.defaults_from_name = [
            (outer, key, part["x-default-from-name"])
            for outer, holder in named.items()
            for key, part in holder.get("properties", {}).items()
            if "x-default-from-name" in part
        ]
        inner = schema.get("items", schema.get("additionalProperties"))
        self._inner = SchemaShape(inner) if isinstance(inner, dict) else None
        self.variants = [
            (key, condition["const"], SchemaShape(_narrowed(schema, case["then"])))
            for case in schema.get("allOf", ())
            for key, condition in case["if"]["properties"].items()
        ]

    @property
    def inner(self) -> "SchemaShape":
        """The shape of a list's items, or of a mapping's values under keys that the schema does not name."""
        return self._inner or FREE

    def child(self, key: str) -> "SchemaShape":
        return self.properties.get(key) or self._inner or FREE

    def narrowed_by(self, mapping: dict[str, Any]) -> "SchemaShape":
        """Return the shape that applies once a key such as a Connection's `type` is known."""
        for key, value, shape in self.variants:
            if str(mapping.get(key)).lower() == value:
                return shape
        return self


def _narrowed(schema: Schema, case: Schema) -> Schema:
    return schema | {"allOf": [], "properties": schema["properties"] | case["properties"]}


FREE = SchemaShape({})


@cache
def shape_of(kind: str) -> SchemaShape:
    return SchemaShape(schema_of(kind))
