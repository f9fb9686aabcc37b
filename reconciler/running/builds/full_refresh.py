"""`run --full-refresh`: each accumulating table is restated aside and switched, and the other tasks run as usual."""

from collections.abc import Collection
from datetime import datetime
from itertools import groupby
from uuid import uuid4

from msgspec.structs import replace

from reconciler.environments import PROD
from reconciler.model.builds import PlannedBuild
from reconciler.model.diagnostics import Refused
from reconciler.model.facts import name_in
from reconciler.model.graphs import strong_components
from reconciler.model.operations import ROWS_CHANGED, OutdatedRun, SwitchTable, WorkFailed
from reconciler.model.repo_state import facts_in
from reconciler.model.results import Run
from reconciler.planning.restatements import range_words, restatement_of
from reconciler.running.builds.request import BuildRequest
from reconciler.running.builds.session import MOST_ATTEMPTS, BuildSession
from reconciler.running.run_request import RunRequest
from reconciler.running.runner import is_paused, run_once
from reconciler.running.task_set import LiveTasks
from reconciler.sessions.addresses import address_of


def run_with_full_refresh(
    tasks: LiveTasks,
    ids: Collection[str],
    at: datetime,
    request: RunRequest,
    jobs: int,
    named: Collection[str],
    *,
    may_lose_rows: bool,
) -> list[Run]:
    def accumulates(id: str) -> bool:
        facts = facts_in(tasks.state, id)
        return (
            bool(facts.build and facts.build.target)
            and not facts.replaces
            and (id in named or not is_paused(tasks, id))
        )

    builds = {id: _planned(tasks, id) for id in sorted(filter(accumulates, ids))}
    order = [
        id
        for group in strong_components(sorted(ids), lambda id: sorted(tasks.parents(id)))
        for id in group
        if id in ids
    ]
    runs, causes = list[Run](), dict[str, str]()
    for is_refreshed, members in groupby(order, builds.__contains__):
        for stretch in [[id] for id in members] if is_refreshed else [list(members)]:
            runs += [Run(id, "cancelled", message=f"{causes[id]} failed before it") for id in stretch if id in causes]
            due = [id for id in stretch if id not in causes]
            if is_refreshed:
                ended = [_refresh(tasks, builds[id], may_lose_rows) for id in due]
            else:
                ended = run_once(tasks, due, at, request, jobs, named)
            for failed in (run.id for run in ended if run.status == "failed"):
                causes = dict.fromkeys(tasks.with_relatives([failed], down=True), failed) | causes
            runs += ended
    return runs


def _planned(tasks: LiveTasks, id: str) -> PlannedBuild:
    build, restatement = facts_in(tasks.state, id).build, restatement_of(tasks.state, id, "all")
    assert build is not None
    writers = [each for each in tasks.state.providers(build.target) if each != id and tasks.runs(each)]
    if obstacle := restatement.obstacle or (writers and f"{writers[0]} writes to it too"):
        raise Refused(f"the rows of {name_in(build.target)} cannot be computed again: {obstacle}", f"leave {id} out")
    return PlannedBuild(id, "restate", range_words(restatement).capitalize(), restatement)


def _refresh(tasks: LiveTasks, build: PlannedBuild, may_lose_rows: bool) -> Run:
    id = build.id
    request = BuildRequest(
        tasks, {id: build}, tasks, tasks.version_for(id), edited=[id], may_lose_rows=[id] * may_lose_rows
    )
    with BuildSession(tasks.workspace) as session:
        while True:
            with session.built(request) as outcomes:
                outcome = outcomes[id]
                failure = outcome.failure or (outcome.switch and _switch(tasks, session, outcome.switch))
            if not (failure and failure.code == ROWS_CHANGED and session.conflicts < MOST_ATTEMPTS):
                break
            session.conflicts += 1
        if outcome.run and not failure:
            session.log.note(replace(outcome, run=replace(outcome.run, message=outcome.why)), show=False)
            session.log.switched([id])
        elif outcome.run:
            session.log.note(replace(outcome, run=None, failure=failure), show=False)
        session.discard_own_tables(tasks.state.object)
    return next(
        reversed(session.runs),
        Run(id, "failed", message=failure.message if failure else f"It cannot be built: {outcome.why}."),
    )


def _switch(tasks: LiveTasks, session: BuildSession, switch: SwitchTable) -> WorkFailed | None:
    if switch.expected.version > tasks.ledger.header.switch:
        return OutdatedRun(switch.relation.table)
    try:
        with session.pool.held(address_of(tasks.state.object, switch.relation.connection, PROD)) as engine:
            engine.publish([switch], uuid4().hex, lambda: None)
    except WorkFailed as failure:
        return failure
    return None
