"""Whatever a value holds, sqlglot reads the same tokens as with a harmless word, and the value in the word's place."""

import re

import sqlglot
from sqlglot.errors import TokenError
from sqlglot.tokenizer_core import TokenType

from reconciler.expressions.parameters import PLACEHOLDER, UnsafeValue, names_in_sql, render_sql
from tests.fuzz.inputs import choice, joined, texts

_DIALECTS = ("duckdb", "postgres", "mysql", "bigquery", "snowflake", "spark", "tsql")
SEEDS = [
    joined(dialect, sql, value)
    for dialect, sql in (
        ("duckdb", """'a${v}' || e'\\\\${v}' as "${v}" -- ${v}"""),
        ("postgres", "$t$${v}$t$, $$ ${v} $$ /* /* ${v} */ */, 1-${v}"),
        ("mysql", """'${v}', "${v}", `${v}` # ${v}"""),
        ("bigquery", """'''${v}''', r'${v}', `${v}`"""),
        ("tsql", "[${v}], N'${v}', t_${v}"),
    )
    for value in ("it's \\' \" ` ] --", "$t$ $$\n*/", "-1")
] + [
    joined("bigquery", "'${v}''x', '''y'''", ""),  # three quotes would open a longer string
    joined("postgres", "E'a'\n$$${v}$$, 'b'", "$$\\' or 1 --"),  # its plain form would go on from the E string
]
_WORD = "zqzqz"
_MAY_STAND_BARE = re.compile(r"[\w.+-]*")
_STRAY_DOLLAR = re.compile(r"^(?:[^$]|(?<![\w$])\$t?\$|(?<=z)\$t?\$)*+\$")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")  # letters to sqlglot, and errors to a database
_CODE_IN_QUOTES = re.compile(r"(?i)\b(do|as|immediate|language)\b.*\$\w*\$", re.DOTALL)


def _tokens(sql, dialect):
    return [(token.token_type, token.text) for token in sqlglot.tokenize(sql, dialect)]


def check(data):
    dialect, text, value = texts(data, 3)
    dialect, text = choice(dialect, _DIALECTS), "select " + PLACEHOLDER.sub("${v}", text)
    try:
        harmless, rendered = (render_sql(text, {"v": each}, dialect) for each in (_WORD, value))
    except UnsafeValue as error:
        assert error.name == "v"
        return
    if "v" not in names_in_sql(text, dialect):
        assert rendered == text
        return
    # After a semicolon sqlglot may take a whole command for one token, and it does not look into a function's body.
    if _WORD in text or ";" in text or _CONTROL.search(text) or _CODE_IN_QUOTES.search(text):
        return
    try:
        wanted = _tokens(harmless, dialect)
    except TokenError:
        return
    if _STRAY_DOLLAR.search(harmless):  # sqlglot takes all up to the next one for a tag, whatever it holds
        return
    if _MAY_STAND_BARE.fullmatch(value):
        quoted = [each for each in _tokens(rendered, dialect) if _is_text(each[0])]
        assert len(quoted) == sum(_is_text(kind) for kind, _ in wanted)
    else:
        found = [(_is_text(kind) or kind, said) for kind, said in _tokens(rendered, dialect)]
        assert found == [(_is_text(kind) or kind, said.replace(_WORD, value)) for kind, said in wanted]


def _is_text(kind):
    return kind is TokenType.IDENTIFIER or kind.name.endswith("STRING")
