"""Works out the DDL that publishing a Pipeline or an Export needs, from the columns that its sources give."""

from collections.abc import Callable

from msgspec.structs import replace

from reconciler.engines.base.protocol import Engine
from reconciler.expressions.steps import mentions
from reconciler.model.modes import unique_key
from reconciler.model.operations import DatabaseOperation, EnsureTable, VerifyQuery, VerifyTable
from reconciler.model.tables import TableName
from reconciler.model.transfers import Copy, PrepareCopy, ReadFiles, WriteTable
from reconciler.sql.names import quote_name, stored_name
from reconciler.transfer.endpoints import Endpoints
from reconciler.transfer.pipelines.step_reader import StepReader


def pipeline_ddl(work: PrepareCopy, engine: Callable[[str], Engine]) -> list[tuple[str, DatabaseOperation]]:
    """Return each operation with its Connection. No file is read, since it may arrive only on the day of its run."""
    copy, placed = work.copy, list[tuple[str, DatabaseOperation]]()
    owned = {(each.relation.connection, each.relation.table): each for each in work.owned}
    with Endpoints(engine) as endpoints:
        for output in copy.outputs:
            reader = _reader_of(copy, output.of, endpoints)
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
    names = (quote_name(stored_name(column.name, reader.transfer.dialect), dialect) for column in reader.columns)
    return VerifyQuery(f"SELECT {', '.join(f'NULL AS {name}' for name in names)}", table)
