"""YAML as trees of text with line numbers. What a scalar means is left to the schema.

The trees are built from the C parser's events: its own composer recurses, and deep nesting would crash it.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml
from msgspec import Struct

from reconciler.model import limits
from reconciler.model.diagnostics import quoted_key

PASTED_SPACE = "there is a non-breaking or invisible space here, as pasted text has: type a plain one"
PASTED_SPACES = re.compile("[\xa0\u200b\u3000\ufeff]")
_CONFLICT_MARKER = re.compile(r"^(?:<{7}|>{7})(?: |\r?$)", re.MULTILINE)
_STANDARD_TAGS = {None, "!"} | {
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "timestamp", "seq", "map")
}
_QUOTE_IT = "put the value in quotes, or write it as a block under `|`"
_SYNTAX_FIXES = {
    "mapping values are not allowed": f"check the indentation; if the value holds `: `, {_QUOTE_IT}",
    "cannot start any token": f"indent with spaces, not tabs; if the value starts with @, % or `, {_QUOTE_IT}",
    "tab character": "indent with spaces, not tabs",
    "alphabetic or numeric": f"if the value starts with * or &, as a cron expression may, {_QUOTE_IT}",
    "expected ','": "close the bracket; inside brackets, quote a value that holds any of [ ] { } ,",
    "end of stream": "close the quote",
    "escape": "use single quotes around text with a backslash",
}


class Unreadable(Exception):
    """A fault that keeps a file, or a document in it, from being understood."""

    def __init__(self, line: int, message: str, fix: str) -> None:
        super().__init__(message)
        self.line = line
        self.message = message
        self.fix = fix


class YamlNode(Struct, gc=False):
    value: "str | list[YamlNode] | dict[str, YamlNode]"
    line: int  # where its text starts
    bare: bool = False  # a scalar with no quotes, or a collection in brackets
    key_lines: dict[str, int] | None = None

    def plain(self) -> Any:
        """Return the data, with every scalar as text."""
        if isinstance(self.value, dict):
            return {key: child.plain() for key, child in self.value.items()}
        if isinstance(self.value, list):
            return [child.plain() for child in self.value]
        return self.value

    @property
    def is_null(self) -> bool:
        return self.bare and self.value in ("", "~", "null", "Null", "NULL")


def decode(content: bytes) -> str:
    """Return the text of a definition file, or of a file that it includes."""
    if len(content) > limits.FILE_BYTES:
        raise Unreadable(
            1, f"the file is larger than {limits.FILE_BYTES // limits.MIB} MiB", "split it into smaller files"
        )
    try:
        text = content.decode("utf-8-sig").replace("\n\ufeff", "\n")  # files that were joined keep their marks
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Unreadable(line, "the file is not UTF-8 text", "save it with the encoding UTF-8") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise Unreadable(line, "the file is not UTF-8 text: it holds a zero byte", "save it with the encoding UTF-8")
    if ("<<<<<<<" in text or ">>>>>>>" in text) and (marker := _CONFLICT_MARKER.search(text)):
        line = text.count("\n", 0, marker.start()) + 1
        raise Unreadable(
            line, "a merge-conflict marker is left in the file", "finish the merge, and remove the markers"
        )
    return text


def documents(text: str) -> Iterator[YamlNode | Unreadable]:
    """Yield each document that is not empty, or its errors. Nothing follows a syntax error or a passed limit."""
    composer = _Composer(text)
    try:
        yield from composer.documents()
    except Unreadable as fault:
        yield from (*composer.faults, fault)
    except yaml.MarkedYAMLError as error:
        yield from (*composer.faults, _syntax_fault(error, text))
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        yield Unreadable(line, "the file holds a control character", "remove it, or escape it inside double quotes")


def _syntax_fault(error: yaml.MarkedYAMLError, text: str) -> Unreadable:
    # The C parser's phrases are fixed, so they cannot hold any of the file's text.
    problem = error.problem or "it cannot be parsed"
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    line = min(line, text.rstrip().count("\n") + 1)
    if "nesting depth" in problem:  # the parser looks ahead, and has a higher limit of its own
        return _too_deep(line)
    message = f"not valid YAML: {problem}"
    if error.context and error.context_mark and error.context_mark.line + 1 < line:
        message += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    if any("\xa0" in near for near in text.split("\n")[max(line - 2, 0) : line]):
        return Unreadable(line, message, "there is a non-breaking space here or just above: type a plain one")
    fixes = (fix for phrase, fix in _SYNTAX_FIXES.items() if phrase in problem)
    return Unreadable(line, message, next(fixes, "check the indentation, quotes and brackets here and just above"))


def _too_deep(line: int) -> Unreadable:
    return Unreadable(line, f"values are nested more than {limits.YAML_DEPTH} deep", "flatten them")


class _Anchored(Struct):
    node: YamlNode
    values: int
    characters: int
    height: int


class _Composer:
    def __init__(self, text: str) -> None:
        self.next_event: Any = yaml.CBaseLoader(text).get_event
        self.faults: list[Unreadable] = []
        self.anchors: dict[str, _Anchored] = {}
        self.values = self.characters = self.deepest = 0

    def documents(self) -> Iterator[YamlNode | Unreadable]:
        self.next_event()
        count = 0
        while type(self.next_event()) is yaml.DocumentStartEvent:
            event = self.next_event()
            if (count := count + 1) > limits.FILE_OBJECTS:
                message = f"the file has over {limits.FILE_OBJECTS:,} documents"
                raise Unreadable(event.start_mark.line + 1, message, "split it into smaller files")
            self.anchors = {}
            root = self.node(event, 0)
            self.next_event()
            faults, self.faults = self.faults, []
            if faults:
                yield from faults
            elif not root.is_null:
                yield root

    def node(self, event: Any, depth: int) -> YamlNode:
        line = event.start_mark.line + 1
        if type(event) is yaml.AliasEvent:
            return self.alias(str(event.anchor), line, depth)
        if event.tag not in _STANDARD_TAGS:
            fix = f"remove the tag; if the ! is part of the value, {_QUOTE_IT}"
            self.faults.append(Unreadable(line, "YAML tags, such as !!python or !include, are not supported", fix))
        if event.anchor is None:
            return self.content(event, line, depth)
        values, characters, deepest, self.deepest = self.values, self.characters, self.deepest, depth
        node = self.content(event, line, depth)
        size = (self.values - values, self.characters - characters, self.deepest - depth)
        self.anchors[event.anchor] = _Anchored(node, *size)
        self.deepest = max(self.deepest, deepest)
        return node

    def content(self, event: Any, line: int, depth: int) -> YamlNode:
        if type(event) is yaml.ScalarEvent:
            self.values += 1
            self.characters += len(event.value)
            style = event.style
            return YamlNode(event.value, line + (style in ("|", ">")), not style and event.tag is None)
        self.grow(line, 1, 0, depth + 1)
        if type(event) is yaml.MappingStartEvent:
            return self.mapping(line, bool(event.flow_style), depth + 1)
        items = []
        while type(item := self.next_event()) is not yaml.SequenceEndEvent:
            items.append(self.node(item, depth + 1))
            if self.values > limits.FILE_VALUES:
                self.grow(line, 0, 0, depth)
        return YamlNode(items, line, bool(event.flow_style))

    def mapping(self, line: int, in_brackets: bool, depth: int) -> YamlNode:
        entries: dict[str, YamlNode] = {}
        key_lines: dict[str, int] = {}
        merged: list[YamlNode] = []
        while type(event := self.next_event()) is not yaml.MappingEndEvent:
            key, value = self.node(event, depth), self.node(self.next_event(), depth)
            if self.values > limits.FILE_VALUES:
                self.grow(line, 0, 0, depth)
            if not isinstance(key.value, str):
                fix = f"if this is a value that starts with {{ or [, {_QUOTE_IT}"
                self.faults.append(Unreadable(key.line, "a key must be text, not a list or a mapping", fix))
            elif key.value == "<<" and key.bare:
                merged += value.value if isinstance(value.value, list) else [value]
            elif key.value in entries:
                message = f"the key {quoted_key(key.value)} appears twice, first on line {key_lines[key.value]}"
                fix = "put a line with `---` between definitions" if key.value == "kind" else "keep one of the two"
                self.faults.append(Unreadable(key.line, message, fix))
            else:
                entries[key.value], key_lines[key.value] = value, key.line
        for source in merged:
            if isinstance(source.value, dict) and source.key_lines is not None:
                for name in source.value:
                    entries.setdefault(name, source.value[name])
                    key_lines.setdefault(name, source.key_lines[name])
            else:
                self.faults.append(Unreadable(line, "`<<` can only merge mappings", "give it the alias of a mapping"))
        return YamlNode(entries, line, in_brackets, key_lines)

    def alias(self, name: str, line: int, depth: int) -> YamlNode:
        anchored = self.anchors.get(name)
        if anchored is None:
            fix = f"define the anchor earlier in the same document; if the * is part of the value, {_QUOTE_IT}"
            self.faults.append(Unreadable(line, "an alias names no finished anchor", fix))
            return YamlNode({}, line, key_lines={})
        self.grow(line, anchored.values, anchored.characters, depth + anchored.height)
        return anchored.node

    def grow(self, line: int, values: int, characters: int, depth: int) -> None:
        self.values += values
        self.characters += characters
        self.deepest = max(self.deepest, depth)
        if depth > limits.YAML_DEPTH:
            raise _too_deep(line)
        if self.values > limits.FILE_VALUES or self.characters > limits.FILE_CHARACTERS:
            limit = f"{limits.FILE_VALUES:,} values or {limits.FILE_CHARACTERS // limits.MIB} MiB"
            raise Unreadable(
                line, f"with aliases expanded, the file has over {limit}", "split it, or use fewer aliases"
            )
