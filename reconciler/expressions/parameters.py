"""`${name}` in text and in SQL, where a value must stay a value."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import zip_longest

from reconciler.model import limits
from reconciler.sql.dialects.quoting import Quote, Span, plain_quote, plain_string, spans

# Wider than a good name, so that a bad one is reported; but never across a quote, as in '${' || x || '}'.
PLACEHOLDER = re.compile(r"""\$\{([^{}$'"`\\\r\n]+)\}""")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_NAME = re.compile(r"[^\W\d]\w*")
_ESCAPED = re.compile(r"\\(.)", re.DOTALL)
_BEFORE_A_BODY = re.compile(r"\b(?:do|as|immediate|language\s+\w+)$", re.IGNORECASE)


class UnsafeValue(ValueError):
    """A value would become SQL where it stands. The message leaves the value out, as it may be a secret."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"${{{name}}} {reason}")
        self.name = name


def is_number(value: str) -> bool:
    return bool(_NUMBER.fullmatch(value))


def names_in(text: str) -> tuple[str, ...]:
    """Return the name of each `${name}` in a text, once, in order."""
    return tuple(dict.fromkeys(PLACEHOLDER.findall(text))) if "${" in text else ()


def names_in_sql(text: str, dialect: str) -> tuple[str, ...]:
    """Return the name of each `${name}` in SQL, once, in order. Those in comments do not count."""
    if "${" not in text:
        return ()
    return tuple(dict.fromkeys(_uses(text, dialect, 0)))


def _uses(text: str, dialect: str, depth: int) -> Iterator[str]:
    for code, span, is_body in _stretches(text, dialect):
        yield from PLACEHOLDER.findall(code)
        if span and span.quote.kind != "comment":
            inside = text[span.start : span.end]
            is_entered = is_body and depth < limits.SQL_DEPTH
            yield from _uses(inside, dialect, depth + 1) if is_entered else PLACEHOLDER.findall(inside)


def render_sql(text: str, values: Mapping[str, str], dialect: str) -> str:
    """Put in the values. Comments, and names that have no value, stay as they are."""
    if "${" not in text:
        return text
    lengths = Counter[str]()
    for name in PLACEHOLDER.findall(text):
        if name in values:
            lengths[name] += len(values[name])
    if lengths.total() > limits.SQL_CHARACTERS:
        longest = lengths.most_common(1)[0][0]
        raise UnsafeValue(longest, f"takes the SQL's values past {limits.SQL_CHARACTERS:,} characters; use a table")
    return _rendered(text, values, dialect, 0)


def _rendered(text: str, values: Mapping[str, str], dialect: str, depth: int) -> str:
    if depth > limits.SQL_DEPTH:
        for name in filter(values.__contains__, names_in(text)):
            raise UnsafeValue(name, f"is in bodies of code nested more than {limits.SQL_DEPTH} deep")
        return text
    draft = _RenderedSql(values)
    for code, span, is_body in _stretches(text, dialect):
        draft.add_code(code)
        if span is None:
            break
        quote, inside, close = span.quote, text[span.start : span.end], text[span.end : span.outer_end]
        names = [name for name in names_in(inside) if name in values] if quote.kind != "comment" else []
        if names:
            inside = _rendered(inside, values, dialect, depth + 1) if is_body else _in_quotes(inside, values, quote)
        if quote.kind == "dollar" and close and (inside + close).index(close) < len(inside):  # which has no escapes
            draft.add_code(" ")
            draft.add_span(plain_quote(dialect), plain_string(inside, dialect), names)
        else:
            draft.add_span(quote, text[span.outer_start : span.start] + inside + close, names)
    return draft.checked(dialect)


class _RenderedSql:
    """SQL with its values, and where its strings, quoted names and comments are meant to be."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values
        self._pieces: list[str] = []
        self._length = 0
        self._spans: list[tuple[int, int, Quote]] = []
        self._ends: list[tuple[int, str]] = []  # of each value, or of the quotes around it, with its name

    def add_code(self, code: str) -> None:
        position, before = 0, ""
        for found in PLACEHOLDER.finditer(code):
            if (name := found[1]) in self._values:
                self._add(between := code[position : found.start()])
                position, before = found.end(), between[-1:] or before
                self._add(value := _bare(name, self._values[name], before, code[position : position + 2]))
                self._ends.append((self._length, name))
                before = value[-1:] or before
        self._add(code[position:])

    def add_span(self, quote: Quote, text: str, names: list[str]) -> None:
        self._spans.append((self._length, self._length + len(text), quote))
        self._add(text)
        self._ends += [(self._length, name) for name in names]

    def checked(self, dialect: str) -> str:
        """Return the SQL, unless a value joins its neighbours into another quote or a comment, as E does with '…'."""
        text = "".join(self._pieces)
        read = ((span.outer_start, span.outer_end, span.quote) for span in spans(text, dialect))
        for pair in zip_longest(read, self._spans) if self._ends else ():
            if pair[0] != pair[1]:
                start = min(each[0] for each in pair if each)
                name = next((name for end, name in self._ends if end >= start), self._ends[-1][1])
                raise UnsafeValue(name, "would change the meaning of the quote next to it; put a space between them")
        return text

    def _add(self, text: str) -> None:
        self._pieces.append(text)
        self._length += len(text)


def _stretches(text: str, dialect: str) -> Iterator[tuple[str, Span | None, bool]]:
    """Yield each stretch of code, the quoted span that ends it, and whether that is code too, as in `DO $$ … $$`."""
    position, last_code = 0, ""
    for span in spans(text, dialect):
        code = text[position : span.outer_start]
        last_code = code.rstrip()[-80:] or last_code
        yield code, span, span.quote.kind == "dollar" and bool(_BEFORE_A_BODY.search(last_code))
        position = span.outer_end
    yield text[position:], None, False


def _bare(name: str, value: str, before: str, after: str) -> str:
    if re.match(r"\w", before):  # the end of a longer name, as in orders_${day}
        if re.fullmatch(r"\w*", value):
            return value
        raise UnsafeValue(name, "is part of a name, so its value may hold only letters, digits and _")
    if not (_NUMBER.fullmatch(value) or _NAME.fullmatch(value)):
        raise UnsafeValue(
            name, f"is outside a string, so its value must be a number or a plain name; for text, write '${{{name}}}'"
        )
    if value[0] not in "+-":
        return value
    if after == "::":  # which binds tighter than a sign
        return f"({value})"
    return f" {value}" if before and before in "+-*/<>=~!@#%^&|?" else value  # `--` starts a comment


def _in_quotes(inside: str, values: Mapping[str, str], quote: Quote) -> str:
    escaped_places = {found.start(1) for found in _ESCAPED.finditer(inside)}

    def escaped(found: re.Match[str]) -> str:
        name = found[1]
        if name not in values:
            return found[0]
        value = values[name]
        if "\0" in value:
            raise UnsafeValue(name, "holds a NUL character, which SQL text cannot; remove it")
        if (quote.backslashes or quote.unicode) and found.start() in escaped_places:
            raise UnsafeValue(name, "follows a backslash, which would escape its first character; write \\\\ there")
        if quote.kind == "raw" and set(value) & set(quote.close + "\\\r\n"):
            raise UnsafeValue(name, "is in a raw string, which has no escapes for its value; use an ordinary string")
        return quote.escape(value)

    return PLACEHOLDER.sub(escaped, inside)
