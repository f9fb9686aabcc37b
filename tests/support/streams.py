"""Streams as YAML, servers whose logs can be followed, and a stream that a test moves on a round at a time."""

import json
from contextlib import ExitStack, closing, contextmanager

from reconciler.engines.registry import bulk_transfer_of, change_log_of
from reconciler.index.workspace import Workspace, open_ledger
from reconciler.kinds import kind_of
from reconciler.running.task_set import LiveTasks
from reconciler.serving.streams import stream_statuses
from reconciler.transfer.streams.sync import StreamSync
from tests.support.databases import PASSWORD
from tests.support.team import document

BINLOG = ("server-id=1", "log-bin=bin", "binlog-format=ROW", "binlog-row-metadata=FULL")
ORDERS = {"table": "shop.orders", "target": "raw.orders"}


def stream(*tables, name="live", **keys):
    """Unless told otherwise, it leaves its first load to the test."""
    return document(
        "Stream", name, **{"source": "shop", "on_publish": "wait", "tables": list(tables or [ORDERS]), **keys}
    )


def connection(name, database, **settings):
    own = {"path": str(database.path)} if database.type == "duckdb" else {"password": {"file": "data/login"}}
    prod = database.settings | own | settings
    return json.dumps({"kind": "Connection", "name": name, "type": database.type, "prod": prod})


def start_between(start, source, target, **definitions):
    files = {"defs/warehouse.yaml": connection("warehouse", target), "data/login": PASSWORD}
    return start(files, **{"shop": connection("shop", source), **definitions})


@contextmanager
def live_tasks(team):
    workspace = Workspace(team.path)
    with closing(workspace.git):
        yield LiveTasks(workspace, open_ledger(workspace, fetch=False))


def statuses(team):
    with live_tasks(team) as tasks:
        return {each.id: each for each in stream_statuses(tasks)}


class ByHand(ExitStack):
    """The live version of a stream. `copied` names each table that it has copied whole."""

    def __init__(self, team, source, target, id="default/live"):
        super().__init__()
        with live_tasks(team) as tasks:
            obj = tasks.state.object(id)
            self._stream = kind_of(obj).replication(obj, tasks.settings)
        self._source, self._target, self._rounds = source, target, None
        self.copied = []

    def catch_up(self):
        """Gives the tables that this round copied whole. After a failure it starts afresh, as `serve` does."""
        before = len(self.copied)
        try:
            if self._rounds is None:
                port = bulk_transfer_of(self.enter_context(self._source.session()))
                log = self.enter_context(closing(change_log_of(port, self._stream.id)))
                self._rounds = StreamSync(self._stream, log, self._target.session, lambda _: None, self.copied.append)
            self._rounds.catch_up()
        except BaseException:
            self._rounds = None
            self.close()
            raise
        return sorted(map(str, self.copied[before:]))
