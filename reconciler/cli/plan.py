"""`pending`, `plan`, `quota` and `rehearse`: what a release would do."""

import os
from typing import TYPE_CHECKING, Any

import click

from reconciler.cli import common
from reconciler.cli.common import exit_code
from reconciler.cli.tasks import check_params, moment_in, stop_cleanly_on_sigterm

if TYPE_CHECKING:
    from reconciler.forges.ci import CiJob
    from reconciler.index.workspace import Workspace
    from reconciler.model.plans import Plan
    from reconciler.releasing.plan import PlanOptions
    from reconciler.releasing.pull_plan import MergePlanOptions


@click.command()
@common.pending_filters
@click.option("--all", "with_dismissed", is_flag=True, help="List dismissed objects too.")
@exit_code
@common.format_option()
@common.pass_workspace
def pending(workspace: "Workspace", with_dismissed: bool, exit_code: bool, **filters: Any) -> None:
    """List what differs between dev and prod, and which side is ahead."""
    from reconciler.index.index import state_at
    from reconciler.releasing.pending import BranchComparison
    from reconciler.releasing.states import dev_and_prod
    from reconciler.views.pending import pending_json, pending_text

    wanted = common.filters_from(workspace, filters)
    dev, prod = readings = dev_and_prod(workspace)
    comparison = BranchComparison(workspace, state_at(workspace, prod.commit), workspace.tree(dev.commit))
    comparison.check_filters(wanted)
    shown = [id for id, state in comparison.states.items() if with_dismissed or state != "dismissed"]
    objects = comparison.listing([id for id in shown if comparison.matches(id, wanted)])
    findings = comparison.problems()
    findings += [problem for each in objects if each.edit.after for problem in each.edit.after.problems]
    if not objects and (hint := comparison.unsubmitted_hint()):
        workspace.tell(f"note: {hint}.")
    common.report(
        1 if findings else common.HAS_CHANGES if exit_code and objects else 0,
        text=lambda: pending_text(objects, readings, findings),
        json=lambda: pending_json(objects, readings, findings),
    )


plan_inputs = common.together(
    common.selection,
    click.option("--as", "publisher", metavar="LOGIN", help="Leave out what this person may not publish."),
    click.option(
        "--worktree", is_flag=True, help="Plan as if the working tree were dev. With one branch, it always does."
    ),
    click.option("--head", metavar="REF", help="Plan exactly what merging REF into prod would publish."),
    click.option("--base", metavar="REF", help="Merge --head into REF instead."),
    click.option(
        "--pr",
        "number",
        type=click.IntRange(1),
        metavar="NUMBER",
        help="Plan this pull request; in CI, the job's is the default.",
    ),
)


def plan_options_from(
    workspace: "Workspace", given: dict[str, Any], job: "CiJob | None"
) -> "PlanOptions | MergePlanOptions":
    """Build the plan's options from `plan_inputs`, and from the flags about a pull request."""
    from reconciler.releasing.plan import PlanOptions

    given = dict(given)
    selectors, publisher, kept = given.pop("selectors"), given["publisher"], tuple(id for _, id in given.pop("keep"))
    exclude, filters = given.pop("exclude"), common.filters_from(workspace, given)
    options = PlanOptions(selectors, filters, given["scope"], publisher and publisher.lower(), kept, exclude=exclude)
    selects = given["worktree"] or options != PlanOptions()
    merge = {key: given[key] for key in ("head", "base", "number", "comment", "require_approval") if given.get(key)}
    if not (merge or (job and (job.pull_request or job.in_merge_queue) and not selects)):
        return options
    if selects:
        raise click.UsageError("a merge is planned whole, so it takes no selector, filter, --scope or --worktree")
    from reconciler.releasing.pull_plan import MergePlanOptions

    return MergePlanOptions(**merge)


@click.command()
@plan_inputs
@click.option("--comment", is_flag=True, help="Keep the plan as a comment and a status on the pull request.")
@click.option("--require-approval", is_flag=True, help="Block until the pull request has what apply will ask for.")
@exit_code
@common.format_option("markdown")
@common.pass_workspace
def plan(workspace: "Workspace", exit_code: bool, **given: Any) -> None:
    """Show what a release would publish, in order, and what it would break. It changes nothing.

    A SELECTOR is an id, a glob such as 'sales/*', or tag:NAME. +NAME adds what is upstream, and NAME+ what is
    downstream. With none, all pending objects are planned.
    """
    from reconciler.forges.ci import ci_job
    from reconciler.releasing.plan import PendingPlanner, PlanOptions

    job = ci_job(os.environ)
    options = plan_options_from(workspace, given, job)
    if isinstance(options, PlanOptions):
        planner = PendingPlanner(workspace, worktree=given["worktree"] or workspace.has_one_branch)
        made, _ = planner.plan(options)
        if not made.changes and (hint := planner.comparison.unsubmitted_hint()):
            workspace.tell(f"note: {hint}.")
    else:
        from reconciler.releasing.pull_plan import plan_merge

        made = plan_merge(workspace, options, job)
    report_plan(made, common.HAS_CHANGES if exit_code and made.changes else 0)


def report_plan(made: "Plan", status_if_fine: int = 0) -> None:
    from reconciler.views.markdown import plan_markdown
    from reconciler.views.plan import plan_json, plan_text

    common.report(
        1 if made.blocked else status_if_fine,
        text=lambda: plan_text(made),
        json=lambda: plan_json(made),
        markdown=lambda: plan_markdown(made),
    )


@click.command()
@common.env_option("Count dev, or what is live.")
@common.format_option()
@common.pass_workspace
def quota(workspace: "Workspace", env: str) -> None:
    """Show the processing units in use, by project and category."""
    from reconciler.releasing.states import unit_use
    from reconciler.views.pending import quota_json, quota_text

    uses = unit_use(workspace, of_dev=env == "dev")
    common.report(text=lambda: quota_text(uses), json=lambda: quota_json(uses))


@click.command()
@plan_inputs
@click.option("--comment", is_flag=True, help="Keep the result as a section of the plan's comment on the pull request.")
@common.at_option
@common.param_option
@click.option(
    "--samples", type=click.IntRange(0, 100), default=3, metavar="N", help="Show N rows of each sort of change."
)
@click.option(
    "--timeout", type=click.IntRange(1, 86_400), default=600, metavar="SECONDS", help="Give up after this long."
)
@common.format_option("markdown")
@common.pass_workspace
def rehearse(
    workspace: "Workspace", at: str | None, param: dict[str, str], samples: int, timeout: int, **given: Any
) -> None:
    """Show which rows a release would add, remove and change. It reads prod, and builds in a scratch schema.

    It rehearses what `reconcile plan` shows for the same arguments, and all that lies downstream.
    """
    from reconciler.forges.ci import ci_job
    from reconciler.git.commits import merge_commit
    from reconciler.index.workspace import latest_ledger
    from reconciler.rehearsal.objects import RehearsalOptions
    from reconciler.rehearsal.proposed_tasks import ProposedTasks
    from reconciler.rehearsal.runner import rehearsal_of
    from reconciler.releasing.plan import PendingPlanner, PlanOptions
    from reconciler.releasing.pull_plan import planned_merge, update_rehearsal_comment
    from reconciler.running.task_set import LiveTasks
    from reconciler.views.rehearsal import rehearsal_json, rehearsal_markdown, rehearsal_text

    stop_cleanly_on_sigterm()
    job = ci_job(os.environ)
    options = plan_options_from(workspace, given, job)
    live = LiveTasks(workspace, latest_ledger(workspace))
    if isinstance(options, PlanOptions):
        worktree = given["worktree"] or workspace.has_one_branch
        planner = PendingPlanner(workspace, worktree=worktree)
        merge, (plan, decision) = None, planner.plan(options)
        is_own = job is None and planner.comparison.are_all_mine(decision.edits)
        tree = workspace.working_tree() if worktree else workspace.tree(plan.readings[0].commit)
    else:
        merge = planned_merge(workspace, options, job)
        plan, is_own = merge.plan, False
        tree = workspace.tree(merge_commit(workspace.git, plan.readings[1].commit or "", merge.commit)[0])
    proposed = ProposedTasks(live, [change.edit for change in plan.changes], tree.read, is_own=is_own)
    ids = set(filter(proposed.runs, proposed.reached()))
    moment = moment_in(proposed, at, ids)
    check_params(proposed, ids, param, moment)
    found = rehearsal_of(proposed, plan, RehearsalOptions(moment, param, samples, timeout))
    if merge:
        merge.add_to_summary(lambda: rehearsal_markdown(found))
        if merge.pull and given["comment"]:
            update_rehearsal_comment(merge.status.forge, merge.pull.number, merge.commit, plan, found, workspace.tell)
    common.report(
        1 if found.blocked or found.has_failed else 0,
        text=lambda: rehearsal_text(found),
        json=lambda: rehearsal_json(found),
        markdown=lambda: rehearsal_markdown(found),
    )
