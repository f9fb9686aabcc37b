"""Opening a store by its type. A driver is loaded only then."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from reconciler.connections.extras import module_of_extra
from reconciler.connections.settings import read_settings
from reconciler.model.operations import WorkFailed
from reconciler.model.stores import STORE_TYPES
from reconciler.storage.store import Store, explained


@contextmanager
def open_store(type: str, settings: Mapping[str, Any], root: Path) -> Iterator[Store]:
    """Open a file store with a Connection's settings. Relative paths on this machine start from `root`."""
    if type not in STORE_TYPES:
        message = f"A connection of type {type} is not a file store. Use one of type {', '.join(STORE_TYPES)}."
        raise WorkFailed("connection", message, "conditions")
    module = module_of_extra(f"{__package__}.{type}", type, "store")
    known = read_settings(settings, tuple(settings), root)
    with ExitStack() as stack:
        with explained(f"connect to the {type} store", known, getattr(module, "ERRORS", ())):
            driver = stack.enter_context(module.connect(known, root))
        yield Store(driver, known)
