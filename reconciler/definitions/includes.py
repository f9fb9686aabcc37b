"""Reads the files that a definition includes, such as its `sql_file`."""

import hashlib
import posixpath
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from reconciler.definitions.yaml_tree import Unreadable, decode
from reconciler.model import limits
from reconciler.model.diagnostics import Violation

FileReader = Callable[[str], bytes | None]
"""Gives the content at a posix path from the root, or None where there is no such file."""

_NOT_RELATIVE = re.compile(r"/|[A-Za-z]:|\w+://")
_NO_FILE_NAME = re.compile(r"[\x00-\x1f\x7f]|[^/]{256}|.{1024}")


class UnsafePath(Exception):
    """Raised by a Reader for a path that is, or passes through, a symlink or a submodule."""


class Included(NamedTuple):
    path: str | None  # None where it names nothing under the root
    value: str = ""
    problem: Violation | None = None


class _Refusal(NamedTuple):
    why: str
    fix: str


class Includer:
    """Reads what the YAML file at `beside` includes, each file once."""

    def __init__(self, beside: str, read: FileReader) -> None:
        self._folder = posixpath.dirname(beside)
        self._value = cache(partial(_value_of, read))
        self._room = limits.INCLUDED_CHARACTERS

    def include(self, key: str, written: str, how: str) -> Included:
        """Read the file that `key` names, as trimmed `text`, `whole` text or a `hash`.

        Line ends and a BOM do not count.
        """
        written = written.replace("\\", "/")
        path = posixpath.normpath(posixpath.join(self._folder, written))
        if _NO_FILE_NAME.search(written):
            return _refused(key, None, _Refusal("is not a file's name", "give a path, on one line"))
        if _NOT_RELATIVE.match(written) or path.partition("/")[0] in (".", "..") or ".git" in path.lower().split("/"):
            fix = "keep the file in the repo, with a path relative to this one"
            return _refused(key, None, _Refusal("is not a file inside the root", fix))
        value = self._value(path, how) if self._room >= 0 else ""
        if isinstance(value, _Refusal):
            return _refused(key, path, value)
        self._room -= len(value)
        if self._room < 0:
            why = f"takes what this file includes past {limits.INCLUDED_CHARACTERS // limits.MIB} MiB"
            return _refused(key, path, _Refusal(why, "split it into smaller files"))
        return Included(path, value)


def _refused(key: str, path: str | None, refusal: _Refusal) -> Included:
    return Included(path, problem=Violation((key,), f"`{key}` {refusal.why}", refusal.fix))


def _value_of(read: FileReader, path: str, how: str) -> str | _Refusal:
    try:
        content = read(path)
    except UnsafePath:
        return _Refusal(f"reaches {path} through a symlink or a submodule", "name a regular file of this repo")
    if content is None:
        fix = "add that file; the path is relative to this one, and letter case and the encoding of accents count"
        return _Refusal(f"names {path}, which does not exist", fix)
    content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if how == "hash":
        return hashlib.sha256(content.removeprefix(BOM_UTF8)).hexdigest()
    try:
        text = decode(content)
    except Unreadable as fault:
        return _Refusal(f"cannot be read at {path}:{fault.line}: {fault.message}", fault.fix)
    if how == "whole":
        return text
    return text.rstrip(" \t\n") or _Refusal(f"names {path}, which is empty", "write its content")
