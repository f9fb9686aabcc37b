"""Names that a database takes for the same table, or for the same column."""

import pytest

from tests.support.team import document, table, task


@pytest.mark.parametrize(("target", "read"), [("ds.a", "`proj-1.ds.a`"), ("`proj-1.ds.a`", "ds.a")])
def test_a_bigquery_table_is_the_same_with_its_connections_project_in_front(start, target, read):
    warehouse = document("Connection", "warehouse", type="bigquery", prod={"project": "proj-1"})
    team = start(bootstrap=False, warehouse=warehouse, a=task("a", "select 1 as x", target=target))
    team.commit(b=task("b", f"select x from {read}"), c=task("c", "select x from `proj-2.ds.a`"))
    assert team.json("plan").codes("warning") == [("unknown-table", "default/c")]
    team.commit(a=task("a", "select 1 as y", target=target))
    assert team.json("plan", status=1).codes() == [("broken-column", "default/b")]


def test_columns_that_postgres_would_cut_to_one_name_are_refused(start):
    team = start(bootstrap=False, warehouse=document("Connection", "warehouse", type="postgres", prod={"host": "h"}))
    long = "c" * 63
    team.commit(t=table("t", f"{long}_one int, {long}_two int"), fine=table("fine", f"{long}_one int"))
    assert team.json("plan", status=1).codes() == [("invalid-definition", "default/t")]
