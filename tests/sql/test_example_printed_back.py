"""The example repo's SQL, metrics included, has the same lineage as each database prints it back from a view."""

import shutil
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from reconciler.index.workspace import Workspace, latest_ledger
from reconciler.kinds.common.sql_resolution import shape_in
from reconciler.model.facts import table_key
from reconciler.model.operations import RunSql
from reconciler.model.repo_state import provision_of
from reconciler.running.task_set import LiveTasks
from reconciler.sql.lineage.resolve import resolve_sql
from reconciler.sql.outline import outline_sql
from tests.sql.warehouse import dotted, lineage
from tests.support.exports import connection
from tests.support.team import ANA, Team

pytestmark = pytest.mark.slow
EXAMPLE = Path(__file__).parents[2] / "examples/repo"
DEFINITION = {
    "duckdb": "select regexp_replace(sql, '^CREATE VIEW .*? AS ', '') from duckdb_views() where view_name = 'printed'",
    "postgres": "select pg_get_viewdef('sales.printed')",
    "mysql": "select view_definition from information_schema.views where table_name = 'printed'",
}


def test_each_query_and_the_definition_of_its_view_have_the_same_lineage(db):
    shutil.copytree(EXAMPLE, db.root, dirs_exist_ok=True)
    for file in db.root.glob("definitions/*/*.yaml"):  # MySQL takes no `text` column as a key
        file.write_text(file.read_text().replace("type: text", "type: varchar(80)"))
    config = db.root / "reconcile.yaml"  # this MariaDB has no time zone tables
    config.write_text(config.read_text().replace("Europe/Lisbon", "UTC"))
    team = Team(db.root)
    team.git("init", "-q", "-b", "prod")
    team.become(ANA)
    stores = (EXAMPLE / "definitions/warehouse.yaml").read_text().partition("\n---\n")[2]
    team.commit({"definitions/warehouse.yaml": f"{connection('warehouse', db)}---\n{stores}"})
    team.json("apply", "--bootstrap", team.git("rev-parse", "prod"))

    with closing((workspace := Workspace(db.root)).git):
        tasks = LiveTasks(workspace, latest_ledger(workspace))
        works = (tasks.job(id, datetime(2026, 3, 1, tzinfo=UTC), {}, {}).work for id in tasks.ids)
        queries = [work.query for work in works if isinstance(work, RunSql)]

        def meaning(sql):
            outline = outline_sql(sql, db.type, "sales")
            facts = resolve_sql(outline, lambda name: shape_in(provision_of(tasks.state, table_key("warehouse", name))))
            assert (facts.problems, facts.opaque) == ((), False), sql
            return lineage(facts.outputs[None]), dotted(facts.row_sources)

        assert len(queries) > 8
        for sql in queries:
            db.sql("drop view if exists sales.printed", f"create view sales.printed as {sql}")
            [(printed,)] = db.sql(DEFINITION[db.type])
            assert meaning(printed) == meaning(sql), (sql, printed)
