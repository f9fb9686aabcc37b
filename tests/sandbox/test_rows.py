"""`preview`, `query` and `test`: what they show, and what they never do."""

import pytest

from tests.support.rehearsals import COLUMNS, sales
from tests.support.team import document, table, task

pytestmark = pytest.mark.slow


def test_a_preview_shows_the_unsaved_query_in_its_own_order(db, shop):
    team = shop(db)
    team.write(top=task("top", "select id, amount / 4.0 as part, region from raw.orders order by id desc"))
    said = team.json("preview", "top", "--limit", 2)
    assert said["rows"] == [{"id": 5, "part": 12.5, "region": "US"}, {"id": 4, "part": 10, "region": None}]
    assert said["has_more"]
    assert team.json("sandbox", "list")["sandboxes"] == []
    assert "no_such" in team.run("query", "select no_such from raw.orders", status=1).err


def test_columns_of_one_name_and_awkward_text_survive_each_format(db, shop):
    team = shop(db)
    sql = "select a.id, b.id, '=1+1' as f, 'a,\"b\"' as t from raw.orders a, raw.orders b where a.id = 1 and b.id = 2;"
    assert list(team.json("query", sql)["rows"][0].values()) == [1, 2, "=1+1", 'a,"b"']
    assert team.run("query", sql, "--format", "csv").out.splitlines()[1] == '1,2,\'=1+1,"a,""b"""'


def test_no_masked_value_is_shown(db, shop):
    team = shop(db)
    db.sql("create view raw.by_hand as select email as who from raw.orders")
    if db.type == "mysql":
        db.sql("flush tables")
    digests = [row["email"] for row in team.json("preview", "sales")["rows"]]
    assert [len(each) for each in digests] == [32, 32]
    team.write(
        orders=table("orders", COLUMNS.replace(", mask: digest", "")),
        leak=task("leak", "select id, upper(email) as shout from raw.orders"),
    )
    team.run("build")
    queries = [
        "select * from raw.orders",
        "select * from marts.leak",
        "select concat(email, '') as x from marts.sales",
        "select * from raw.by_hand",
        "select 'ann@secret.example' as guess from raw.orders where email like 'ann%'",
        "select cast(email as integer) from raw.orders",
    ]
    shown = [team.run("query", sql, status=None).text for sql in queries]
    shown += [team.run("preview", name).text for name in ("orders", "sales", "leak")]
    assert [text for text in shown if "secret.example" in text.lower()] == []
    assert team.json("query", "select * from marts.leak where id = 1")["rows"] == [{"id": 1, "shout": "***"}]


def test_a_mask_that_comes_after_the_build_hides_what_was_built(duck, shop):
    team = shop(duck)
    team.write(mine=task("mine", "select id, status as state from raw.orders"))
    team.run("build")
    masked = COLUMNS.replace("name: status,", "name: status, mask: redact,")
    team.write(orders=table("orders", masked), mine=task("mine", "select id, 'x' as state from raw.orders"))
    assert "paid" not in team.run("query", "select * from marts.mine").out


def test_macros_and_files_work_on_duckdb_and_a_macro_shows_no_masked_value(duck, shop):
    team = shop(duck)
    duck.sql("create macro first_email() as (select min(email) from raw.orders)")
    team.write({"data/few.csv": "n\n7\n"})
    assert team.json("query", "select first_email() as e")["rows"] == [{"e": "***"}]
    for source in ("'data/few.csv'", "read_csv('data/few.csv')"):
        assert team.json("query", f"select n from {source}")["rows"] == [{"n": 7}]
    assert "read_blob" in team.run("query", f"select * from read_blob('{duck.path}')", status=1).err


def test_grants_and_row_filters_are_the_live_ones_and_those_that_the_edit_adds(duck, shop):
    def orders(**grants):
        return table("orders", COLUMNS, grants=grants)

    def seen(*arguments):
        return [row["id"] for row in team.json(*arguments)["rows"]]

    projects = {name: document("Project", name) for name in ("eu", "other")}
    team = shop(duck, orders=orders(read=["eu"], rows={"eu": "region = 'EU'"}), **projects)
    all_ids = "select id from raw.orders order by id"
    team.write(
        orders=orders(read=["eu", "other"]),
        mine=task("mine", all_ids, project="eu"),
        theirs=task("theirs", all_ids, project="other"),
    )
    assert seen("preview", "mine") == seen("query", all_ids, "--project", "eu") == [1, 2]
    assert "no live grant" in team.run("preview", "theirs", status=1).err
    assert "no grant" in team.run("query", all_ids, "--project", "other", status=1).err
    assert "--project" in team.run("query", all_ids, status=1).err
    assert team.json("build", status=1).by_id("builds", "rows").items() >= {"eu/mine": 2, "other/theirs": None}.items()
    team.write(orders=orders(read=["eu"], rows={"eu": "id > 1"}))
    assert seen("preview", "mine") == [2]
    team.write(orders=orders(read=[]))
    assert "no grant" in team.run("preview", "mine", status=1).err


def test_tests_run_alone_in_the_sandbox_or_on_prod(db, shop):
    tests = [
        {"not_null": ["region"]},
        {"name": "small", "sql": "select id, email from marts.sales where amount > 20", "severity": "warning"},
    ]
    team = shop(db, sales=sales(tests=tests))

    def statuses(*arguments, status=0):
        said = team.json("test", *arguments, status=status)
        assert "secret.example" not in said.text
        return [each["status"] for each in said["tests"]]

    assert statuses() == statuses("--env", "prod") == ["passed", "warned"]
    team.write(sales=sales("id < 5", tests=tests))
    team.run("build", status=1)
    assert (statuses("sales", status=1), statuses("--env", "prod")) == (["failed", "warned"], ["passed", "warned"])
    assert statuses("--exclude", "sales") == []
    db.sql("update marts.sales set region = null where id = 3")
    [failed, _] = team.json("test", "--env", "prod", status=1)["tests"]
    assert failed["offending_rows"]["rows"] == [["3", None, "30", "***"]]


def test_a_column_with_no_alias_is_masked_only_if_its_source_is(db, shop):
    team = shop(db)
    said = team.json("query", "select count(*), max(id), min(email) from raw.orders")
    assert list(said["rows"][0].values()) == [5, 5, "***"]
    if db.type == "duckdb":
        for sql in ("max(columns('em.*'))", "columns('em.*')", "#5", "o", "unnest({'e': email})", "(o).email"):
            assert "secret.example" not in team.run("query", f"select {sql} from raw.orders o", status=None).text


@pytest.mark.parametrize("edit", [("name: email,", "name: mail, renamed_from: email,"), ("raw.people", "raw.folk")])
def test_a_data_file_keeps_its_masks_under_new_names(duck, shop, edit):
    columns = "[{name: id, type: int}, {name: email, type: text, mask: digest}]"
    people = f"{{kind: Table, name: people, table: raw.people, data_file: people.csv, columns: {columns}}}"
    team = shop(duck, {"defs/people.csv": "id,email\n1,ann@secret.example\n", "defs/people.yaml": people})
    header = "mail" if "renamed_from" in edit[1] else "email"
    edited = people.replace(*edit).replace(", mask: digest", "")
    team.write({"defs/people.csv": f"id,{header}\n1,ann@secret.example\n", "defs/people.yaml": edited})
    team.run("build", "people")
    name = "raw.folk" if "folk" in edited else "raw.people"
    for command in (("preview", "people"), ("query", f"select * from {name}")):
        assert team.json(*command)["rows"] == [{"id": 1, header: "***"}]


def test_test_says_when_the_rows_are_not_the_working_trees(duck, shop):
    team = shop(duck)
    team.write(sales=sales("id > 0", tests=[{"unique": ["id"]}]))
    assert "run `reconcile build`" in team.run("test", "sales").err
    team.run("build")
    said = team.run("test", "sales").err
    assert "read from the sandbox" in said
    assert "reconcile build" not in said


def test_a_query_may_name_a_schema_by_its_project(duck, shop):
    team = shop(duck, marts=document("Project", "marts"))
    assert team.json("query", "select count(*) as n from ${marts}.sales")["rows"] == [{"n": 2}]
