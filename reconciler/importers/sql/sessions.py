"""Plays scripts through as a client would, to learn the search path of each statement."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sqlglot.tokenizer_core import TokenType

from reconciler.importers.sql.scripts import ScriptStatement, split_script
from reconciler.importers.sql.translation import Translation
from reconciler.sql.dialects import EMBEDDED_DIALECT
from reconciler.sql.parsing import UnreadableSql

SearchPath = tuple[str, ...]

_SETS_PATH = re.compile(
    r"set\s+(?:session\s+|local\s+)?(?:search_path|schema)\b\s*(?:to\b|=)?|reset\s+search_path\b"
    r"|(?P<use>use\s+(?:schema\s+|(?!(?:role|warehouse|database|catalog)\s+[^-\s])))",
    re.IGNORECASE,
)
_INCLUDES = re.compile(r"""(?:\\(?:ir?|include|include_relative)|\.read|source)\s+['"]?([^'";]+)""", re.IGNORECASE)
_NO_SCHEMAS = {"", "$user", "pg_catalog", "pg_temp"}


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
