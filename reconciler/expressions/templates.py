"""`{{ name }}` in a template's text. It is put in once, and nothing is evaluated."""

import re
from collections.abc import Mapping

from reconciler.sql.dialects.quoting import Quote, spans

_SLOT = re.compile(r"\{\{\s*([^\W\d]\w*)\s*\}\}")
# Not every pair of braces: '{{a,b},{c,d}}' is an array in PostgreSQL.
_LOGIC = re.compile(r"\{%-?\s*(?:if|for|set|macro|include)\b[^\n%]*%?\}?|\{\{-?\s*[^\W\d]\w*\s*[|(.+][^\n{}]*\}\}")


def slots_in(text: str) -> tuple[str, ...]:
    """Return the name of each `{{ name }}` in a text, once, in order."""
    return tuple(dict.fromkeys(_SLOT.findall(text)))


def logic_in(text: str) -> re.Match[str] | None:
    """Find the first thing that only a template language with filters or control flow would understand."""
    return _LOGIC.search(text)


def filled_length(text: str, values: Mapping[str, str]) -> int:
    """Estimate the length of `fill_text`'s result, without making it."""
    return len(text) + sum(len(values[name]) for name in _SLOT.findall(text))


def fill_text(text: str, values: Mapping[str, str]) -> str:
    return _SLOT.sub(lambda found: values[found[1]], text)


def fill_sql(text: str, values: Mapping[str, str], dialect: str) -> str:
    """Fill the slots of SQL. A value is SQL where its slot stands in code, and text in quotes. Comments stay."""
    filled, position = "", 0
    for span in spans(text, dialect):
        filled += _in_code(text[position : span.start], values, dialect)
        filled += _in_quotes(text[span.start : span.end], values, span.quote) + text[span.end : span.outer_end]
        position = span.outer_end
    return filled + _in_code(text[position:], values, dialect)


def _in_code(code: str, values: Mapping[str, str], dialect: str) -> str:
    def put(found: re.Match[str]) -> str:
        value = values[found[1]]
        if any(span.quote == Quote("comment", "") and span.end == len(value) for span in spans(value, dialect)):
            value += "\n"  # or its comment would take the rest of the template's line with it
        return f" {value}" if value.startswith("-") and code.endswith("-", 0, found.start()) else value

    return _SLOT.sub(put, code)


def _in_quotes(inside: str, values: Mapping[str, str], quote: Quote) -> str:
    return inside if quote.kind == "comment" else _SLOT.sub(lambda found: quote.escape(values[found[1]]), inside)
