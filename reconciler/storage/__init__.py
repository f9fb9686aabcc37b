"""File stores and file formats. Importing `formats` loads Arrow."""

from reconciler.model.connections import STORE_TYPES, FolderEntry
from reconciler.storage.options import format_for, suffix_of
from reconciler.storage.store import Store, open_store

__all__ = ["STORE_TYPES", "FolderEntry", "Store", "format_for", "open_store", "suffix_of"]
