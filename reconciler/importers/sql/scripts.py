"""Cuts a SQL file into statements as its client would, so that one bad statement costs only itself."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from reconciler.sql.dialects.quoting import spans

_VISIBLE = re.compile(r"\S")
_CLIENT_COMMAND = re.compile(r"(?:[\\.]|source\s|(?:no)?warnings?\b|delimiter\s+(?P<delimiter>\S+)).*", re.IGNORECASE)
_COPY_FROM_SCRIPT = re.compile(r"\\?copy\b.*\bfrom\s+stdin\b", re.IGNORECASE | re.DOTALL)
_END_OF_ROWS = re.compile(r"^\\\.$|\Z", re.MULTILINE)
_COMMENT_TO_LINE_END = re.compile(r"[ \t]*--.*")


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
