"""The tables that SQL seems to read and write, from its tokens alone.

This serves SQL that cannot be parsed, and code that the parser keeps as text, such as the body of a DO block.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise, takewhile
from typing import NamedTuple

from reconciler.model.tables import TableName
from reconciler.sql.facts import ANY_COLUMN
from reconciler.sql.lineage.words import Words
from reconciler.sql.names import table_of_parts
from reconciler.sql.parsing import NAME_TOKENS

# After these words, FROM is followed by something other than a table.
_NO_QUERY = frozenset(("extract", "overlay", "substr", "substring", "trim", "revoke", "fetch", "move", "copy"))
_AFTER_SOURCES = {
    *(";", "except", "group by", "having", "intersect", "into", "limit", "loop", "order by", "qualify", "returning"),
    *("select", "set", "union", "where", "window"),
}
_MODIFIERS = frozenset(("low_priority", "high_priority", "delayed", "ignore", "or", "replace", "into", "overwrite"))
_GIVE_VALUES = frozenset(("function", "macro", "type", "dictionary", "stream"))


class GuessedTables(NamedTuple):
    reads: set[TableName]
    writes: set[TableName]
    creates: set[TableName]
    has_query: bool
    function_words: set[str]  # as in SqlOutline


def guess_tables(code: Words) -> GuessedTables:
    """Guess the tables. Names that look like CTEs, functions or temporary tables are left out."""
    words, tokens, default_schema = code.words, code.tokens, code.default_schema
    local = {
        token.text.lower()
        for index, token in enumerate(tokens)
        if words[index + 1 : index + 3] == ["as", "("] and words[index - 1] in ("with", "recursive", ",")
    }
    found: dict[str, list[list[str]]] = {"read": [], "write": [], "create": [], "temporary": []}
    for use, index in (*_sources(words), *_targets(words), *_copied(code)):
        parts, end = code.parts_at(index)
        is_call = use == "read" and words[end] == "("
        if parts and not is_call and (use != "update" or _is_updated(words, end)):
            found[use.replace("update", "write")].append(parts)
    local.update(parts[-1].lower() for parts in found["temporary"])
    reads, writes, creates = (
        {table_of_parts(parts, default_schema) for parts in found[use] if parts[1:] or parts[0].lower() not in local}
        for use in ("read", "write", "create")
    )
    return GuessedTables(reads, writes | creates, creates, "select" in words or bool(reads), _function_words(code))


def _function_words(code: Words) -> set[str]:
    """Return the words of code that creates a lasting function or the like, with ANY_COLUMN if it takes whole rows."""

    def is_in_head(word: str) -> bool:
        return word not in ("(", ".", ";", "as", "on")

    heads = (set(takewhile(is_in_head, code.words[index : index + 12])) for index in code.places_of("create"))
    kinds = {kind for head in heads if not head & {"temp", "temporary"} for kind in head & _GIVE_VALUES}
    if not kinds or code.places_of("returns", "trigger"):
        return set()
    words = [token.text.lower() for token in code.tokens]
    bare = Counter(word for word, after in pairwise([*words, ""]) if after != ".")
    ends = (code.parts_at(index)[1] for _, index in _sources(code.words))
    sources = {word for end in ends for word in words[end - 1 : end + 1 + code.has(end, "as")]}
    names = {token.text.lower() for token in code.tokens if token.token_type in NAME_TOKENS}
    is_row_named = any(bare[name] > 1 for name in names & sources)  # as `p` is in `SELECT to_json(p) FROM people p`
    has_star = len(code.places_of("*")) > len(code.places_of("count", "(", "*"))
    return {*words} - {"*"} | ({ANY_COLUMN} if has_star or is_row_named or "stream" in kinds else set())


def _sources(words: list[str]) -> Iterator[tuple[str, int]]:
    """Yield the positions at which a FROM clause has a source."""
    state, outer = "", list[str]()  # of the present pair of brackets, and of those around it
    expected = False
    for index, word in enumerate(words):
        before = words[index - 1]
        if word == "(":
            outer.append(state)
            state = "sources" if expected else "no query" if before in _NO_QUERY else ""
            continue
        if expected:
            yield "read", index
        if word == ")":
            state = outer.pop() if outer else ""
        elif word in _AFTER_SOURCES:
            state = ""
        elif word in _NO_QUERY and words[index + 1] != "(":
            state = "no query"
        starts = word == "from" and state != "no query" and before != "distinct"
        starts |= word == "using" and words[index + 1] != "(" and state in ("sources", "merge")
        state = "sources" if starts else "merge" if word == "merge" else state
        state = "sources" if word == "update" and before in (";", "begin") else state  # MySQL's may list several
        expected = starts or word == "join" or (word == "," and state == "sources")


def _targets(words: list[str]) -> Iterator[tuple[str, int]]:
    """Yield the positions at which a statement names the table that it changes."""
    creating: set[str] | None = None  # the words so far of a CREATE that has not come to its name
    for index, word in enumerate(words):
        before, name = words[index - 1], index + 1
        while word in ("insert", "merge", "replace", "update") and words[name] in _MODIFIERS:
            name += 1
        may_omit_into = word in ("insert", "merge") and before in ("", ";", "begin", "then", "else", "immediate")
        if word in ("insert", "merge", "replace") and (name > index + 1 or may_omit_into):
            yield from [("write", name)] if words[name] != "row" else []
        elif word == "truncate" or (before, word) == ("delete", "from"):
            yield "write", name
        elif word == "update" and before != "key":
            yield "update", name
        elif (before, word) == ("alter", "table") and _has_mutation(words, name):
            yield "write", name
        if word == "create" or (before, word) == (";", "replace"):
            creating = set()
        elif creating is not None and word in ("table", "view"):
            yield "create" if {"temp", "temporary"}.isdisjoint(creating) else "temporary", name
        if creating is not None:
            creating = None if word in (";", "table", "view", "on", "as", "(") else creating | {word}


def _is_updated(words: list[str], end: int) -> bool:
    """Whether SET or another source comes after a name, or after its alias."""
    return not {"set", "join"}.isdisjoint(words[end : end + 3]) or (
        "," in words[end : end + 3] and "set" in words[end : words.index(";", end)]
    )


def _has_mutation(words: list[str], start: int) -> bool:
    """Whether an ALTER TABLE is ClickHouse's `UPDATE a = …`, and has no mere ON UPDATE."""
    rest = words[start : words.index(";", start)]
    return any(word == "update" and before != "on" for before, word in pairwise(rest))


def _copied(code: Words) -> Iterator[tuple[str, int]]:
    """Yield the positions of the tables that a CREATE takes rows from with no query."""
    if code.words[0] == "create":
        follows = not {"trigger", "stream", "rule"}.isdisjoint(code.words[:12])
        places = [*code.places_of("clone"), *(code.places_of("on")[:1] if follows else ())]
        yield from (("read", index + 1) for index in places)
