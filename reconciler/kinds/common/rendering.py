"""Renders a definition's SQL and table names for a database: with parameters, row filters and table locations."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from reconciler.expressions.parameters import UnsafeValue, names_in, names_in_sql, render_sql
from reconciler.expressions.stand_ins import STAND_IN, without_typed_strings
from reconciler.kinds.common.facts_builder import FactsBuilder, Placement
from reconciler.kinds.common.parameters import ParameterValues
from reconciler.kinds.protocol import RunContext
from reconciler.model.diagnostics import Fault
from reconciler.model.facts import Dependency, listing_key, row_filter_key, split_table_key, table_key
from reconciler.model.repo_state import SchemaListing
from reconciler.model.tables import TableName
from reconciler.sql.dialects.rules import rules_of
from reconciler.sql.facts import SqlOutline
from reconciler.sql.names import schema_name, table_name
from reconciler.sql.outline import outline_sql
from reconciler.sql.rewriting import filter_rows, name_outputs

_MOST_UNSAFE = 50  # values reported in one text; finding each takes a pass over it


class RenderedSql(NamedTuple):
    field: str
    outline: SqlOutline  # of what was written, with its values
    text: str  # to be sent


class SqlRenderer:
    def __init__(
        self, builder: FactsBuilder, placement: Placement, context: RunContext, values: ParameterValues | None = None
    ) -> None:
        """An object that uses several Connections has a renderer for each, and they share its `values`."""
        self._builder = builder
        self._placement = placement
        self.environment = context.environment
        self._locations = context.environment.locations(placement.connection, builder.setting)
        self.values = values or ParameterValues(builder, placement.schedule_zone(), context)
        self.filters: dict[TableName, str] = {}  # all that apply to what was rendered

    def with_values(self, text: str, field: str) -> str:
        """Return SQL with each `${name}` replaced by its value."""
        dialect, values = self._placement.dialect, self.values
        names = names_in_sql(text, dialect)
        for name in names:
            values.ask_for(name, field)
        if unknown := values.unknown.intersection(names):
            text = without_typed_strings(text, unknown, dialect)
        known = values.known | {name: name if f"${{{name}}}." in text else STAND_IN for name in unknown}
        for _ in range(_MOST_UNSAFE):
            try:
                return render_sql(text, known, dialect)
            except UnsafeValue as error:
                values.report(str(error), f"put it in quotes: '${{{error.name}}}'", field, error.name)
                if known[error.name] == "null":  # no value would do there
                    del known[error.name]
                else:
                    known[error.name] = "null"
        return text

    def sql(self, text: str, field: str) -> RenderedSql:
        """Apply row filters and the environment's table locations to SQL that has its values already."""
        placement = self._placement
        outline = outline_sql(text, placement.dialect, placement.default_schema)
        text = outline.body if outline.is_query else text
        self.may_read((*outline.unfollowed, *chain(*map(self._also_read_by, outline.reads))), field)
        conditions = {table: rows for table in {*outline.reads, *outline.writes} if (rows := self.row_filter(table))}
        self.filters |= conditions
        try:
            text = filter_rows(text, conditions, placement.dialect, placement.default_schema) if conditions else text
        except ValueError as error:
            self._unfiltered(min(conditions), str(error), field)
        with self._builder.checking(
            field, "the Connection's `schema_map` needs SQL that can be parsed", "unparsed-sql"
        ):
            text = self._locations.redirect(text, placement.dialect, placement.default_schema)
        with suppress(ValueError):  # which the outline reports
            text = name_outputs(text, placement.dialect)
        return RenderedSql(field, outline, text)

    def may_read(self, tables: Iterable[TableName], field: str) -> None:
        """Depend on tables that the SQL does not name plainly. Their marks may reach any column that it writes."""
        for table in tables:
            need = Dependency("fine", access="read", is_unfollowed=True, field=field)
            for each in {table, table._replace(catalog="")}:
                self._builder.need(table_key(self._placement.connection, each), need)
            if self.row_filter(table):
                self._unfiltered(table, "the SQL does not name it in a plain FROM or JOIN", field)

    def _also_read_by(self, table: TableName) -> Iterator[TableName]:
        """Yield the tables behind a name such as BigQuery's `events_*` or Trino's `orders$partitions`."""
        rules = rules_of(self._placement.dialect)
        if rules.has_wildcard_tables and table.name.endswith("*"):
            connection = self._placement.connection
            listing = self.setting_of(table, lambda each: listing_key(connection, each.schema)) or SchemaListing()
            known = [*(table._replace(name=name) for name in listing.owned)]
            known += (split_table_key(key)[1] for key in listing.others)
            yield from (each for each in known if each.name.startswith(table.name[:-1]) and each.name != table.name)
        for sign in filter(table.name.__contains__, rules.table_suffixes):
            yield table._replace(name=table.name.partition(sign)[0])

    def table(self, text: str, field: str) -> TableName | None:
        """Parse a table's name. Only `${project}` may stand in it, since any other value could change between runs."""
        with self._builder.checking(field, "write it as schema.table"):
            values = {name: self.values.namespace(name) or "" for name in names_in(text)}
            for name in (name for name, value in values.items() if not value):
                self.values.report(f"${{{name}}} in `{field}` names no project or unit", "define that Project", field)
            if all(values.values()):
                rendered = render_sql(text, values, self._placement.dialect)
                return table_name(rendered, self._placement.dialect, self._placement.default_schema)
        return None

    def listed(self, field: str) -> list[TableName]:
        """Return the tables under `reads` or `writes`."""
        tables = (self.table(text, f"{field}.{n}") for n, text in enumerate(self._builder.spec.get(field, ())))
        return [table for table in tables if table]

    def unseen_reads(self) -> list[TableName]:
        """Return the tables under `reads`. One with a row filter is an error, since no filter reaches such a read."""
        tables = self.listed("reads")
        for table in tables:
            if self.row_filter(table):
                self._unfiltered(table, "it is read where no parser can see", "reads")
        return tables

    def located(self, table: TableName) -> TableName:
        """Return where a table is in this environment."""
        return self._locations.locate(table)

    def row_filter(self, table: TableName) -> str | None:
        key = partial(row_filter_key, self._placement.connection, project=self._builder.obj.project or "")
        condition: str | None = self.setting_of(table, key)
        if table.catalog and not condition:  # naming the catalog too is no way around one
            return self.row_filter(table._replace(catalog=""))
        return condition

    def setting_of(self, table: TableName, key: Callable[[TableName], str]) -> Any:
        """Return a setting about a table. Settings are keyed by the table's name in prod."""
        return self._builder.setting(key(self.name_in_prod(table)))

    def name_in_prod(self, table: TableName) -> TableName:
        schemas = {written.lower(): prod for written, prod in self.values.prod_schemas.items() if written != prod}
        if prod := schemas.get(table.schema.lower()):
            table = table._replace(schema=schema_name(prod, self._placement.dialect))
        return table

    def _unfiltered(self, table: TableName, why: str, field: str) -> None:
        obj = self._builder.obj
        message = f"the row filter of project {obj.project} on {table} cannot be applied to {obj.id}: {why}"
        fix = "read that table in a plain query, or fill a table of your own from it with another SqlTask"
        self._builder.faults.append(Fault("permission", message, fix, field=field, near=table.name))
