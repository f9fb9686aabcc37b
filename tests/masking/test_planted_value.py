"""A value that is planted in a masked column gets out only where its project has approved, over any run of releases.

The oracle is a search for the value in everything that leaves. The marking project approves nothing here.
"""

import random

import pytest

from tests.support.exports import STORE, customers, dataset, export
from tests.support.seeds import seeds
from tests.support.team import BEN, CARLA, document, task

pytestmark = pytest.mark.slow
SEEDS = seeds(2, 60)
STEPS = 9
PLANTED = "zq7hiddenqq@xv9kw.example"
PARTS = ("zq7h", "hiddenqq", "xv9kw")  # a rule that keeps four characters must not show them either
NAMES = ("a", "b", "c")
FIXED = {
    "hr": document("Project", "hr", approval=[CARLA]),
    "ads": document("Project", "ads", approval=[BEN]),
    "customers": customers(project="hr"),
    "store": STORE,
    "first_four": document("Mask", "first_four", method="redact", keep_first=4),
    "second": document("Connection", "second", type="duckdb", prod={"path": "./data/prod.duckdb"}),
    "partner": dataset(*(f"marts.{name}" for name in NAMES), project="ads"),
}
EXPRESSIONS = ("{}", "{}", "lower({})", "coalesce({}, 'none')", "max({}) over ()", "{{'k': {}}}.k", "[{}][1]")
QUERIES = (
    "select s.id, {x} as x, {y} as y from {table} s",
    "with w as (select s.id, {x} as p, {y} as q from {table} s) select id, p as x, q as y from w",
    "select s.id, {x} as x, {y} as y from ((raw.customers k join raw.customers l on true) join {table} s on true)",
    "select s.id, {x} as x, 'u' as y from {table} s union all select s.id, 'u', {y} from {table} s",
    "select k.id, (select min(v) from (select {x} as v from {table} s)) as x, k.city as y from raw.customers k",
    "select * from (select s.id, {y}, {x} from {table} s) as t (id, x, y)",
)


def ads_task(name, sql, mode, **keys):
    return task(name, sql, project="ads", mode=mode, connection="second" if name == "b" else "warehouse", **keys)


def random_task(rng, name, mode):
    table = rng.choice(["raw.customers", *(f"marts.{each}" for each in NAMES[: NAMES.index(name)])])
    columns = ("s.email", "s.city", "s.city") if table == "raw.customers" else ("s.x", "s.y")
    x, y = (rng.choice(EXPRESSIONS).format(rng.choice(columns)) for _ in "xy")
    keys = {}
    if rng.random() < 0.15:
        keys["columns"] = [{"name": rng.choice("xy"), "mask": rng.choice(["unmasked", "first_four", "nullify"])}]
    if rng.random() < 0.15:
        keys["outputs"] = {"most": {"sql": f"select max(x) from marts.{name}"}}
    return ads_task(name, rng.choice(QUERIES).format(x=x, y=y, table=table), mode, **keys)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_planted_value_is_in_no_export_preview_sample_log_or_comment(start, seed):
    rng = random.Random(seed)
    modes = {name: rng.choice(["table", "table", "append", "view"]) for name in NAMES}
    sql = "select id, email as x, city as y from raw.customers"
    live = {name: ads_task(name, sql, modes[name]) for name in NAMES}
    team = start(**FIXED, **live, feed=export(project="ads", schedule=None, allow_empty=True))
    team.sql(f"insert into raw.customers values (1, '{PLANTED}', 7, 'Oslo')")
    said, deliveries = [team.run("run")], 0

    for _ in range(STEPS):
        name = rng.choice(NAMES)
        edit = {name: random_task(rng, name, modes[name])}
        team.commit(**edit)
        said += [team.run("plan", "--format", "markdown", status=None), team.run("rehearse", status=None)]
        team.hotfix(**edit)
        said.append(applied := team.run("apply", *rng.choice([[], [], ["--run"]]), status=None))
        if "unapproved" in applied.out:
            team.commit(**{name: live[name]})
            team.hotfix(**{name: live[name]})
            said.append(team.run("apply", status=None))
        else:
            live |= edit
        said += [team.run("run", each, "--again", status=None) for each in NAMES if rng.random() < 0.4]
        said += [delivery := team.run("run", "feed", status=None), team.run("export", "preview", "feed", status=None)]
        deliveries += delivery.status == 0

        kept = [*(team.path / "data/out").rglob("*.*"), *(team.path / ".git/reconcile").glob("runs.sqlite*")]
        texts = [*(each.text for each in said), *(file.read_bytes().decode(errors="replace") for file in kept)]
        assert [text for text in texts if any(part in text for part in PARTS)] == []
    assert deliveries > STEPS // 2
