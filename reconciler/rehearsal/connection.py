"""One Connection as unreviewed SQL sees it: which of prod's tables it may read, and how much of them may be shown."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

from reconciler.engines.base.scratch import PREFIX, NotRehearsed, ScratchSpace
from reconciler.engines.base.table_schema import names_of
from reconciler.masking import disclosure
from reconciler.masking.disclosure import Visibilities, Visibility
from reconciler.model.facts import connection_key, row_filter_key, table_key
from reconciler.model.operations import WorkFailed
from reconciler.model.repo_state import facts_in, provision_of
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.rehearsal.proposed_tasks import BuildSteps, ProposedTasks


class ReadableTable(NamedTuple):
    """A table that a rehearsal can read, in prod or in the scratch schema."""

    place: TableName
    columns: tuple[ColumnSpec, ...]
    visibility: Visibilities


class RehearsalConnection:
    """One live Connection, with a scratch schema."""

    def __init__(self, name: str, scratch: ScratchSpace, proposed: ProposedTasks) -> None:
        self.name, self.scratch, self.proposed = name, scratch, proposed
        self.default_schema: str = proposed.settings(connection_key(name))["default_schema"]
        self._in_prod: dict[TableName, ReadableTable | None] = {}

    def plain(self, table: TableName) -> TableName:
        """Return a table's name without this database's own catalog. A table elsewhere is not rehearsed."""
        table = self.scratch.database.resolve(table)
        if table.catalog or PREFIX in str(table).lower():
            raise NotRehearsed(f"{table} is not a table of this connection")
        return table

    def key(self, table: TableName) -> str:
        return table_key(self.name, table)

    def marks(self, table: TableName, names: Sequence[str]) -> Visibilities:
        return disclosure.by_marks(self.proposed.live.state, self.proposed.state, self.key(table), names)

    def marks_of_data_file(self, steps: BuildSteps, names: Sequence[str]) -> Visibilities:
        """Return the visibility of a data file's columns. The live masks hold under new table and column names too."""
        assert steps.table and steps.former_table
        was = {new.lower(): old.lower() for new, old in steps.renames.items()}
        former = self.marks(self.plain(steps.former_table), [was.get(name.lower(), name) for name in names])
        carried = ((name, former[was.get(name.lower(), name.lower())]) for name in names)
        is_moved = steps.former_table != steps.table
        hidden = ((name, Visibility.HIDDEN) for name, each in carried if each and (is_moved or name.lower() in was))
        return disclosure.strictest_by_column([*self.marks(self.plain(steps.table), names).items(), *hidden])

    def stored(self, table: TableName) -> ReadableTable | None:
        """Return the table that a query reads, where the build has made none of that name."""
        return self.in_prod(table)

    def in_prod(self, table: TableName) -> ReadableTable | None:
        if table not in self._in_prod:
            place, proposed = self.scratch.database.resolve(self._place_of(table)), self.proposed
            with self.scratch.attempt():
                columns = self.scratch.columns_in_prod(place) or ()
            live, key = proposed.live.state, self.key(table)
            if columns and not (proposed.is_own or live.providers(key) or live.users(key)):
                raise NotRehearsed(f"no live definition declares or reads {table}, so only its author may rehearse it")
            shown = self._visibilities(table, names_of(columns))
            self._in_prod[table] = ReadableTable(place, columns, shown) if columns else None
        return self._in_prod[table]

    def _place_of(self, table: TableName) -> TableName:
        return table._replace(schema="") if table.schema == self.default_schema else table

    def _visibilities(self, table: TableName, names: Sequence[str]) -> Visibilities:
        return disclosure.in_prod(self.proposed.live.state, self.proposed.state, self.key(table), names)

    def missing(self, table: TableName | None) -> WorkFailed:
        return WorkFailed("missing-table", f"{table} is not in prod, or this login may not read it.")

    def refuse_unfiltered(self, id: str, table: TableName, former: TableName) -> None:
        """Refuse a table that the project may not read whole, or a rename that would escape its grants and filters."""
        live = self.proposed.live
        provision = provision_of(live.state, self.key(former))
        if table != former and provision and (provision.row_filters or provision.grants is not None):
            raise NotRehearsed(f"it renames {former}, whose live grants would not hold under the new name")
        project = facts_in(self.proposed.state, id).project or ""
        if live.settings(row_filter_key(self.name, former, project)):
            raise NotRehearsed(f"project {project} may see only some rows of {former}")

    def masked_texts(
        self, table: TableName, texts: Mapping[str, list[str | None]], numbers: Collection[str]
    ) -> dict[str, list[str | None]]:
        """Mask columns of a table by their live rules. One that has no such rule is left out."""
        import pyarrow as pa  # slow to import, and most tables have no masked column

        from reconciler.masking.methods import masked_rows, masking_key

        def typed(name: str) -> pa.Array:
            if name in numbers:  # which the rule `numeric` needs as such
                with suppress(ArithmeticError, TypeError, pa.ArrowException):  # NaN, or too many digits
                    return pa.array([None if text is None else Decimal(text) for text in texts[name]])
            return pa.array(texts[name], pa.string())

        live, rows = self.proposed.live, pa.table({name: typed(name) for name in texts})
        masked = masked_rows(rows, live.state, self.key(table), masking_key(live.workspace.git))
        return {
            name: [None if value is None else str(value) for value in masked.rows[name].to_pylist()]
            for name in masked.masks
        }
