"""`propose` and `rollback`: the commands that open releases."""

from typing import TYPE_CHECKING, Any

import click

from reconciler.cli.common import filters_from, format_option, pass_workspace, report, selection

if TYPE_CHECKING:
    from reconciler.index.workspace import Workspace
    from reconciler.model.plans import Scope
    from reconciler.releasing.propose import Proposal

_remarks = click.option(
    "--remarks", default="", show_default=False, metavar="TEXT", help="A note to the reviewers, in the pull request."
)


@click.command()
@click.option(
    "--name", metavar="NAME", help="The release's name; the same name again updates it. Required, but for --adopt."
)
@_remarks
@selection
@click.option("--adopt", is_flag=True, help="Put versions that reached prod unapproved up for review.")
@click.option("--ask-exemption", is_flag=True, help="Pass Rules that someone is exempt from, and ask them to approve.")
@format_option()
@pass_workspace
def propose(
    workspace: "Workspace",
    name: str | None,
    remarks: str,
    selectors: tuple[str, ...],
    scope: "Scope",
    keep: tuple[tuple[str, str], ...],
    adopt: bool,
    ask_exemption: bool,
    **filters: Any,
) -> None:
    """Open a release: a pull request into prod with exactly the planned objects.

    It plans as `reconcile plan` does for the same selectors, and refuses a blocked plan.
    """
    from reconciler.releasing import propose as proposing
    from reconciler.releasing.plan import PlanOptions

    if adopt:
        _report(proposing.adopt(workspace, selectors, name or "adopt", remarks))
    if name is None:
        raise click.UsageError("a release needs a name: add `--name NAME`")
    wish = PlanOptions(selectors, filters_from(workspace, filters), scope, None, [id for _, id in keep], ask_exemption)
    _report(proposing.propose(workspace, wish, name, remarks))


@click.command()
@click.argument("release")
@click.option("--name", metavar="NAME", help="The new release's name. Default: rollback-RELEASE.")
@_remarks
@format_option()
@pass_workspace
def rollback(workspace: "Workspace", release: str, name: str | None, remarks: str) -> None:
    """Open a release with the versions from before RELEASE."""
    from reconciler.releasing.rollback import rollback as run_rollback

    _report(run_rollback(workspace, release, name or f"rollback-{release}", remarks))


def _report(proposal: "Proposal") -> None:
    from reconciler.views.findings import findings_text
    from reconciler.views.plan import plan_json, plan_text
    from reconciler.views.pulls import opened_json, opened_text

    plan, pull, request = proposal

    def text() -> str:
        parts = [plan_text(plan, advise=False)]
        if pull or plan.blocked:
            opened = pull and opened_text(pull, needs_review=bool(plan.approvals))
            parts.append(opened or "The plan is blocked, so nothing was proposed.")
        if request and request.pull:
            parts.append(f"For the objects that you may not publish:\n{opened_text(request.pull, needs_review=True)}")
        elif request:
            parts.append(f"What you may not publish is blocked too:\n{findings_text(request.plan.findings)}")
        return "\n\n".join(parts)

    asked = request and opened_json(request.pull) | plan_json(request.plan)
    report(
        0 if pull or (request and request.pull) else 1,
        text=text,
        json=lambda: opened_json(pull) | plan_json(plan) | {"request": asked},
    )
