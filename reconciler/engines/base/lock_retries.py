"""Tries DDL again while readers hold its tables.

DDL that waits for a lock makes every later reader queue behind it. So it gives up after a moment, lets go of all its
locks, and starts again.
"""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from reconciler.engines.base.database import Database, LockTimeout
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import TableName

T = TypeVar("T")

_PATIENCE_SECONDS = 60
_LONGEST_PAUSE = 5


def retrying_locks(database: Database, tables: Sequence[TableName], transaction: Callable[[], T]) -> T:
    deadline, told, names = time.monotonic() + _PATIENCE_SECONDS, "", ", ".join(map(str, tables))
    pause = 1
    while True:
        try:
            return transaction()
        except LockTimeout as timeout:
            holders = ", ".join(database.lock_holders(tables)) or "another session"
            if time.monotonic() > deadline:
                message = (
                    f"{names} could not be locked in {_PATIENCE_SECONDS} s, because of an open transaction of "
                    f"{holders}. End that transaction, and try again."
                )
                raise WorkFailed("locked", message, position=timeout.position) from None
            if holders != told:
                database.tell(f"Waiting to change {names}, for the open transaction of {holders}.")
            told = holders
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
