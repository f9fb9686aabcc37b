"""Running SQL: new rows are written and tested in one transaction, so that a failure or a kill leaves the old ones.

The table itself is never replaced, which is why its privileges, indexes, constraints and views survive.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from reconciler.engines.constraints import add_constraints, broken_by_rows, refuse_if_broken
from reconciler.engines.database import Database, LockTimeout, binding
from reconciler.engines.decisions import spelled, target_exists
from reconciler.engines.load_modes import move_staged_rows
from reconciler.engines.lock_waits import retrying_locks
from reconciler.engines.managed_views import is_unchanged, only_columns, put_view
from reconciler.engines.shapes import names_of
from reconciler.engines.staging import Pair, staged_query
from reconciler.engines.state import Note, State
from reconciler.engines.surveying import has_rows
from reconciler.model.retained import StoredMarks
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.model.work import DataTest, Load, Loaded, RunSql, WorkFailed


def run_sql(
    database: Database, state: State, work: RunSql, load: Load, fill: Callable[[TableName], int] | None = None
) -> Loaded:
    """`fill` writes the rows and counts them, where they do not come from the query."""
    has_marks = any(marks != StoredMarks() for marks in load.marks.values())
    if (load.name or load.period or has_marks or work.mode == "view") and not state.is_set_up():
        with database.publishing():
            state.set_up()
    with database.in_time_zone(work.timezone):
        if work.mode == "script" or work.target is None:
            return _run_script(database, state, work, load)
        table = database.resolve(work.target)
        if work.mode == "view":
            return retrying_locks(database, [table], lambda: _run_view(database, state, table, work, load))
        return _run_table(database, state, table, work, load, fill)


def _run_table(
    database: Database,
    state: State,
    table: TableName,
    work: RunSql,
    load: Load,
    fill: Callable[[TableName], int] | None,
) -> Loaded:
    with database.filling(table):
        earlier = state.loaded(table, load.name) if load.name else None
        if earlier and not load.again:
            return replace(earlier, earlier=True)
        note = state.note(table) if state.is_set_up() else Note()
        if work.target and work.target in load.marks:
            _store_marks(database, state, table, work, load.marks[work.target])
        rows, left_out = (fill(table), []) if fill else _fill(database, table, work, load, note)
        loaded = replace(_checked(database, work, load, rows), notes=new_column_notes(left_out))
        if note.waiting:
            refuse_if_broken(table, broken_by_rows(database, table, note.waiting))
        if load.name:
            state.put_loaded(table, load.name, loaded, bool(earlier))
    if note.waiting:
        add_waiting(database, state, table)
    return loaded


def _store_marks(database: Database, state: State, table: TableName, work: RunSql, new: StoredMarks) -> None:
    """Store the new rows' marks, before those rows are written. The old marks stay as long as old rows do."""
    old = state.marks(table)
    if old != new:
        with binding(f"the target {table}"):
            keeps_rows = work.mode != "table" and has_rows(database, table)
        state.put_marks(table, replace(old, marks=old.marks | new.marks) if keeps_rows else new)


def _fill(database: Database, table: TableName, work: RunSql, load: Load, note: Note) -> tuple[int, list[str]]:
    """Gives the number of rows, and the columns that were left out."""
    with binding(f"the target {table}"):
        stored = database.bound_columns(f"SELECT * FROM {database.table(table)}")
    with binding():
        given = database.bound_columns(work.query)
    left_out = unpublished(database, names_of(given), [*stored, *note.columns]) if work.has_star else []
    pairs = paired(database, table, [column for column in given if column.name not in left_out], stored)
    with staged_query(database, table, work.query, pairs, database.execute):
        return move_staged_rows(database, table, work, [pair.stored.name for pair in pairs], load.period), left_out


def paired(
    database: Database, table: TableName, given: Sequence[ColumnSpec], stored: Sequence[ColumnSpec]
) -> list[Pair]:
    by_name = {column.name: column for column in stored}
    names = spelled(names_of(given), names_of(stored), database.fold, table)
    return [Pair(column, by_name[name]) for column, name in zip(given, names, strict=True)]


def unpublished(database: Database, names: Sequence[str], published: Sequence[ColumnSpec]) -> list[str]:
    known = set(map(database.fold, names_of(published)))
    return [name for name in names if database.fold(name) not in known]


def new_column_notes(left_out: Sequence[str]) -> tuple[str, ...]:
    return tuple(f"The source's new column {name} is left out until a release declares it." for name in left_out)


def _run_script(database: Database, state: State, work: RunSql, load: Load) -> Loaded:
    earlier = state.loaded(None, load.name) if load.name else None
    if earlier and not load.again:
        return replace(earlier, earlier=True)
    with database.script(work.query):
        loaded = _checked(database, work, load, None)
        if load.name:
            state.put_loaded(None, load.name, loaded, bool(earlier))
    return loaded


def _run_view(database: Database, state: State, view: TableName, work: RunSql, load: Load) -> Loaded:
    """Parameters may have changed the query since it was published."""
    with database.transaction():
        kind, note = database.kind(view), state.note(view)
        if kind == "view" and is_unchanged(database, view, note, work.query):
            return _checked(database, work, load, _count(database, database.table(view)))
    with database.publishing():
        if database.kind(view) == "table":
            raise target_exists(view, "it is a table")
        with binding():
            given = names_of(database.describe(work.query))
        published = note.columns or (database.columns(view) if kind else ())
        left_out = unpublished(database, given, published) if work.has_star and published else []
        query = only_columns(database, work.query, [n for n in given if n not in left_out]) if left_out else work.query
        state.put_note(view, replace(put_view(database, view, query, published), query=work.query))
        loaded = _checked(database, work, load, _count(database, database.table(view)))
        return replace(loaded, notes=new_column_notes(left_out))


def _checked(database: Database, work: RunSql, load: Load, rows: int | None) -> Loaded:
    if failures := _failed(database, [test for test in work.tests if not test.only_warns]):
        raise WorkFailed("test-failed", f"Data tests failed, so the old rows stay: {'; '.join(failures)}.")
    outputs = {name: _output(database, name, query) for name, query in load.outputs.items()}
    return Loaded(rows, outputs, warnings=_failed(database, [test for test in work.tests if test.only_warns]))


def _output(database: Database, name: str, query: str) -> str | None:
    """The database writes it as text, so that it can read it again."""
    with binding(f"the output {name}"):
        columns = names_of(database.describe(query))
        text = f"CAST({database.name(columns[0])} AS {database.cast_text_type})"
        rows = database.select(f"SELECT {text} FROM (\n{query}\n) AS asked LIMIT 2")
    if len(rows) > 1 or len(columns) > 1:
        message = f"The query of the output {name} gives several values. Make it give one row of one column."
        raise WorkFailed("invalid-output", message)
    return rows[0][0] if rows else None


def add_waiting(database: Database, state: State, table: TableName) -> None:
    """While readers hold the table, the constraints go on waiting, and each run checks its rows against them."""
    with suppress(LockTimeout), database.publishing():
        note = state.note(table)
        broken = add_constraints(database, table, database.shape(table), note.waiting)
        state.put_note(table, replace(note, waiting=broken))


def _failed(database: Database, tests: Sequence[DataTest]) -> tuple[str, ...]:
    failures = []
    for test in tests:
        with binding(f"the test {test.name}"):
            if count := _count(database, f"(\n{test.query}\n) AS offending"):
                failures.append(f"{test.name} ({count} {'row' if count == 1 else 'rows'})")
    return tuple(failures)


def _count(database: Database, source: str) -> int:
    return int(database.select(f"SELECT count(*) FROM {source}")[0][0])
