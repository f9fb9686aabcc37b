"""Where the index and the checkpoints are kept: in this clone, and on the ledger branch.

An entry counts only if this very code wrote it and none of its files has changed since.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import sqlglot

from reconciler.definitions import schemas
from reconciler.git.commands import GitFailed
from reconciler.git.commits import FileEdits, write_commit, write_tree
from reconciler.git.repository import TREE, TreeEntry
from reconciler.git.sharded_map import ShardedMap
from reconciler.index.workspace import Workspace
from reconciler.ledger import ledger
from reconciler.model.objects import short_hash

About = TypeVar("About")
LEDGER_FOLDER = "index"
_STAMP = "stamp.json"
_ANALYSIS = ("model", "sql", "expressions", "environments", "kinds", "definitions", "git", "index")


class _Stamp(msgspec.Struct):
    format: int
    check: str
    about: msgspec.Raw


def entries(workspace: Workspace, name: str, about_type: type[About]) -> Iterator[tuple[About, str]]:
    """Yield each valid copy of a cache entry, with its tree: this clone's first, and then the ledger's."""
    git = workspace.git
    places = [(_local_ref(workspace, name), ""), (workspace.refs.local_name(ledger.REF), f"{LEDGER_FOLDER}/{name}")]
    for ref, path in places if workspace.trusts_index else ():
        try:
            commit = git.resolve(ref)
            entry = git.entry(commit, path) if commit else None
            if entry is None or entry.mode != TREE:
                continue
            stamp = msgspec.json.decode(git.file(entry.id, _STAMP) or b"", type=_Stamp)
            if stamp.check != _check(workspace, bytes(stamp.about), git.tree(entry.id)):
                continue
            about = msgspec.json.decode(stamp.about, type=about_type)
        except (GitFailed, msgspec.DecodeError):
            continue
        yield about, entry.id


def pack(workspace: Workspace, about: object, files: FileEdits) -> TreeEntry:
    git = workspace.git
    content, encoded = write_tree(git, files), msgspec.json.encode(about)
    stamp = _Stamp(1, _check(workspace, encoded, git.tree(content.id)), msgspec.Raw(encoded))
    return write_tree(git, {"": content, _STAMP: msgspec.json.encode(stamp)})


def keep_here(workspace: Workspace, name: str, about: object, files: FileEdits) -> None:
    with suppress(GitFailed):  # a read-only clone only loses time
        commit = write_commit(workspace.git, [], {"": pack(workspace, about, files)}, "Cache for reconcile")
        workspace.git.run("update-ref", _local_ref(workspace, name), commit)


def files_of(folder: str, maps: Any) -> FileEdits:
    """Return the file edits that store a NamedTuple of maps under a folder."""
    named: Mapping[str, ShardedMap[Any]] = maps._asdict()
    return {path: edit for name, each in named.items() for path, edit in each.file_edits(f"{folder}/{name}").items()}


def _local_ref(workspace: Workspace, name: str) -> str:
    return f"refs/reconcile-cache/{short_hash(workspace.prefix)}/{name}"


def _check(workspace: Workspace, about: bytes, children: Mapping[str, TreeEntry]) -> str:
    content = {name: entry.id for name, entry in children.items() if name != _STAMP}
    return short_hash(_analyser(), workspace.prefix, about, content)


@cache
def _analyser() -> str:
    package = Path(__file__).parent.parent
    files = [file for folder in _ANALYSIS for file in sorted((package / folder).rglob("*.py"))]
    digest = blake2b(sqlglot.__version__.encode(), digest_size=12)  # type: ignore[attr-defined]
    for file in (*files, *sorted(schemas.SCHEMAS.glob("*.json"))):
        digest.update(file.read_bytes())
    return digest.hexdigest()
