"""Finds the strings, quoted names and comments in SQL, and escapes text for them, by each dialect's rules.

sqlglot's tokenizer supplies the rules but cannot do the job: it decodes strings, and gives comments no place.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise
from typing import Literal, NamedTuple

_DOLLAR_TAG = r"\$(?:[A-Za-z_\x80-\U0010ffff][\w\x80-\U0010ffff]*)?\$"
_WORD = r"[A-Za-z_\x80-\U0010ffff](?:[\w\x80-\U0010ffff]|\$(?!\{))*"
_ODD_SPACE = re.compile(r"[^\S\x00-\x7f]")
_CONTINUATION = re.compile(r"[ \t\f]*(?:--[^\r\n]*)?[\r\n](?:\s|--[^\r\n]*[\r\n])*")


class Quote(NamedTuple):
    kind: Literal["string", "name", "raw", "dollar", "comment"]
    close: str
    doubles: bool = False  # `close` twice stands for itself
    backslashes: bool = False  # a backslash takes the next character with it
    unicode: bool = False  # U&'…', where a backslash starts a code point
    shields: bool = False  # in a raw string, a backslash stays, and keeps the next character from closing it

    def escape(self, text: str) -> str:
        if self.backslashes or self.unicode:
            text = text.replace("\\", "\\\\")
        if self.doubles:
            return text.replace(self.close, self.close * 2)
        if self.backslashes:
            return text.replace(self.close[0], "\\" + self.close[0]).replace("\n", "\\n").replace("\r", "\\r")
        return text


class Span(NamedTuple):
    """`text[start:end]` is what lies between the delimiters, and `text[outer_start:outer_end]` includes them."""

    quote: Quote
    outer_start: int
    start: int
    end: int
    outer_end: int


class Lexicon(NamedTuple):
    opening: re.Pattern[str]
    quotes: dict[str, Quote]  # by what opens them
    nests_comments: bool


def plain_quote(dialect: str) -> Quote:
    return _lexicon(dialect).quotes["'"]


def plain_string(text: str, dialect: str) -> str:
    return "'" + plain_quote(dialect).escape(text) + "'"


def spans(text: str, dialect: str, position: int = 0) -> Iterator[Span]:
    """Yield each string, quoted name and comment, in order. One that is never closed runs to the end."""
    lexicon = _lexicon(dialect)
    previous = None
    while found := lexicon.opening.search(text, position):
        position = found.end()
        if found.lastgroup == "line_comment":
            yield Span(Quote("comment", ""), found.start(), found.start(), position, position)
        elif found.lastgroup:
            quote = Quote("dollar", found[0]) if found.lastgroup == "dollar" else lexicon.quotes[found[0]]
            # A string that goes on after a line break keeps the E or U& of its first part.
            if (
                previous
                and found[0] == previous.quote.close == "'"
                and previous.quote.doubles
                and _CONTINUATION.fullmatch(text, previous.outer_end, found.start())
            ):
                quote = previous.quote
            previous = Span(quote, found.start(), position, *_closing(text, position, quote, lexicon.nests_comments))
            position = previous.outer_end
            yield previous


def _closing(text: str, start: int, quote: Quote, nests_comments: bool) -> tuple[int, int]:
    close = re.escape(quote.close)
    marks = [r"\\."] * (quote.backslashes or quote.shields) + [close * 2] * quote.doubles + [close]
    if quote.kind == "comment" and nests_comments:
        marks.append(r"(?P<deeper>/\*)")
    depth = 1
    for mark in re.compile("|".join(marks), re.DOTALL).finditer(text, start):
        depth += bool(mark.lastgroup) - (mark[0] == quote.close)
        if not depth:
            return mark.span()
    return len(text), len(text)


@cache
def _lexicon(dialect: str) -> Lexicon:
    from sqlglot.dialects.mysql import MySQL

    from reconciler.sql.dialects.rules import rules_of

    rules = rules_of(dialect).parser.tokenizer_class
    backslashes = "\\" in rules.STRING_ESCAPES
    quotes = {"/*": Quote("comment", "*/")}
    for start, end in _pairs(rules.QUOTES):
        quotes[start] = Quote("string", end, end in rules.STRING_ESCAPES, backslashes)
    for start, end in _pairs(rules.IDENTIFIERS):
        escapes = "\\" in rules.IDENTIFIER_ESCAPES
        quotes[start] = Quote("name", end, not escapes, escapes)
    for start, end in _pairs(rules.RAW_STRINGS):
        shields = backslashes and rules.STRING_ESCAPES_ALLOWED_IN_RAW_STRINGS
        quotes[start] = Quote("dollar", end) if start == "$$" else Quote("raw", end, shields=shields)
    for start, end in _pairs(rules.BYTE_STRINGS):
        if start.lower() == "e'":
            quotes[start] = Quote("string", end, doubles=True, backslashes=True)
    for start, end in _pairs(rules.UNICODE_STRINGS):
        quotes[start] = Quote("string", end, doubles=True, unicode=True)

    marks = "|".join(re.escape(mark) for mark in rules.COMMENTS if isinstance(mark, str))
    line_comment = rf"(?:{marks})[^\r\n]*"
    if issubclass(rules, MySQL.Tokenizer):  # where `1--1` is 2
        line_comment = r"(?:#|--(?![!-~]))[^\n]*"
    alternatives = [
        f"(?P<line_comment>{line_comment})",
        f"(?P<quote>{'|'.join(map(re.escape, sorted(quotes, key=len, reverse=True)))})",
        *[f"(?P<dollar>{_DOLLAR_TAG})"] * bool(rules.HEREDOC_STRINGS),
        _WORD,  # so that the last letter of `date'…'` is not taken for a prefix
    ]
    return Lexicon(re.compile("|".join(alternatives)), quotes, rules.NESTED_COMMENTS)


def _pairs(delimiters: Iterable[str | tuple[str, str]]) -> Iterator[tuple[str, str]]:
    return ((each, each) if isinstance(each, str) else each for each in delimiters)


def stray_space(text: str, dialect: str) -> int | None:
    """Find a non-ASCII space in code, which PostgreSQL and MySQL take for a letter of the name beside it."""
    if dialect not in ("postgres", "mysql") or text.isascii() or not _ODD_SPACE.search(text):
        return None
    start = 0
    for span in spans(text, dialect):
        if found := _ODD_SPACE.search(text, start, span.outer_start):
            return found.start()
        start = span.outer_end
    return found.start() if (found := _ODD_SPACE.search(text, start)) else None


def without_layout(text: str) -> list[list[str]]:
    """Return a value that is equal for texts that differ only in comments and spacing, in any dialect."""
    readings = []
    for dialect in ("postgres", "mysql"):  # between them, they have both ways to escape a quote and to start a comment
        words, position = list[str](), 0
        for span in spans(text, dialect):
            quoted = text[span.outer_start : span.outer_end]
            is_remark = span.quote.kind == "comment" and not quoted.startswith(("/*!", "/*M!", "/*+"))
            words += [*text[position : span.outer_start].split(), *([] if is_remark else [quoted])]
            position = span.outer_end
        readings.append([*words, *text[position:].split()])
    return readings


def without_comments(text: str, dialect: str) -> str:
    for span in reversed([span for span in spans(text, dialect) if span.quote.kind == "comment"]):
        text = f"{text[: span.outer_start]} {text[span.outer_end :]}"
    return text


def split_statements(text: str, dialect: str) -> list[str]:
    """Split SQL at each semicolon that is not in quotes or a comment, and leave out the parts that hold no code."""
    code, position = "", 0
    for span in spans(text, dialect):
        code += text[position : span.outer_start] + " " * (span.outer_end - span.outer_start)
        position = span.outer_end
    ends = [found.start() for found in re.finditer(";", code + text[position:] + ";")]
    parts = (text[start + 1 : end].strip() for start, end in pairwise([-1, *ends]))
    return [part for part in parts if without_comments(part, dialect).strip()]
