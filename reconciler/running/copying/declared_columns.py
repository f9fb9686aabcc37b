"""Holds the columns that an input gives today against those that its target was published with."""

from reconciler.engines.files.rows import plain_heading
from reconciler.engines.state import State
from reconciler.language.steps import mentions
from reconciler.model.copying import Copy, ReadFiles, Select, WriteTable
from reconciler.model.work import WorkFailed
from reconciler.running.copying.ends import Ends
from reconciler.running.copying.flows import Flow


def undeclared_columns(copy: Copy, output: WriteTable, flow: Flow, ends: Ends) -> list[str]:
    """The input's columns that the target does not declare, to leave out. A file that lacks a column is refused."""
    database = ends.port(output.connection).database
    state, table = State(database), database.resolve(output.table)
    stored = database.columns(table)
    declared = (state.note(table).columns if state.is_set_up() else ()) or stored
    given = {plain_heading(column.name): column.name for column in flow.columns}
    known = {plain_heading(column.name) for column in (*stored, *declared)}
    extra = [name for heading, name in given.items() if heading not in known]
    steps = [copy.steps[name] for name in mentions(copy.steps, output.of)]
    is_open = any(isinstance(step, ReadFiles) and not step.columns for step in steps)
    if is_open and not any(isinstance(step, Select) for step in steps):
        # Beside an unknown heading, a missing one may be misspelt. A required column is the database's to refuse.
        absent = (column for column in declared if plain_heading(column.name) not in given)
        if lacking := [each.name for each in absent if extra or (each.default is None and each.nullable)]:
            found = f", and has {', '.join(extra)}" if extra else ""
            raise WorkFailed(
                "missing-column",
                f"{flow.label} lacks the column {', '.join(lacking)} of {table}{found}. Correct the file, give the "
                "column a `default`, or choose the columns to load with a `select` step.",
                "conditions",
            )
    return extra if len(extra) < len(given) else []
