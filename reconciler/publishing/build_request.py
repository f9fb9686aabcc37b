"""Turns a Decision and its steps into what the builder is asked to do. It touches no database."""

from collections.abc import Callable, Collection, Mapping, Sequence

from reconciler.approval.backlog import undone_switch
from reconciler.model.facts import Facts, Provision
from reconciler.model.masks import Retained
from reconciler.model.repo_state import facts_in, provision_of, target_of
from reconciler.planning.builds import BuildPlan
from reconciler.planning.decision import Decision
from reconciler.planning.edits import all_table_directives, table_directives
from reconciler.publishing.steps import ReleaseStep, table_ddl
from reconciler.running.builds.request import BuildRequest
from reconciler.running.task_set import CandidateTasks, LiveTasks


def build_request(
    live: LiveTasks,
    decision: Decision,
    plan: BuildPlan,
    steps: Sequence[ReleaseStep],
    *,
    switched: Collection[str],
    left_out: Collection[str],
    retained: Mapping[str, Retained],
    step_of: Callable[[str], ReleaseStep | None],
) -> BuildRequest:
    """`switched` ids are done by an earlier attempt, and `left_out` ones wait for a later pass.

    `step_of` gives the step that would publish an unedited task again, which has the shape of its table.
    """
    base, candidate, ledger = decision.base, decision.candidate, live.ledger
    builds = {id: build for id, build in plan.builds.items() if id not in switched and id not in left_out}
    edits = {edit.id: edit for step in steps for edit in step.edits}
    changed = {id: edit for id, edit in edits.items() if edit.before and edit.after}
    renames = {
        id: all_table_directives(edit, facts_in(base, edit.old_id).owned_tables().values()).column_renames
        for id, edit in changed.items()
    }
    rebuilt = (id for id, build in builds.items() if build.action in ("build", "restate") and id not in edits)
    reshaped = [step for id in rebuilt if _takes_new_types(facts_in(candidate, id)) and (step := step_of(id))]

    def old_table(id: str) -> Provision | None:
        return provision_of(base, target_of(base, edits[id].old_id if id in edits else id))

    def old_columns(id: str) -> list[str]:
        return list(table.types()) if (table := old_table(id)) else []

    def may_lose_rows(id: str) -> bool:
        allowed = table_directives(edits[id], old_table(id)).allow_data_loss
        return bool(allowed) and allowed.keys() >= set(old_columns(id))

    def first_undone_switch(id: str) -> int:
        causes = (decision.edits[cause] for cause in plan.causes(id))
        return min((undone_switch(ledger, edit) for edit in causes if edit.before), default=ledger.header.switch + 1)

    def how_to_lose_rows(id: str) -> str:
        return (
            f"add `allow_data_loss: [{', '.join(old_columns(id)) or 'COLUMNS'}]` to {id} and release that. If an "
            "earlier release had that line, write each column anew as `{column: NAME, reason: TEXT}`"
        )

    old_ids = {id: edit.old_id for id, edit in decision.edits.items() if edit.renamed_from}
    return BuildRequest(
        tasks=CandidateTasks(live, candidate, old_ids, retained),
        builds=builds,
        live=live,
        version=ledger.header.switch + 1,
        ddl=table_ddl([*steps, *reshaped], renames),
        operations={
            id: [each for each in step.operations.listed if each.id == id] for step in steps for id in step.ids
        },
        edited=decision.edits,
        new=set(filter(plan.is_new, builds)),
        waiting=frozenset({*plan.waiting, *left_out}),
        reason_to_wait=plan.reason_to_wait,
        undone_switch=first_undone_switch,
        may_lose_rows=set(filter(may_lose_rows, changed)),
        how_to_lose_rows=how_to_lose_rows,
    )


def _takes_new_types(facts: Facts) -> bool:
    """Whether an unedited task's table gets the types that its query gives now. A `*` might add columns."""
    table = facts.owned_table()
    is_own_table = bool(facts.build and facts.build.target) and table is not None and table.storage != "view"
    return is_own_table and not any(need.star for need in facts.needs.values())
