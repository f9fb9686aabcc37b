"""What kinds render, judged by each database."""

import pytest

from tests.support.kinds import Defined, define
from tests.support.tasks import output_of
from tests.support.team import table, task

ORDERS = table("orders", "id int, day date, note text")


def defined(db, **definitions):
    return Defined(warehouse=define("Connection", "warehouse", type=db.type), **definitions)


def test_sql_is_published_before_its_outputs_are_known_and_then_runs_with_them(db):
    sql = """select id + ${n} as id, '${text}' as note, cast('${day}' as date) as since, date '${day}' as typed
        from raw.orders where day >= '${day}' and '${day} 00:00:00' <= day and day between '${day}' and '${day}'
        and day in ('2020-01-01', '${day}') and coalesce(day, '${day}') is not null and note like '${like}%'
        limit ${n}"""
    values = {"n": "5", "day": "2026-01-31", "like": "a", "text": "it's; \\' -- \"${n}\" \\"}
    parent = define("ScriptTask", "parent", command="true", outputs=list(values))
    child = task("t", sql, params={name: output_of("parent", name) for name in values})
    repo = defined(db, orders=ORDERS, parent=parent, t=child)
    db.publish(*repo.work("orders"), *repo.work("t"))
    db.sql("insert into raw.orders values (1, '2026-01-31', 'ab'), (2, '2026-01-30', 'ab')")
    db.run(repo.job("t", outputs={"default/parent": values}).work)
    [(id, *others)] = db.rows("marts.t")
    assert (id, *map(str, others)) == (6, values["text"], "2026-01-31", "2026-01-31")


def test_a_published_view_shows_a_project_only_its_rows(db):
    orders = ORDERS + """project: sales\ngrants: {read: default, rows: {default: "note = 'EU' or id > 5"}}\n"""
    view = task("v", "select raw.orders.id from raw.orders where id > 1", mode="view")
    repo = defined(db, sales=define("Project", "sales"), orders=orders, v=view)
    db.publish(*repo.work("sales/orders"), *repo.work("v"))
    db.sql("insert into raw.orders (id, note) values (1, 'EU'), (2, 'EU'), (3, 'US'), (6, 'US')")
    assert db.rows("marts.v") == [(2,), (6,)]


@pytest.mark.slow
def test_a_postgres_column_may_have_a_type_of_the_users_own(postgres):
    postgres.sql("create type mood as enum ('good', 'bad')")
    repo = defined(postgres, t=table("t", "a mood, b Mood[], c cidr, d tsvector"))
    postgres.publish(*repo.work("t"))
    assert postgres.sql("select pg_typeof((null::raw.t).a)::text") == [("mood",)]
    for wrong in ("bigitn", "mood; drop table t", "mood not null"):
        assert (
            "not a postgres type"
            in defined(postgres, t=table("t", f"a {wrong}")).state.facts("default/t").faults[0].message
        )
