"""Parses SQL into its outline. An outline is plain data, from which lineage is traced."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import msgspec
from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from reconciler.model.tables import TableName
from reconciler.sql.dialects.rules import DialectRules, rules_of
from reconciler.sql.facts import SqlOutline
from reconciler.sql.lineage.ir import sql_hash
from reconciler.sql.lineage.reduce_statements import QUERIES, ScriptReducer
from reconciler.sql.lineage.token_scan import guess_tables
from reconciler.sql.lineage.words import Words, holds_a_statement
from reconciler.sql.parsing import STRING_TOKENS, TOO_DEEP, UnreadableSql, parse, tokenize
from reconciler.sql.vocabulary import defines_generated_column

_RUNS_MORE = frozenset(("call", "do", "exec", "execute"))


def outline_sql(text: str, dialect: str, default_schema: str) -> SqlOutline:
    """Return the outline. It never raises: SQL that cannot be read has `error` set, and a guess at its tables."""
    try:
        rules = rules_of(dialect)
    except ValueError:
        return SqlOutline(dialect, text, sql_hash(text), error=f"{dialect!r} is not a known SQL dialect")
    text = text.removeprefix("\ufeff")
    try:
        return _outline(text, tokenize(text, rules), rules, default_schema)
    except UnreadableSql as error:
        guessed = guess_tables(Words(error.tokens, rules, default_schema))
        return SqlOutline(
            dialect,
            text,
            sql_hash(text),
            reads=tuple(sorted(guessed.reads)),
            writes=tuple(sorted(guessed.writes)),
            creates=tuple(sorted(guessed.creates)),
            hides_reads=True,
            unfollowed=tuple(sorted(guessed.reads)) if guessed.function_words else (),
            function_words=tuple(sorted(guessed.function_words)),
            error=str(error),
            error_line=error.line,
        )


def _outline(text: str, tokens: list[Token], rules: DialectRules, default_schema: str) -> SqlOutline:
    trees = parse(text, tokens, rules)
    if not trees:
        raise UnreadableSql("the SQL holds no statement")
    if stray := next((tree for tree in trees if isinstance(tree, exp.Condition | exp.Alias)), None):
        word = stray.find(exp.Identifier, exp.Literal)
        raise UnreadableSql(
            "syntax error: expected a statement, such as SELECT", word.meta.get("line", 1) - 1 if word else 0, tokens
        )
    script = ScriptReducer(rules, default_schema)
    try:
        statements = tuple(statement for tree in trees for statement in script.statements(tree))
        meaning = msgspec.json.encode((statements, sorted(script.sources.reads))).decode()
    except RecursionError as error:
        raise UnreadableSql(TOO_DEEP, 0, tokens) from error
    except Exception as error:  # sqlglot accepts much that is no SQL, and leaves such trees half built
        raise UnreadableSql("the SQL is incomplete, or uses syntax that is not supported", 0, tokens) from error
    is_query = len(trees) == 1 and isinstance(trees[0], QUERIES) and not script.sources.temporary
    # The tokens are hashed without their case; where case matters, it shows in the statements.
    words = [
        repr(token.text) if token.token_type in STRING_TOKENS else token.text.lower() for token in _trimmed(tokens)
    ]
    first_words = () if _RUNS_MORE.isdisjoint(words) else _first_words(tokens)
    runs_more = next((word for word in first_words if word in _RUNS_MORE), "")
    hidden = f"what its {runs_more.upper()} statement runs" if runs_more else script.expressions.hidden
    if rules.runs_comments and any(each.startswith(("!", "M!")) for token in tokens for each in token.comments):
        hidden = hidden or "a comment that MySQL would run"
    for token in filter(holds_a_statement, tokens if runs_more else ()):
        script.sources.writes |= guess_tables(Words.of_code(token.text, rules, default_schema)).writes
    path, bare = script.search_path, script.sources.unqualified
    created = on_search_path(bare & script.creates, path[:1], default_schema)
    filled = on_search_path(bare & script.sources.writes - script.creates, path, default_schema)
    read = on_search_path(bare & script.sources.reads, path, default_schema)
    return SqlOutline(
        rules.name,
        _body(text, tokens),
        # Finished backfills are stored under this hash, so a plain column's empty `path` stays out of it.
        sql_hash(meaning.replace(",[],false]", "]"), *words),
        reads=tuple(sorted(script.sources.reads)),
        writes=tuple(sorted(script.sources.writes | created | filled)),
        creates=tuple(sorted(script.creates | created)),
        is_query=is_query and not script.sources.writes,
        has_star=script.expressions.saw_star,
        hides_reads=bool(hidden),
        untraced=hidden or script.missed,
        mixes_columns=script.expressions.mixes_columns or any(map(defines_generated_column, trees)),
        search_path=tuple(script.search_path),
        unfollowed=tuple(sorted(script.unfollowed | read)),
        function_words=tuple(sorted(script.function_words)),
        places_columns=any(isinstance(tree, exp.Alter) and tree.find(exp.ColumnPosition) for tree in trees),
        dotted_parameters=tuple(sorted(script.expressions.dotted_parameters)) if rules.columns_hide_parameters else (),
        statements=statements,
    )


def on_search_path(tables: Iterable[TableName], search_path: Sequence[str], default_schema: str) -> set[TableName]:
    """Return the tables that names in the default schema may mean, once other schemas are searched."""
    named = [table for table in tables if table.schema == default_schema] if search_path else []
    return {table._replace(schema=schema) for table in named for schema in search_path} - {*named}


def _first_words(tokens: list[Token]) -> list[str]:
    """Return the first word of each statement."""
    semicolon = TokenType.SEMICOLON
    later = (token for before, token in pairwise(tokens) if before.token_type is semicolon)
    return [token.text.lower() for token in (tokens[0], *later)]


def _trimmed(tokens: list[Token]) -> list[Token]:
    """Return the tokens without the semicolons at either end."""
    start, end = 0, len(tokens)
    while end and tokens[end - 1].token_type is TokenType.SEMICOLON:
        end -= 1
    while start < end and tokens[start].token_type is TokenType.SEMICOLON:
        start += 1
    return tokens[start:end]


def _body(text: str, tokens: list[Token]) -> str:
    kept = _trimmed(tokens)
    if len(kept) == len(tokens) or not kept:
        return text.rstrip()
    first = tokens.index(kept[0])
    after = tokens[first + len(kept) :]
    return text[kept[0].start if first else 0 : after[0].start if after else None].rstrip()
