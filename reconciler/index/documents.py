"""Turns an Object back into a document, as it would be written."""

import posixpath
from typing import Any

from reconciler.definitions import without_defaults
from reconciler.expressions.literal_secrets import without_secrets
from reconciler.model.objects import DEFAULT_PROJECT, Object


def shown_document(obj: Object) -> dict[str, Any]:
    """Return the document with its literal secrets hidden, for anything that prints it."""
    return document_of(without_secrets(obj))


def document_of(obj: Object) -> dict[str, Any]:
    """Return an object's document with its SQL inline, so that it shows the whole version."""
    document: dict[str, Any] = {"kind": obj.kind, "name": obj.name}
    if obj.project not in (None, DEFAULT_PROJECT):
        document["project"] = obj.project
    if obj.directives.renamed_from:
        document["renamed_from"] = obj.directives.renamed_from
    document |= {} if obj.problems else without_defaults(obj.kind, obj.spec)
    paths = {key: posixpath.relpath(f"/{to}", f"/{posixpath.dirname(obj.file)}") for key, to in obj.includes.items()}
    if "data_file" in paths:
        document["data_file"] = paths["data_file"]
    if "files" in document:
        document["files"] = [paths[f"files.{name}"] for name in document["files"]]
    if renames := obj.directives.column_renames:
        columns = {column["name"]: dict(column) for column in document.get("columns", ())}
        for name, was in renames.items():
            columns.setdefault(name, {"name": name})["renamed_from"] = was
        document["columns"] = list(columns.values())
    if lost := obj.directives.allow_data_loss:
        document["allow_data_loss"] = [{"column": name, "reason": why} if why else name for name, why in lost.items()]
    return document
