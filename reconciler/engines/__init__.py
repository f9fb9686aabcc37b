"""Databases, which interpret Work. A driver is loaded only when a connection of its type is opened."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from reconciler.engines.extras import how_to_install
from reconciler.engines.protocol import Engine
from reconciler.model.objects import Object
from reconciler.model.work import WorkFailed

Opener = Callable[[Mapping[str, Any], Path, Callable[[str], None]], AbstractContextManager[Engine]]

ENTRY_POINT_GROUP = "reconcile.engines"
_BUILT_IN = {
    "duckdb": "reconciler.engines.duck:connect",
    "mysql": "reconciler.engines.mysql:connect",
    "postgres": "reconciler.engines.postgres:connect",
}


def open_engine(
    type: str, settings: Mapping[str, Any], root: Path, tell: Callable[[str], None]
) -> AbstractContextManager[Engine]:
    """A session on a connection's `prod` or `dev` settings. `root` anchors relative paths; `tell` reports waiting."""
    return _opener(type)(settings, root, tell)


def settings_of(connection: Object, env: str) -> dict[str, Any]:
    """What `open_engine` needs of a Connection, so that unqualified names mean what they did in the plan."""
    return {**connection.spec[env], "default_schema": connection.spec.get("default_schema")}


def has_engine(type: str) -> bool:
    return type in _BUILT_IN or bool(entry_points(group=ENTRY_POINT_GROUP, name=type))


def admits_one_process(type: str) -> bool:
    """Then `open_engine` waits for a turn, and gives a FileEngine."""
    return type == "duckdb"


def _opener(type: str) -> Opener:
    if type in _BUILT_IN:
        entry = EntryPoint(type, _BUILT_IN[type], ENTRY_POINT_GROUP)
        fix = how_to_install(type)
    elif found := entry_points(group=ENTRY_POINT_GROUP, name=type):
        entry = found[type]
        fix = "Install the package that provides it again, with its dependencies."
    else:
        raise WorkFailed(
            "missing-engine",
            f"There is no engine for connections of type {type}: they can be checked and planned, but not published "
            f"or run. Use {', '.join(_BUILT_IN)}, or install a package that adds `{type}` to the entry point group "
            f"{ENTRY_POINT_GROUP}.",
            "conditions",
        )
    try:
        opener: Opener = entry.load()
    except ImportError as error:
        raise WorkFailed("missing-engine", f"The {type} engine cannot load: {error}. {fix}", "conditions") from None
    return opener
