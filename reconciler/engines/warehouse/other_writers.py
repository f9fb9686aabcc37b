"""Keeps a switch to a copy of a table from losing what another program, which takes no lock, writes meanwhile.

The table is fingerprinted before the copy, and again when the transaction commits. For a write after that, an engine's
steps either set the old table aside and check it once more, or replace the rows by a MERGE that checks them itself.
"""

from operator import attrgetter

import msgspec
from msgspec.structs import replace

from reconciler.engines.base.state_store import StoredText
from reconciler.engines.base.state_tables import table_id
from reconciler.engines.warehouse.driver import CHANGED_ROWS_MARK, Displaced, Step, StoredRelation
from reconciler.engines.warehouse.merges import replace_all_step
from reconciler.engines.warehouse.reading import WarehouseReading
from reconciler.engines.warehouse.transactions import Future
from reconciler.model.builds import is_private
from reconciler.model.tables import TableName

ORIGIN = "origin"  # the id of the record that says what a staged table was filled from
GUARD_FAILURE = "reconcile_failure"


class WatchesOtherWriters(WarehouseReading):
    # Before the copy

    def _fingerprint(self, table: TableName) -> Displaced:
        """Describe the rows that a table has, or will have after the steps that are planned so far."""
        if self._future(table) == Future(table) and (last_write := self.last_write(table)):
            return Displaced(table, last_write)
        relation = self._relation(table)
        stored = (each for each in relation.columns if each.name not in relation.generated)
        hash_sql = self.rows_hash_sql(sorted(stored, key=attrgetter("name")))
        rows, hash = self.count_and_hash(self._rows_of(table), hash_sql)
        return Displaced(table, rows=rows, hash_sql=hash_sql, hash=hash)

    def watch_for_writes(self, table: TableName) -> None:
        """Call this before the transaction copies rows of a table that it will replace."""
        transaction = self._current
        if transaction.is_journalled and not (is_private(table) or self.displaced(table)):
            found = transaction.displaced[self.identity(table)] = self._fingerprint(table)
            if (future := self._future(table)) and not future.query:
                transaction.copied.setdefault(future.structure, found)

    def _record_origin(self, table: TableName, staged: TableName) -> None:
        """Call this before a staged table is filled with a live table's rows."""
        if not is_private(table):
            origin = msgspec.json.encode(self._fingerprint(table)).decode()
            self._log.put(table_id(self, staged), [StoredText(ORIGIN, str(staged), origin)])

    # Before the switch

    def _origin(self, staged: TableName) -> Displaced | None:
        row = self._log.records(table_id(self, staged)).get(ORIGIN) if is_private(staged) else None
        return msgspec.json.decode(row.payload, type=Displaced) if row else None

    def is_outdated_copy(self, staged: TableName) -> bool:
        with self.transaction(keep=False):
            origin = self._origin(staged)
            return origin is not None and not (self.kind(origin.table) and self._fingerprint(origin.table) == origin)

    def _watch_origin(self, staged: TableName, table: TableName) -> None:
        """Do as `watch_for_writes` does, for a table that gets the rows of a staged one which was filled from it.

        If earlier steps alter or rename the table, it is fingerprinted anew. The commit finds a write before that.
        """
        if origin := self._origin(staged):
            is_untouched = self._future(table) == Future(table)
            found = replace(origin, table=table) if is_untouched else self._fingerprint(table)
            self._current.copied[origin.table], self._current.displaced[self.identity(table)] = origin, found

    def displaced(self, table: TableName) -> Displaced | None:
        """Describe a table that is about to be switched, if its rows were copied."""
        return self._current.displaced.get(self.identity(table))

    # The switch

    def drop_displaced_step(self, table: TableName, place: TableName) -> Step:
        """Return the step that drops what a switch has moved to `place`. If it was written to since, it is kept."""
        return Step(self.drop_sql(place, "table"), place, displaced=self.displaced(table))

    def guard_sql(self, copied: Displaced, source: TableName) -> str:
        """Return a subquery of one row, whose `GUARD_FAILURE` is 0, or else fails the statement that reads it.

        It passes if the table is as it was copied, or has the source's rows, so that its statement can be repeated.
        """
        found = f"count(*) AS reconcile_count, {copied.hash_sql} AS reconcile_hash"
        live, fresh = (f"(SELECT {found} FROM {self.table(each)} AS reconcile_rows)" for each in (copied.table, source))
        is_known = (
            f"(live.reconcile_count = {copied.rows} AND live.reconcile_hash = {self.text(copied.hash)}) "
            "OR (live.reconcile_count = fresh.reconcile_count AND live.reconcile_hash = fresh.reconcile_hash)"
        )
        no_number = f"concat({self.text(CHANGED_ROWS_MARK)}, CAST(live.reconcile_count AS {self.cast_text_type}))"
        failure = f"CAST(CASE WHEN {is_known} THEN '0' ELSE {no_number} END AS {self.count_type})"
        return f"(SELECT {failure} AS {GUARD_FAILURE} FROM {live} AS live CROSS JOIN {fresh} AS fresh) AS guard"

    def guarded_merge_step(self, copied: Displaced, source: TableName, relation: StoredRelation) -> Step:
        """Return a MERGE that replaces all of a table's rows, and fails if it finds other rows than were copied."""
        guard = f"CROSS JOIN {self.guard_sql(copied, source)} WHERE {GUARD_FAILURE} = 0"
        return replace_all_step(self, copied.table, source, relation, guard)
