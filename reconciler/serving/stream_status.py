"""How the live streams are doing, as `serve` notes it in the run store for other processes."""

import time
from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct

from reconciler.model.repo_state import RepoState, facts_in
from reconciler.model.transfers import StreamState, StreamStatus
from reconciler.running.run_store import RunStore, open_run_store, run_store_path
from reconciler.running.task_set import TaskSet

_KEY = "streams"
_SILENT_SECONDS = 30  # after which its `serve` must have been killed


class StreamHealth(Struct, frozen=True):
    state: StreamState
    moment: float | None = None  # of the source, that its tables show
    problem: str = ""

    def status(self, id: str) -> StreamStatus:
        lag = None if self.moment is None else round(max(time.time() - self.moment, 0), 3)
        return StreamStatus(id, self.state, lag, self.problem)


class _StoredHealth(Struct, frozen=True):
    at: float = 0
    streams: dict[str, StreamHealth] = {}


def stream_statuses(tasks: TaskSet, known: Sequence[str] | None = None) -> list[StreamStatus]:
    """Return the status of each live Stream, or the `known` ones, as this machine's `serve` last noted it."""
    ids, notes = stream_ids(tasks.snapshot) if known is None else known, dict[str, StreamHealth]()
    if ids and run_store_path(tasks.workspace).exists():
        with open_run_store(tasks.workspace) as store:
            notes = read_health(store)
    return [notes.get(id, StreamHealth("offline")).status(id) for id in ids]


def stream_ids(snapshot: RepoState) -> list[str]:
    return sorted(id for id in snapshot.ids() if facts_in(snapshot, id).runs == "always")


def read_health(store: RunStore) -> dict[str, StreamHealth]:
    notes = msgspec.json.decode(store.state().get(_KEY, "{}"), type=_StoredHealth)
    return notes.streams if time.time() - notes.at < _SILENT_SECONDS else offline(notes.streams)


def write_health(store: RunStore, notes: Mapping[str, StreamHealth]) -> None:
    store.put_state({_KEY: _StoredHealth(time.time(), dict(notes)) if notes else None})


def offline(notes: Mapping[str, StreamHealth]) -> dict[str, StreamHealth]:
    return {id: StreamHealth("offline", note.moment) for id, note in notes.items()}
