"""What publishing a Copy asks of the databases that it writes to, once its sources have given their shapes."""

from collections.abc import Callable

from msgspec.structs import replace

from reconciler.engines.protocol import Engine
from reconciler.language.sql import quote_name, stored_name
from reconciler.language.steps import mentions
from reconciler.model.copying import Copy, PrepareCopy, ReadFiles, WriteTable
from reconciler.model.tables import TableName
from reconciler.model.work import EnsureTable, VerifyQuery, VerifyTable, Work
from reconciler.running.copying.ends import Ends
from reconciler.running.copying.flows import Flow


def prepared(work: PrepareCopy, engine: Callable[[str], Engine]) -> list[tuple[str, Work]]:
    """Each with its connection. No file is looked at: it may well arrive only on the day of its run."""
    copy, placed = work.copy, list[tuple[str, Work]]()
    owned = {(each.relation.connection, each.relation.table): each for each in work.owned}
    with Ends(engine) as ends:
        for output in copy.outputs:
            flow = _flow(copy, output.of, ends)
            if isinstance(output, WriteTable):
                ensure, dialect = owned.get((output.connection, output.table)), ends.dialect(output.connection)
                ensure = ensure and ensure.with_exact_keys(output.key if output.mode == "merge" else ())
                placed.append((output.connection, _taking(flow, output.table, dialect, ensure)))
    if rejects := copy.rejects:
        placed.append(
            (rejects.connection, owned.get((rejects.connection, rejects.table)) or VerifyTable(rejects.table))
        )
    return placed


def _flow(copy: Copy, last: str, ends: Ends) -> Flow | None:
    """None where only a file can tell the columns."""
    inputs = (copy.steps[name] for name in mentions(copy.steps, last))
    is_unknown = any(isinstance(step, ReadFiles) and not step.columns for step in inputs)
    return None if is_unknown else Flow(copy.steps, last, ends, lambda _: None)


def _taking(flow: Flow | None, table: TableName, dialect: str, ensure: EnsureTable | None) -> Work:
    if flow is None:
        return VerifyTable(table)
    if ensure:
        fixed = {column.name.lower(): column.type for column in ensure.columns}
        columns = tuple(replace(c, type=fixed.get(c.name.lower(), c.type)) for c in flow.carried(dialect))
        renames = {new: old for new, old in ensure.column_renames.items() if any(c.name == new for c in columns)}
        return replace(ensure, columns=columns, column_renames=renames)
    if flow.port.dialect != dialect:
        flow.refuse_foreign_types()
    names = (quote_name(stored_name(column.name, flow.port.dialect), dialect) for column in flow.columns)
    return VerifyQuery(f"SELECT {', '.join(f'NULL AS {name}' for name in names)}", table)
