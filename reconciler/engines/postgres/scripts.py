"""Reads a user's PostgreSQL script, to keep it on one server connection behind a pooler such as PgBouncer.

A pooler in transaction mode hands the server connection to another client as soon as no transaction is open.
"""

import re
from collections.abc import Iterator
from typing import ClassVar

from sqlglot.dialects.postgres import Postgres
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import Token, TokenType

from reconciler.model.operations import WorkFailed

_ENDS_TRANSACTION = ("COMMIT", "END", "ROLLBACK", "ABORT")
# Matched against `_outline`. Each gives the names of the tables and indexes that the statement works on.
_OUTSIDE_TRANSACTIONS = re.compile(
    r"VACUUM(?: FULL\b| FREEZE\b| VERBOSE\b| ANALY[SZ]E\b)*(.*)"
    r"|CREATE (?:UNIQUE )?INDEX CONCURRENTLY(?: \S+)*? ON (?:ONLY )?(\S+).*"
    r"|DROP INDEX CONCURRENTLY (?:IF EXISTS )?(\S+).*"
    r"|REINDEX (?:TABLE|INDEX) CONCURRENTLY (\S+)"
    r"|ALTER TABLE (?:IF EXISTS )?(\S+) DETACH PARTITION (\S+) CONCURRENTLY"
)
# These are refused in a transaction only for some options and tables, so only a run can tell.
_SOMETIMES_OUTSIDE_TRANSACTIONS = re.compile(r"REINDEX (?:TABLE|INDEX) (\S+)|CLUSTER (?:VERBOSE )?(\S+).*")


class _Tokenizer(Postgres.Tokenizer):
    COMMANDS: ClassVar[set[TokenType]] = set()  # sqlglot would give all that follows VACUUM as one string


def kept_in_transaction(script: str) -> str:
    """Return the script with a BEGIN after each statement that ends a transaction, so that one is always open."""
    for statement in reversed(list(_statements(script))):
        first, end = statement[0], statement[-1].end + 1
        if first.text.upper() in _ENDS_TRANSACTION:
            # A deferred constraint that failed in the COMMIT itself would leave no transaction open.
            check = "SET CONSTRAINTS ALL IMMEDIATE; " if first.token_type is TokenType.COMMIT else ""
            script = f"{script[: first.start]}{check}{script[first.start : end]}; BEGIN{script[end:]}"
    return script


def refuse_unqualified_names(script: str, is_outside_transaction: bool = False) -> None:
    """Refuses a statement that cannot run in a transaction and needs the search path, which a pooler would lose."""
    for outline in map(_outline, _statements(script)):
        found = _OUTSIDE_TRANSACTIONS.fullmatch(outline)
        if is_outside_transaction:
            found = found or _SOMETIMES_OUTSIDE_TRANSACTIONS.fullmatch(outline)
        names = " ".join(filter(None, found.groups())).split() if found else []
        if any(name != "," and "." not in name for name in names):
            raise WorkFailed(
                "needs-session",
                f"The script's {outline.split()[0]} statement cannot run in a transaction, and the Connection leads "
                "to a pooler such as PgBouncer, which keeps `default_schema` only within one. Write each of its "
                "tables and indexes as SCHEMA.NAME, or use a Connection straight to the server.",
                "conditions",
            )


def _statements(script: str) -> Iterator[list[Token]]:
    try:
        tokens = _Tokenizer(dialect="postgres").tokenize(script)
    except SqlglotError:
        return  # the server will say what is wrong
    start = 0
    for end in [*(n for n, token in enumerate(tokens) if token.token_type is TokenType.SEMICOLON), len(tokens)]:
        if start < end:
            yield tokens[start:end]
        start = end + 1


def _outline(statement: list[Token]) -> str:
    """Return a statement's words in upper case, without what stands in brackets. A quoted name becomes `name`."""
    words, depth = [], 0
    for token in statement:
        depth += token.token_type is TokenType.L_PAREN
        if not depth:
            words.append("name" if token.token_type is TokenType.IDENTIFIER else token.text.upper())
        depth -= token.token_type is TokenType.R_PAREN
    return " ".join(words).replace(" . ", ".")
