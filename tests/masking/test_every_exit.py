"""A masked value leaves by no Export, file, output, failed test's row or query, whichever kind of task carries it.

The oracle is a search for the planted value in all that the commands print and write.
"""

import pytest

from tests.support.copies import FILES, pipeline
from tests.support.exports import STORE, dataset, export
from tests.support.streams import PASSWORD, connection, start_between
from tests.support.team import document, table, task

pytestmark = pytest.mark.slow
PLANTED = "zq7hidden@secret.example"
MASK = [{"name": "email", "mask": "digest"}]
COLUMNS = "[{name: id, type: int}, {name: email, type: text, mask: digest}, {name: note, type: text}]"
SOURCES = {
    "listed": table("listed", COLUMNS),
    "theirs": table("theirs", COLUMNS, external=True),
    "partial": table("partial", "id int", external=True),
    "people": task("people", "select * from raw.hidden", columns=MASK),
}
EXPORTED = {"store": STORE, "partner": dataset("marts.out"), "feed": export()}
TO_TABLE, TO_FILE = {"output": {"table": "marts.out"}}, {"output": {"connection": "files", "path": "out.csv"}}
PATTERN = {"input": {"tables": "marts.z*"}}


@pytest.fixture
def team(start):
    team = start(bootstrap=False, folder=FILES, store=STORE, **SOURCES)
    (team.path / "data").mkdir()
    team.sql(f"""
        create schema raw;
        create table raw.hidden as select 1 as id, '{PLANTED}' as email, 'none' as note;
        create table raw.theirs as select email, note, id from raw.hidden;
        create table raw.partial as select 1 as id, 'desk' as email, 'none' as note;
        create table raw.accounts as from raw.partial;
    """)
    team.run("apply", "--bootstrap", team.git("rev-parse", "prod"))
    team.sql("insert into raw.listed from raw.hidden")
    return team


def reading(name):
    return {"input": {"table": name}}


def joined(first, second):
    inputs = ({"name": name, **reading(source)} for name, source in (("a", first), ("b", second)))
    return (*inputs, {"from": ["a", "b"], "join": {"using": ["id"]}})


def piped(*steps, **keys):
    return {"out": pipeline("out", *steps, **keys)}


def asking(sql):
    return {"outputs": {"answer": {"sql": sql}}}


def assert_hidden(team, *said):
    """Deliver and query `marts.out`, which holds the value, and search that and whatever else was `said`."""
    commands = [("run", "feed"), ("export", "preview", "feed"), ("query", "select * from marts.out")]
    texts = [each.text for each in (*said, *(team.run(*command) for command in commands))]
    files = [*(team.path / "data/out").rglob("*.*"), *(team.path / ".git/reconcile").glob("runs.sqlite*")]
    assert [text for text in (*texts, *(str(file.read_bytes()) for file in files)) if "zq7hidden" in text] == []


DELIVERED = {
    "pattern": piped(PATTERN, TO_TABLE) | {"z": task("z", "select id, email from raw.listed")},
    "replaced after a join": piped(
        *joined("raw.listed", "raw.accounts"), {"derive": {"note": "email"}}, {"select": ["note"]}, TO_TABLE
    ),
    "derived twice": piped(
        reading("marts.people"), {"derive": {"x": "note"}}, {"derive": {"x": "email"}}, {"select": ["x"]}, TO_TABLE
    ),
    "renamed by a join": piped(*joined("raw.partial", "raw.listed"), TO_TABLE),
    "selected twice": piped(reading("raw.listed"), {"select": ["email", "EMAIL"]}, TO_TABLE),
    "with no alias": piped(
        {"input": {"query": "select lower(email) from marts.people"}}, {"select": ["lower(email)"]}, TO_TABLE
    ),
    "numbered": piped(
        {"input": {"query": "from raw.accounts join marts.people using (id)"}}, {"select": ["email_1"]}, TO_TABLE
    ),
    "numbered beside an external table": {"out": task("out", "from raw.partial join raw.listed using (id)")},
}


@pytest.mark.parametrize("name", DELIVERED)
def test_it_is_masked_in_a_delivery_and_a_query(team, name):
    team.publish(**DELIVERED[name], **EXPORTED)
    assert PLANTED in str(team.sql("from marts.out"))
    assert_hidden(team)


REFUSED = {
    "pattern": piped(PATTERN, TO_FILE) | {"z": task("z", "select id, email from raw.listed")},
    "pattern over a script's table": piped(PATTERN, TO_FILE)
    | {"z": task("z", "create or replace table marts.z as select email from raw.listed", mode="script")},
    "pattern over a table with its catalog": piped(PATTERN, TO_FILE)
    | {"z": task("z", "create or replace table prod.marts.z as select email from raw.listed", mode="script")},
    "hook": {"out": task("out", "from raw.hidden", columns=MASK, after=["insert into raw.accounts from marts.out"])},
    "renamed by a join": piped(*joined("raw.partial", "raw.listed"), {"derive": {"email": "'gone'"}}, TO_FILE),
    "own star": {"out": task("out", "from raw.hidden", columns=MASK, **asking("from marts.out"))},
    "star": {"out": task("out", "select 1 as a", **asking("select * exclude (id, note) from marts.people"))},
    "position": {"out": task("out", "select 1 as a", **asking("select a from raw.theirs as t(a, b)"))},
    "own row": {"out": task("out", "from marts.people", **asking("select max(t::text) from marts.out t"))},
    "own position": {"out": task("out", "from raw.theirs", **asking("select #1 from marts.out"))},
    "piped row": piped(reading("raw.hidden"), TO_TABLE, columns=MASK, **asking("select t::text from marts.out t")),
    "piped position": piped(reading("raw.accounts"), TO_TABLE, **asking("select a from raw.theirs as t(a, b)")),
}


@pytest.mark.parametrize("name", REFUSED)
def test_the_plan_refuses_it_in_a_file_or_an_output(team, name):
    team.commit(**REFUSED[name])
    assert team.json("plan", status=1).codes() == [("masked-value", "default/out")]


def test_the_plan_refuses_a_pattern_over_the_rows_of_a_deleted_task(team):
    team.publish(z=task("z", "select id, email from raw.listed"))
    team.publish(z=None)
    team.commit(**piped(PATTERN, TO_FILE))
    assert team.json("plan", status=1).codes() == [("masked-value", "default/out")]


AUDITED = {"after": ["insert into raw.accounts select max(id), 'x', 'y' from marts.out"]}
HARMLESS = {
    "a test of an unlisted column": piped(
        reading("raw.partial"), {"output": {"table": "marts.out", "tests": [{"not_null": ["note"]}]}}
    ),
    "a mask on an unlisted column": piped(reading("raw.partial"), TO_TABLE, columns=MASK),
    "a script that trims a pattern's table": piped({"input": {"tables": "raw.acc*"}}, TO_TABLE)
    | {"trim": task("trim", "delete from raw.accounts where id not in (select id from marts.out)", mode="script")},
    "a hook that inserts by position": {"out": task("out", "select id, email from raw.listed", **AUDITED)},
    "a hook of a task with a mask": {"out": task("out", "select id, email from raw.hidden", columns=MASK, **AUDITED)},
    "an output of another table": {
        "out": task("out", "select id from raw.listed", **asking("select * exclude (email, note) from raw.accounts"))
    },
}


@pytest.mark.parametrize("name", HARMLESS)
def test_what_moves_no_masked_value_is_published_and_delivered(team, name):
    team.publish(**HARMLESS[name], **EXPORTED)
    assert_hidden(team, team.run("run", "out", "--again"))
    assert team.run("query", "select id + 41 as n from marts.out", "--format", "csv").out.split() == ["n", "42"]


@pytest.mark.parametrize(
    "sql",
    [
        "create table marts.out as from raw.theirs",
        "create table marts.out as select id from raw.listed; insert into raw.accounts from raw.listed",
    ],
)
def test_a_scripts_table_may_be_exported_where_its_columns_are_known(team, sql):
    team.commit(out=task("out", sql, mode="script"), **EXPORTED)
    assert team.json("plan").codes() == []


def test_a_scripts_table_is_not_exported_where_a_masked_column_may_be_numbered(team):
    sql = "create table marts.out as from raw.partial join raw.listed using (id)"
    team.commit(out=task("out", sql, mode="script"), **EXPORTED)
    assert team.json("plan", status=1).codes() == [("untraced-mask", "default/feed")]


def test_a_pipelines_mask_leaves_its_other_outputs_clear(team):
    others = {"name": "others", **reading("raw.numbered")}, {"from": ["others"], **TO_TABLE}
    team.sql("create table raw.numbered as select 'Oslo' as address_1")
    team.publish(**piped(reading("raw.hidden"), {"output": {"table": "marts.masked"}}, *others, columns=MASK))
    assert "Oslo" in team.run("query", "from marts.out").out


@pytest.mark.parametrize("kind", ["SqlTask", "Pipeline"])
def test_an_output_may_take_another_column_of_a_table_whose_columns_are_not_listed(team, kind):
    keys = {"columns": MASK, **asking("with t as (from marts.out) select max(id) from t")}
    steps = reading("raw.hidden"), TO_TABLE
    team.publish(out=task("out", "from raw.hidden", **keys) if kind == "SqlTask" else pipeline("out", *steps, **keys))
    assert team.sql("select id from marts.out") == [(1,)]


@pytest.mark.parametrize("sql", ["select t::text as a from marts.out t", "select b from marts.out as t(a, b)"])
def test_it_is_hidden_in_the_rows_of_a_failed_test(team, sql):
    team.publish(out=task("out", "from marts.people", tests=[{"sql": sql, "severity": "warning"}]))
    assert team.json("run", "out", "--again")["runs"][0]["offending_rows"][0]["rows"] == [["***"]]


def test_it_is_masked_in_the_rejects_of_an_input_whose_columns_are_not_listed(start, postgres):
    rows = f"select 1 as id, '{PLANTED}'::text as email, 'NaN'::numeric(9, 2) as amount union all select 2, 'b', 1"
    postgres.sql("create schema raw", f"create table raw.hidden as {rows}")
    people = task("people", "select * from raw.hidden", columns=MASK, connection="pg")
    team = start({"data/login": PASSWORD}, pg=connection("pg", postgres), people=people, ids=table("ids", "id int"))
    team.sql("insert into raw.ids values (1), (2)")
    first, *others = joined("marts.people", "raw.ids")
    first["input"]["connection"] = "pg"
    steps = first, *others, {"filter": "email <> ''"}, {"select": ["amount"]}, {"output": {"table": "marts.amounts"}}
    team.publish(**piped(*steps, max_errors=5, rejects="marts.out"), **EXPORTED)
    assert PLANTED in str(team.sql("from marts.out"))
    assert_hidden(team)


MISSPELT = [{"name": "e_mail", "mask": "digest"}]


def test_the_plan_refuses_a_mask_on_a_column_that_the_steps_do_not_give(team):
    team.commit(**piped(reading("raw.hidden"), {"select": ["id", "email"]}, TO_TABLE, columns=MISSPELT))
    assert team.json("plan", status=1).codes() == [("broken-column", "default/out")]


@pytest.mark.parametrize(
    "out",
    [
        *(task("out", "from raw.hidden", columns=MISSPELT, mode=mode) for mode in ("table", "view")),
        task("out", "from raw.hidden", columns=MISSPELT, on_publish="wait"),
        pipeline("out", reading("raw.hidden"), TO_TABLE, columns=MISSPELT),
    ],
)
def test_apply_refuses_a_mask_on_a_column_that_the_rows_lack(team, out):
    team.commit(out=out)
    team.release()
    assert "masks e_mail, and the rows have only id, email, note" in team.run("apply", status=1).out


def test_a_mask_names_its_column_in_the_quotes_of_its_database(start_on, mysql):
    out = task("out", f"select '{PLANTED}' as `e mail`", columns=[{"name": "`e mail`", "mask": "digest"}])
    team = start_on(mysql, out=out, **EXPORTED)
    assert team.json("export", "preview", "feed")["entities"][0]["masked"] == {"e mail": "digest"}


def test_a_view_that_follows_the_rename_of_its_masked_column_is_neither_delivered_nor_shown(team):
    team.publish(out=task("out", "from raw.hidden", columns=MASK, mode="view"), **EXPORTED)
    team.sql("alter table raw.hidden rename email to mail; alter table raw.theirs rename email to mail")
    assert "masks email, and the rows have only id, mail, note" in team.run("run", "feed", status=1).text
    for name in ("marts.out", "raw.theirs"):
        assert "zq7hidden" not in team.run("query", f"from {name}").text


def test_a_stream_is_not_copied_again_without_its_masked_column(start, source, duck):
    def stream(columns, **keys):
        streamed = {"table": "shop.people", "target": "raw.people", "columns": columns, **keys.pop("table", {})}
        return document("Stream", "live", source="shop", tables=[streamed], **keys)

    source.sql("create table shop.people (id int primary key, email varchar(60))")
    team = start_between(start, source, duck)
    team.commit(live=stream(MISSPELT, table={"steps": [{"select": ["id", "email"]}]}))
    assert team.json("plan", status=1).codes() == [("broken-column", "default/live")]

    team.publish(live=stream(MASK))
    source.sql("alter table shop.people rename column email to mail")
    team.commit(live=stream(MASK, snapshot=2))
    team.release()
    assert "masks email, and the rows have only id, mail" in team.run("apply", status=1).out


FROM_A_FILE = {"name": "rows", "input": {"connection": "files", "path": "in.csv"}}
TO_LISTED = {"output": {"table": "raw.listed"}}


@pytest.mark.parametrize("first", [f"ana,{PLANTED},none", f"{PLANTED},{PLANTED},none", f"id,'{PLANTED}\\,note"])
def test_it_is_hidden_in_the_error_about_a_line_that_was_taken_for_the_header(team, first):
    team.write({"data/files/in.csv": f"{first}\n2,b,c\n"})
    team.publish(**piped(FROM_A_FILE, TO_LISTED, on_publish="wait"))
    said = team.run("run", "out", status=1).text
    assert "in.csv" in said and "masked values are left out" in said
    assert "zq7hidden" not in said + team.run("runs", "--format", "json").text


def test_it_is_hidden_in_the_databases_error_about_a_data_file(team):
    typed = table("typed", "[{name: email, type: interval, mask: redact}]", data_file="typed.csv")
    team.commit({"defs/typed.csv": f"email\n{PLANTED}\n"}, typed=typed)
    team.release()
    said = team.run("apply", status=1).text
    assert "defs/typed.csv:2" in said and "Conversion Error" in said
    assert "zq7hidden" not in said + team.git("log", "--patch", "reconcile/ledger", "--", "results")


def test_the_mask_of_a_table_that_a_pipeline_fills_covers_its_other_outputs(team):
    columns = [{"name": "id", "type": "int"}, {"name": "email", "type": "text"}, {"name": "note", "type": "text"}]
    stated = {"input": FROM_A_FILE["input"] | {"columns": columns}}
    team.write({"data/files/in.csv": f"id,email,note\n1,{PLANTED},none\n"})
    team.publish(**piped(stated, TO_LISTED, TO_TABLE), **EXPORTED)
    team.run("run", "out", "--again")
    assert PLANTED in str(team.sql("from marts.out"))
    assert_hidden(team)

    team.commit(**piped(stated, TO_LISTED, TO_TABLE, TO_FILE))
    assert team.json("plan", status=1).codes() == [("masked-value", "default/out")]
    team.commit(**piped(stated, TO_LISTED, TO_TABLE, TO_FILE, columns=[{"name": "email", "mask": "unmasked"}]))
    assert team.json("plan").codes() == []
    team.commit(**piped(stated, TO_LISTED, TO_TABLE, stated, TO_FILE))
    assert team.json("plan").codes() == []
