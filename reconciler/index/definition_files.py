"""Reads definition files from a tree, and falls back on history for those that cannot be read."""

import posixpath
from collections.abc import Sequence
from typing import Any

from reconciler.definitions import ParsedFile, UnsafePath, read_file, without_defaults
from reconciler.expressions.literal_secrets import without_secrets
from reconciler.git.trees import CommitTree, Tree
from reconciler.index.workers import in_chunks, tracked
from reconciler.model.diagnostics import Finding
from reconciler.model.objects import CONFIG_FILE, DEFAULT_PROJECT, Object


def parse_all(paths: Sequence[str], tree: Tree, history: CommitTree) -> dict[str, ParsedFile]:
    files = tracked(in_chunks(_parse_each, (tree, history), paths), len(paths), "Reading {} files")
    return dict(zip(paths, files, strict=True))


def _parse_each(trees: tuple[Tree, CommitTree], paths: Sequence[str]) -> list[ParsedFile]:
    trees[0].read_ahead(paths)
    return [parse_or_last_readable(path, *trees) for path in paths]


def parse_or_last_readable(path: str, tree: Tree, history: CommitTree) -> ParsedFile:
    now = _parse(path, tree)
    if now and not now.problems:
        return now
    problems = now.problems if now else ()
    for earlier in history.earlier_versions(path):
        then = _parse(path, earlier)
        if then and not then.problems:
            gone = Finding("invalid-definition", f"{path} is missing", "restore it from git", file=path, line=1)
            return ParsedFile(then.objects, problems or (gone,), now.includes if now else ())
        if then is None and path != CONFIG_FILE:
            break
    return ParsedFile((), problems, now.includes if now else ())


def _parse(path: str, tree: Tree) -> ParsedFile | None:
    parsed = read_file(path, tree.read)
    if not parsed.objects and content_of(path, tree) is None:
        return None
    faults = tuple(problem for obj in parsed.objects for problem in obj.problems)
    # A faulty reconcile.yaml cannot say where the other files are, so it counts as unreadable.
    if parsed.problems or (faults and path == CONFIG_FILE):
        return ParsedFile((), (*parsed.problems, *faults), parsed.includes)
    return parsed


def content_of(path: str, tree: Tree) -> bytes | None:
    try:
        return tree.read(path)
    except UnsafePath:
        return b""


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
