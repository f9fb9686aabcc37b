"""The tables that SQL seems to read and write, from its tokens alone.

This serves SQL that cannot be parsed, and code that the parser keeps as text, such as the body of a DO block.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from sqlglot.tokenizer_core import Token, TokenType

from reconciler.model.tables import TableName
from reconciler.sql.dialects.rules import DialectRules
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
# With one of these, an ALTER TABLE puts rows into its table, or shares them with another.
_MOVES_ROWS = frozenset(("attach", "exchange", "inherit", "move", "swap", "update"))


class GuessedTables(NamedTuple):
    reads: set[TableName]
    writes: set[TableName]
    creates: set[TableName]
    has_query: bool


def tokens_of_code(text: str, rules: DialectRules, depth: int = _MOST_NESTED_CODE) -> list[Token]:
    """Return as many tokens as can be read. A string that is run as code gives its own tokens."""
    try:
        # After a first word such as DO, the tokenizer gives all the rest as one string. The comma prevents that.
        tokens = tokenize(f",{text}", rules)
    except UnreadableSql as error:
        tokens = error.tokens
    code: list[Token] = []
    for before, token in zip([None, *tokens], tokens, strict=False):
        if depth and before and _word(before) in _BEFORE_CODE and token.token_type.name.endswith("STRING"):
            is_rest = before.token_type in rules.parser.tokenizer_class.COMMANDS and token.text.startswith(("'", "$"))
            code += tokens_of_code(f"execute {token.text}" if is_rest else f";{token.text}", rules, depth - 1)
        else:
            code.append(token)
    return code


def guess_tables(tokens: list[Token], rules: DialectRules, default_schema: str) -> GuessedTables:
    """Guess the tables. Names that look like CTEs, functions or temporary tables are left out."""
    words = [*map(_word, tokens), *[";"] * 6]
    local = {
        token.text.lower()
        for index, token in enumerate(tokens)
        if words[index + 1 : index + 3] == ["as", "("] and words[index - 1] in ("with", "recursive", ",")
    }
    found: dict[str, list[list[str]]] = {"read": [], "write": [], "create": [], "temporary": [], "shared": []}
    for use, index in (*_sources(words), *_targets(words), *_sharing_rows(words)):
        while words[index] in _BEFORE_A_NAME:
            index += 1
        if index >= len(tokens) or not (tokens[index].token_type in NAME_TOKENS or words[index + 1] == "."):
            continue
        last = index
        while words[last + 1] == "." and last + 2 < len(tokens):
            last += 2
        parts = [rules.fold_table(t.text, t.token_type is TokenType.IDENTIFIER) for t in tokens[index : last + 1 : 2]]
        is_call = use == "read" and words[last + 1] == "("
        if not is_call and (use != "update" or "set" in words[last + 1 : last + 4]):
            found[use.replace("update", "write")].append(".".join(parts).split(".") if rules.dots_in_quotes else parts)
    local.update(parts[-1].lower() for parts in found["temporary"])
    reads, writes, creates, shared = (
        {table_of_parts(parts, default_schema) for parts in found[use] if parts[1:] or parts[0].lower() not in local}
        for use in ("read", "write", "create", "shared")
    )
    return GuessedTables(reads | shared, writes | creates | shared, creates, "select" in words or bool(reads))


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
        if expected or before == "clone" or ("stream" in words[max(index - 7, 0) : index] and before == "on"):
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
        expected = starts or word == "join" or (word == "," and state == "sources")


def _targets(words: list[str]) -> Iterator[tuple[str, int]]:
    """Yield the positions at which a statement names the table that it changes."""
    for index, word in enumerate(words):
        earlier = words[max(index - 3, 0) : index]
        if (
            (word in ("into", "overwrite") and not {"insert", "merge", "replace"}.isdisjoint(earlier[-2:]))
            or word == "truncate"
            or (word == "from" and earlier[-1:] == ["delete"])
        ):
            yield "write", index + 1
        elif word == "update":
            yield "update", index + 1
        elif word in ("table", "view") and "create" in earlier:
            yield "create" if {"temp", "temporary"}.isdisjoint(earlier) else "temporary", index + 1


def _sharing_rows(words: list[str]) -> Iterator[tuple[str, int]]:
    """Yield the positions of the tables between which DDL moves rows, as `RENAME TABLE` and `EXCHANGE PARTITION` do."""
    for _, run in groupby(enumerate(words), lambda pair: pair[1] == ";"):
        statement = {index: word for index, word in run if index or word != ","}
        first = list(statement.values())[:2]
        if first in (["rename", "table"], ["exchange", "tables"]):
            before = {"table", "tables", "to", "and", ","}
        elif first == ["alter", "table"] and any(_moves_rows(words, index) for index in statement):
            before = {"table", "inherit"}
        else:
            continue
        for index, word in statement.items():
            # PostgreSQL's partition is a table. That of others is a value, and comes FROM a table.
            is_table = words[index - 1 : index + 1] == ["attach", "partition"] and "from" not in statement.values()
            if word in before or is_table or words[index - 1 : index + 1] == ["swap", "with"]:
                yield "create" if word == "to" else "shared", index + 1


def _moves_rows(words: list[str], index: int) -> bool:
    return words[index] in _MOVES_ROWS and words[index - 1] != "on"  # a foreign key has ON UPDATE
