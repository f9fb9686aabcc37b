"""The embedded forge, which keeps pull requests in the repository's own refs."""

from collections.abc import Mapping
from typing import Any

from reconciler.forges.local.forge import LocalForge
from reconciler.forges.protocol import Forge
from reconciler.git.refs import SharedRefs


def connect(settings: Mapping[str, Any], refs: SharedRefs) -> Forge:
    return LocalForge(refs)
