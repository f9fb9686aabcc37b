"""To publish: the pending list, and what can be done with a selection from it."""

from collections import Counter
from typing import cast, get_args

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from reconciler.model.diagnostics import CannotRun, Refused
from reconciler.model.plans import Pending, Scope
from reconciler.releasing.dismiss import propose_dismissal
from reconciler.releasing.plan import PlanOptions
from reconciler.releasing.propose import propose
from reconciler.web.pages.releases import announce, plan_context
from reconciler.web.request_context import Arguments, acting, cached_repo, filters_in, notify, paged, why_no_pulls

blueprint = Blueprint("pending", __name__)
_LISTS = ("project", "kind", "change", "person")
_FILTERS = (*_LISTS, "q", "state", "since", "until", "mine", "today")


@blueprint.get("/")
def index() -> str:
    branches, state = cached_repo().branches, request.args.get("state", "")
    everything, matching = branches.pending.values(), _matching(request.args)
    rows = [each for each in matching if _in_tab(each, state)]
    return render_template(
        "pending.html",
        branches=branches,
        page=paged(rows),
        state=state,
        counts=Counter(each.state for each in matching),
        selectable=sum(_can_select(each, state) for each in rows),
        can_select=lambda each: _can_select(each, state),
        carried=_carried(request.args, _FILTERS),
        findings=branches.planner.comparison.problems() if branches.planner else [],
        choices={
            "project": sorted(filter(None, {each.edit.latest.project for each in everything})),
            "kind": sorted({each.edit.latest.kind for each in everything}),
            "person": sorted(filter(None, {each.submission.submitter for each in everything})),
        },
    )


@blueprint.get("/publish")
def publish_form(error: CannotRun | None = None) -> str:
    given = request.values
    options, pending = _plan_options(given), cached_repo().branches.pending
    return render_template(
        "publish.html",
        options=options,
        preview=cached_repo().branches.preview(_as_me(options), with_reach=False),
        pending=pending,
        selection=_carried(given, (*_FILTERS, "id", "all")),
        kept=_carried(given, ("keep", "exempt")),
        given=given,
        error=error,
    )


@blueprint.post("/publish")
def publish() -> ResponseReturnValue:
    form, options = request.form, _plan_options(request.form)
    try:
        with acting(opens_pull=True) as workspace:
            proposal = propose(workspace, options, form["name"].strip(), form.get("remarks", ""), form["digest"])
        return announce(proposal)
    except CannotRun as error:
        return publish_form(error), 409  # with what was typed


@blueprint.get("/plan")
def plan() -> str:
    preview = cached_repo().branches.preview(_as_me(_plan_options(request.args)), with_reach=True)
    return render_template("plan.html", **plan_context(preview.plan))


@blueprint.get("/dismiss")
def dismiss_form() -> str:
    return render_template(
        "dismiss.html",
        ids=_selected(request.args),
        undo=request.args.get("state") == "dismissed",
        selection=_carried(request.args, (*_FILTERS, "id", "all")),
        dev=cached_repo().branches.workspace.dev,
    )


@blueprint.post("/dismiss")
def dismiss() -> ResponseReturnValue:
    ids = _selected(request.form)
    with acting(opens_pull=True) as workspace:
        pull = propose_dismissal(workspace, ids, undo=request.form.get("state") == "dismissed")
    how = "" if pull.url else f", as `reconcile pr merge {pull.number}` does"
    notify(f"Pull request {pull.number} is open: {pull.title}. It counts once it is merged{how}.", link=pull.url)
    return redirect(url_for(".index"), 303)


def _matching(given: Arguments) -> list[Pending]:
    branches, text = cached_repo().branches, given.get("q", "").strip().lower()
    filters = filters_in(given, *_LISTS)
    return [
        each
        for id, each in branches.pending.items()
        if (text in id.lower() or text in each.submission.remark.lower())
        and branches.planner
        and branches.planner.comparison.matches(id, filters)
    ]


def _in_tab(each: Pending, state: str) -> bool:
    return each.state == state if state else each.state != "dismissed"


def _can_select(each: Pending, state: str) -> bool:
    """Whether a row can be ticked. If prod is ahead, publishing would undo that, so it takes the right tab."""
    return _in_tab(each, state) and each.state != "prod-ahead"


def _selected(given: Arguments) -> tuple[str, ...]:
    if given.get("all"):
        ids = [each.edit.id for each in _matching(given) if _can_select(each, given.get("state", ""))]
    else:
        ids = given.getlist("id")
    if not ids:  # to a plan, no selector would mean all
        raise Refused("nothing is selected", "tick at least one object on the list")
    if gone := sorted(set(ids) - cached_repo().branches.pending.keys()):
        raise Refused(f"{gone[0]} is no longer pending", "reload the list")
    return tuple(sorted(set(ids)))


def _plan_options(given: Arguments) -> PlanOptions:
    scope = given.get("scope", "all")
    if scope not in get_args(Scope):
        raise CannotRun(f"there is no scope {scope!r}", "choose all, required or selected")
    kept = tuple(sorted(given.getlist("keep")))
    return PlanOptions(_selected(given), scope=cast(Scope, scope), keep_dev=kept, exempting=bool(given.get("exempt")))


def _as_me(options: PlanOptions) -> PlanOptions:
    return options if why_no_pulls() else options._replace(publisher=cached_repo().branches.login)


def _carried(given: Arguments, names: tuple[str, ...]) -> list[tuple[str, str]]:
    return [(name, value) for name in names for value in given.getlist(name) if value]
