"""What a plan says about meta tables and continuous tasks. No cluster is asked."""

from itertools import pairwise

import pytest

from reconciler.engines.flink.submitter_process import with_stable_ids
from reconciler.index.analysis import Graph
from reconciler.model.continuous import ConnectorOptions, MetaTable
from reconciler.model.mask_propagation import marked_table
from reconciler.model.tables import TableName
from reconciler.sql.dialects.connectors import place_of, replaces_rows
from tests.flink.changes import KEEPING, LOSING, changed
from tests.support.flink import TASK, edited, example_files
from tests.support.planning import codes, objects_of, plan_of
from tests.support.team import document

PROD = example_files() | {"config": "version: 1\npaths: [defs]\nconnection: cluster\n"}
TOTALS = "table:cluster/shop.region_totals"
BLOCKED = [("state-loss", "revenue")]


def task(sql, **keys):
    return {"revenue": document("SqlTask", "revenue", mode="continuous", target="shop.region_totals", sql=sql, **keys)}


def with_lines(lines, files=PROD):
    return files | {"revenue": files["revenue"] + lines}


def facts_of(files):
    return Graph.of(objects_of(PROD | files).values()).facts(TASK)


def new_plan(files):
    return plan_of({"config": PROD["config"], "cluster": PROD["cluster"]}, PROD | files)


def verdict(plan):
    [job] = plan.jobs
    return job.action, job.state, job.reset


def test_the_example_is_one_job_that_counts_against_the_quota():
    plan = new_plan({})
    assert (plan.findings, verdict(plan), plan.builds) == ((), ("start", "none", None), ())
    assert (plan.quota.before, plan.quota.after) == (0, 1)


@pytest.mark.parametrize("name", KEEPING)
def test_these_changes_keep_the_state(name):
    plan = plan_of(PROD, changed(PROD, KEEPING[name]))
    assert (codes(plan), verdict(plan)) == ([], ("restart", "keeps", None))


@pytest.mark.parametrize("name", LOSING)
def test_these_changes_are_blocked_until_they_reset_the_state(name):
    state, edits = LOSING[name]
    plan = plan_of(PROD, files := changed(PROD, edits))
    assert (codes(plan), verdict(plan)) == (BLOCKED, ("restart", state, None))
    plan = plan_of(PROD, with_lines("reset_state: now\n", files))
    assert (codes(plan), verdict(plan)) == ([], ("restart", state, "now"))


def test_layout_comments_and_descriptions_restart_nothing():
    text = edited(PROD["revenue"], "select c.region,", "SELECT -- why\n    c.region ,", "sum(", "SUM(")
    assert plan_of(PROD, {"revenue": text + "description: Revenue.\n"}).jobs == ()


def test_a_filter_may_change_only_if_no_source_takes_rows_back():
    def state_after_edit(format):
        tables = edited(PROD["tables"], "format: json", f"format: {format}")
        before = PROD | {"tables": tables} | task("select region from shop.customers where id > 1")
        return verdict(plan_of(before, task("select upper(region) as region, id as orders from shop.customers")))[1]

    assert (state_after_edit("json"), state_after_edit("debezium-json")) == ("keeps", "may-not-keep")


def test_outputs_may_not_change_where_the_sink_takes_rows_back_whole():
    before = PROD | {"tables": edited(PROD["tables"], "primary_key: region\n", "")}
    assert codes(plan_of(before, changed(before, KEEPING["an output is computed otherwise"]))) == BLOCKED


def test_a_reset_counts_only_in_the_release_that_adds_it():
    live = with_lines("reset_state: replay\n")
    losing = changed(live, LOSING["an aggregate's argument"][1])
    [finding] = plan_of(live, losing).findings
    assert "left from an earlier change" in finding.fix
    anew = edited(losing["revenue"], "replay", "{mode: replay, reason: once more}")
    assert codes(plan_of(live, {"revenue": anew})) == []
    assert verdict(plan_of(live, with_lines("parallelism: 2\n", live))) == ("restart", "keeps", None)
    assert plan_of(live, PROD).jobs == ()


def test_a_replay_is_refused_for_a_sink_with_no_key():
    before = PROD | {"tables": edited(PROD["tables"], "primary_key: region\n", "")}
    [finding] = plan_of(before, with_lines("reset_state: replay\n", before)).findings
    assert (finding.code, "no key" in finding.message) == ("state-loss", True)


def test_pause_resume_and_delete_are_listed():
    paused = with_lines("state: paused\n")
    actions = [verdict(plan)[0] for plan in (plan_of(PROD, paused), plan_of(paused, PROD))]
    assert [*actions, verdict(plan_of(PROD, {"revenue": None}))[0]] == ["pause", "resume", "stop"]


def test_a_job_moves_to_another_cluster_only_while_it_is_paused():
    moved = {"cluster": edited(PROD["cluster"], "localhost", "flink.example.com")}
    assert codes(plan_of(PROD, moved)) == codes(plan_of(PROD, moved | {"revenue": None})) == BLOCKED
    assert codes(plan_of(with_lines("state: paused\n"), moved)) == []


def test_a_template_and_its_variable_reach_the_job():
    template = document("Template", "rollup", sql="select region, {{ total }} as orders from shop.customers group by 1")
    uses = document("SqlTask", "revenue", mode="continuous", target="shop.region_totals", template="rollup")
    before = PROD | {"template": template, "revenue": uses + "with: {total: 'count(*)'}\n"}
    assert codes(new_plan(before)) == []
    assert codes(plan_of(before, {"template": edited(template, "group by", "where id > 0 group by")})) == BLOCKED


WINDOWED = (
    "select cast(window_end as string) as region, sum(amount) as revenue from {} group by window_start, window_end"
)
TUMBLE = "descriptor(placed_at), interval '1' minute"


@pytest.mark.parametrize(
    "source",
    [
        f"table(tumble(table shop.orders, {TUMBLE}))",
        f"TUMBLE(TABLE shop.orders, {TUMBLE}) as w",
        f"table(hop(table shop.orders, {TUMBLE}, interval '5' minutes)) w",
        f"table(cumulate((select amount, placed_at from shop.orders), {TUMBLE}, interval '1' hour))",
        "table(tumble(data => table shop.orders, timecol => descriptor(placed_at), size => interval '1' minute))",
    ],
)
def test_a_windows_bounds_come_from_its_time_column(source):
    facts = facts_of(task(WINDOWED.format(source)))
    sources = {column.name: [name for _, name in column.sources] for column in facts.provides[TOTALS].columns}
    assert sources == {"region": ["placed_at"], "revenue": ["amount"]}
    assert (facts.faults, facts.unresolved, facts.opaque, "select-star" in facts.traits) == ((), (), False, False)


def test_a_sessions_partition_key_and_a_temporal_joins_time_decide_the_rows():
    session = WINDOWED.format(f"table(session(table shop.orders partition by customer_id, {TUMBLE}))")
    assert "customer_id" in facts_of(task(session)).needs["table:cluster/shop.orders"].row_columns
    join = (
        "select c.region from shop.orders o join shop.customers for system_time as of o.placed_at as c on c.id = o.id"
    )
    facts = facts_of(task(join))
    assert facts.needs["table:cluster/shop.orders"].row_columns == ("id", "placed_at")
    assert facts.provides[TOTALS].columns[0].sources == (("table:cluster/shop.customers", "region"),)


def test_a_misspelt_column_in_a_window_is_found():
    sql = WINDOWED.format("table(tumble(table shop.orders, descriptor(placed), interval '1' minute))")
    assert codes(new_plan(task(sql))) == [("broken-column", "revenue")]


def marked(files):
    table = marked_table(Graph.of(objects_of(PROD | files).values()), TOTALS)
    return {column.name for column in table.columns if column.marks or table.marks}


def test_masks_follow_lineage_into_computed_columns_and_through_sql_that_cannot_be_followed():
    computed = "  - {name: shout, type: string, expression: upper(region)}\nprimary_key"
    tables = edited(PROD["tables"], "string}\noptions", "string, mask: hash}\noptions", "primary_key", computed)
    assert marked({"tables": tables}) == {"region", "shout"}
    own = {"revenue": PROD["revenue"] + "columns: [{name: region, mask: hash}]\n"}
    assert marked({"tables": edited(PROD["tables"], "primary_key", computed)} | own) == {"region", "shout"}
    pattern = "select * from shop.customers match_recognize(order by id measures A.region as region pattern (A) define"
    assert {"region", "orders", "revenue"} <= marked({"tables": tables} | task(f"{pattern} A as A.id > 0)"))


GRANTED = "source.monitor-interval: 1s\n---\nkind: Table\nname: customers"


def granted(grants):
    tables = edited(PROD["tables"], GRANTED, GRANTED.replace("\n---", f"\nproject: sales\ngrants: {grants}\n---"))
    return {"tables": tables, "sales": document("Project", "sales")}


def test_grants_and_row_filters_apply():
    assert codes(new_plan(granted("{read: []}"))) == [("permission", "revenue")]
    filtered = granted("{read: [default], rows: {default: amount < 5}}")
    assert codes(new_plan(filtered)) == []
    assert codes(plan_of(PROD | granted("{read: [default]}"), filtered)) == BLOCKED
    windowed = task(WINDOWED.format(f"table(tumble(table shop.orders, {TUMBLE}))"))
    assert codes(new_plan(filtered | windowed)) == [("permission", "revenue")]


def tables_with(*pairs):
    return {"tables": edited(PROD["tables"], *pairs)}


REGION = "select region from shop.customers"
BOUNDED = "scan.bounded.mode: latest-offset"
REFUSED = {
    "is no meta table": task("select region from shop.Customers"),
    "OPTIONS hint": task(f"{REGION} /*+ OPTIONS('path' = '/elsewhere') */"),
    "a run's date": task(f"{REGION} where id > ${{bizdate}}"),
    "is a secret": task(f"{REGION} where region = '${{KEY}}'", params={"KEY": {"env": "KEY"}}),
    "its own target": task("select region from shop.region_totals"),
    "not a single query": task(f"{REGION}; drop table shop.orders"),
    "column region, which is not in": task("select region from shop.orders"),
    "has no runs": task(REGION, schedule="@daily"),
    "needs a cluster": task(REGION, connection="warehouse"),
    "outside `mode: continuous`": {"more": document("SqlTask", "t", target="a.t", sql="select 1", reset_state="now")},
    "is a cluster": {"more": document("SqlTask", "t", target="a.t", sql="select 1 as a")},
    "has no connectors": tables_with("name: orders\n", "name: orders\nconnection: warehouse\n"),
    "its job would end": tables_with("  source.monitor-interval: 1s\n", ""),
    "hold a date": tables_with("${shop}/orders", "${shop}/${bizdate}"),
    "names no connector": tables_with("  connector: filesystem\n", ""),
    "not a flink type": tables_with("type: string", "type: 'string) with ('"),
    "timestamp columns": tables_with("column: placed_at", "column: amount"),
    "literal secret": tables_with("format: json", "format: json\n  password: hunter2hunter2"),
    "holds a literal": tables_with("format: json", 'format: json\n  properties.sasl.jaas.config: x password="a1b2c3";'),
    "RECONCILE_": tables_with("format: json", "format: json\n  password: {env: RECONCILE_FORGE_TOKEN}"),
    "output column 2 has no name": task("select region, count(*) from shop.customers group by region"),
    "the column orders twice": task("select region, id as orders, id as orders from shop.customers"),
    "region, which is in the key": task("select id as orders from shop.customers"),
    "revenue, which cannot be null": task(REGION)
    | tables_with("revenue, type: bigint", "revenue, type: bigint, nullable: false"),
    "it has a `scan.bounded.mode`": tables_with("filesystem", "kafka", "source.monitor-interval: 1s", BOUNDED),
    "no `table-name`": tables_with("filesystem", "jdbc\n  url: jdbc:derby:shop"),
    "no `password`": tables_with("filesystem", "jdbc\n  url: jdbc:derby:shop\n  table-name: t\n  username: u"),
    "which has a mask": tables_with(
        "string}\noptions", "string, mask: hash}\n  - {name: r, type: string, expression: upper(region)}\noptions"
    ),
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_no_job_can_do_is_refused_in_the_plan(words):
    plan = new_plan(REFUSED[words])
    assert [each for each in plan.findings if each.severity == "error" and words in each.message], plan.findings


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("http://localhost", "localhost", "`url` is not"),
        ("8081", "8081/jobs", "`url` is not"),
        ("8081", "port", "`url` is not"),
        ("http://localhost:8081", "{env: FLINK_URL}", None),
        ("interval: 2s", "interval: 0", "'0' is not a duration"),
        ("checkpoint_interval: 2s", "start_timeout: 0s", "'0s' is not a duration"),
        ("/tmp/shop/savepoints", "s3://bucket/flink", "no absolute path"),
        ("/tmp/shop/savepoints", "file:///tmp/shop/savepoints", None),
        ("checkpoint_interval: 2s", "properties: {parallelism.default: 2}", "which reconcile sets"),
        ("checkpoint_interval: 2s", "properties: {execution.state-recovery.path: /x}", "which reconcile sets"),
    ],
)
def test_a_clusters_settings_are_checked_in_the_plan(old, new, words):
    plan = plan_of({"config": PROD["config"]}, PROD | {"cluster": edited(PROD["cluster"], old, new)})
    assert [words in each.message for each in plan.findings] == [True] * bool(words)


def test_a_source_that_ends_may_be_joined_to_one_that_goes_on():
    tables = PROD["tables"].replace("filesystem", "kafka", 1).replace("source.monitor-interval: 1s", BOUNDED, 1)
    assert codes(new_plan({"tables": tables})) == []


@pytest.mark.parametrize("side", ["options", "batch"])
def test_a_literal_secret_in_an_option_is_to_be_replaced_by_a_reference(side):
    more = {"options": "", "batch": "batch:\n  connector: kafka\n"}[side]
    [finding] = new_plan({"tables": f"{PROD['tables']}{more}  password: hunter2hunter2\n"}).findings
    assert finding.fix.startswith("write {env: VARIABLE} as the option's whole value")


@pytest.mark.parametrize(("url", "expected"), [("jdbc:postgresql://db/web", True), ("jdbc:trino://db/web", False)])
def test_a_jdbc_target_replaces_rows_by_its_key_except_in_trino(url, expected):
    options = ConnectorOptions({"connector": "jdbc", "url": url})
    assert replaces_rows(MetaTable(TableName("web", "views"), (), options, ("page",))) is expected


def test_what_a_savepoint_is_keyed_by_never_changes():
    """Jobs that run have their state under these ids, so any other numbering needs a migration."""

    def node(id, type, table=None, end=""):
        return {"id": id, "type": f"stream-exec-{type}_1"} | ({end: {"table": {"identifier": table}}} if end else {})

    def ids(*middle, epoch=0):
        source, sink = (
            node(1, "table-source-scan", "c.o", "scanTableSource"),
            node(9, "sink", "c.r", "dynamicTableSink"),
        )
        nodes = [source, *(node(n + 2, type) for n, type in enumerate(middle)), sink]
        edges = [{"source": a["id"], "target": b["id"]} for a, b in pairwise(nodes)]
        places = {"o": place_of(ConnectorOptions({"connector": "kafka", "topic": "o"})), "r": "r"}
        plan = with_stable_ids({"nodes": nodes, "edges": edges}, places, epoch, False)
        return [each["id"] for each in plan["nodes"] if "calc" not in each["type"]]

    assert facts_of({}).continuous.digest == "9605f85fbc00"  # by which a record tells that a job is the live version
    assert ids("group-aggregate") == ids("calc", "group-aggregate", "calc") == [178642240, 218341358, 33701755]
    assert [a == b for a, b in zip(ids("join"), ids("join", epoch=1), strict=True)] == [True, False, True]
