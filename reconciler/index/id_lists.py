"""Reads and writes the small files under `.reconcile/`, which travel in pull requests."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from reconciler.definitions import UnsafePath, read_yaml
from reconciler.git.trees import Tree
from reconciler.model.diagnostics import CannotRun

FOLDER = ".reconcile"
ROLLED_BACK = f"{FOLDER}/rolled_back.yaml"
DISMISSED, ADOPTED, BACKPORTED = f"{FOLDER}/dismissed.yaml", f"{FOLDER}/adopted.yaml", f"{FOLDER}/backported"
_VERSION = 1
_ABSENT = "absent"


class ListedVersion(NamedTuple):
    """One version of an object, in the list of the dismissed or the adopted ones."""

    id: str
    digest: str | None  # None for a delete
    commit: str = ""  # where an adopted version was found, so that it can be adopted a second time


def read_listed(tree: Tree, path: str) -> set[ListedVersion]:
    try:
        entries = msgspec.convert(_read(tree, path).get("objects") or [], list[dict[str, str]])
        return {
            ListedVersion(e["id"], None if e["digest"] == _ABSENT else e["digest"], e.get("commit", ""))
            for e in entries
        }
    except (msgspec.ValidationError, KeyError) as error:
        raise CannotRun(f"{path}: each of its `objects` needs an id and a digest", "fix it, or delete it") from error


def listed_text(entries: Iterable[ListedVersion], purpose: str) -> bytes:
    lines = [f"# {purpose}", f"version: {_VERSION}", "objects:"]
    for entry in sorted(entries, key=lambda entry: entry.id):
        commit = f", commit: {entry.commit}" if entry.commit else ""
        id = msgspec.json.encode(entry.id).decode()
        lines.append(f'  - {{id: {id}, digest: "{entry.digest or _ABSENT}"{commit}}}')
    return "".join(f"{line}\n" for line in lines).encode()


def read_backported(tree: Tree) -> str | None:
    commit = str(_read(tree, BACKPORTED).get("commit", ""))
    return commit if re.fullmatch(r"[0-9a-f]{40,64}", commit) else None


def backported_text(commit: str) -> bytes:
    return f"# The prod commit that was last brought to dev.\nversion: {_VERSION}\ncommit: {commit}\n".encode()


def _read(tree: Tree, path: str) -> dict[str, Any]:
    try:
        data = read_yaml(path, tree.read(path) or b"") or {}
    except UnsafePath:
        raise CannotRun(f"{path} is a symlink", "make it a regular file") from None
    if not isinstance(data, dict):
        raise CannotRun(f"{path} is not a mapping", "restore it from git, or delete it")
    if data.get("version", str(_VERSION)) != str(_VERSION):
        raise CannotRun(
            f"{path} has version {data['version']}, and this reconcile reads {_VERSION}", "upgrade reconcile"
        )
    return data
