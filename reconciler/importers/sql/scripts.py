"""Cuts a SQL file into statements as its client would, sorts them by their first words, and follows the search path."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from sqlglot.tokenizer_core import TokenType

from reconciler.importers.sql.translation import Translation
from reconciler.sql.dialects import EMBEDDED_DIALECT, SYSTEM_PREFIX
from reconciler.sql.dialects.quoting import spans
from reconciler.sql.parsing import UnreadableSql

_VISIBLE = re.compile(r"\S")
_CLIENT_COMMAND = re.compile(r"(?:[\\.]|source\s|(?:no)?warnings?\b|delimiter\s+(?P<delimiter>\S+)).*", re.IGNORECASE)
_COPY_FROM_SCRIPT = re.compile(r"\\?copy\b.*\bfrom\s+stdin\b", re.IGNORECASE | re.DOTALL)
_END_OF_ROWS = re.compile(r"^\\\.$|\Z", re.MULTILINE)
_COMMENT_TO_LINE_END = re.compile(r"[ \t]*--.*")
Role = Literal["client", "create", "select", "amend", "drop", "other"]

_CREATES = re.compile(r"create\s+(?:(?!(?:function|procedure|for|as|on)\b)[^\s(]+\s+){0,9}?(?:table|view)\s", re.I)
_SELECTS = re.compile(r"\(|(?:select|with|from|values|pivot|unpivot)\b", re.I)
_HAS_EFFECTS = re.compile(rf"select\s+(?:{SYSTEM_PREFIX}catalog\.)?(?:set_config|setval)\s*\(", re.I)
_AMENDS = re.compile(r"alter\s+table\s|create\s+(?:\w+\s+){0,2}index\s|comment\s+on\s+(?:table|view|mat|column)", re.I)
_DROPS = re.compile(r"drop\s+(?:table|view|materialized|index)\s", re.I)
_LABEL = re.compile(r"[\\.]\S\w*|/\*!|[a-z]+(?:\s+or\s+replace)?(?:\s+[a-z_]+\b)?", re.I)
_ROLES: list[tuple[re.Pattern[str], Role]] = [
    (_HAS_EFFECTS, "other"),
    (_CREATES, "create"),
    (_SELECTS, "select"),
    (_AMENDS, "amend"),
    (_DROPS, "drop"),
]
SearchPath = tuple[str, ...]

_SETS_PATH = re.compile(
    r"set\s+(?:session\s+|local\s+)?(?:search_path|schema)\b\s*(?:to\b|=)?|reset\s+search_path\b"
    r"|(?P<use>use\s+(?:schema\s+|(?!(?:role|warehouse|database|catalog)\s+[^-\s])))",
    re.IGNORECASE,
)
_INCLUDES = re.compile(r"""(?:\\(?:ir?|include|include_relative)|\.read|source)\s+['"]?([^'";]+)""", re.IGNORECASE)
_NO_SCHEMAS = {"", "$user", f"{SYSTEM_PREFIX}catalog", f"{SYSTEM_PREFIX}temp"}


class ScriptStatement(NamedTuple):
    file: str
    line: int  # where `text` starts
    comments: str  # those before it
    text: str  # without its semicolon
    is_for_client: bool = False  # such as psql's \copy or DuckDB's .read


def split_script(file: str, script: str, dialect: str) -> list[ScriptStatement]:
    statements: list[ScriptStatement] = []
    line, counted = 1, 0
    for begin, first, end, is_for_client in _bounds(script, dialect):
        comments, text = script[begin:first].strip(), script[first:end].rstrip()
        if not text and "/*!" in comments:  # where mysqldump puts views
            first, comments, text, is_for_client = script.index("/*!", begin), "", "/*!", True
        line, counted = line + script.count("\n", counted, first), first
        if text:
            remark = _COMMENT_TO_LINE_END.match(script, end + 1) if script.startswith(";", end) else None
            statements.append(
                ScriptStatement(file, line, comments, text + (remark[0] if remark else ""), is_for_client)
            )
        elif comments and statements and not statements[-1].is_for_client:
            statements[-1] = statements[-1]._replace(text=f"{statements[-1].text}\n{comments}")
    return statements


def _bounds(script: str, dialect: str) -> Iterator[tuple[int, int, int, bool]]:
    """Yield where each statement's comments begin, where its code begins and ends, and whether it is the client's."""
    ending = _ending(";")
    upcoming = spans(script, dialect)
    span = next(upcoming, None)
    begin = position = 0
    first: int | None = None
    while position < len(script):
        if span and span.outer_start < position:  # what was stepped over was not SQL, so its quotes mean nothing
            upcoming = spans(script, dialect, position)
            span = next(upcoming, None)
        limit = span.outer_start if span else len(script)
        command = None
        if first is None and (visible := _VISIBLE.search(script, position, limit)):
            first = visible.start()
            command = _CLIENT_COMMAND.match(script, first)
        if first is not None and (end := command or ending.search(script, position, limit)):
            if command and command["delimiter"]:
                ending = _ending(command["delimiter"])
            is_for_client = bool(command or end["client"])
            position = _line_end(script, end.start()) if is_for_client else end.end()
            yield begin, first, position if is_for_client else end.start(), is_for_client
            if remark := _COMMENT_TO_LINE_END.match(script, position):
                position = remark.end()
            if _COPY_FROM_SCRIPT.match(script, first, position) and (rows := _END_OF_ROWS.search(script, position)):
                position = rows.end()
            begin, first = position, None
        elif span:
            if first is None and span.quote.kind != "comment":
                first = span.outer_start
            position, span = span.outer_end, next(upcoming, None)
        else:
            break
    yield begin, len(script) if first is None else first, len(script), False


def _ending(delimiter: str) -> re.Pattern[str]:
    """Match the end of a statement: the delimiter, SQL Server's GO, or a backslash command of psql that sends it."""
    return re.compile(rf"{re.escape(delimiter)}|^go[ \t]*$|\\g$|(?P<client>\\)", re.IGNORECASE | re.MULTILINE)


def _line_end(script: str, position: int) -> int:
    end = script.find("\n", position)
    return end if end >= 0 else len(script)


def role_of(statement: ScriptStatement) -> Role:
    if statement.is_for_client:
        return "client"
    return next((role for pattern, role in _ROLES if pattern.match(statement.text)), "other")


def label_of(statement: ScriptStatement) -> str:
    """Return a statement's first words, for a message. The rest may hold a password."""
    found = _LABEL.match(statement.text)
    return f"`{' '.join(found[0].split())}`" if found else "text that is not SQL"


class PlayedStatement(NamedTuple):
    """A statement, and the search path that it runs under."""

    statement: ScriptStatement
    path: SearchPath


def play(scripts: Mapping[str, str], start: SearchPath, translation: Translation) -> Iterator[PlayedStatement]:
    """Yield every statement once, but those that set the path. A script that another includes is played there."""
    waiting = {
        posixpath.normpath(file): split_script(file, text, translation.source.name) for file, text in scripts.items()
    }
    included = {_included(statement) for statements in waiting.values() for statement in statements}
    for file in sorted(waiting, key=lambda file: file in included):
        path, comments = start, ""
        stack = waiting.pop(file, [])[::-1]
        while stack:
            statement = stack.pop()
            comments = f"{comments}\n{statement.comments}".strip()
            if (schemas := _path_set_by(statement, translation)) is not None:
                path = schemas or start
                continue
            yield PlayedStatement(statement._replace(comments=comments), path)
            comments = ""
            stack += waiting.pop(_included(statement), [])[::-1]


def _included(statement: ScriptStatement) -> str:
    found = statement.is_for_client and _INCLUDES.match(statement.text)
    return posixpath.normpath(posixpath.join(posixpath.dirname(statement.file), found[1].strip())) if found else ""


def _path_set_by(statement: ScriptStatement, translation: Translation) -> SearchPath | None:
    found = _SETS_PATH.match(statement.text)
    if not found:
        return None
    try:
        tokens = translation.tokens(statement.text[found.end() :])
        if (
            translation.source.name == EMBEDDED_DIALECT
            and len(tokens) == 1
            and tokens[0].token_type is TokenType.STRING
        ):
            tokens = translation.tokens(tokens[0].text)  # 'a,b'
    except UnreadableSql:
        return None
    names = [token for token in tokens if token.token_type not in (TokenType.COMMA, TokenType.DEFAULT)]
    schemas = [translation.schema_named(token) for token in (names[-1:] if found["use"] else names)]
    return tuple(schema for schema in schemas if schema not in _NO_SCHEMAS)
