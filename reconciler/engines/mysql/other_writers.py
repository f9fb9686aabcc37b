"""Keeps what another program writes to a table just before that is switched to a copy of its rows.

MySQL cannot hold writers back across DDL. So the old rows are set aside in the same instant as they are replaced, and
a step of the journal then compares them with the rows that were copied.
"""

import secrets
from collections.abc import Collection, Sequence

from reconciler.engines.base.database import Database
from reconciler.engines.base.journal import JournalStep, displaced_write_message
from reconciler.engines.mysql.catalog import read_stored_columns
from reconciler.engines.mysql.journal import check_step, row_step
from reconciler.model.builds import OWN_SCHEMA
from reconciler.model.tables import TableName


def checksum_sql(database: Database, table: TableName, columns: Sequence[str]) -> str:
    values = ", ".join(f"CAST({name} AS BINARY), isnull({name})" for name in map(database.name, columns))
    hashes = f"sum(crc32({database.hash_sql(f'concat_ws(0x1f, {values})')}))"
    return f"SELECT count(*) AS row_count, {hashes} AS rows_hash FROM {database.table(table)}"


class CopiedRows:
    """The rows of a table as they are now, at `place`: the table itself, or its stand-in in a dry run."""

    def __init__(self, database: Database, place: TableName, ignored: Collection[str] = ()) -> None:
        self._database, self._place = database, place
        self._stored = read_stored_columns(database, place)
        self._columns = [name for name in self._stored if name not in ignored] or self._stored
        self._checksum = self._read()
        self.added: set[str] = set()  # the columns that the table is about to get

    def as_altered(self, place: TableName) -> "CopiedRows":
        """Return these rows as a stand-in has them. An added column is left out, since its default may be the time."""
        return self if place == self._place else CopiedRows(self._database, place, self.added)

    def _read(self) -> tuple[int, int]:
        [(count, hash)] = self._database.execute(checksum_sql(self._database, self._place, self._columns))
        return int(count), int(hash or 0)

    def are_unchanged(self) -> bool:
        return self._read() == self._checksum

    def saving_steps(self, table: TableName, aside: TableName) -> list[JournalStep]:
        """Return the steps that copy a table's rows aside. The last locks them, until its transaction ends."""
        database = self._database
        create = JournalStep(f"CREATE TABLE {database.table(aside)} LIKE {database.table(table)}", aside, "catalog")
        return [create, row_step(database.copy_rows_sql(table, aside, self._stored))]

    def check_step(self, table: TableName, aside: TableName, *, is_kept: bool) -> JournalStep:
        """Return the step that reports other rows than these at `aside`, or else drops that unless it `is_kept`.

        A table that is kept for a rollback expires, so its rows are then copied to one that does not.
        """
        database, (count, hash), saved = self._database, self._checksum, saved_name() if is_kept else aside
        words = database.text(displaced_write_message(table, database.table(saved)))
        found = f"({checksum_sql(database, aside, self._columns)}) AS found"
        query = f"SELECT {words} FROM {found} WHERE row_count <> {count} OR coalesce(rows_hash, 0) <> {hash}"
        if not is_kept:
            return check_step(query, aside, otherwise=f"DROP TABLE {database.table(aside)}")
        saving = [step.statement for step in self.saving_steps(aside, saved)]
        return check_step(query, aside, if_found=[f"DROP TABLE IF EXISTS {database.table(saved)}", *saving])


def saved_name() -> TableName:
    """Return a new table name in `_reconcile` that no clean-up drops."""
    return TableName(OWN_SCHEMA, f"saved_rows_{secrets.token_hex(6)}")
