"""Checks on SQL's text alone: that unreviewed SQL is one query which parses for certain, and whether SQL may give other
results in another time zone.
"""

import re
from itertools import pairwise
from typing import NamedTuple

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from reconciler.sql.dialects.quoting import split_statements, without_comments
from reconciler.sql.dialects.rules import DialectRules, rules_of
from reconciler.sql.facts import SqlOutline
from reconciler.sql.lineage.reduce_sources import FILE_NAME
from reconciler.sql.outline import outline_sql
from reconciler.sql.parsing import UnreadableSql, parse, tokenize

_REFUSED_NODES = {
    (exp.DML, exp.DDL, exp.Into): "it writes",
    (exp.Lock,): "it locks rows",
    (exp.Parameter, exp.SessionParameter, exp.Placeholder): "it uses a variable of the session",
    (exp.NextValueFor,): "it advances a sequence",
    (exp.Command, exp.Summarize, exp.Describe, exp.Show): "it holds another statement",
}
_EXECUTABLE_COMMENT = re.compile(r"/\*M?!")
_UNLOAD = re.compile(
    r"^\s*(copy\s+(\(|into\s+[@']|[^\s(]+\s*(\([^)]*\)\s*)?to\b)|export\s+data|unload\b)"
    r"|\binto\s+(outfile|dumpfile|(table\s+)?function)\b|\boverwrite\s+(local\s+)?directory\b",
    re.IGNORECASE,
)
_ZONED = re.compile(
    r"\b(?=[acfglmnstu])"  # their first letters, which spares most words the rest
    r"(now|today|age|sysdate|cur(date|time)|(get_)?current_(date|\w*time\w*)|localtime\w*|time(stamp)?(tz|_ltz)\w*"
    r"|time\s*zone|(to|unix|transaction|statement|clock)_timestamp|from_unixtime|make_timestamptz)\b|%[zZ]",
    re.IGNORECASE,
)


class Screened(NamedTuple):
    text: str  # without comments, on whose ends the parser and a database might disagree
    outline: SqlOutline
    calls: frozenset[str]  # in lower case, each word that a database might take for a function


def screened(text: str, dialect: str, default_schema: str, *, may_read_files: bool = False) -> Screened:
    """Check unreviewed SQL, and list the functions that it calls. It raises UnreadableSql, with the reason."""
    rules = rules_of(dialect)
    # As it was written too, for that is the text by which grants and row filters were applied.
    written = outline_sql(text, dialect, default_schema)
    outline = written if written.error else outline_sql(_bare(text, rules), dialect, default_schema)
    if outline.error:
        raise UnreadableSql(f"it cannot be parsed: {outline.error}")
    if not outline.is_query:
        raise UnreadableSql("it is not a single query that only reads")
    tokens = tokenize(outline.body, rules)
    for node in parse(outline.body, tokens, rules)[0].walk():
        for kinds, reason in _REFUSED_NODES.items():
            if isinstance(node, kinds):
                raise UnreadableSql(reason)
        if isinstance(node, exp.Table) and not node.db and FILE_NAME.search(node.name) and not may_read_files:
            raise UnreadableSql("it reads a file")
    calls = set()
    for first, second in pairwise(tokens):
        if (first.text.lower(), second.text, second.start) == ("u", "&", first.end + 1) and rules_of(
            dialect
        ).has_unicode_names:
            raise UnreadableSql("it spells a name with Unicode escapes")
        if second.token_type is TokenType.L_PAREN:
            calls.add(first.text.lower())
        elif first.token_type is TokenType.DOT and rules_of(dialect).calls_by_field:
            calls.add(second.text.lower())
    return Screened(outline.body, outline, frozenset(calls))


def _bare(text: str, rules: DialectRules) -> str:
    pieces, end = [], 0
    for token in tokenize(text, rules):
        gap = text[end : token.start]
        if rules.runs_comments and _EXECUTABLE_COMMENT.search(gap):
            raise UnreadableSql("it has a comment that MySQL would run")
        pieces.append("\n" * gap.count("\n") or " " * bool(gap))
        if token.token_type is not TokenType.HINT:
            pieces.append(text[max(token.start, end) : token.end + 1])
        end = max(end, token.end + 1)
    if rules.runs_comments and _EXECUTABLE_COMMENT.search(text[end:]):
        raise UnreadableSql("it has a comment that MySQL would run")
    return "".join(pieces)


def mentions_clock(sql: str) -> bool:
    """True for a function or a type that reads the clock or the zone, and also for a column that is named like one."""
    return bool(_ZONED.search(sql))


def writes_a_file(script: str, dialect: str) -> bool:
    """Whether a statement of a script unloads rows to a file."""
    statements = (without_comments(each, dialect) for each in split_statements(script, dialect))
    return any(_UNLOAD.search(statement) for statement in statements)
