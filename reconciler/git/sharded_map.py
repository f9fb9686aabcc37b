"""A map stored as a git tree of small JSON files, so that reading or writing a key costs the same at any size.

A key has any number of parts, each with a value. An entry's path spells the hash of its key and then of its part,
a hex digit per folder, and ends at the first file on the way. A file that outgrows its limit becomes a folder.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from functools import lru_cache
from hashlib import blake2b
from typing import Any, Generic, Self, TypeVar

import msgspec
from msgspec import Raw

from reconciler.git.repository import TREE, Git, MissingObject, TreeEntry
from reconciler.model.diagnostics import CannotRun

Value = TypeVar("Value")

_FILE_LIMIT = 6000  # bytes
_DIGITS = 8  # of each of the two hashes
_SEPARATOR = "\x1f"
_FILE = msgspec.json.Decoder(dict[str, Raw])


class DamagedData(CannotRun):
    """Data that reconcile stored in git cannot be read."""


@lru_cache(1 << 14)
def _digits(text: str) -> str:
    return blake2b(text.encode(), digest_size=_DIGITS // 2).hexdigest()


def _path_of(name: str) -> str:
    key, _, part = name.partition(_SEPARATOR)
    return _digits(key) + _digits(part)


class ShardedMap(Generic[Value]):
    """Edits stay in memory until `file_edits` gives them to a commit."""

    def __init__(self, value_type: Any, git: Git | None = None, tree: str | None = None) -> None:
        self._decoder = msgspec.json.Decoder(value_type)
        self._git = git
        self.tree = tree
        self._files: dict[str, dict[str, Raw]] = {}
        self._stored: dict[str, dict[str, Value]] = {}
        self._edits: dict[str, dict[str, Value | None]] = {}
        self._own: set[str] = set()  # keys whose edits no fork also holds
        self._merged: dict[str, Mapping[str, Value]] = {}

    def fork(self) -> Self:
        other = copy(self)
        other._edits, other._merged = dict(self._edits), {}
        self._own, other._own = set(), set()
        return other

    def get(self, key: str, part: str = "") -> Value | None:
        edits = self._edits.get(key)
        return edits[part] if edits and part in edits else self._read(key).get(part)

    def parts(self, key: str) -> Mapping[str, Value]:
        if key not in self._edits:
            return self._read(key)
        if key not in self._merged:
            both = {**self._read(key), **self._edits[key]}
            self._merged[key] = {part: value for part in sorted(both) if (value := both[part]) is not None}
        return self._merged[key]

    def put(self, key: str, value: Value | None, part: str = "") -> None:
        if key not in self._own:
            self._own.add(key)
            self._edits[key] = dict(self._edits.get(key, ()))
        self._edits[key][part] = value
        self._merged.pop(key, None)

    def preload(self, keys: Iterable[str]) -> None:
        """Read the files of many keys, with one exchange with git for each level of folders."""
        if self.tree is None or self._git is None:
            return
        level = [(self.tree, _digits(key)) for key in keys if key not in self._stored]
        while len(level) > 1:
            folders, blobs = [], set()
            for tree, digits in level:
                children = self._children(tree)
                if folder := children.get(digits[:1]):
                    folders.append((folder.id, digits[1:]))
                elif (file := children.get(f"{digits[:1]}.json")) and file.id not in self._files:
                    blobs.add(file.id)
            self._git.read_ahead([*blobs, *(tree for tree, _ in folders)])
            for blob in blobs:
                self._file(blob)
            level = folders

    def keys(self) -> list[str]:
        """List all the keys, which reads every file."""
        stored = {name.partition(_SEPARATOR)[0] for file in self._files_under(self.tree) for name in file}
        return sorted(stored - self._edits.keys() | {key for key in self._edits if self.parts(key)})

    def items(self) -> Iterator[tuple[str, Value]]:
        for key in self.keys():
            if (value := self.get(key)) is not None:
                yield key, value

    def keys_changed_since(self, tree: str | None) -> set[str]:
        """Return the keys that differ from another stored tree's, reading only the files that differ."""
        assert self._git is not None
        entries: tuple[set[tuple[str, bytes]], ...] = (set(), set())
        trees = (each or self._git.empty_tree for each in (tree, self.tree))
        for line in self._git.run("diff-tree", "-r", "--no-renames", *trees).splitlines():
            for side, blob in zip(entries, line.split()[2:4], strict=True):
                side.update((name, bytes(raw)) for name, raw in (self._file(blob) if blob.strip("0") else {}).items())
        return {name.partition(_SEPARATOR)[0] for name, _ in entries[0] ^ entries[1]}

    def file_edits(self, folder: str) -> dict[str, bytes | TreeEntry | None]:
        """Return the file edits that make `folder` hold this map, with its changes."""
        self.preload(self._edits)
        entries = {
            f"{key}{_SEPARATOR}{part}" if part else key: None if value is None else msgspec.json.encode(value)
            for key, parts in self._edits.items()
            for part, value in parts.items()
        }
        edits: dict[str, bytes | TreeEntry | None] = {folder: TreeEntry(TREE, self.tree) if self.tree else None}
        self._spread([(_path_of(name), name, value) for name, value in entries.items()], self.tree, folder, 0, edits)
        return edits

    def _spread(
        self,
        entries: list[tuple[str, str, bytes | None]],
        tree: str | None,
        folder: str,
        depth: int,
        edits: dict[str, bytes | TreeEntry | None],
    ) -> None:
        by_digit = defaultdict(list)
        for entry in entries:
            by_digit[entry[0][depth]].append(entry)
        children = self._children(tree)
        for digit, group in sorted(by_digit.items()):
            if digit in children:
                self._spread(group, children[digit].id, f"{folder}/{digit}", depth + 1, edits)
                continue
            if stored := children.get(f"{digit}.json"):
                edited = {name for _, name, _ in group}
                group += [(_path_of(n), n, bytes(raw)) for n, raw in self._file(stored.id).items() if n not in edited]
                edits[f"{folder}/{digit}.json"] = None
            kept = {name: value for _, name, value in group if value is not None}
            size = sum(len(name) + len(value) for name, value in kept.items())
            if size > _FILE_LIMIT and len(kept) > 1 and depth + 1 < 2 * _DIGITS:
                self._spread(group, None, f"{folder}/{digit}", depth + 1, edits)
            elif kept:
                lines = (b"%s: %s" % (msgspec.json.encode(name), kept[name]) for name in sorted(kept))
                edits[f"{folder}/{digit}.json"] = b"{\n%s\n}\n" % b",\n".join(lines)

    def _read(self, key: str) -> Mapping[str, Value]:
        if self.tree is None:
            return {}
        if key not in self._stored:
            start = key + _SEPARATOR
            found = {
                name[len(start) :]: raw
                for file in self._files_of(key)
                for name, raw in file.items()
                if name == key or name.startswith(start)
            }
            try:
                self._stored[key] = {part: self._decoder.decode(found[part]) for part in sorted(found)}
            except msgspec.DecodeError as error:
                raise DamagedData(f"the stored entry {key} cannot be read: {error}") from error
        return self._stored[key]

    def _files_of(self, key: str) -> Iterator[dict[str, Raw]]:
        tree = self.tree
        for digit in _digits(key):
            children = self._children(tree)
            if digit not in children:
                if stored := children.get(f"{digit}.json"):
                    yield self._file(stored.id)
                return
            tree = children[digit].id
        yield from self._files_under(tree)

    def _files_under(self, tree: str | None) -> Iterator[dict[str, Raw]]:
        children = self._children(tree)
        if self._git:
            self._git.read_ahead(child.id for child in children.values() if child.id not in self._files)
        for name, child in children.items():
            if name.endswith(".json"):
                yield self._file(child.id)
            else:
                yield from self._files_under(child.id)

    def _children(self, tree: str | None) -> Mapping[str, TreeEntry]:
        if tree is None or self._git is None:
            return {}
        try:
            return self._git.tree(tree)
        except MissingObject as error:
            raise DamagedData(error.message, error.fix) from error

    def _file(self, blob: str) -> dict[str, Raw]:
        if blob not in self._files:
            assert self._git is not None
            try:
                self._files[blob] = _FILE.decode(self._git.read(blob))
            except (msgspec.DecodeError, MissingObject) as error:
                raise DamagedData(f"the stored file {blob} cannot be read: {error}") from error
        return self._files[blob]


def subtree(git: Git | None, tree: str | None, name: str) -> str | None:
    try:
        entry = git.tree(tree).get(name) if git and tree else None
    except MissingObject as error:
        raise DamagedData(error.message, error.fix) from error
    return entry.id if entry else None
