"""What a Connection's settings say as they are written: the secrets that they refer to, and where they lead."""

import posixpath
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

THIS_MACHINE = ("", "localhost", "127.0.0.1", "::1")
DEFAULT_PORTS = {"postgres": 5432, "mysql": 3306}
_LOGINS = ("prod", "dev", "rehearsal")
_NOT_SECRET = ("host", "port", "database", "user", "path", "base", "region", "account")


def secret_references(spec: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, str]]]:
    """Yield each secret setting of a Connection, with its reference: `{env: NAME}` or `{file: PATH}`."""
    for login in _LOGINS:
        for key, value in spec.get(login, {}).items():
            if key not in _NOT_SECRET and isinstance(value, dict) and value.keys() & {"env", "file"}:
                yield key, value


def written_address(type: str, settings: Mapping[str, Any]) -> object:
    """Return a value that is equal for settings that plainly name one database. No secret is looked up."""
    if path := settings.get("path"):
        return type, posixpath.normpath(path) if isinstance(path, str) else path
    url, given = settings.get("url"), {key: settings.get(key) for key in ("host", "port", "database")}
    if isinstance(url, str):
        with suppress(ValueError):
            parts = urlsplit(url)
            in_url = {"host": parts.hostname, "port": parts.port, "database": unquote(parts.path[1:])}
            url, given = parts.query or None, {key: given[key] or in_url[key] for key in given}
    if not (url or any(given.values())):
        return None
    host = given["host"].lower() if isinstance(given["host"], str) else given["host"] or ""
    # A MySQL session reaches every database of its server. PostgreSQL's default database has the user's name.
    database = None if type == "mysql" else given["database"] or settings.get("user")
    return type, url, "" if host in THIS_MACHINE else host, str(given["port"] or DEFAULT_PORTS.get(type)), database
