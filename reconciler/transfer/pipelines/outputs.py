"""Writes each output of a Copy."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import pyarrow as pa
from msgspec.structs import replace

from reconciler.engines.base import bulk_transfer
from reconciler.engines.base.database import as_invalid_sql
from reconciler.engines.base.deferred_shape import columns_after_next_run
from reconciler.engines.base.protocol import Engine
from reconciler.engines.base.staging import new_column_notes
from reconciler.engines.base.state_tables import StateTables
from reconciler.engines.base.table_schema import require_masked
from reconciler.expressions.steps import mentions
from reconciler.model import transfers
from reconciler.model.operations import (
    MODES,
    DatabaseOperation,
    EnsureTable,
    LoadOptions,
    LoadResult,
    VerifyQuery,
    VerifyTable,
    WorkFailed,
    unique_key,
)
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.model.transfers import Copy, PrepareCopy, ReadFiles, WriteTable
from reconciler.sql.dialects import EMBEDDED_DIALECT
from reconciler.sql.dialects.portable_types import portable_type, translate_type
from reconciler.sql.names import carried_name, quote_name
from reconciler.storage.formats import read_batches, write_batches
from reconciler.storage.options import Format
from reconciler.storage.rows import plain_heading
from reconciler.storage.store import Store
from reconciler.storage.text import FormulaGuard
from reconciler.transfer.endpoints import Endpoints
from reconciler.transfer.pipelines.step_reader import StepReader


def run_copy(
    copy: transfers.Copy, endpoints: Endpoints, load: LoadOptions, log: Callable[[str], None] = lambda _: None
) -> LoadResult:
    """Write every output, and return their total. Only an append is recorded by name: other modes can be repeated."""
    tables = [place for place, output in enumerate(copy.outputs) if isinstance(output, transfers.WriteTable)]
    done = []
    for place, output in enumerate(copy.outputs):
        bad_rows = BadRows(copy, output, endpoints)
        target = _target_columns(output, endpoints)
        # Where bad rows are counted and kept, every row is read, so that none goes unreported.
        step_reader = StepReader(copy.steps, output.of, endpoints, bad_rows.add, target, not copy.max_errors)
        if isinstance(output, transfers.WriteTable):
            own = replace(load, name=load.name if MODES[output.mode].rerun_adds_rows else None, outputs={})
            asking = replace(own, outputs=load.outputs) if place == tables[-1] else own
            if left_out := undeclared_columns(copy, output, step_reader, endpoints):
                step_reader = step_reader.without(left_out)
            written = _write_table(step_reader, output, endpoints, bad_rows, asking)
            done.append(replace(written, notes=new_column_notes(left_out)))
        else:
            done.append(_write_file(step_reader, output, endpoints, bad_rows))
        count = len(bad_rows.rows)
        log(f"{_name(output)}: {'loaded before' if done[-1].earlier else f'{done[-1].rows} rows, {count} rejected'}")
        for row in () if copy.rejects else bad_rows.rows:
            log(f"left out {row.place}: {row.cause}")
    outputs = {name: value for each in done for name, value in each.outputs.items()}
    warnings = tuple(warning for each in done for warning in each.warnings)
    notes = tuple(dict.fromkeys(note for each in done for note in each.notes))
    rows = sum(each.rows or 0 for each in done)
    run_ids = {each.run_id for each in done}
    run_id = load.run_id if load.run_id in run_ids else max(run_ids, default="")
    return LoadResult(rows, outputs, all(each.earlier for each in done), warnings, notes, run_id)


class BadRows:
    """The rejected rows of one output."""

    def __init__(self, copy: transfers.Copy, output: transfers.Write, endpoints: Endpoints) -> None:
        self._copy, self._output, self._endpoints = copy, output, endpoints
        self.rows: list[bulk_transfer.RejectedRow] = []

    def add(self, row: bulk_transfer.RejectedRow) -> None:
        self.rows.append(row)
        if len(self.rows) > (limit := self._copy.max_errors):
            over = f"That makes {len(self.rows)} bad rows, and `max_errors` is {limit}" if limit else ""
            fix = over or "To leave bad rows out instead, set `max_errors`"
            raise WorkFailed("bad-row", f"{row.place}: {row.cause}. {_name(self._output)} is as it was. {fix}.")

    def keep(self) -> None:
        """Write the rows to the rejects table. Call it before the output commits, so that no row is in neither."""
        if not (self.rows and (rejects := self._copy.rejects)):
            return
        transfer, now = self._endpoints.transfer(rejects.connection), datetime.now(UTC)
        table = transfer.database.resolve(rejects.table)
        columns = bulk_transfer.columns_named(transfer.database, table, transfers.REJECT_COLUMNS)
        rows = [(now, _name(self._output), *(text.replace("\0", "\\0") for text in row)) for row in self.rows]
        batch = pa.record_batch(
            [pa.array(column) for column in zip(*rows, strict=True)], list(transfers.REJECT_COLUMNS)
        )
        transfer.insert(
            transfer.database.table(table),
            columns,
            bulk_transfer.convert_batches([batch], columns, transfer.dialect, str(table), _refuse),
        )
        if (state := StateTables(transfer.database)).is_set_up():
            state.note_change(table, is_atomic=False)


def _target_columns(output: transfers.Write, endpoints: Endpoints) -> list[ColumnSpec]:
    """Return the output table's columns in the embedded dialect. A type that this lacks becomes text."""
    if not isinstance(output, transfers.WriteTable):
        return []
    database, columns = endpoints.transfer(output.connection).database, []
    with as_invalid_sql(f"the target {output.table}"):
        for column in columns_after_next_run(StateTables(database), database.resolve(output.table)):
            kind, type = portable_type(column.type, database.dialect), "TEXT"
            with suppress(ValueError):
                type = (
                    type
                    if kind and kind.kind == "text"
                    else translate_type(column.type, database.dialect, EMBEDDED_DIALECT)
                )
            columns.append(ColumnSpec(column.name, type))
    return columns


def _refuse(row: bulk_transfer.RejectedRow) -> None:
    raise WorkFailed("bad-row", f"A bad row cannot be kept, as {row.place}: {row.cause}.")


def _write_table(
    step_reader: StepReader, output: transfers.WriteTable, endpoints: Endpoints, bad_rows: BadRows, load: LoadOptions
) -> LoadResult:
    transfer = endpoints.transfer(output.connection)
    if transfer.dialect != step_reader.transfer.dialect:
        step_reader.refuse_foreign_types()

    def supply(columns: Sequence[ColumnSpec]) -> Iterator[pa.RecordBatch]:
        yield from step_reader.batches(columns, transfer.dialect)
        bad_rows.keep()

    return bulk_transfer.load_table(transfer, output, [column.name for column in step_reader.columns], supply, load)


def _write_file(
    step_reader: StepReader, output: transfers.WriteFile, endpoints: Endpoints, bad_rows: BadRows
) -> LoadResult:
    store, format = endpoints.store(output.connection), endpoints.format(output.connection, output.path, output.format)
    store.location(output.path)  # a path that leaves the base is refused before any row is read
    with TemporaryDirectory(dir=endpoints.folder) as folder:
        local = Path(folder, PurePosixPath(output.path).name or "rows")
        guard = FormulaGuard()
        rows = write_local(step_reader, local, format, guard)
        if not (rows or output.allow_empty) and _has_rows(store, output.path, format):
            raise transfers.nothing_to_write(store.location(output.path))
        bad_rows.keep()
        endpoints.check()
        store.put(local, output.path)
    return LoadResult(rows, notes=guard.notes())


def _has_rows(store: Store, path: str, format: Format) -> bool:
    """Whether a file has rows. One that exists and cannot be read may have some."""
    try:
        with store.reading(path) as local, read_batches(local, format) as reader:
            return any(map(len, reader))
    except WorkFailed as failure:
        return failure.code != "missing-file"


def write_local(step_reader: StepReader, path: Path, format: Format, guard: FormulaGuard) -> int:
    if isinstance(step_reader.transfer, bulk_transfer.ArrowNativeTransfer):
        return step_reader.transfer.write_file(step_reader.query(), path, format, guard)
    with step_reader.reader() as reader:
        return write_batches(reader, path, format, guard)


def _name(output: transfers.Write) -> str:
    return str(output.table) if isinstance(output, transfers.WriteTable) else output.path


def undeclared_columns(
    copy: transfers.Copy, output: transfers.WriteTable, reader: StepReader, endpoints: Endpoints
) -> list[str]:
    """Return the input's columns that the target does not declare, to leave out. A file lacking one is refused."""
    database = endpoints.transfer(output.connection).database
    state, table = StateTables(database), database.resolve(output.table)
    stored = database.columns(table)
    declared = (state.record_of(table).columns if state.is_set_up() else ()) or stored
    given = {plain_heading(column.name): column.name for column in reader.columns}
    known = {plain_heading(column.name) for column in (*stored, *declared)}
    extra = [name for heading, name in given.items() if heading not in known]
    steps = [copy.steps[name] for name in mentions(copy.steps, output.of)]
    is_open = any(isinstance(step, transfers.ReadFiles) and not step.columns for step in steps)
    if is_open and not any(isinstance(step, transfers.Select) for step in steps):
        # Beside an unknown heading, a missing one may be misspelt. A required column is the database's to refuse.
        absent = (column for column in declared if plain_heading(column.name) not in given)
        if lacking := [each.name for each in absent if extra or (each.default is None and each.nullable)]:
            found = f", and has {', '.join(map(repr, extra))}" if extra else ""
            raise WorkFailed(
                "missing-column",
                f"{reader.label} lacks the column {', '.join(lacking)} of {table}{found}. Correct the file, give the "
                "column a `default`, or choose the columns to load with a `select` step.",
                "conditions",
            )
    return extra if len(extra) < len(given) else []


def pipeline_ddl(work: PrepareCopy, engine: Callable[[str], Engine]) -> list[tuple[str, DatabaseOperation]]:
    """Return each operation with its Connection. No file is read, since it may arrive only on the day of its run."""
    copy, placed = work.copy, list[tuple[str, DatabaseOperation]]()
    owned = {(each.relation.connection, each.relation.table): each for each in work.owned}
    with Endpoints(engine) as endpoints:
        readers = [_reader_of(copy, output.of, endpoints) for output in copy.outputs]
        if all(readers):
            names = [column.name for reader in readers if reader for column in reader.columns]
            names += transfers.REJECT_COLUMNS if copy.rejects else ()
            require_masked(work.masked_columns, list(dict.fromkeys(names)))
        for output, reader in zip(copy.outputs, readers, strict=True):
            if isinstance(output, WriteTable):
                ensure, dialect = owned.get((output.connection, output.table)), endpoints.dialect(output.connection)
                ensure = ensure and ensure.with_exact_keys(unique_key(output.mode, output.key))
                placed.append((output.connection, _output_ddl(reader, output.table, dialect, ensure)))
    if rejects := copy.rejects:
        placed.append(
            (rejects.connection, owned.get((rejects.connection, rejects.table)) or VerifyTable(rejects.table))
        )
    return placed


def _reader_of(copy: Copy, last: str, endpoints: Endpoints) -> StepReader | None:
    """Return a reader of the step, or None if only a file can tell its columns."""
    inputs = (copy.steps[name] for name in mentions(copy.steps, last))
    is_unknown = any(isinstance(step, ReadFiles) and not step.columns for step in inputs)
    return None if is_unknown else StepReader(copy.steps, last, endpoints, lambda _: None)


def _output_ddl(
    reader: StepReader | None, table: TableName, dialect: str, ensure: EnsureTable | None
) -> DatabaseOperation:
    if reader is None:
        return VerifyTable(table)
    if ensure:
        fixed = {column.name.lower(): column.type for column in ensure.columns}
        columns = tuple(replace(c, type=fixed.get(c.name.lower(), c.type)) for c in reader.carried(dialect))
        renames = {new: old for new, old in ensure.column_renames.items() if any(c.name == new for c in columns)}
        return replace(ensure, columns=columns, column_renames=renames)
    if reader.transfer.dialect != dialect:
        reader.refuse_foreign_types()
    names = (
        quote_name(carried_name(column.name, reader.transfer.dialect, dialect), dialect) for column in reader.columns
    )
    return VerifyQuery(f"SELECT {', '.join(f'NULL AS {name}' for name in names)}", table)
