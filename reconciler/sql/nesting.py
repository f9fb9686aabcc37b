"""Finds, in the tokens, what would overflow the parser's stack or keep it busy for ever."""

from collections.abc import Collection

from msgspec import Struct
from sqlglot.tokenizer_core import Token, TokenType

from reconciler.model import limits

TOO_DEEP = f"the SQL is nested more than {limits.SQL_DEPTH} levels deep"
TOO_SLOW = "the SQL is nested in a way that takes too long to parse"

_OPENERS = {TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE, TokenType.CASE}
_CLOSERS = {TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE, TokenType.END}
_LINKS = {TokenType.DOT, TokenType.DCOLON, TokenType.COLON, TokenType.ARROW, TokenType.DARROW}
_GOES_ON = _LINKS | _OPENERS
# The compiled parser overflows its stack on these instead of raising an error.
_REPEATED = {TokenType.JOIN, TokenType.FROM, TokenType.WITH, TokenType.COLON_EQ, TokenType.LT}
_SETTLES_A_JOIN = {
    *(TokenType.ON, TokenType.USING, TokenType.CROSS, TokenType.NATURAL, TokenType.POSITIONAL, TokenType.ASOF),
    *(TokenType.UNNEST, TokenType.ARRAY),
}
_ENDS_JOINS = {TokenType.SELECT, TokenType.WHERE, TokenType.SEMICOLON}
_NOTABLE = _OPENERS | _CLOSERS | _REPEATED | _SETTLES_A_JOIN | _ENDS_JOINS


class _Level(Struct, gc=False):
    """The inside of one pair of brackets."""

    readings: int  # how often the parser may go over it
    links: int = 0  # in the run, such as `a[1].f()[2]`, that is going on
    open_joins: int = 0  # those with no condition yet


def first_excess(tokens: list[Token], type_names: Collection[TokenType]) -> tuple[str, Token] | None:
    """Return the first limit that the tokens pass, and where.

    The parser tries `date(…)` as a type and then as a call, and all after a bare JOIN as nested and then as not.
    """
    level, outer = _Level(1), list[_Level]()
    repeats: dict[TokenType, int] = {}
    readings, left = 1, limits.SQL_REREAD_TOKENS + 4 * len(tokens)
    previous = None
    for token in tokens:
        kind = token.token_type
        if (left := left - readings) < 0:
            return TOO_SLOW, token
        if level.links and kind not in _GOES_ON and previous not in _LINKS:
            level.links = 0
        before, previous = previous, kind
        if kind not in _NOTABLE:
            continue
        if kind in _OPENERS:
            level.links += 1
            outer.append(level)
            if max(len(outer), level.links) > limits.SQL_DEPTH:
                return TOO_DEEP, token
            level = _Level(readings := readings * (2 if before in type_names else 1))
        elif kind in _CLOSERS and outer:
            level = outer.pop()
            readings = _readings(level)
        if kind in _REPEATED:
            repeats[kind] = repeats.get(kind, 0) + 1
            if repeats[kind] > limits.SQL_REPEATS:
                return f"a statement has {token.text!r} over {limits.SQL_REPEATS:,} times", token
        elif kind is TokenType.SEMICOLON:
            repeats.clear()
        if kind is TokenType.JOIN or kind in _SETTLES_A_JOIN or kind in _ENDS_JOINS:
            step = 1 if kind is TokenType.JOIN else -1
            level.open_joins = 0 if kind in _ENDS_JOINS else max(level.open_joins + step, -1)
            readings = _readings(level)
    return None


def _readings(level: _Level) -> int:
    return level.readings << max(level.open_joins - 1, 0)


def most_nodes(tokens: list[Token]) -> int:
    """Return the parser's node limit, which stops any other backtracking. Plain SQL takes one node for each token."""
    return min(100 * len(tokens), 2 * len(tokens) + 100_000)
