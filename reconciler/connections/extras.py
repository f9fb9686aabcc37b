"""Loads the modules that need a driver, which only an extra installs."""

from importlib import import_module
from types import ModuleType

from reconciler.model.operations import WorkFailed


def module_of_extra(name: str, extra: str, what: str) -> ModuleType:
    """Import a module that needs an extra. `what` names it in the error: an engine, a store or a format."""
    try:
        return import_module(name)
    except ImportError as error:
        message = f"The {extra} {what} cannot load: {error}. Install reconcile again with its `{extra}` extra: "
        message += f"pip install 'reconcile[{extra}] @ URL-OR-PATH'."
        raise WorkFailed("missing-engine", message, "conditions") from None
