"""`rehearse`."""

import os
from typing import TYPE_CHECKING, Any

import click

from reconciler.cli.options import at_option, param_option
from reconciler.cli.planning import plan_inputs, plan_options_from
from reconciler.cli.shell import format_option, pass_workspace, report
from reconciler.cli.tasks import check_params, moment_in, stop_cleanly_on_sigterm

if TYPE_CHECKING:
    from reconciler.index.workspace import Workspace


@click.command()
@plan_inputs
@click.option("--comment", is_flag=True, help="Keep the result as a section of the plan's comment on the pull request.")
@at_option
@param_option
@click.option(
    "--samples", type=click.IntRange(0, 100), default=3, metavar="N", help="Show N rows of each sort of change."
)
@click.option(
    "--timeout", type=click.IntRange(1, 86_400), default=600, metavar="SECONDS", help="Give up after this long."
)
@format_option("markdown")
@pass_workspace
def rehearse(
    workspace: "Workspace", at: str | None, param: dict[str, str], samples: int, timeout: int, **given: Any
) -> None:
    """Show which rows a release would add, remove and change. It reads prod, and builds in a scratch schema.

    It rehearses what `reconcile plan` shows for the same arguments, and all that lies downstream.
    """
    from reconciler.forges.ci import ci_job
    from reconciler.git.commits import merge_commit
    from reconciler.index.latest_ledger import latest_ledger
    from reconciler.rehearsal.objects import RehearsalOptions
    from reconciler.rehearsal.proposed_tasks import ProposedTasks
    from reconciler.rehearsal.runner import rehearsal_of
    from reconciler.releasing.comment import update_rehearsal_comment
    from reconciler.releasing.plan import PendingPlanner, PlanOptions
    from reconciler.releasing.pull_plan import planned_merge
    from reconciler.running.task_set import LiveTasks
    from reconciler.views.rehearsal import rehearsal_json, rehearsal_markdown, rehearsal_text

    stop_cleanly_on_sigterm()
    job = ci_job(os.environ)
    wish = plan_options_from(workspace, given, job)
    live = LiveTasks(workspace, latest_ledger(workspace))
    if isinstance(wish, PlanOptions):
        planner = PendingPlanner(workspace, worktree=given["worktree"])
        merge, (plan, decision) = None, planner.plan(wish)
        is_own = job is None and planner.comparison.are_all_mine(decision.edits)
        tree = workspace.working_tree() if given["worktree"] else workspace.tree(plan.readings[0].commit)
    else:
        merge = planned_merge(workspace, wish, job)
        plan, is_own = merge.plan, False
        tree = workspace.tree(merge_commit(workspace.git, plan.readings[1].commit or "", merge.commit)[0])
    proposed = ProposedTasks(live, plan, tree.read, is_own=is_own)
    ids = set(filter(proposed.runs, proposed.reached()))
    moment = moment_in(proposed, at, ids)
    check_params(proposed, ids, param, moment)
    found = rehearsal_of(proposed, RehearsalOptions(moment, param, samples, timeout))
    if merge:
        merge.add_to_summary(lambda: rehearsal_markdown(found))
        if merge.pull and given["comment"]:
            update_rehearsal_comment(merge.standing.forge, merge.pull.number, merge.commit, plan, found, workspace.tell)
    report(
        1 if found.blocked or found.has_failed else 0,
        text=lambda: rehearsal_text(found),
        json=lambda: rehearsal_json(found),
        markdown=lambda: rehearsal_markdown(found),
    )
