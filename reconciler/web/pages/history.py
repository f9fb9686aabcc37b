"""History: what apply did, and doing it again."""

from collections import Counter

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from reconciler.model.diagnostics import Refused
from reconciler.model.results import STAGES
from reconciler.publishing.apply import ApplyOptions, apply
from reconciler.publishing.history import result_filter
from reconciler.views.terminal import counted
from reconciler.web.request_context import NotFound, acting, cached_repo, filters_in, ledger_view, notify, paged

blueprint = Blueprint("history", __name__)


@blueprint.get("/history")
def index() -> str:
    found, given = cached_repo().ledger_view, request.args
    if found is None:
        return render_template("history.html", ledger_view=None)
    filters = filters_in(given, "project", "kind", "change", "person", "release")
    keeps = result_filter(found.ledger, given.get("id"), filters)
    text, status = given.get("q", "").strip().lower(), given.get("status", "")
    numbered = zip(range(len(found.results), 0, -1), reversed(found.results), strict=True)
    rows = [(number, result) for number, result in numbered if text in result.id.lower() and keeps(result)]
    return render_template(
        "history.html",
        ledger_view=found,
        page=paged([row for row in rows if status in ("", row[1].status)]),
        status=status,
        counts=Counter(result.status for _, result in rows),
    )


@blueprint.get("/history/<int:number>")
def result(number: int) -> str:
    found = ledger_view()
    if not 0 < number <= len(found.results):
        raise NotFound(f"the history has no result {number}")
    shown = found.result(number)
    reached = {stage.stage: stage for stage in shown.stages}
    return render_template(
        "result.html",
        ledger_view=found,
        number=number,
        result=shown,
        stages=[(name, reached.get(name)) for name in STAGES],
        attempts=[(n, each) for n, each in enumerate(found.results, 1) if each.id == shown.id][:-11:-1],
    )


@blueprint.post("/republish")
def republish() -> ResponseReturnValue:
    ids, release = request.form.getlist("id"), request.form.get("release")
    if not (ids or release):
        raise Refused("name an object or a release to republish")
    with acting(opens_pull=False) as workspace:
        results = apply(workspace, ApplyOptions(retry=(ids, release))).results
    stuck = [each for each in results if each.status != "published"]
    if published := len(results) - len(stuck):
        notify(f"Published {counted(published, 'object')}.")
    if stuck or not results:
        said = f"{counted(len(stuck), 'object')} still did not go live." if stuck else "There was nothing to republish."
        notify(said, "bad" if stuck else "info")
    if release:
        return redirect(url_for("releases.release", name=release), 303)
    number = ledger_view().latest.get(ids[0])
    return redirect(url_for(".result", number=number) if number else url_for(".index"), 303)
