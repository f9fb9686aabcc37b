"""Builds one version of the definitions in a scratch schema. What it has not built, it reads from prod."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from reconciler.engines.database import binding
from reconciler.engines.filling import paired
from reconciler.engines.own_target import without_target
from reconciler.engines.scratch.space import PREFIX, NotRehearsed, Scratch
from reconciler.engines.shapes import Shape as Structure
from reconciler.engines.shapes import names_of
from reconciler.engines.staging import Pair
from reconciler.engines.transfer.data_file import read_rows
from reconciler.language.sql import Shape, SqlFacts, resolve_sql, stored_name
from reconciler.language.sql.parsing import UnreadableSql
from reconciler.language.sql.rewriting import move_tables
from reconciler.language.sql.screening import Screened, screened
from reconciler.model.keys import connection_key, table_key
from reconciler.model.snapshot import offer_of
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.model.work import EnsureTable, LoadRows, RunSql, WorkFailed
from reconciler.running.rehearsal import trust, veils
from reconciler.running.rehearsal.veils import Veil, Veils
from reconciler.running.rehearsal.versions import Proposed, Recipe

_WITHHELD = (
    "The database refused a row, as for a failed cast or a division by zero. "
    "Its message is not shown, since it may quote a masked value. `reconcile run --env dev` shows it for dev's rows."
)


class Held(NamedTuple):
    """A table's rows, in prod or in the scratch schema."""

    place: TableName
    columns: tuple[ColumnSpec, ...]
    veils: Veils


class Query(NamedTuple):
    """One that has passed every check."""

    text: str  # to be sent
    columns: tuple[ColumnSpec, ...]
    facts: SqlFacts
    read: dict[TableName, Veils]


class Site:
    """One live connection, with a scratch schema."""

    def __init__(self, name: str, scratch: Scratch, proposed: Proposed) -> None:
        self.name, self.scratch, self.proposed = name, scratch, proposed
        self.default_schema: str = proposed.live.settings(connection_key(name))["default_schema"]
        self._in_prod: dict[TableName, Held | None] = {}

    def plain(self, table: TableName) -> TableName:
        """Without this database's own catalog."""
        table = self.scratch.database.resolve(table)
        if table.catalog or PREFIX in str(table).lower():
            raise NotRehearsed(f"{table} is not a table of this connection")
        return table

    def key(self, table: TableName) -> str:
        return table_key(self.name, table)

    def marks(self, table: TableName, names: Sequence[str]) -> Veils:
        return veils.marked(self.proposed.live.snapshot, self.proposed.snapshot, self.key(table), names)

    def in_prod(self, table: TableName) -> Held | None:
        if table not in self._in_prod:
            place = table._replace(schema="") if table.schema == self.default_schema else table
            place, proposed = self.scratch.database.resolve(place), self.proposed
            with self.scratch.attempt():
                columns = self.scratch.columns_in_prod(place) or ()
            live, key = proposed.live.snapshot, self.key(table)
            if columns and not (proposed.is_own or live.providers(key) or live.users(key)):
                raise NotRehearsed(f"no live definition declares or reads {table}, so only its author may rehearse it")
            shown = veils.in_prod(proposed.live.snapshot, proposed.snapshot, self.key(table), names_of(columns))
            self._in_prod[table] = Held(place, columns, shown) if columns else None
        return self._in_prod[table]


class Build:
    def __init__(self, site: Site) -> None:
        self._site, self._scratch, self._database = site, site.scratch, site.scratch.database
        self.tables: dict[TableName, Held] = {}
        self._altered: set[tuple[TableName, str]] = set()  # the columns whose values the change decides

    def held(self, table: TableName) -> Held | None:
        table = self._site.plain(table)
        return self.tables.get(table) or self._site.in_prod(table)

    def query(self, text: str) -> Query:
        """Raises NotRehearsed for what must not be run, and WorkFailed for what cannot."""
        dialect, sql, read = self._database.dialect, self._screened(text), {}
        for table in sql.outline.reads:
            if (held := self.held(table)) is None:
                raise _missing(table)
            read[table] = held
        with _understanding():
            moved = move_tables(
                sql.text, {t: held.place for t, held in read.items()}, dialect, self._site.default_schema
            )
        self._scratch.refuse_calls(moved, sql.calls)
        shapes = {t: Shape([(stored_name(c.name, dialect), None) for c in held.columns]) for t, held in read.items()}
        facts = resolve_sql(sql.outline, shapes.get)
        with binding():
            columns = self._scratch.describe(moved)
        return Query(moved, columns, facts, {table: held.veils for table, held in read.items()})

    def count(self, text: str, *, is_reviewed: bool = True) -> int:
        query = self.query(text)
        if not self._site.proposed.is_own:
            trust.refuse_masked_test(query.facts, query.read, self._altered, is_reviewed=is_reviewed)
        with withholding(*query.read.values()):
            return int(self._scratch.ask(f"SELECT count(*) FROM (\n{query.text}\n) AS counted")[0][0])

    def value(self, text: str) -> str | None:
        """Of a task's output, which goes into other SQL, where no mask could follow it."""
        query = self.query(f"WITH asked (answer) AS (\n{text}\n) SELECT answer FROM asked")
        if any(veils.traced(query.facts, None, names_of(query.columns), {}, query.read).values()):
            raise NotRehearsed("it comes from a masked column")
        value = self._scratch.text_sql("answer", "")
        with withholding(*query.read.values()):
            rows = self._scratch.ask(f"SELECT {value} FROM (\n{query.text}\n) AS asked LIMIT 1")
        return rows[0][0] if rows else None

    def carry_out(self, recipe: Recipe, reviewed: SqlFacts | None = None, *, is_live: bool) -> SqlFacts | None:
        """Gives the facts of its query, which are the `reviewed` ones for the proposed version."""
        assert recipe.table and recipe.former_table
        table, former, run = self._site.plain(recipe.table), self._site.plain(recipe.former_table), recipe.run
        old, earlier = self.held(former), dict(self.tables)
        try:
            with self._scratch.attempt(), self._scratch.in_time_zone(run.timezone if run else "UTC"):
                if run and run.mode in ("table", "view"):
                    query: Query | None = self.query(run.query)
                    self.tables[table] = self._empty(table, self._columns(recipe, old, query))
                elif recipe.seed:
                    query, self.tables[table] = None, self._seeded(table, recipe, recipe.seed)
                else:
                    self.tables[table] = self._copy(table, recipe, old)
                    query = self.query(run.query) if run else None
                if not (is_live or self._site.proposed.is_own):
                    self._guard_counts(table, recipe, old, query, reviewed)
                if run and query:
                    names = [*names_of(query.columns), *names_of(old.columns if old else ())]
                    own = veils.merged(pair for t in {table, former} for pair in self._site.marks(t, names).items())
                    self._fill(table, run, query, query.facts if is_live else reviewed, own)
        except (WorkFailed, NotRehearsed):
            self.tables = earlier
            raise
        return query.facts if query else None

    def _guard_counts(
        self, table: TableName, recipe: Recipe, old: Held | None, query: Query | None, reviewed: SqlFacts | None
    ) -> None:
        """Refuse a query whose counts could reveal a masked value, and note which of its columns the change decides."""
        names = {name.lower() for name in names_of(self.tables[table].columns)}
        had = {name.lower() for name in names_of(old.columns if old else ())}
        renamed = {name.lower() for name in recipe.renames}
        altered = None if recipe.seed else (names - had) | renamed
        if query:
            # A column of a declared type may refuse a value, and that is an answer too.
            takes_any_value = bool(recipe.shape and recipe.shape.query)
            uncompared = names - had - renamed if takes_any_value else set()
            trust.refuse_masked_counts(query.facts, reviewed, query.read, self._altered, uncompared)
            altered = trust.altered_columns(query.facts, reviewed, query.read, self._altered)
        self._altered |= {(table, name) for name in ({*names, trust.ROWS} if altered is None else altered)}

    def _columns(self, recipe: Recipe, old: Held | None, query: Query | None = None) -> list[ColumnSpec]:
        shape = recipe.shape
        if shape is None:  # it fills a table that another object shapes
            if old is None:
                raise _missing(recipe.table)
            return [self._harmless(replace(column, nullable=True)) for column in old.columns]
        if isinstance(shape, EnsureTable) and shape.columns:
            return list(map(self._harmless, shape.columns))
        if query is None:
            text, table = shape.query or "", shape.relation.table
            if self.held(table) is None and table in self._screened(text).outline.reads:
                text = without_target(self._database, text, table)
            query = self.query(text)
        return list(query.columns)

    def _screened(self, text: str) -> Screened:
        with _understanding():
            return screened(text, self._database.dialect, self._site.default_schema)

    def _harmless(self, column: ColumnSpec) -> ColumnSpec:
        """Without a default that could not stand as a query, such as a sequence's next value."""
        try:
            with self._scratch.attempt():
                if column.default is None or not self.query(f"SELECT {column.default} AS value").read:
                    return column
        except (WorkFailed, NotRehearsed):
            pass
        return replace(column, default=None, nullable=True)

    def _empty(self, table: TableName, columns: Sequence[ColumnSpec]) -> Held:
        place = self._scratch.new_table(columns)
        return Held(place, self._database.columns(place), self._site.marks(table, names_of(columns)))

    def _seeded(self, table: TableName, recipe: Recipe, seed: LoadRows) -> Held:
        new = self._empty(table, self._columns(recipe, None))
        declared = recipe.shape.columns if isinstance(recipe.shape, EnsureTable) else ()
        optional = [column.name for column in declared if column.default is not None]
        with withholding(new.veils):
            rows = read_rows(seed, Structure(new.columns), self._database.dialect, optional)
            for statement in self._database.replace_rows_sql(new.place, rows.columns, rows.values):
                self._database.execute(statement)
        return new

    def _copy(self, table: TableName, recipe: Recipe, old: Held | None) -> Held:
        """The rows that have accumulated, in the new shape."""
        columns, fold = self._columns(recipe, old), self._database.fold
        if old is None:
            return self._empty(table, columns)
        sources = {fold(column.name): column for column in old.columns}
        renames = {fold(new): fold(was) for new, was in recipe.renames.items()}
        declared = offer_of(self._site.proposed.live.snapshot, self._site.key(recipe.former_table or table))
        if declared and declared.columns and not declared.open:  # columns that were added by hand stay
            known = {*map(fold, declared.types()), *map(fold, names_of(columns))}
            columns += [ColumnSpec(column.name, column.type) for name, column in sources.items() if name not in known]
        new = self._empty(table, columns)
        free = {name: name for name in sources if name not in renames.values()}
        kept = {c: sources[was] for c in new.columns if (was := (free | renames).get(fold(c.name))) in sources}
        values = ", ".join(
            f"{self._scratch.converted_sql(was, column)} AS {self._database.name(column.name)}"
            for column, was in kept.items()
        )
        rows = RunSql(self._site.name, table, "append", f"SELECT {values} FROM {self._database.table(old.place)}")
        if not self._site.proposed.is_own:
            retyped = [was.name for column, was in kept.items() if column.type != was.type]
            trust.refuse_masked_change(retyped, old.veils, "it changes the type of")
        if kept:
            with withholding(old.veils):
                self._scratch.fill(new.place, rows, [Pair(column, column) for column in kept])

        def carried(column: ColumnSpec, was: ColumnSpec) -> Veil:
            veil, is_same = old.veils[was.name.lower()], (was.name, was.type) == (column.name, column.type)
            return Veil.HIDDEN if veil and not (is_same and recipe.former_table == recipe.table) else veil

        return new._replace(veils=veils.merged([*new.veils.items(), *((c.name, carried(c, kept[c])) for c in kept)]))

    def _fill(self, table: TableName, run: RunSql, query: Query, reviewed: SqlFacts | None, own: Veils) -> None:
        target, names = self.tables[table], names_of(query.columns)
        pairs = paired(self._database, table, query.columns, target.columns)
        shown = veils.traced(query.facts, reviewed, names, own, query.read)
        with withholding(own, target.veils, *query.read.values()):
            self._scratch.fill(target.place, replace(run, query=query.text), pairs)
        self.tables[table] = target._replace(veils=veils.merged([*target.veils.items(), *shown.items()]))


def _missing(table: TableName | None) -> WorkFailed:
    return WorkFailed("missing-table", f"{table} is not in prod, or this login may not read it.")


@contextmanager
def _understanding() -> Iterator[None]:
    try:
        yield
    except UnreadableSql as error:
        raise NotRehearsed(str(error)) from None


@contextmanager
def withholding(*read: Veils) -> Iterator[None]:
    """Around whatever reads rows."""
    try:
        yield
    except WorkFailed as failure:
        if failure.code in ("database-error", "bad-data-file") and any(any(each.values()) for each in read):
            raise WorkFailed(failure.code, _WITHHELD) from None
        raise
