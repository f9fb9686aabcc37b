"""SQL as a list of words, for the statements that the parser keeps as text or cannot read."""

import re
from collections.abc import Iterator

from sqlglot.tokenizer_core import Token, TokenType

from reconciler.model.tables import TableName
from reconciler.sql.dialects.rules import DialectRules
from reconciler.sql.names import table_of_parts
from reconciler.sql.parsing import NAME_TOKENS, STRING_TOKENS, UnreadableSql, tokenize

_MOST_NESTED_CODE = 4  # as in a string for EXECUTE, in a DO block
_BEFORE_CODE = frozenset(("do", "execute", "immediate", "plpgsql"))
_BEFORE_A_NAME = frozenset(("only", "if", "not", "exists", "table"))
_STATEMENT = re.compile(
    r"\s*(begin|declare|return|(select|with)\b.*\bfrom|insert\b.*\b(select|values)|merge\b.*\busing|update\b.*\bset"
    r"|create\b.*\b(table|view))\b",
    re.IGNORECASE | re.DOTALL,
)
_RUNS_STRINGS = frozenset(("execute", "prepare", "function", "procedure"))
_SCHEMA_SETTINGS = frozenset(("search_path", "schema", "dataset_id"))


class Words:
    """Tokens as words, with the names of tables among them."""

    def __init__(self, tokens: list[Token], rules: DialectRules, default_schema: str) -> None:
        self.tokens, self.rules, self.default_schema = tokens, rules, default_schema
        self.words = [*map(_word, tokens), *[";"] * 6]

    @classmethod
    def of_code(cls, text: str, rules: DialectRules, default_schema: str) -> "Words":
        """Return the words of some SQL, with those of the strings that it runs as code."""
        return cls(_tokens_of_code(text, rules), rules, default_schema)

    def has(self, index: int, *words: str) -> bool:
        return tuple(self.words[index : index + len(words)]) == words

    def places_of(self, *words: str) -> list[int]:
        return [index for index, word in enumerate(self.words) if word == words[0] and self.has(index, *words)]

    def start_of_name(self, last: int) -> int:
        while last > 1 and self.words[last - 1] == ".":
            last -= 2
        return last

    def parts_at(self, index: int, *, may_be_keyword: bool = False) -> tuple[list[str], int]:
        """Return the parts of the name that starts here, if one does, and the position after it."""
        words, tokens = self.words, self.tokens
        while words[index] in _BEFORE_A_NAME:
            index += 1
        if index >= len(tokens):
            return [], index
        is_word = may_be_keyword and words[index].isidentifier()
        if not (is_word or tokens[index].token_type in NAME_TOKENS or words[index + 1] == "."):
            return [], index
        last = index
        while words[last + 1] == "." and last + 2 < len(tokens):
            last += 2
        fold = self.rules.fold_table
        parts = [fold(token.text, token.token_type is TokenType.IDENTIFIER) for token in tokens[index : last + 1 : 2]]
        return ".".join(parts).split(".") if self.rules.dots_in_quotes else parts, last + 1

    def table_at(self, index: int) -> tuple[TableName | None, int]:
        """Return the table at a place where the statement must name one, so that a keyword is a name too."""
        parts, end = self.parts_at(index, may_be_keyword=True)
        return table_of_parts(parts, self.default_schema) if parts else None, end

    def schemas_in(self, tokens: list[Token]) -> Iterator[str]:
        """Yield the names in a list, which may be written as one string."""
        for token in (token for token in tokens if _word(token) not in ("=", "to", ",", "default")):
            is_quoted = token.token_type is TokenType.IDENTIFIER
            for name in (name.strip() for name in token.text.split(",") if name.strip(' "') not in ("", "$user")):
                yield self.rules.fold_table(name.strip('"'), is_quoted or name.startswith('"'))


def _tokens_of_code(text: str, rules: DialectRules, depth: int = _MOST_NESTED_CODE) -> list[Token]:
    """Return as many tokens as can be read. A string that is run as code gives its own tokens."""
    try:
        # After a first word such as DO, the tokenizer gives all the rest as one string. The comma prevents that.
        tokens = tokenize(f",{text}", rules)
    except UnreadableSql as error:
        tokens = error.tokens
    tokens, code = tokens[1:], list[Token]()
    runs_strings = depth < _MOST_NESTED_CODE or not _RUNS_STRINGS.isdisjoint(map(_word, tokens))
    for before, token in zip([None, *tokens], tokens, strict=False):
        if depth and before and _word(before) in _BEFORE_CODE and token.token_type in STRING_TOKENS:
            is_rest = before.token_type in rules.parser.tokenizer_class.COMMANDS and token.text.startswith(("'", "$"))
            code += _tokens_of_code(f"execute {token.text}" if is_rest else f";{token.text}", rules, depth - 1)
        elif depth and runs_strings and holds_a_statement(token):
            code += _tokens_of_code(f";{token.text};", rules, depth - 1)
        else:
            code.append(token)
    return code


def holds_a_statement(token: Token) -> bool:
    """Whether a token is a string that looks like SQL."""
    return token.token_type in STRING_TOKENS and _STATEMENT.match(token.text) is not None


def schemas_set_by(statement: Words) -> Iterator[str]:
    """Yield the schemas in which a `USE` or a `SET search_path` has later statements look for their tables."""
    words, tokens = statement.words, statement.tokens
    if words[0] == "use" and words[1] not in ("warehouse", "role", "secondary", statement.rules.catalog_setting):
        yield from (table.name for table in [statement.table_at(statement.start_of_name(len(tokens) - 1))[0]] if table)
    names = (index for index, token in enumerate(tokens) if token.text.lower() in _SCHEMA_SETTINGS)
    for index in names:
        if "set_config" in words[max(index - 2, 0) : index]:
            yield from statement.schemas_in(tokens[index + 2 : index + 3])
        elif words[0] == "set" and index <= 3 and (words[1], index) != ("@", 2):  # which is a variable
            yield from statement.schemas_in(tokens[index + 1 :])


def _word(token: Token) -> str:
    """Return a keyword or a sign in lower case, and nothing for a quoted token."""
    quoted = token.token_type is TokenType.IDENTIFIER or token.token_type in STRING_TOKENS
    return "" if quoted else token.text.lower()
