"""The tables that SQL seems to read and write, from its tokens alone.

This serves SQL that cannot be parsed, and code that the parser keeps as text, such as the body of a DO block.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise, takewhile
from typing import NamedTuple

from sqlglot.tokenizer_core import Token, TokenType

from reconciler.model.tables import TableName
from reconciler.sql.dialects.rules import DialectRules
from reconciler.sql.facts import ANY_COLUMN
from reconciler.sql.names import table_of_parts
from reconciler.sql.parsing import NAME_TOKENS, UnreadableSql, tokenize

_MOST_NESTED_CODE = 4  # as in a string for EXECUTE, in a DO block
_BEFORE_CODE = frozenset(("do", "execute", "immediate", "plpgsql"))
# After these words, FROM is followed by something other than a table.
_NO_QUERY = frozenset(("extract", "overlay", "substr", "substring", "trim", "revoke", "fetch", "move", "copy"))
_AFTER_SOURCES = {
    *(";", "except", "group by", "having", "intersect", "into", "limit", "loop", "order by", "qualify", "returning"),
    *("select", "set", "union", "where", "window"),
}
_BEFORE_A_NAME = frozenset(("only", "if", "not", "exists", "table"))
_MODIFIERS = frozenset(("low_priority", "high_priority", "delayed", "ignore", "or", "replace", "into", "overwrite"))
_STATEMENT = re.compile(
    r"\s*(begin|declare|return|(select|with)\b.*\bfrom|insert\b.*\b(select|values)|merge\b.*\busing|update\b.*\bset"
    r"|create\b.*\b(table|view))\b",
    re.IGNORECASE | re.DOTALL,
)
_RUNS_STRINGS = frozenset(("execute", "prepare", "function", "procedure"))
_GIVE_VALUES = frozenset(("function", "macro", "type", "dictionary", "stream"))
_SCHEMA_SETTINGS = frozenset(("search_path", "schema", "dataset_id"))


class Words:
    """Tokens as words, with the names of tables among them."""

    def __init__(self, tokens: list[Token], rules: DialectRules, default_schema: str) -> None:
        self.tokens, self.rules, self.default_schema = tokens, rules, default_schema
        self.words = [*map(_word, tokens), *[";"] * 6]

    def has(self, index: int, *words: str) -> bool:
        return tuple(self.words[index : index + len(words)]) == words

    def places_of(self, *words: str) -> list[int]:
        return [index for index, word in enumerate(self.words) if word == words[0] and self.has(index, *words)]

    def start_of_name(self, last: int) -> int:
        while last > 1 and self.words[last - 1] == ".":
            last -= 2
        return last

    def parts_at(self, index: int) -> tuple[list[str], int]:
        """Return the parts of the name that starts here, if one does, and the position after it."""
        words, tokens = self.words, self.tokens
        while words[index] in _BEFORE_A_NAME:
            index += 1
        if index >= len(tokens) or not (tokens[index].token_type in NAME_TOKENS or words[index + 1] == "."):
            return [], index
        last = index
        while words[last + 1] == "." and last + 2 < len(tokens):
            last += 2
        fold = self.rules.fold_table
        parts = [fold(token.text, token.token_type is TokenType.IDENTIFIER) for token in tokens[index : last + 1 : 2]]
        return ".".join(parts).split(".") if self.rules.dots_in_quotes else parts, last + 1

    def table_at(self, index: int) -> tuple[TableName | None, int]:
        parts, end = self.parts_at(index)
        return table_of_parts(parts, self.default_schema) if parts else None, end

    def schemas_in(self, tokens: list[Token]) -> Iterator[str]:
        """Yield the names in a list, which may be written as one string."""
        for token in (token for token in tokens if _word(token) not in ("=", "to", ",", "default")):
            is_quoted = token.token_type is TokenType.IDENTIFIER
            for name in (name.strip() for name in token.text.split(",") if name.strip(' "') not in ("", "$user")):
                yield self.rules.fold_table(name.strip('"'), is_quoted or name.startswith('"'))


class GuessedTables(NamedTuple):
    reads: set[TableName]
    writes: set[TableName]
    creates: set[TableName]
    has_query: bool
    stored_words: set[str]  # as in SqlOutline


def tokens_of_code(text: str, rules: DialectRules, depth: int = _MOST_NESTED_CODE) -> list[Token]:
    """Return as many tokens as can be read. A string that is run as code gives its own tokens."""
    try:
        # After a first word such as DO, the tokenizer gives all the rest as one string. The comma prevents that.
        tokens = tokenize(f",{text}", rules)
    except UnreadableSql as error:
        tokens = error.tokens
    tokens, code = tokens[1:], list[Token]()
    runs_strings = depth < _MOST_NESTED_CODE or not _RUNS_STRINGS.isdisjoint(map(_word, tokens))
    for before, token in zip([None, *tokens], tokens, strict=False):
        if depth and before and _word(before) in _BEFORE_CODE and token.token_type.name.endswith("STRING"):
            is_rest = before.token_type in rules.parser.tokenizer_class.COMMANDS and token.text.startswith(("'", "$"))
            code += tokens_of_code(f"execute {token.text}" if is_rest else f";{token.text}", rules, depth - 1)
        elif depth and runs_strings and holds_a_statement(token):
            code += tokens_of_code(f";{token.text};", rules, depth - 1)
        else:
            code.append(token)
    return code


def holds_a_statement(token: Token) -> bool:
    return token.token_type.name.endswith("STRING") and _STATEMENT.match(token.text) is not None


def schemas_set_by(statement: Words) -> Iterator[str]:
    """Yield the schemas in which a `USE` or a `SET search_path` has later statements look for their tables."""
    words, tokens = statement.words, statement.tokens
    if words[0] == "use" and words[1] not in ("warehouse", "role", "secondary", statement.rules.catalog_setting):
        yield from (table.name for table in [statement.table_at(statement.start_of_name(len(tokens) - 1))[0]] if table)
    names = (index for index, token in enumerate(tokens) if token.text.lower() in _SCHEMA_SETTINGS)
    for index in names:
        if "set_config" in words[max(index - 2, 0) : index]:
            yield from statement.schemas_in(tokens[index + 2 : index + 3])
        elif words[0] == "set" and index <= 3 and (words[1], index) != ("@", 2):  # which is a variable
            yield from statement.schemas_in(tokens[index + 1 :])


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
    return GuessedTables(reads, writes | creates, creates, "select" in words or bool(reads), _stored_words(code))


def _stored_words(code: Words) -> set[str]:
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
    is_row_named = any(
        bare[t.text.lower()] > 1 for t in code.tokens if t.token_type in NAME_TOKENS and t.text.lower() in sources
    )
    has_star = len(code.places_of("*")) > len(code.places_of("count", "(", "*"))
    return {*words} - {"*"} | ({ANY_COLUMN} if has_star or is_row_named or "stream" in kinds else set())


def _word(token: Token) -> str:
    """Return a keyword or a sign in lower case, and nothing for a quoted token."""
    quoted = token.token_type is TokenType.IDENTIFIER or token.token_type.name.endswith("STRING")
    return "" if quoted else token.text.lower()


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
