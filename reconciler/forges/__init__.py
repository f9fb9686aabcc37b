"""Where pull requests and reviews are kept: GitHub, GitLab, Gitea, or the repository itself."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, cast

from reconciler.forges.protocol import Forge
from reconciler.git.refs import SharedRefs
from reconciler.model.diagnostics import CannotRun

ENTRY_POINTS = "reconcile.forges"
_BUILT_IN = {"local": "local", "github": "github", "gitlab": "gitlab", "gitea": "gitea", "forgejo": "gitea"}

Connect = Callable[[Mapping[str, Any], SharedRefs], Forge]


def open_forge(settings: Mapping[str, Any], refs: SharedRefs) -> Forge:
    """Return the forge that the `forge` settings name. Nothing is asked of it until a method is called."""
    return _connector(settings.get("type", "local"))(settings, refs)


def _connector(name: str) -> Connect:
    if name in _BUILT_IN:  # first, so that no installed package can stand in for one of these
        return cast(Connect, import_module(f"{__name__}.{_BUILT_IN[name]}").connect)

    from importlib.metadata import entry_points

    installed = entry_points(group=ENTRY_POINTS)
    if name not in installed.names:
        known = ", ".join(sorted({*_BUILT_IN, *installed.names}))
        raise CannotRun(
            f"there is no forge of type {name!r}",
            f"set `forge.type` in reconcile.yaml to one of {known}, or install the package that provides it",
        )
    try:
        return cast(Connect, installed[name].load())
    except (ImportError, AttributeError) as error:
        raise CannotRun(f"the {name} forge cannot be loaded: {error}", "reinstall its package") from error
