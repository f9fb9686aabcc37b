"""Running SQL: new rows are written and tested in one transaction, so that a failure or a kill leaves the old ones.

The table itself is never replaced, which is why its privileges, indexes, constraints and views survive.
"""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from reconciler.engines.constraints import add_constraints, broken_by_rows, refuse_if_broken
from reconciler.engines.database import Database, binding
from reconciler.engines.decisions import spelled, target_exists
from reconciler.engines.shapes import names_of
from reconciler.engines.state import Note, State
from reconciler.model.tables import TableName
from reconciler.model.work import DataTest, Load, Loaded, RunSql, WorkFailed

_NEW_ROWS = "reconcile_new_rows"

Fill = Callable[[Database, TableName, RunSql], int]


def run_sql(database: Database, state: State, work: RunSql, load: Load, fill: Fill | None = None) -> Loaded:
    """`fill` writes the rows and counts them, where they do not come from the query."""
    if work.mode == "view" and work.target:
        return _run_view(database, state, database.resolve(work.target), work, load)
    if load.name and not state.is_set_up():
        with database.publishing():
            state.set_up()
    if work.mode == "script" or work.target is None:
        return _run_script(database, state, work, load)
    table = database.resolve(work.target)
    with database.filling(table):
        earlier = state.loaded(table, load.name) if load.name else None
        if earlier and not load.again:
            return replace(earlier, earlier=True)
        waiting = state.is_set_up() and state.note(table).waiting
        loaded = _checked(database, work, load, (fill or _fill)(database, table, work))
        if waiting:
            refuse_if_broken(table, broken_by_rows(database, table, waiting))
        if load.name:
            state.put_loaded(table, load.name, loaded, bool(earlier))
    if waiting:
        add_waiting(database, state, table)
    return loaded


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
    with database.publishing():
        state.set_up()
        if database.kind(view) == "table":
            raise target_exists(view, "it is a table")
        with binding():
            database.describe(work.query)
        database.put_view(view, work.query)
        state.put_note(view, Note(query=work.query))
        return _checked(database, work, load, _count(database, database.table(view)))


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
    with database.publishing():
        note = state.note(table)
        broken = add_constraints(database, table, database.shape(table), note.waiting)
        state.put_note(table, replace(note, waiting=broken))


def _fill(database: Database, table: TableName, work: RunSql) -> int:
    with binding(f"the target {table}"):
        stored = database.column_names(table)
    with binding():
        columns = spelled(database.names_given_by(work.query), stored, database.fold, table)

    def stage(aside: str) -> None:
        database.execute(f"INSERT INTO {aside} ({database.names(columns)}) {work.query}\n")

    return fill_aside(database, table, work, columns, stage)


def fill_aside(
    database: Database, table: TableName, work: RunSql, columns: Sequence[str], stage: Callable[[str], None]
) -> int:
    """`stage` puts the new rows in the temporary table that it is given, from which they join the old ones."""
    key = spelled(work.key, columns, database.fold, table)
    if work.mode in ("merge", "partition") and not key:
        raise WorkFailed("missing-column", f"Mode {work.mode} needs the columns to match rows on.", "conditions")
    target, names = database.table(table), database.names(columns)

    # The query may read the target, so it runs to its end before any old row goes.
    with database.temporary_table(_NEW_ROWS, f"AS SELECT {names} FROM {target} LIMIT 0"):
        stage(_NEW_ROWS)
        insert = f"INSERT INTO {target} ({names}) SELECT {names} FROM {_NEW_ROWS}"
        if work.mode == "table":
            database.execute(f"DELETE FROM {target}")
        elif work.replaces:
            database.execute(f"DELETE FROM {target} WHERE {work.replaces}")
        elif work.mode == "partition":
            database.execute(database.delete_sql(target, _NEW_ROWS, key, _same_key(database, target, key)))
        elif work.mode == "merge":
            _refuse_repeats(database, key)
            match = _same_key(database, target, key)
            if changing := [name for name in columns if name not in key]:
                database.execute(database.update_sql(target, _NEW_ROWS, changing, match))
            insert += f" WHERE NOT EXISTS (SELECT 1 FROM {target} WHERE {match})"
        counted = database.execute(insert)  # only some databases answer with a count
        return counted[0][0] if counted and work.mode != "merge" else _count(database, _NEW_ROWS)


def _same_key(database: Database, target: str, key: Sequence[str]) -> str:
    """NULL matches NULL, or a second run would double those rows. Only a plain `=` is sure to use an index."""
    conditions = []
    for name in map(database.name, key):
        has_null = database.execute(f"SELECT 1 FROM {_NEW_ROWS} WHERE {name} IS NULL LIMIT 1")
        conditions.append(database.same_key_sql(f"{target}.{name}", f"{_NEW_ROWS}.{name}", bool(has_null)))
    return " AND ".join(conditions)


def _refuse_repeats(database: Database, key: Sequence[str]) -> None:
    if database.execute(
        f"SELECT 1 FROM {_NEW_ROWS} GROUP BY {database.group_by_key_sql(key)} HAVING count(*) > 1 LIMIT 1"
    ):
        raise WorkFailed(
            "constraint",
            f"The query gives several rows for one key ({', '.join(key)}), so a merge cannot tell which to keep. "
            "Make it give one row for each key.",
        )


def _failed(database: Database, tests: Sequence[DataTest]) -> tuple[str, ...]:
    failures = []
    for test in tests:
        with binding(f"the test {test.name}"):
            if count := _count(database, f"(\n{test.query}\n) AS offending"):
                failures.append(f"{test.name} ({count} {'row' if count == 1 else 'rows'})")
    return tuple(failures)


def _count(database: Database, source: str) -> int:
    return int(database.select(f"SELECT count(*) FROM {source}")[0][0])
