"""`mode: snapshot`: each run closes the current version of every row that has changed, and adds the new version."""

from collections.abc import Callable, Sequence

from reconciler.engines.base.database import NEW_ROWS
from reconciler.engines.base.materializations.base import TableMaterialization
from reconciler.engines.base.row_changes import ChangesRowsAside, RowChange, Upsert, is_matched_sql, marked_sql
from reconciler.engines.base.table_schema import match_columns
from reconciler.model.operations import SnapshotRule, WorkFailed
from reconciler.model.tables import TableName

_EVENTS, _AT, _ADDS = "reconcile_events", "reconcile_changed_at", "reconcile_adds_version"


class Snapshot(TableMaterialization):
    def _change_in_place(self, table: TableName, columns: Sequence[str]) -> int:
        """Return the number of versions that are added. A staged row's `valid_from` is the time of its change."""
        database, rule, key = self.database, self.work.snapshot, self._key(table, columns)
        assert rule is not None
        target = database.table(table)
        start, end = self._checked_times(table, rule, columns)
        is_current = f"{target}.{database.name(end)} IS NULL"
        match = f"{self._same_key_sql(table, key)} AND {is_current}"
        # The old version ends where the new one starts, and an UPDATE copies only between columns of one name.
        database.execute(f"UPDATE {NEW_ROWS} SET {database.name(end)} = {database.name(start)}")
        changed = self._changed_sql(table, rule, [name for name in columns if name not in key], target, NEW_ROWS)
        database.execute(database.update_sql(target, NEW_ROWS, [end], f"{match} AND ({changed})"))
        if rule.closes_deletes:
            is_gone = f"NOT EXISTS (SELECT 1 FROM {NEW_ROWS} WHERE {match})"
            closing = f"{database.name(end)} = {self._run_time_sql(rule, start)}"
            database.execute(f"UPDATE {target} SET {closing} WHERE {is_current} AND {is_gone}")
        is_new = f"NOT EXISTS (SELECT 1 FROM {target} WHERE {match})"
        added = self._count(f"{NEW_ROWS} WHERE {is_new}")
        database.execute(f"{self._insert_sql(table, [name for name in columns if name != end])} WHERE {is_new}")
        return added

    def _change_aside(self, database: ChangesRowsAside, table: TableName, columns: Sequence[str]) -> int:
        """A database with no MERGE replaces all the versions of each key that gets a new one, or is closed."""
        rule, key, target = self.work.snapshot, self._key(table, columns), database.table(table)
        assert rule is not None
        start, end = self._checked_times(table, rule, columns)
        database.check_rows_can_be_copied(table)
        stored = {each.name: each for each in database.columns(table) if each.name in database.stored_columns(table)}
        match = database.key_match(self.new_rows, key)
        current = marked_sql(f"{target} WHERE {database.name(end)} IS NULL")
        changed = self._changed_sql(table, rule, [name for name in columns if name not in key], "stored", "fresh")

        def event(side: str, time: str, adds: int) -> str:
            values = [f"{side}.{database.name(name)} AS {database.name(name)}" for name in key]
            return (
                f"SELECT {', '.join(values)}, {database.cast_sql(time, stored[end].type)} AS {_AT}, {adds} AS {_ADDS}"
            )

        events = changes = (
            f"{event('fresh', f'fresh.{database.name(start)}', 1)} FROM {self.new_rows} AS fresh "
            f"LEFT JOIN {current} AS stored ON {match('stored', 'fresh')} "
            f"WHERE NOT ({is_matched_sql('stored')}) OR ({changed})"
        )
        if rule.closes_deletes:
            events += (
                f" UNION ALL {event('stored', self._run_time_sql(rule, start), 0)} FROM {current} AS stored "
                f"LEFT JOIN {marked_sql(self.new_rows)} AS fresh ON {match('stored', 'fresh')} "
                f"WHERE NOT ({is_matched_sql('fresh')})"
            )
        with database.temporary_table(_EVENTS, f"AS SELECT DISTINCT * FROM ({events}) AS found"):
            found = database.temporary_name(_EVENTS)
            match = database.key_match(found, key)
            old = {name: f"stored.{database.name(name)}" for name in stored}
            old[end] = f"coalesce({old[end]}, found.{_AT})"
            new = (
                f"fresh.{database.name(name)}" if name in columns else database.default_sql(column)
                for name, column in stored.items()
            )
            rows = (
                f"SELECT {', '.join(old.values())} FROM {target} AS stored "
                f"JOIN {found} AS found ON {match('stored', 'found')} "
                f"UNION ALL SELECT {', '.join(new)} FROM {self.new_rows} AS fresh "
                f"JOIN {found} AS found ON {match('fresh', 'found')} WHERE found.{_ADDS} = 1"
            )
            upsert = self._upsert(
                f"{changes} UNION ALL SELECT * FROM {found} WHERE {_ADDS} = 0", match, key, end, columns
            )
            database.change_rows(table, RowChange(list(stored), rows, "keys", key, copies_values=True, upsert=upsert))
            return self._count(f"{found} WHERE {_ADDS} = 1")

    def _upsert(
        self, events: str, match: Callable[[str, str], str], key: Sequence[str], end: str, columns: Sequence[str]
    ) -> Upsert:
        """Each event closes its key's current version, and a changed row is added. No other version is touched.

        `events` compares the staged rows with the table as the MERGE finds it, so a second MERGE adds nothing.
        """
        database, found = self.database, f"(SELECT DISTINCT * FROM ({events}) AS events) AS found"
        given = [name for name in columns if name != end]
        added = (f"fresh.{name} AS {name}" for name in map(database.name, given))
        closed = (f"found.{database.name(name)}" if name in key else "NULL" for name in given)
        rows = (
            f"SELECT {', '.join(added)}, found.{_AT} AS {database.name(end)}, TRUE AS {_ADDS} "
            f"FROM {self.new_rows} AS fresh JOIN {found} ON {match('fresh', 'found')} WHERE found.{_ADDS} = 1 "
            f"UNION ALL SELECT {', '.join(closed)}, found.{_AT}, FALSE FROM {found}"
        )
        closes = f"NOT given.{_ADDS} AND {match('stored', 'given')} AND stored.{database.name(end)} IS NULL"
        return Upsert(rows, closes, [end], given, f"given.{_ADDS}")

    def _check_columns(self, given: Sequence[str]) -> None:
        """The added columns come last. Where the query has one of their names too, some databases rename the later."""
        assert self.work.snapshot is not None
        added, names = (list(map(self.database.fold, each)) for each in (self.work.snapshot.own_columns, given))
        if clashing := [name for name in added if name in names[: -len(added)]]:
            message = f"The query gives a column {clashing[0]}, and the snapshot adds one of that name."
            raise WorkFailed("invalid-sql", f"{message} Give it another under `snapshot.columns`.", "conditions")

    def _checked_times(self, table: TableName, rule: SnapshotRule, columns: Sequence[str]) -> tuple[str, ...]:
        """Return the columns of a version's start and end. Refuse staged rows that no history can be made of."""
        database = self.database
        times = match_columns((rule.valid_from, rule.valid_to), columns, database.fold, table)
        self._refuse_repeated_keys(self._key(table, columns))
        if database.execute(f"SELECT 1 FROM {self.new_rows} WHERE {database.name(times[0])} IS NULL LIMIT 1"):
            message = f"{rule.updated_at} is NULL in a row, so the snapshot cannot tell when that row changed."
            raise WorkFailed("constraint", f"{message} Give it a value in the query, as with coalesce.")
        return times

    def _run_time_sql(self, rule: SnapshotRule, start: str) -> str:
        """Return the time that the staged rows have from the clock, if they do. Some clocks move in a transaction."""
        database = self.database
        latest = f"SELECT CAST(max({database.name(start)}) AS {database.cast_text_type}) FROM {self.new_rows}"
        time = None if rule.updated_at else database.execute(latest)[0][0]
        return database.text(time) if time else rule.clock

    def _changed_sql(self, table: TableName, rule: SnapshotRule, columns: Sequence[str], old: str, new: str) -> str:
        """Return the condition that the row called `new` is a later version than the one called `old`."""
        database = self.database
        if rule.compared is None:
            start = database.name(rule.valid_from)
            return f"{old}.{start} IS NULL OR {old}.{start} < {new}.{start}"
        own = set(map(database.fold, rule.own_columns))
        listed = match_columns(
            [name for name in rule.compared if name not in self.work.key], columns, database.fold, table
        )
        compared = listed if rule.compared else [name for name in columns if database.fold(name) not in own]
        stored = database.bound_columns(f"SELECT * FROM {database.table(table)}")
        without_equality = {column.name for column in stored if not database.has_equality(column.type)}

        def differs(name: str) -> str:
            sides = [f"{side}.{database.name(name)}" for side in (old, new)]
            was, now = map(database.exact_text_sql, sides) if name in without_equality else sides
            return f"NOT ({database.same_key_sql(was, now, True)})"

        return " OR ".join(map(differs, compared)) or "1 = 0"
