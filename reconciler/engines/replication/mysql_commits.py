"""Waits, without taking a lock, until what Oracle's MySQL has written to its binlog can also be read from its tables.

MySQL writes a transaction to the binlog first, and commits it in InnoDB a moment later. In between, the transaction
owns a GTID or, where GTIDs are off, is counted as an ongoing anonymous transaction.
"""

import re
import time

from reconciler.engines.database import Database

_PATIENCE_SECONDS = 1.0
_POLL_SECONDS = 0.001


def wait_for_logged_commits(database: Database) -> bool:
    """Whether every transaction that was in the binlog before this call has committed. It gives up after a second."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    committing, has_anonymous = _owned_gtids(database), True
    while True:
        has_anonymous = has_anonymous and _anonymous_transactions(database) > 0
        committing = committing and committing & _owned_gtids(database)
        if not (committing or has_anonymous):
            return True
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)


def _owned_gtids(database: Database) -> set[tuple[str, str]]:
    """The server's id and the number of each. The variable lists them as `UUID:7#THREAD:8#THREAD,UUID:...`."""
    [(owned,)] = database.execute("SELECT @@global.gtid_owned")
    sources = (source.strip().partition(":") for source in owned.split(","))
    return {(server, number) for server, _, numbers in sources for number in re.findall(r"(\d+)#", numbers)}


def _anonymous_transactions(database: Database) -> int:
    [(_, count)] = database.execute("SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'")
    return int(count)
