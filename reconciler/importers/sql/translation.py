"""Reads SQL in the files' dialect, and spells its names for the connection's."""

import re
from functools import cached_property

from sqlglot import exp
from sqlglot.errors import ErrorLevel, SqlglotError
from sqlglot.tokenizer_core import Token, TokenType

from reconciler.model.tables import TableName
from reconciler.sql.dialects import EMBEDDED_DIALECT
from reconciler.sql.dialects.rules import rules_of
from reconciler.sql.names import column_name, quote_name
from reconciler.sql.parsing import UnreadableSql, parse, tokenize

# To the parser a `${name}` is made to look like a word of the same length, so that every offset stays true.
_PARAMETER = re.compile(r"\$\{(\w+)\}")
_DISGUISED = re.compile(r"ǂǂ(\w+?)ǂ")
_PLAIN = re.compile(r"(?:[^\W\d]|\$\{\w+\})(?:\w|\$\{\w+\})*")


class Translation:
    def __init__(self, source: str, target: str) -> None:
        self.source, self.target = rules_of(source), rules_of(target)
        self.transpiles = self.source.name != self.target.name

    def tokens(self, text: str) -> list[Token]:
        return tokenize(_disguised(text), self.source)

    def parse(self, text: str) -> exp.Expr:
        """Parse a statement. It raises UnreadableSql, also for what sqlglot would only pass through."""
        trees = parse(_disguised(text), self.tokens(text), self.source)
        if len(trees) != 1 or isinstance(trees[0], exp.Command):
            raise UnreadableSql("its syntax is not supported")
        if self._must_fold:
            for name in trees[0].find_all(exp.Identifier):
                self._fold(name)
        return trees[0]

    def generate(self, tree: exp.Expr, *, pretty: bool = False) -> tuple[str, list[str]]:
        """Return the SQL for the Connection, and the parts of it that could not be translated."""
        generator = self.target.parser.generator(pretty=pretty, comments=pretty, unsupported_level=ErrorLevel.IGNORE)
        try:
            return _revealed(generator.generate(tree)), list(dict.fromkeys(generator.unsupported_messages))
        except (SqlglotError, RecursionError) as error:
            raise UnreadableSql(f"it cannot be written for {self.target.name}") from error

    def part(self, name: exp.Expr) -> str:
        """Return one part of a table's name, as the Connection stores it."""
        return self.target.fold_table(_revealed(name.name), bool(name.args.get("quoted")))

    def schema_named(self, token: Token) -> str:
        name = exp.Identifier(this=token.text, quoted=token.token_type in (TokenType.IDENTIFIER, TokenType.STRING))
        if self._must_fold:
            self._fold(name)
        return self.part(name)

    def column(self, name: exp.Expr) -> tuple[str, str]:
        """Return a column's name as the Connection stores it, and as a definition spells it."""
        stored = self.target.fold_column(name.name, bool(name.args.get("quoted")))
        is_clear = column_name(name.name, self.target.name) == stored
        return stored, name.name if is_clear else quote_name(stored, self.target.name)

    def spelling(self, table: TableName) -> str:
        """Return a table's name for a definition, in which a keyword needs no quotes."""
        return ".".join(self._spelled(part) for part in (table.catalog, table.schema, table.name) if part)

    def in_sql(self, name: str) -> str:
        # sqlglot lists none for PostgreSQL, whose reserved words DuckDB took over.
        reserved = (
            rules.parser.generator_class.RESERVED_KEYWORDS for rules in (self.target, rules_of(EMBEDDED_DIALECT))
        )
        is_keyword = any(name.lower() in words for words in reserved)
        return quote_name(name, self.target.name) if is_keyword else self._spelled(name)

    def _spelled(self, name: str) -> str:
        is_plain = _PLAIN.fullmatch(name) and self.target.fold_table(name, False) == name
        return name if is_plain else quote_name(name, self.target.name)

    @cached_property
    def _must_fold(self) -> bool:
        """Whether the connection would tell apart spellings of a name that are one name in the files."""
        return self.transpiles and self.target.fold_table("a", True) != self.target.fold_table("A", True)

    def _fold(self, name: exp.Identifier) -> None:
        if self.source.fold_column(name.name, name.quoted) == self.source.fold_column(name.name, False):
            name.set("this", self.target.fold_table(name.name.lower(), False))


def _disguised(text: str) -> str:
    return _PARAMETER.sub(r"ǂǂ\1ǂ", text)


def _revealed(text: str) -> str:
    return _DISGUISED.sub(r"${\1}", text)
