"""A Connection's settings, with their secrets looked up, and the import of the driver that an extra installs."""

import os
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import unquote

from msgspec import Struct

from reconciler.model.connections import redacted, spellings_of
from reconciler.model.operations import Unreachable, WorkFailed


class ConnectionSettings(Struct, frozen=True):
    values: dict[str, str]
    secrets: tuple[str, ...]

    def __repr__(self) -> str:
        return f"Settings({', '.join(self.values)})"

    def required(self, key: str) -> str:
        if not self.values.get(key):
            raise WorkFailed("connection", f"The connection's settings lack `{key}`. Add it.", "conditions")
        return self.values[key]

    def without_secrets(self, text: str) -> str:
        return redacted(text, spellings_of(self.secrets))


def read_settings(settings: Mapping[str, Any], keys: tuple[str, ...], root: Path) -> ConnectionSettings:
    """Return those of `keys` that are set, as text, with each `{env: ...}` and `{file: ...}` looked up."""
    given = {key: settings[key] for key in keys if settings.get(key) is not None}
    secrets = {
        key: read_secret(f"The connection's `{key}`", value, root)
        for key, value in given.items()
        if isinstance(value, Mapping)
    }
    values = {key: secrets.get(key, str(value)) for key, value in given.items()}
    return ConnectionSettings(values, (*secrets.values(), *_password_in(values.get("url", ""))))


def unreachable(server: str, reason: str, settings: ConnectionSettings) -> Unreachable:
    message = (
        f"Cannot connect to {server}: {' '.join(reason.split())} "
        "- check that the server is up, and the connection's host, port, database, user and password."
    )
    return Unreachable("connection", settings.without_secrets(message), "conditions")


def bad_url() -> WorkFailed:
    """Return the error for a malformed URL. It quotes nothing, since any part may belong to the password."""
    message = (
        "The connection's `url` cannot be read. Write it as SCHEME://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with any of @ / ? # % in the password percent-encoded."
    )
    return WorkFailed("connection", message, "conditions")


def _password_in(url: str) -> tuple[str, ...]:
    login = url.partition("://")[2].rpartition("@")[0]
    if any(mark in login for mark in "@/?#"):
        raise bad_url()
    password = login.partition(":")[2]
    return password, unquote(password)


def read_secret(subject: str, source: Mapping[str, str], root: Path) -> str:
    """Look up `{env: NAME}` or `{file: PATH}`. `subject` names the setting in the error."""
    if "env" in source:
        # CI systems give a secret that does not exist as an empty variable.
        if value := os.environ.get(source["env"]):
            return value
        problem = f"the environment variable {source['env']}, which is not set or is empty. Set it."
    else:
        path = root / source["file"]
        try:
            return path.read_text(encoding="utf-8-sig").rstrip("\r\n")
        except OSError as error:
            problem = f"the file {path}, which cannot be read ({error.strerror}). Put the secret there."
        except UnicodeDecodeError:
            problem = f"the file {path}, which is not UTF-8 text. Save it as UTF-8."
    raise WorkFailed("missing-secret", f"{subject} comes from {problem}", "conditions")


def module_of_extra(name: str, extra: str, what: str) -> ModuleType:
    """Import a module that needs an extra. `what` names it in the error: an engine, a store or a format."""
    try:
        return import_module(name)
    except ImportError as error:
        message = f"The {extra} {what} cannot load: {error}. Install reconcile again with its `{extra}` extra: "
        message += f"pip install 'reconcile[{extra}] @ URL-OR-PATH'."
        raise WorkFailed("missing-engine", message, "conditions") from None
