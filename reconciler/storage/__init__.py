"""File stores and file formats. Importing `formats` loads Arrow."""

from reconciler.model.stores import STORE_TYPES, FolderEntry
from reconciler.storage.opening import open_store
from reconciler.storage.options import format_for, suffix_of
from reconciler.storage.store import Store

__all__ = ["STORE_TYPES", "FolderEntry", "Store", "format_for", "open_store", "suffix_of"]
