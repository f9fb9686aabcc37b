"""A map stored as a git tree of small JSON files, so that reading or writing a key costs the same at any size.

A key has any number of parts, each with a value. An entry's path spells the hash of its key and then of its part,
a hex digit per folder, and ends at the first file on the way. A file that outgrows its limit becomes a folder.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from functools import cache
from hashlib import blake2b
from itertools import accumulate
from operator import itemgetter
from typing import Any, Generic, Self, TypeVar

import msgspec
from msgspec import Raw

from reconciler.git.repository import TREE, Git, MissingObject, TreeEntry
from reconciler.model.diagnostics import CannotRun

Value = TypeVar("Value")
_Entry = tuple[str, str, bytes | None]  # the digits of its path, its name, and its value as JSON. None removes it
_KeptEntry = tuple[str, str, bytes]
_AnyEntry = TypeVar("_AnyEntry", _Entry, _KeptEntry)

_FILE_LIMIT = 6000  # bytes
_DIGITS = 8  # of each of the two hashes
_SEPARATOR = "\x1f"
_AFTER_SEPARATOR = "\x20"
_FILE = msgspec.json.Decoder(dict[str, Raw])


class DamagedData(CannotRun):
    """Data that reconcile stored in git cannot be read."""


def _digits(text: str) -> str:
    return blake2b(text.encode(), digest_size=_DIGITS // 2).hexdigest()


def _path_of(name: str) -> str:
    key, _, part = name.partition(_SEPARATOR)
    return _digits(key) + _digits(part)


def _by_digit(entries: Iterable[_AnyEntry], depth: int) -> list[tuple[str, list[_AnyEntry]]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[entry[0][depth]].append(entry)
    return sorted(groups.items())


def _laid_out(entries: list[_KeptEntry], place: str, depth: int) -> Iterator[tuple[str, bytes]]:
    """Yield the path and content of one file with these entries or, if they outgrow it, of a folder's files."""
    sizes = accumulate(len(name) + len(value) for _, name, value in entries)
    if len(entries) > 1 and depth < 2 * _DIGITS and any(size > _FILE_LIMIT for size in sizes):
        for digit, group in _by_digit(entries, depth):
            yield from _laid_out(group, f"{place}/{digit}", depth + 1)
        return
    entries.sort(key=itemgetter(1))
    lines = [b"%s: %s" % (msgspec.json.encode(name), value) for _, name, value in entries]
    yield f"{place}.json", b"{\n%s\n}\n" % b",\n".join(lines)


class _File:
    """One stored file. Its values are decoded only when they are asked for."""

    def __init__(self, content: bytes) -> None:
        self.entries = _FILE.decode(content)
        self._names = sorted(self.entries)

    def parts(self, key: str) -> dict[str, Raw]:
        names, start = self._names, key + _SEPARATOR
        found = {"": self.entries[key]} if key in self.entries else {}
        for name in names[bisect_left(names, start) : bisect_left(names, key + _AFTER_SEPARATOR)]:
            found[name[len(start) :]] = self.entries[name]
        return found


class ShardedMap(Generic[Value]):
    """Edits stay in memory until `file_edits` gives them to a commit."""

    def __init__(self, value_type: Any, git: Git | None = None, tree: str | None = None) -> None:
        self._decoder = msgspec.json.Decoder(value_type)
        self._git = git
        self.tree = tree
        self._files: dict[str, _File] = {}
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
        """Read many keys, with few exchanges with git. Each file is decoded while git unpacks the next."""
        keys_in = self._locate(key for key in keys if key not in self._stored)

        def decode(blob: str, content: bytes) -> None:
            self._keep_file(blob, content)
            for key in keys_in[blob]:
                self._decode(key, [self._files[blob]])

        if self._git:
            self._git.read_each(keys_in.keys() - self._files.keys(), decode)

    def _locate(self, keys: Iterable[str]) -> dict[str, list[str]]:
        """Group keys by the id of the file that would hold them.

        It leaves out a key that fills a whole folder, and a last lone key, for which batching saves nothing.
        """
        keys_in = defaultdict(list)
        level = [(self.tree, _digits(key), key) for key in keys] if self.tree else []
        while self._git and len(level) > 1:
            folders = []
            for tree, digits, key in level:
                children = self._children(tree)
                if folder := children.get(digits[:1]):
                    folders.append((folder.id, digits[1:], key))
                elif file := children.get(f"{digits[:1]}.json"):
                    keys_in[file.id].append(key)
            self._git.load_trees(tree for tree, _, _ in folders)
            level = folders
        return keys_in

    def keys(self) -> list[str]:
        """List all the keys, which reads every file."""
        stored = {name.partition(_SEPARATOR)[0] for file in self._files_under(self.tree) for name in file.entries}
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
                if blob.strip("0"):
                    side.update((name, bytes(raw)) for name, raw in self._file(blob).entries.items())
        return {name.partition(_SEPARATOR)[0] for name, _ in entries[0] ^ entries[1]}

    def file_edits(self, folder: str) -> dict[str, bytes | TreeEntry | None]:
        """Return the file edits that make `folder` hold this map, with its changes."""
        if self._git:
            self._git.read_each(self._locate(self._edits).keys() - self._files.keys(), self._keep_file)
        encode, part_digits = msgspec.json.Encoder().encode, cache(_digits)
        entries: list[_Entry] = []
        for key, parts in self._edits.items():
            key_digits = _digits(key)
            for part, value in parts.items():
                name = f"{key}{_SEPARATOR}{part}" if part else key
                entries.append((key_digits + part_digits(part), name, None if value is None else encode(value)))
        edits: dict[str, bytes | TreeEntry | None] = {folder: TreeEntry(TREE, self.tree) if self.tree else None}
        self._merge(entries, self.tree, folder, 0, edits)
        return edits

    def _merge(
        self,
        entries: list[_Entry],
        tree: str | None,
        folder: str,
        depth: int,
        edits: dict[str, bytes | TreeEntry | None],
    ) -> None:
        """Add to `edits` the files that put these entries into a stored folder."""
        children = self._children(tree)
        for digit, group in _by_digit(entries, depth):
            if digit in children:
                self._merge(group, children[digit].id, f"{folder}/{digit}", depth + 1, edits)
                continue
            if stored := children.get(f"{digit}.json"):
                edited, old = {name for _, name, _ in group}, self._file(stored.id).entries
                group += [(_path_of(name), name, bytes(raw)) for name, raw in old.items() if name not in edited]
                edits[f"{folder}/{digit}.json"] = None
            if kept := [(path, name, value) for path, name, value in group if value is not None]:
                edits.update(_laid_out(kept, f"{folder}/{digit}", depth + 1))

    def _read(self, key: str) -> Mapping[str, Value]:
        if self.tree is None:
            return {}
        if key not in self._stored:
            self._decode(key, self._files_of(key))
        return self._stored[key]

    def _decode(self, key: str, files: Iterable[_File]) -> None:
        found: dict[str, Raw] = {}
        for file in files:
            found |= file.parts(key)
        try:
            self._stored[key] = {part: self._decoder.decode(found[part]) for part in sorted(found)}
        except msgspec.DecodeError as error:
            raise DamagedData(f"the stored entry {key} cannot be read: {error}") from error

    def _files_of(self, key: str) -> Iterable[_File]:
        tree = self.tree
        for digit in _digits(key):
            children = self._children(tree)
            if digit not in children:
                stored = children.get(f"{digit}.json")
                return [self._file(stored.id)] if stored else []
            tree = children[digit].id
        return self._files_under(tree)

    def _files_under(self, tree: str | None) -> Iterator[_File]:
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

    def _file(self, blob: str) -> _File:
        if blob not in self._files:
            assert self._git is not None
            try:
                self._keep_file(blob, self._git.read(blob))
            except MissingObject as error:
                raise DamagedData(f"the stored file {blob} cannot be read: {error}") from error
        return self._files[blob]

    def _keep_file(self, blob: str, content: bytes) -> None:
        try:
            self._files[blob] = _File(content)
        except msgspec.DecodeError as error:
            raise DamagedData(f"the stored file {blob} cannot be read: {error}") from error


def subtree(git: Git | None, tree: str | None, name: str) -> str | None:
    try:
        entry = git.tree(tree).get(name) if git and tree else None
    except MissingObject as error:
        raise DamagedData(error.message, error.fix) from error
    return entry.id if entry else None
