"""Each case changes a task that prod has. The plan says which limit is passed, and deletes nothing."""

import subprocess

import pytest

from reconciler.model import limits
from tests.flows.limits.capped import capped, needs_caps
from tests.support.team import table, task

pytestmark = [pytest.mark.slow, needs_caps]

ON_PROD = {"orders": table("orders"), "daily": task("daily", "select id from raw.orders")}


def each(text, count, between=""):
    """`#` is the number, and `@` the next."""
    return between.join(text.replace("#", str(n)).replace("@", str(n + 1)) for n in range(count))


def daily(text):
    return {"defs/daily.yaml": text}


def query(sql, **keys):
    return daily(task("daily", sql, **keys))


def doubled(times, then):
    steps = each(", q@ as (select * from q# a, q# b)", times)
    return f"with q0 as (select * from raw.orders){steps} {then.replace('LAST', f'q{times}')}"


def findings_of(start, files, status):
    team = start(bootstrap=False, **ON_PROD)
    team.commit(files)
    plan = capped(team, "plan", "--format", "json", status=status)
    assert "delete" not in plan.by_id("changes", "change").values()
    assert len(plan.out) < 100 * limits.MIB
    return plan, [
        f"{found['severity']} {found['code']}: {found['message']}" for found in plan["findings"] if found["fix"]
    ]


REFUSED = {
    "larger than 16 MiB": lambda: daily("#" * (limits.FILE_BYTES + 1)),
    "over 25,000 documents": lambda: daily("---\n" * 4_000_000),
    "nested more than 64 deep": lambda: daily("a: " + "[" * 1_000_000),
    "over 500,000 values": lambda: daily("a0: &a0 [x, x]\n" + each("a@: &a@ [*a#, *a#]\n", 60)),
    "or 64 MiB": lambda: daily(f"a: &a {'x' * limits.MIB}\nb: [{'*a,' * 10_000}]"),
    "big.sql:1: the file is larger": lambda: (
        daily("{kind: SqlTask, name: daily, target: marts.daily, sql_file: big.sql}")
        | {"defs/big.sql": " " * (limits.FILE_BYTES + 1)}
    ),
    "includes past 64 MiB": lambda: (
        {"defs/more.yaml": each("--- {kind: Template, name: t#, sql_file: big.sql}\n", 1000)}
        | {"defs/big.sql": "." * 15 * limits.MIB}
    ),
    "is longer than 1,000,000 characters": lambda: daily(
        f"{{kind: SqlTask, name: daily, target: marts.daily, template: t, with: {{a: {'x' * 100_000}}}}}\n"
        f"--- {{kind: Template, name: t, sql: 'select {'{{a}},' * 100_000} 1'}}"
    ),
    "values past 1,000,000 characters": lambda: (
        query(f"select '{'${glb_v}' * 50_000}' as a")
        | {"defs/v.yaml": f"{{kind: Variable, name: glb_v, value: {'x' * 100_000}}}"}
    ),
    "more than 200 parts": lambda: query("select 1 as id", when="(" * 100_000),
    "within 200 characters": lambda: {
        "defs/v.yaml": f"{{kind: Variable, name: glb_v, value: '$[dd{'+1*1' * 100_000}x]'}}"
    },
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_definition_is_refused(start, words):
    _, findings = findings_of(start, REFUSED[words](), status=1)
    assert [found for found in findings if found.startswith("error") and words in found], findings[:3]


NOT_ANALYSED = {
    "length": ("longer than 1,000,000", lambda: f"select {'1,' * limits.SQL_CHARACTERS} 1"),
    "brackets": ("more than 64 levels", lambda: f"select {'(' * 100_000}1{')' * 100_000}"),
    "calls": ("more than 64 levels", lambda: f"select id{'.abs()[1]' * 50_000} from raw.orders"),
    "joins": ("over 2,000 times", lambda: "select 1 from raw.orders a" + each(" join raw.orders b# on true", 20_000)),
    "types": ("too long to parse", lambda: f"select {'date(' * 30}f({'1,' * 100_000}1{')' * 31}"),
    "bare joins": ("too long to parse", lambda: f"select 1 from a{' join b' * 30} join (select {'1,' * 100_000}1)"),
    "columns": ("over 10,000 columns", lambda: doubled(60, "select * from LAST")),
    "steps": ("over 2,000,000 steps", lambda: doubled(11, "select 1 as id from " + each("LAST x#", 20_000, ","))),
    "edges": ("over the limit of 100,000", lambda: "select 0 as d0" + each(", d# + u.c# as d@", 1000) + " from u"),
}


@pytest.mark.parametrize("name", NOT_ANALYSED)
def test_sql_is_not_analysed_and_its_impact_is_unknown(start, name):
    words, sql = NOT_ANALYSED[name]
    plan, findings = findings_of(start, query(sql()), status=0)
    assert [found for found in findings if words in found], findings[:3]
    assert list(plan.by_id("changes", "impact").values()) == ["unknown"]


def test_too_many_files_are_refused_before_any_is_read(start):
    team = start(bootstrap=False, **ON_PROD)

    def tree(entries):
        done = subprocess.run(["git", "mktree"], cwd=team.path, input=entries, text=True, capture_output=True)
        return done.stdout.strip()

    files = tree(each(f"100644 blob {team.git('rev-parse', 'dev:defs/daily.yaml')}\t#.yaml\n", 1000))
    folders = tree(each(f"040000 tree {files}\t#\n", limits.FILES // 1000 + 1))
    top = tree(team.git("ls-tree", "dev").replace(team.git("rev-parse", "dev:defs"), folders) + "\n")
    crowded = team.git("commit-tree", top, "-p", "dev", "-m", "Edit")
    assert "over the limit of 250,000" in capped(team, "plan", "--head", crowded, status=2).err


def test_a_plan_stops_listing_what_is_affected_and_still_finds_what_breaks(start, monkeypatch):
    def tasks(step):
        return {f"t{n}": task(f"t{n}", f"select id + {step} as id from marts.t{n - 1}") for n in range(1, 5)}

    reader = task("reader", "select id from marts.t4")
    team = start(bootstrap=False, t0=task("t0", "select 1 as id"), reader=reader, **tasks(1))
    team.commit(**tasks(2) | {"t4": task("t4", "select id as key from marts.t3")})
    monkeypatch.setattr(limits, "PLAN_AFFECTED", 4)
    plan = team.json("plan", status=1)
    assert [bool(change["affects"]) for change in plan["changes"]] == [True, True, False, False]
    assert [code for code, _ in plan.codes("warning")] == ["lineage-limit"]
    assert [code for code, _ in plan.codes()] == ["broken-column"]
