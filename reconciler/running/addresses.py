"""Where a Connection leads in one environment."""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from reconciler.engines import admits_one_process, settings_of
from reconciler.engines.settings import read_settings
from reconciler.model.connections import DEFAULT_PORTS, THIS_MACHINE
from reconciler.model.keys import connection_key
from reconciler.model.objects import Object
from reconciler.model.runs import Env
from reconciler.model.snapshot import Snapshot
from reconciler.model.work import WorkFailed


class Address(NamedTuple):
    type: str
    settings: Mapping[str, Any]
    format: Mapping[str, Any] = {}  # a file store's preset

    @property
    def default_schema(self) -> str | None:
        return self.settings.get("default_schema")

    def locked_file(self, root: Path) -> Path | None:
        """Of a database that admits one process. All Connections to it must share one turn, or wait for each other."""
        return root.joinpath(self.settings["path"]).resolve() if admits_one_process(self.type) else None


def address_of(snapshot: Snapshot, name: str, env: Env) -> Address:
    connection = snapshot.object(connection_key(name))
    if connection is None or env not in connection.spec:
        never = " A run in dev never uses prod's." if env == "dev" else ""
        raise WorkFailed("invalid-definition", f"Connection {name} has no `{env}` settings. Add them.{never}")
    return Address(connection.spec["type"], settings_of(connection, env), connection.spec.get("format", {}))


def whereabouts(connection: Object, env: str, root: Path) -> object:
    """Equal for settings that reach the same place. A secret that is not on this machine equals only itself."""
    type, settings = connection.spec["type"], connection.spec.get(env)
    if not settings:
        return None
    if "path" in settings:
        return (root / settings["path"]).resolve()
    if "base" in settings:
        base = _looked_up(settings, "base", root)
        if type == "local":
            return (root / base).resolve()
        server = (_looked_up(settings, key, root).lower() for key in ("endpoint", "account", "host"))
        return type, *server, settings.get("port"), PurePosixPath(base.removeprefix("s3://"))
    try:
        url = urlsplit(_looked_up(settings, "url", root))
        host, port, database = url.hostname, url.port, unquote(url.path[1:])
    except ValueError:
        return settings["url"]
    host = _looked_up(settings, "host", root).lower() or host or ""
    database = _looked_up(settings, "database", root) or database
    return (
        type,
        "" if host in THIS_MACHINE else host,
        port or settings.get("port") or DEFAULT_PORTS.get(type),
        "" if type == "mysql" else database,  # where a database is a schema, a session reaches them all
    )


def _looked_up(settings: Mapping[str, Any], key: str, root: Path) -> str:
    try:
        return read_settings(settings, (key,), root).values.get(key, "")
    except WorkFailed:
        return f"unknown://{'-'.join(settings[key].values()).encode().hex()}" if isinstance(settings[key], dict) else ""
