"""The secrets that a Connection's settings refer to."""

from collections.abc import Iterator, Mapping
from typing import Any

_LOGINS = ("prod", "dev", "rehearsal")
_NOT_SECRET = ("host", "port", "database", "user", "path", "base", "region", "account")


def secret_references(spec: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, str]]]:
    """Yield each secret setting of a Connection, with its reference: `{env: NAME}` or `{file: PATH}`."""
    for login in _LOGINS:
        for key, value in spec.get(login, {}).items():
            if key not in _NOT_SECRET and isinstance(value, dict) and value.keys() & {"env", "file"}:
                yield key, value
