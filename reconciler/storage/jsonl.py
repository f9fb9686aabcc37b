"""JSON Lines: an object on each line. Numbers are read as text, so that no decimal passes through a float."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from reconciler.model import limits
from reconciler.storage.formats import TypeGuess
from reconciler.storage.options import Format
from reconciler.storage.rows import (
    BATCH_CHARACTERS,
    BATCH_ROWS,
    BadRow,
    Chunk,
    OpenFile,
    bad_file,
    is_text,
    places_of,
    plain_heading,
)
from reconciler.storage.text import as_text, joined, open_text
from reconciler.storage.values import matches

_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_TEXT = msgspec.json.Decoder(str)

Row = dict[str, msgspec.Raw]


def read(path: Path, format: Format, schema: pa.Schema | None) -> OpenFile:
    wanted = schema or _guessed(path, format)

    def chunks() -> Iterator[Chunk]:
        seen: set[str] = set()
        for rows, lines, texts, bad in _blocks(path, format):
            keys = {key for row in rows for key in row}
            seen |= {plain_heading(key) for key in keys} & set(map(plain_heading, wanted.names))
            columns = [_unquoted(_column(rows, _spellings(name, keys, wanted))) for name in wanted.names]
            yield Chunk(columns, lines, texts, bad)
        if any(rows for rows, *_ in _blocks(path, format)):
            places_of(list(map(plain_heading, wanted.names)), list(seen), path)  # a key on no line is misspelt

    return OpenFile(wanted, chunks())


def _spellings(name: str, keys: set[str], wanted: pa.Schema) -> list[str]:
    return [name, *sorted(key for key in keys - set(wanted.names) if plain_heading(key) == plain_heading(name))]


def _guessed(path: Path, format: Format) -> pa.Schema:
    guesses: dict[str, TypeGuess] = {}
    for rows, *_ in _blocks(path, format):
        for key in dict.fromkeys(key for row in rows for key in row):
            # "12" is text, but JSON has no way other than text to write a date, or NaN.
            tokens = _column(rows, [key])
            unquoted = pc.replace_substring_regex(tokens, r'^"(\d{4}-\d\d-.*|NaN|-?Infinity)"$', r"\1")
            guesses.setdefault(key, TypeGuess(format)).see(unquoted)
        if len(guesses) > limits.JSON_KEYS:
            raise bad_file(path, f"its lines have over {limits.JSON_KEYS} different keys. Name the columns to read")
    if not guesses:
        raise bad_file(path, "no line holds a JSON object. Write one on each line, or set the format's `type`")
    return pa.schema((key, guess.type()) for key, guess in guesses.items())


def _blocks(path: Path, format: Format) -> Iterator[tuple[list[Row], list[int], list[str], list[BadRow]]]:
    with open_text(path, format, "r") as file:
        numbered = ((line, text.strip("\ufeff\r\n")) for line, text in enumerate(file, 1) if text.strip())
        while True:
            rows, lines, texts, bad, size = [], [], [], [], 0
            for line, text in numbered:
                try:
                    rows.append(_OBJECT.decode(text))
                    lines.append(line)
                    texts.append(text)
                except (msgspec.DecodeError, RecursionError):
                    bad.append(BadRow(line, text, _fault_in(text)))
                if (size := size + len(text)) > BATCH_CHARACTERS or len(lines) + len(bad) == BATCH_ROWS:
                    break
            if not lines and not bad:
                return
            yield rows, lines, texts, bad


def _fault_in(line: str) -> str:
    if re.search(r":\s*(NaN|-?Infinity)\s*[,}]", line):
        return 'this line has NaN or Infinity, which JSON lacks. Write it in quotes, as "NaN", or write null'
    if line.lstrip().startswith("["):
        return "this line starts a list. Write one JSON object on each line, with no brackets or commas around them"
    return "this line is not one whole JSON object. Write one on each line"


def _column(rows: list[Row], keys: list[str]) -> pa.Array:
    """Return one column of the rows, with each value as JSON."""
    found = (pa.array([bytes(row.get(key, b"null")) for row in rows], pa.string()) for key in keys)
    return pc.coalesce(*(pc.if_else(pc.equal(tokens, "null"), None, tokens) for tokens in found))


def _unquoted(tokens: pa.Array) -> pa.Array:
    """Turn JSON values into plain text. A list or an object stays JSON."""
    quoted = pc.starts_with(tokens, '"').fill_null(False)
    texts = [_TEXT.decode(token) for token in tokens.filter(quoted).to_pylist()]
    return pc.replace_with_mask(tokens, quoted, pa.array(texts, pa.string())) if texts else tokens


def write(batches: Iterator[pa.RecordBatch], schema: pa.Schema, path: Path, format: Format) -> None:
    keys = [
        f"{',' if place else '{'}{json.dumps(name, ensure_ascii=False)}:" for place, name in enumerate(schema.names)
    ]
    with open_text(path, {**format, "byte_order_mark": False}, "w") as file:
        for batch in batches:
            parts: list[Any] = []
            for key, column, field in zip(keys, batch.columns, schema, strict=True):
                parts += [key, _tokens(column, field).fill_null("null")]
            file.write(joined([*parts, "}"], "", "\n"))


def _tokens(column: pa.Array, field: pa.Field) -> pa.Array:
    if is_text(field.type):
        return pa.array(map(msgspec.json.encode, column.to_pylist()), pa.string())
    text = as_text(column, field, "jsonl")
    if pa.types.is_temporal(field.type):
        return pc.binary_join_element_wise('"', pc.replace_substring(text, " ", "T"), '"', "")
    if pa.types.is_floating(field.type):
        for word, token in (("nan", '"NaN"'), ("inf", '"Infinity"'), ("-inf", '"-Infinity"')):
            text = pc.if_else(matches(text, word), token, text)
    return text
