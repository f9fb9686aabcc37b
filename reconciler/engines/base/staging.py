"""Puts a run's new rows in a temporary table of the target's types, and refuses a value that would change there."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from reconciler.engines.base.database import NEW_ROWS, Database
from reconciler.engines.base.table_schema import match_columns, names_of
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.sql.dialects.types import widens

CHANGED_VALUE = "A value would change on its way into"  # an engine finds it again in an error that its own SQL raises


class ColumnPair(NamedTuple):
    """A query's column, and the target's column that it goes to."""

    given: ColumnSpec  # by the query
    stored: ColumnSpec  # in the target

    def __str__(self) -> str:
        return f"column {self.stored.name} is {self.given.type} in the query, and {self.stored.type} in the table"


def empty_staging(database: Database, table: TableName, columns: Sequence[str]) -> AbstractContextManager[None]:
    return database.temporary_table(
        NEW_ROWS, f"AS SELECT {database.names(columns)} FROM {database.table(table)} LIMIT 0"
    )


@contextmanager
def staged_query(
    database: Database, table: TableName, query: str, pairs: Sequence[ColumnPair], send: Callable[[str], object]
) -> Iterator[None]:
    """Stage a query's rows for the block. A value that may change is staged in both types, and they are compared."""
    source = f"(\n{query}\n) AS given"
    doubtful = {
        f"reconcile_given_{number}": pair
        for number, pair in enumerate(pairs)
        if pair.given.type != pair.stored.type and not widens(pair.given.type, pair.stored.type, database.dialect)
    }
    names = [database.name(pair.stored.name) for pair in pairs]
    originals = [f"given.{database.name(pair.given.name)} AS {name}" for name, pair in doubtful.items()]
    shape = ", ".join([*(f"old.{name}" for name in names), *originals])
    joined = f" CROSS JOIN {source}" if doubtful else ""
    with database.temporary_table(NEW_ROWS, f"AS SELECT {shape} FROM {database.table(table)} AS old{joined} LIMIT 0"):
        values = [database.assigned_sql(f"given.{database.name(pair.given.name)}", *pair) for pair in pairs]
        into = f"{database.temporary_name(NEW_ROWS)} ({', '.join([*names, *doubtful])})"
        try:
            send(f"INSERT INTO {into} SELECT {', '.join([*values, *originals])} FROM {source}")
        except WorkFailed as failure:
            if doubtful and failure.code == "database-error":
                failure.message += f"\nIn {table}, {'; '.join(map(str, doubtful.values()))}."
            raise
        for original, pair in doubtful.items():
            if _changes_a_value(database, original, pair):
                raise WorkFailed(
                    "value-changed",
                    f"{CHANGED_VALUE} {table}, so the old rows stay: {pair}. If the query should "
                    "round or cut it, cast it there. Otherwise release the wider type, in the Table that declares the "
                    "column or as a cast in the query.",
                )
        yield


def _changes_a_value(database: Database, original: str, pair: ColumnPair) -> bool:
    differs = database.differs_sql(original, pair.given.type, database.name(pair.stored.name), pair.stored.type)
    try:
        new_rows = database.temporary_name(NEW_ROWS)
        return bool(differs and database.execute(f"SELECT 1 FROM {new_rows} WHERE {differs} LIMIT 1"))
    except WorkFailed as failure:
        if failure.code != "database-error":
            raise
        return True  # the stored value cannot even be cast back


def pair_columns(
    database: Database, table: TableName, given: Sequence[ColumnSpec], stored: Sequence[ColumnSpec]
) -> list[ColumnPair]:
    """Match a query's columns with the target's, by name."""
    by_name = {column.name: column for column in stored}
    names = match_columns(names_of(given), names_of(stored), database.fold, table)
    return [ColumnPair(column, by_name[name]) for column, name in zip(given, names, strict=True)]


def unpublished_columns(database: Database, names: Sequence[str], published: Sequence[ColumnSpec]) -> list[str]:
    """Return those of the names that are not among the published columns."""
    known = set(map(database.fold, names_of(published)))
    return [name for name in names if database.fold(name) not in known]


def new_column_notes(left_out: Sequence[str]) -> tuple[str, ...]:
    if len(left_out) > 1:
        return (f"The source's columns {', '.join(left_out)} are left out until a release declares them.",)
    return tuple(f"The source's column {name} is left out until a release declares it." for name in left_out)
