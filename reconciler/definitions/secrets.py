"""Finds secrets that were written into a definition."""

import re
from collections.abc import Iterator
from typing import Any

from reconciler.definitions.shapes import SchemaShape
from reconciler.model.violations import FieldPath, Violation, field_label

_SECRET_WORDS = r"pass(?:word|wd|phrase)?|pwd|secret|token|credentials?"
_SECRET_KEY = re.compile(
    rf"(?:password|passwd|secret|token|(?:^|_)(?:{_SECRET_WORDS}|pat|authorization|(?:api|access|private|account)?key))"
    r"(?:_?(?:json|pem|base64|b64|value|string|content|data|[0-9]+))?$"
)
_PUBLIC_KEYS = ("host_key", "public_key")
_PASSWORD_IN_URL = re.compile(
    r"://[\w.%+~@-]{0,200}:(?!\$\{|[0-9]*/|[0-9]+[?#,])(?=[^\s@]{0,200}[^\W_])[^\s@'\"]{1,500}@[\w\[]"
)
# Too eager for SQL and prose, so only for settings: a token as the user, a query string, a DSN.
_SECRET_IN_SETTING = re.compile(
    r"https?://[^\s/@]{1,500}@|^(?!user:|group:)[\w.-]+:[^\s/@]+@\w"
    r"|(?:password|secret|token|\bpwd|\bsig|(?:api|access|account|private)_?key) ?= ?[^\s&;]",
    re.IGNORECASE,
)
_ROTATE = "and change the secret if it was ever committed"


def secrets_in_definition(data: dict[str, Any], shape: SchemaShape) -> Iterator[Violation]:
    if shape.holds_secrets or "://" in repr(data):  # most definitions need no closer look
        yield from _search(data, shape, (), shape.holds_secrets)


def _search(value: Any, shape: SchemaShape, field: FieldPath, in_settings: bool) -> Iterator[Violation]:
    if isinstance(value, dict):
        shape = shape.narrowed_by(value)
        for key, child in value.items():
            inner, part = (*field, key), shape.child(key)
            # Where the schema says what a mapping's values are, as for `groups`, its keys are names.
            is_setting = in_settings and (key in shape.properties or not part.types)
            if is_setting and _names_a_secret(key) and not _is_harmless(child):
                fix = f"write {{env: NAME}} or {{file: PATH}} in its place, {_ROTATE}"
                yield Violation(inner, f"{field_label(inner)} holds a literal secret", fix)
            else:
                yield from _search(child, part, inner, in_settings and key != "description")
    elif isinstance(value, list):
        for index, child in enumerate(value):
            yield from _search(child, shape.inner, (*field, index), in_settings)
    elif isinstance(value, str) and (
        _PASSWORD_IN_URL.search(value) or (in_settings and _SECRET_IN_SETTING.search(value))
    ):
        fix = f"take them out: a Connection reads secrets from {{env: NAME}} or {{file: PATH}}; {_ROTATE}"
        yield Violation(field, f"{field_label(field)} holds credentials inside a URL or connection string", fix)


def _names_a_secret(key: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", key).lower()
    return words not in _PUBLIC_KEYS and _SECRET_KEY.search(words) is not None


def _is_harmless(value: object) -> bool:
    """Whether a value is a reference, or a switch such as `cache_token: true`."""
    if isinstance(value, str):
        return value.lower() in ("", "true", "false")
    return isinstance(value, dict) and len(value) == 1 and isinstance(value.get("env", value.get("file")), str)
