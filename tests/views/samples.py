"""Values to render."""

from reconciler.model.diagnostics import Finding
from reconciler.model.objects import Object
from reconciler.model.plans import Affected, Approval, Change, Edit, ObjectReason, Plan, Quota, ReadCommit
from reconciler.planning.planner import field_changes

READINGS = (ReadCommit("dev", "dev", "a" * 40), ReadCommit("prod", "origin/prod", "b" * 40))
BROKEN = Finding(
    "broken-column",
    "finance/margin reads marts.daily.tax, which sales/daily removes",
    "keep the column, or change `sql` of finance/margin in the same release",
    id="finance/margin",
    file="defs/margin.yaml",
    line=7,
)


def task(id, **spec):
    project, _, name = id.partition("/")
    return Object(id, "SqlTask", name, project, repr(spec), spec, f"defs/{name}.yaml", 1)


def change(before, after, impact="logic", wave=1, reason="selected", **more):
    edit = Edit(before, after)
    return Change(edit, impact, wave, reason, fields=field_changes(edit), **more)


def sample_plan(findings=()):
    columns = [{"type": "int", "name": "id"}, {"type": "text", "name": "region"}]
    old = task("sales/daily", schedule="0 2 * * *", sql="select day,\n  sum(amount) as revenue\nfrom raw.orders\n")
    new = task("sales/daily", schedule="0 3 * * *", sql="select day,\n  sum(net) as revenue\nfrom raw.orders\n")
    stores = task("sales/stores", target="raw.stores", tags=[], protect=False, sql="select 1 as id", columns=columns)
    return Plan(
        "sha256:" + "c" * 64,
        (
            change(None, stores, "additive", reason="required", needed_by=("sales/daily",)),
            change(task("sales/old", on_delete="drop"), None, "breaking"),
            change(old, new, wave=2, affects=(Affected("finance/margin", ("revenue",)),)),
        ),
        (ObjectReason("sales/wide", "its `*` now gives other columns"),),
        (ObjectReason("hr/pay", "only carla may publish in hr"),),
        tuple(findings),
        Quota(100, 41, 43, 42),
        (Approval("sales", ("carla", "dan")),),
        (("sales/daily", "finance/margin"), ("sales/stores", "sales/daily")),
        READINGS,
    )


def plan_saying(text):
    """A plan with `text` wherever a user can put some."""
    id = f"p/{text}"
    old, new = task("p/was", sql=f"a\n{text}\nb", owner="x"), task(id, sql=f"a\n{text}\nc\n{text}", owner=text)
    fresh = task(f"{id}2", sql=text, tags=[text], columns=[{"name": text}], grants={text: text})
    related = {"needed_by": (text,), "group": (id, text), "affects": (Affected(text, (text,)),)}
    return Plan(
        "sha256:0",
        (change(old, new, reason="required", **related), change(None, fresh)),
        (ObjectReason(id, text),),
        (ObjectReason(id, text),),
        (Finding("rule", text, text, id=id, file=text, line=1), Finding("rule", text, text, "warning", id)),
        approvals=(Approval(text, (text,)),),
        links=((id, text),),
        readings=(ReadCommit("head", text, None),),
    )
