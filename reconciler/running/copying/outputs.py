"""Writes each output of a Copy."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import pyarrow as pa
from msgspec.structs import replace

from reconciler.engines.database import binding
from reconciler.engines.files import Store
from reconciler.engines.files.formats import read_batches, write_batches
from reconciler.engines.files.formulas import FormulaGuard
from reconciler.engines.files.options import Format
from reconciler.engines.filling import new_column_notes
from reconciler.engines.transfer.duck import DuckPort
from reconciler.engines.transfer.fitting import Rejected, fitted
from reconciler.engines.transfer.loading import columns_named, load_table
from reconciler.language.sql.portable import carried_type, portable
from reconciler.model.copying import (
    REJECT_COLUMNS,
    Copy,
    Write,
    WriteFile,
    WriteTable,
    nothing_to_write,
)
from reconciler.model.tables import ColumnSpec
from reconciler.model.work import Load, Loaded, WorkFailed
from reconciler.running.copying.declared_columns import undeclared_columns
from reconciler.running.copying.ends import Ends
from reconciler.running.copying.flows import Flow


def run_copy(copy: Copy, ends: Ends, load: Load, log: Callable[[str], None] = lambda _: None) -> Loaded:
    """Its rows are those of all outputs. Only appends go by the load's name: the other modes can be repeated."""
    tables = [place for place, output in enumerate(copy.outputs) if isinstance(output, WriteTable)]
    done = []
    for place, output in enumerate(copy.outputs):
        bad_rows = BadRows(copy, output, ends)
        flow = Flow(copy.steps, output.of, ends, bad_rows.add, _target_columns(output, ends))
        if isinstance(output, WriteTable):
            own = Load(load.name if output.mode == "append" else None, load.again, period=load.period, marks=load.marks)
            asking = replace(own, outputs=load.outputs) if place == tables[-1] else own
            if left_out := undeclared_columns(copy, output, flow, ends):
                flow = flow.without(left_out)
            done.append(replace(_write_table(flow, output, ends, bad_rows, asking), notes=new_column_notes(left_out)))
        else:
            done.append(_write_file(flow, output, ends, bad_rows))
        count = len(bad_rows.rows)
        log(f"{_name(output)}: {'loaded before' if done[-1].earlier else f'{done[-1].rows} rows, {count} rejected'}")
        for row in () if copy.rejects else bad_rows.rows:
            log(f"left out {row.place}: {row.cause}")
    outputs = {name: value for each in done for name, value in each.outputs.items()}
    warnings = tuple(warning for each in done for warning in each.warnings)
    notes = tuple(dict.fromkeys(note for each in done for note in each.notes))
    return Loaded(sum(each.rows or 0 for each in done), outputs, all(each.earlier for each in done), warnings, notes)


class BadRows:
    """Those of one output."""

    def __init__(self, copy: Copy, output: Write, ends: Ends) -> None:
        self._copy, self._output, self._ends = copy, output, ends
        self.rows: list[Rejected] = []

    def add(self, row: Rejected) -> None:
        self.rows.append(row)
        if len(self.rows) > (limit := self._copy.max_errors):
            over = f"That makes {len(self.rows)} bad rows, and `max_errors` is {limit}" if limit else ""
            fix = over or "To leave bad rows out instead, set `max_errors`"
            raise WorkFailed("bad-row", f"{row.place}: {row.cause}. {_name(self._output)} is as it was. {fix}.")

    def keep(self) -> None:
        """Before the output commits, so that no row is ever in neither place."""
        if not (self.rows and (rejects := self._copy.rejects)):
            return
        port, now = self._ends.port(rejects.connection), datetime.now(UTC)
        table = port.database.resolve(rejects.table)
        columns = columns_named(port.database, table, REJECT_COLUMNS)
        rows = [(now, _name(self._output), *(text.replace("\0", "\\0") for text in row)) for row in self.rows]
        batch = pa.record_batch([pa.array(column) for column in zip(*rows, strict=True)], list(REJECT_COLUMNS))
        port.insert(port.database.table(table), columns, fitted([batch], columns, port.dialect, str(table), _refuse))


def _target_columns(output: Write, ends: Ends) -> list[ColumnSpec]:
    """In DuckDB's types. One that DuckDB lacks is text."""
    if not isinstance(output, WriteTable):
        return []
    database, columns = ends.port(output.connection).database, []
    with binding(f"the target {output.table}"):
        for column in database.columns(database.resolve(output.table)):
            kind, type = portable(column.type, database.dialect), "TEXT"
            with suppress(ValueError):
                type = type if kind and kind.kind == "text" else carried_type(column.type, database.dialect, "duckdb")
            columns.append(ColumnSpec(column.name, type))
    return columns


def _refuse(row: Rejected) -> None:
    raise WorkFailed("bad-row", f"A bad row cannot be kept, as {row.place}: {row.cause}.")


def _write_table(flow: Flow, output: WriteTable, ends: Ends, bad_rows: BadRows, load: Load) -> Loaded:
    port = ends.port(output.connection)
    if port.dialect != flow.port.dialect:
        flow.refuse_foreign_types()

    def supply(columns: Sequence[ColumnSpec]) -> Iterator[pa.RecordBatch]:
        yield from flow.batches(columns, port.dialect)
        bad_rows.keep()

    return load_table(port, output, [column.name for column in flow.columns], supply, load)


def _write_file(flow: Flow, output: WriteFile, ends: Ends, bad_rows: BadRows) -> Loaded:
    store, format = ends.store(output.connection), ends.format(output.connection, output.path, output.format)
    store.location(output.path)  # a path that leaves the base is refused before any row is read
    with TemporaryDirectory(dir=ends.folder) as folder:
        local = Path(folder, PurePosixPath(output.path).name or "rows")
        guard = FormulaGuard()
        rows = write_local(flow, local, format, guard)
        if not (rows or output.allow_empty) and _has_rows(store, output.path, format):
            raise nothing_to_write(store.location(output.path))
        bad_rows.keep()
        ends.check()
        store.put(local, output.path)
    return Loaded(rows, notes=guard.notes())


def _has_rows(store: Store, path: str, format: Format) -> bool:
    """A file that is there and cannot be read may have some."""
    try:
        with store.reading(path) as local, read_batches(local, format) as reader:
            return any(map(len, reader))
    except WorkFailed as failure:
        return failure.code != "missing-file"


def write_local(flow: Flow, path: Path, format: Format, guard: FormulaGuard) -> int:
    if isinstance(flow.port, DuckPort):
        return flow.port.write_file(flow.query(), path, format, guard)
    with flow.reader() as reader:
        return write_batches(reader, path, format, guard)


def _name(output: Write) -> str:
    return str(output.table) if isinstance(output, WriteTable) else output.path
