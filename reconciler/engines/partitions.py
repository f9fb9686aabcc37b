"""Records which period wrote each partition last, so that a rerun can drop those that it no longer gives."""

from collections.abc import Sequence

from reconciler.engines.database import Database
from reconciler.engines.staging import NEW_ROWS
from reconciler.engines.state import State
from reconciler.model.tables import TableName
from reconciler.model.work import Period


def claim_partitions(database: Database, table: TableName, key: Sequence[str], period: Period) -> str:
    """Makes the staged partitions the period's. Gives the condition on the rows of its stale ones, if any are to go."""
    state, partition = State(database), _partition_id_sql(database, key)
    given = {id for (id,) in database.execute(f"SELECT DISTINCT {partition} FROM {NEW_ROWS}")}
    earlier = state.partitions_of(table, period.name)
    stale = earlier - given if period.drops_stale_partitions else set()
    if stale and any(database.kind(database.resolve(each)) == "view" for each in period.external_reads):
        stale = set()
    state.put_partitions(table, period.name, claimed=given - earlier, dropped=stale)
    return f"{partition} IN ({database.texts(sorted(stale))})" if stale else ""


def _partition_id_sql(database: Database, key: Sequence[str]) -> str:
    """A hash, so that no value is stored. If the key or its values' text ever changes, old ids match no rows."""
    values = (f"coalesce({database.hash_sql(database.exact_text_sql(database.name(name)))}, '')" for name in key)
    return database.hash_sql(f"concat_ws(',', {database.texts(key)}, {', '.join(values)})")
