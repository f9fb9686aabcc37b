"""Follows columns through the steps of a Copy, from the shapes that the repo declares."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from reconciler.kinds.common.draft import both
from reconciler.kinds.common.sql_facts import shape_in
from reconciler.kinds.protocol import Upstream
from reconciler.language.sql import Shape, SqlFacts, outline_sql, quote_table, resolve_sql, stored_name
from reconciler.language.sql.portable import carried_type
from reconciler.language.steps import Source, is_named, own_text, sites_of, step_sql
from reconciler.model.copying import Derive, Filter, ReadFiles, ReadQuery, ReadTables, Select, Step, Transform
from reconciler.model.facts import Column, Need, Offer, Unresolved
from reconciler.model.findings import Fault
from reconciler.model.hashing import short_hash
from reconciler.model.keys import table_key
from reconciler.model.tables import TableName


class Site(NamedTuple):
    dialect: str
    default_schema: str


class Traced(NamedTuple):
    """What is known of one step's rows."""

    dialect: str
    columns: tuple[Column, ...] = ()
    open: bool = False
    stars: frozenset[str] = frozenset()  # the keys of the tables all of whose columns are among them
    rows: str = ""
    inputs: frozenset[tuple[str, str]] = frozenset()  # as in Offer

    def column(self, name: str) -> Column:
        unknown = Column(name, None, "", tuple((key, name) for key in sorted(self.stars)), is_copy=True)
        return next((column for column in self.columns if column.name == name), unknown)

    def filling(self, table: Offer) -> Offer:
        return replace(table, columns=self.columns, open=self.open, rows=self.rows, inputs=tuple(sorted(self.inputs)))

    def carried(self, dialect: str) -> "Traced":
        columns = (
            replace(column, name=stored_name(column.name, dialect), type=_carried(column.type, self.dialect, dialect))
            for column in self.columns
        )
        return self._replace(dialect=dialect, columns=tuple(columns))


class Tracer:
    """It adds the columns that are used to `needs`, which has a key for each table that is read."""

    def __init__(self, sites: Mapping[str, Site], needs: dict[str, Need], upstream: Upstream) -> None:
        self._sites, self._needs, self._upstream = sites, needs, upstream
        self.traced: dict[str, Traced] = {}
        self.unresolved: list[Unresolved] = []
        self.faults: list[Fault] = []
        self.opaque = False

    def trace(
        self, steps: Mapping[str, Step], fields: Mapping[str, str], matches: Mapping[str, list[TableName]]
    ) -> None:
        sites = sites_of(steps)
        for name, step in steps.items():
            if isinstance(step, ReadFiles):
                columns = tuple(Column(stored_name(column.name, "duckdb"), column.type) for column in step.columns)
                rows = short_hash(step.connection, step.path, step.format)
                self.traced[name] = Traced("duckdb", columns, not columns, rows=rows)
            elif isinstance(step, ReadTables):
                self.traced[name] = self._matching(step, matches[name])
            elif isinstance(step, ReadQuery):
                self.traced[name] = self.query(step.query, step.connection, fields[name])
            else:
                self.traced[name] = self._transformed(step, sites[name], fields[name])

    def use(self, sources: Iterable[tuple[str, str]], field: str, *, for_rows: bool = False) -> None:
        for key, name in sources:
            if key in self._needs:
                need = Need("fine", columns=(name,), row_columns=(name,) if for_rows else ())
                self._needs[key] = both(self._needs[key], need)
                if (shape := self._shape(key)) and not shape.open and name not in dict(shape.columns):
                    self.unresolved.append(Unresolved(name, (key,), "missing", field))

    def pass_on(self, traced: Traced) -> None:
        """Whatever columns those tables come to have."""
        for key in traced.stars & self._needs.keys():
            self._needs[key] = both(self._needs[key], Need("fine", star=True))

    def query(self, text: str, site: str, field: str) -> Traced:
        traced, sql = self._bound(text, site, field, {})
        return traced._replace(stars=frozenset(table_key(site, table) for table in sql.stars))

    def _matching(self, step: ReadTables, tables: list[TableName]) -> Traced:
        keys = [table_key(step.connection, table) for table in tables]
        shapes = [self._shape(key) or Shape((), True) for key in keys]
        types: dict[str, str | None] = {}
        for name, type in (column for shape in shapes for column in shape.columns):
            types[name] = type if types.get(name, type) == type else None
        columns = tuple(
            Column(name, type, "", tuple((key, name) for key in keys), is_copy=True) for name, type in types.items()
        )
        is_open = not shapes or any(shape.open for shape in shapes)
        rows = short_hash(step.connection, step.schema, step.pattern, keys)
        inputs = frozenset((key, "") for key in keys)
        return Traced(self._sites[step.connection].dialect, columns, is_open, frozenset(keys), rows, inputs)

    def _transformed(self, step: Transform, site: str, field: str) -> Traced:
        dialect = self._sites[site].dialect
        above = {TableName("_steps", f"s{n}"): self.traced[name].carried(dialect) for n, name in enumerate(step.of)}
        sources = [
            Source(quote_table(table, dialect), None if each.open else [column.name for column in each.columns])
            for table, each in above.items()
        ]
        try:
            text, _ = step_sql(step, sources, dialect)
        except ValueError as error:
            self.faults.append(Fault("broken-column", str(error), "`select` the same columns in each", field=field))
            return Traced(dialect, open=True, inputs=frozenset().union(*(each.inputs for each in above.values())))
        traced, sql = self._bound(text, site, field, above)
        for table, each in above.items():
            named = [name for name in sorted(sql.uses.get(table, ())) if is_named(name, own_text(step))]
            self.use((source for name in named for source in each.column(name).sources), field)
        first = next(iter(above.values()))
        if isinstance(step, Filter | Select | Derive):
            derived = step.columns if isinstance(step, Derive) else ()
            kept = tuple(column if column.name in derived else first.column(column.name) for column in traced.columns)
            traced = traced._replace(columns=kept)
        stars = frozenset(() if isinstance(step, Select) else (key for each in above.values() for key in each.stars))
        rows = first.rows if isinstance(step, Select | Derive) else traced.rows
        return traced._replace(stars=stars, rows=rows)

    def _bound(self, text: str, site: str, field: str, steps: Mapping[TableName, Traced]) -> tuple[Traced, SqlFacts]:
        """`steps` stand behind some of its tables' names. Which of their columns it names is the caller's to say."""

        def shape_of(table: TableName) -> Shape | None:
            if table not in steps:
                return self._shape(table_key(site, table))
            return Shape([(column.name, column.type) for column in steps[table].columns], steps[table].open)

        def origin(table: TableName, name: str) -> Column:
            stored = Column(name, None, "", ((table_key(site, table), name),), is_copy=True)
            return steps[table].column(name) if table in steps else stored

        outline = outline_sql(text, *self._sites[site])
        sql = resolve_sql(outline, shape_of)
        self.opaque |= sql.opaque
        for table, names in sql.uses.items():
            self.use(((table_key(site, table), name) for name in sorted(names) if table not in steps), field)
        deciding = [origin(*each) for each in sorted(sql.row_sources)]
        row_sources = [source for column in deciding for source in column.sources]
        self.use(row_sources, field, for_rows=True)
        read = ((table_key(site, table), "") for table in outline.reads if table not in steps)
        inputs = frozenset(row_sources).union(read, *(each.inputs for each in steps.values()))
        for problem in sql.problems:
            keys = {key for t in problem.tables for key in (steps[t].stars if t in steps else [table_key(site, t)])}
            self.unresolved.append(Unresolved(problem.column, tuple(sorted(keys)), problem.reason, field))
        dialect, output = self._sites[site].dialect, sql.outputs.get(None)
        if output is None:
            return Traced(dialect, open=True, inputs=inputs), sql
        columns = {}
        for column in output.columns:
            origins = [origin(*source) for source in column.sources]
            logic = short_hash(column.expression, [each.expression for each in origins])
            sources = tuple(sorted({source for each in origins for source in each.sources}))
            is_copy = column.is_copy and all(each.is_copy or not each.sources for each in origins)
            columns[column.name] = Column(column.name, column.type, logic, sources, is_copy=is_copy)
        rows = short_hash(output.rows, [each.rows for each in steps.values()], [c.expression for c in deciding])
        return Traced(dialect, tuple(columns.values()), output.open, rows=rows, inputs=inputs), sql

    def _shape(self, key: str) -> Shape | None:
        return shape_in(self._upstream(key)) if key in self._needs else None


def first_of_each(unresolved: list[Unresolved]) -> tuple[Unresolved, ...]:
    """A column is reported at the first step that lacks it."""
    return tuple({(each.column, each.keys): each for each in unresolved[::-1]}.values())


def _carried(type: str | None, source: str, target: str) -> str | None:
    """Publishing refuses a type that cannot be carried, as only the database is sure of it."""
    try:
        return type and carried_type(type, source, target)
    except ValueError:
        return None
