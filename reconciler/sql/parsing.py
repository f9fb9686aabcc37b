"""Text to tokens to sqlglot's tree, within limits of size and nesting, with errors that a person can read."""

from collections.abc import Collection
from itertools import pairwise

from msgspec import Struct
from sqlglot import exp
from sqlglot.errors import ParseError, TokenError
from sqlglot.tokenizer_core import Token, TokenType

from reconciler.model import limits
from reconciler.sql.dialects.quoting import stray_space
from reconciler.sql.dialects.rules import DialectRules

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
NAME_TOKENS = (TokenType.VAR, TokenType.IDENTIFIER)
STRING_TOKENS = frozenset(kind for kind in TokenType if kind.name.endswith("STRING"))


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


class UnreadableSql(ValueError):
    def __init__(self, message: str, line: int = 0, tokens: list[Token] | None = None) -> None:
        super().__init__(message)
        self.line = line  # counted from 0
        self.tokens = tokens or []  # those read before the fault


def tokenize(text: str, rules: DialectRules) -> list[Token]:
    if len(text) > limits.SQL_CHARACTERS:
        raise UnreadableSql(f"the SQL is longer than {limits.SQL_CHARACTERS:,} characters")
    if (at := stray_space(text, rules.name)) is not None:
        raise UnreadableSql("it has a non-breaking space outside quotes: type a plain one", text.count("\n", 0, at))
    tokenizer = rules.parser.tokenizer()
    try:
        return tokenizer.tokenize(text)
    except TokenError as error:
        read = tokenizer.tokens
        rest = text[read[-1].end + 1 if read else 0 :].lstrip()
        line = text.count("\n", 0, len(text) - len(rest))
        raise UnreadableSql(
            f"an unclosed quote or comment, or a bad literal, at {_excerpt(rest)}", line, read
        ) from error


def parse(text: str, tokens: list[Token], rules: DialectRules, into: type[exp.Expr] | None = None) -> list[exp.Expr]:
    """Return one tree for each statement that is not empty."""
    tokens = rules.standard_clauses(tokens) if rules.standard_clauses else tokens
    if excess := first_excess(tokens, rules.parser.parser_class.TYPE_TOKENS):
        raise UnreadableSql(excess[0], excess[1].line - 1, tokens)
    parser = rules.parser.parser(max_nodes=most_nodes(tokens))
    tokens = _without_virtual(tokens) if rules.has_virtual_columns else tokens
    tokens = _with_bare_lambdas(tokens) if not into and "lambda" in text.lower() else tokens
    try:
        trees = parser.parse_into(into, tokens, text) if into else parser.parse(tokens, text)
    except ParseError as error:
        raise _explain(error, tokens) from error
    except RecursionError as error:
        raise UnreadableSql(TOO_DEEP, 0, tokens) from error
    except Exception as error:  # sqlglot's function builders fail in many ways on wrong arguments
        raise UnreadableSql("the SQL cannot be parsed; check the arguments of its functions", 0, tokens) from error
    return [_with_column_rename(tree) for tree in trees if tree is not None and not isinstance(tree, exp.Semicolon)]


def _with_column_rename(tree: exp.Expr) -> exp.Expr:
    """Read `ALTER TABLE t RENAME a TO b` as a column's rename. Without COLUMN, sqlglot takes `a` for a new table."""
    if (
        isinstance(tree, exp.Alter)
        and (rename := tree.find(exp.AlterRename))
        and (to := tree.find(exp.ToTableProperty))
    ):
        rename.replace(exp.RenameColumn(this=exp.Column(this=rename.this.this), to=exp.Column(this=to.pop().this.this)))
    return tree


def _without_virtual(tokens: list[Token]) -> list[Token]:
    """Drop VIRTUAL after a generated column. It is the default in PostgreSQL 18, and sqlglot does not parse it."""
    if not any(token.text.lower() == "generated" for token in tokens):
        return tokens
    is_virtual = (
        before.token_type is TokenType.R_PAREN and token.token_type is TokenType.VAR and token.text.lower() == "virtual"
        for before, token in pairwise(tokens)
    )
    return [tokens[0], *(token for token, drops in zip(tokens[1:], is_virtual, strict=True) if not drops)]


def _with_bare_lambdas(tokens: list[Token]) -> list[Token]:
    """Drop the brackets that DuckDB prints around an argument `lambda x: …`, which sqlglot does not parse."""
    if not any(token.token_type is TokenType.COLON for token in tokens):
        return tokens
    kept, dropped = [], list[bool]()  # for each open bracket
    for index, token in enumerate(tokens):
        drops = False
        if token.token_type is TokenType.L_PAREN:
            ahead = tokens[index + 1 : index + 3]
            drops = tokens[index - 1].token_type is TokenType.COMMA and len(ahead) == 2
            drops = drops and ahead[0].text.lower() == "lambda" and ahead[1].token_type in NAME_TOKENS
            dropped.append(drops)
        elif token.token_type is TokenType.R_PAREN and dropped:
            drops = dropped.pop()
        if not drops:
            kept.append(token)
    return kept


def parse_fragment(text: str, rules: DialectRules, into: type[exp.Expr]) -> exp.Expr:
    """Parse the whole text as one type, name or expression."""
    tokens = tokenize(text, rules)
    if not tokens:
        raise UnreadableSql("it is empty")
    if any(token.token_type is TokenType.SEMICOLON for token in tokens):
        raise UnreadableSql("it holds a semicolon")
    trees = parse(text, tokens, rules, into)
    if not trees:
        raise UnreadableSql("it cannot be parsed")
    return trees[0]


def _explain(error: ParseError, tokens: list[Token]) -> UnreadableSql:
    detail = error.errors[0] if error.errors else {}
    description = str(detail.get("description") or "").partition(" but got ")[0]
    if description.startswith("Maximum number of AST nodes"):
        return UnreadableSql(TOO_SLOW, 0, tokens)
    expected = description.startswith(("Expecting", "Expected")) and "<" not in description
    place = f" near {_excerpt(detail['highlight'])}" if detail.get("highlight") else ""
    hint = f": {description[0].lower()}{description[1:80]}" if expected else ""
    return UnreadableSql(f"syntax error{place}{hint}", (detail.get("line") or 1) - 1, tokens)


def _excerpt(text: str) -> str:
    return repr(text.partition("\n")[0][:30])
