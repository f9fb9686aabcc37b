"""An object's lineage."""

from functools import partial

from flask import Blueprint, render_template, request, url_for

from reconciler.model.repo_state import facts_in, providers_for
from reconciler.web.lineage_graph import Links, lineage_graph
from reconciler.web.request_context import here
from reconciler.web.subject import Subject, VersionInState

blueprint = Blueprint("tracing", __name__)


@blueprint.get("/objects/<path:id>/-/lineage")
def lineage(id: str) -> str:
    subject, given = Subject(id), request.args
    setting = subject.setting()
    if setting is None:
        return render_template("lineage.html", subject=subject, setting=None)
    to_lineage = partial(url_for, ".lineage", env=given.get("env"))
    links = Links(lambda id, **more: to_lineage(id=id, **more), here)
    graph = lineage_graph(setting.snapshot, id, given.get("column", ""), given.getlist("open"), links)
    return render_template("lineage.html", subject=subject, setting=setting, graph=graph, **_neighbours(setting))


def _neighbours(setting: VersionInState) -> dict[str, list[str]]:
    """Return the objects that this one needs and that need it, by any key: variables, templates and outputs too."""
    snapshot, id = setting.snapshot, setting.object.id
    facts = facts_in(snapshot, id)
    needs = {other for key, need in facts.needs.items() for other in providers_for(snapshot, id, key, need)}
    users = {user for key in facts.provides for user in snapshot.users(key)} - {id}
    return {"needs": sorted(needs), "users": sorted(users)}
