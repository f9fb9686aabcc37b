"""Translates dbt's relation names. dbt includes the database, which here the Connection chooses, so it is left out."""

from collections import Counter
from collections.abc import Iterable
from textwrap import dedent

from sqlglot.tokenizer_core import TokenType

from reconciler.importers.dbt.manifest import DbtNode
from reconciler.importers.drafts import Destination, ImportedTable, Origin, definition_name
from reconciler.model.tables import TableName
from reconciler.sql.dialects.quoting import spans
from reconciler.sql.dialects.rules import rules_of
from reconciler.sql.names import table_name
from reconciler.sql.parsing import UnreadableSql, tokenize


class Relations:
    def __init__(self, nodes: Iterable[DbtNode], destination: Destination) -> None:
        nodes = [node for node in nodes if node.database]
        built = [node for node in nodes if node.resource_type != "source"] or nodes
        databases = Counter(str(node.database).lower() for node in built)
        self._database = max(sorted(databases), key=databases.__getitem__, default="")
        self._schemas = {str(node.schema).lower() for node in nodes}
        self.dialect, self._default_schema = destination.dialect, destination.default_schema

    def table_of(self, node: DbtNode) -> TableName | None:
        """Return a node's table, or None if dbt puts something else in its place, such as a subquery or a file."""
        text = self._without_database(node.relation_name or "")
        try:
            return table_name(text, self.dialect, self._default_schema)
        except ValueError:
            return None

    def spelling(self, table: TableName) -> str:
        return ".".join(
            definition_name(part, self.dialect) for part in (table.catalog, table.schema, table.name) if part
        )

    def draft(self, table: TableName, origin: Origin) -> ImportedTable:
        return ImportedTable(origin, table, self.spelling(table))

    def query(self, compiled: str) -> str:
        """Return compiled SQL with its layout and comments, without the blank space that Jinja leaves around it."""
        text = self._without_database(compiled.replace("\r\n", "\n"))
        quoted = (text[span.start : span.end] for span in spans(text, self.dialect) if span.quote.kind != "comment")
        if any("\n" in inside for inside in quoted):  # there, space is part of a value
            return text.strip()
        lines = [line.rstrip() for line in text.split("\n")]
        kept = (line for line, before in zip(lines, ["", *lines], strict=False) if line or before)
        return dedent("\n".join(kept)).strip()

    def _without_database(self, text: str) -> str:
        """Take the database out of each name.

        It goes by tokens, so strings and comments stay, and SQL need not parse.
        """
        try:
            tokens = tokenize(text, rules_of(self.dialect))
        except UnreadableSql as error:
            tokens = error.tokens
        dots = [token.token_type is TokenType.DOT for token in tokens]
        for at in reversed(range(len(tokens) - 4)):
            database, schema = tokens[at], tokens[at + 2]
            starts_a_name = dots[at + 1] and dots[at + 3] and not (at and dots[at - 1])
            if starts_a_name and database.text.lower() == self._database and schema.text.lower() in self._schemas:
                text = text[: database.start] + text[schema.start :]
        return text
