"""`reconcile demo`: takes a copy of the example repo through the whole loop."""

import shlex
from pathlib import Path

import click

from reconciler.definitions.shipped import EXAMPLE_REPO
from reconciler.model.errors import CannotRun
from reconciler.scaffold.connection import DEFAULT_PROD_FILE
from reconciler.scaffold.stage import DemoShell, Reconcile, plain_environment

_ORDER_LINES = "definitions/sales/order_lines.sql"
_NEW_TASK = """\
kind: SqlTask
name: revenue_by_category
project: sales
target: ${sales}.revenue_by_category
schedule: "0 2 * * *"
sql: |
  select category, sum(quantity) as units, sum(amount) as revenue
  from ${sales}.order_lines
  group by category
"""
_HINTS = """\
The repo is yours to play with. You are dan, on the branch dev.

  cd {folder}
  reconcile show sales/order_lines   # who approved it, and how it was published
  reconcile plan --worktree          # after any edit: try dropping `country` from order_lines.sql
  reconcile rollback categories      # propose the way back
  reconcile init ../warehouse        # start a repo of your own"""


def run_demo(folder: Path, reconcile: Reconcile) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise CannotRun(f"{folder} is not an empty folder", "name a new one, as in `reconcile demo another-demo`")
    _copy_example(folder)
    with plain_environment():
        stage = DemoShell(folder.resolve(), reconcile)
        _first_publish(stage)
        _work_on_dev(stage)
        _release(stage)
    click.echo("\n" + _HINTS.format(folder=shlex.quote(str(folder))))


def _copy_example(folder: Path) -> None:
    """Copy the files' contents and not their modes, since an installed package may be read-only."""
    for file in EXAMPLE_REPO.rglob("*"):
        path = file.relative_to(EXAMPLE_REPO)
        if file.is_file() and path.parts[0] not in ("data", ".git"):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(file.read_bytes())


def _first_publish(stage: DemoShell) -> None:
    stage.narrate(
        "Ana puts a small retail warehouse in git, takes that commit as approved, and publishes it to DuckDB."
    )
    stage.git("init", "--quiet", "--initial-branch=dev")
    stage.become("ana")
    stage.commit("Define the warehouse")
    stage.git("branch", "prod")
    stage.reconcile("apply", "--bootstrap", stage.git("rev-parse", "prod"), "--run")


def _work_on_dev(stage: DemoShell) -> None:
    stage.narrate("On dev, Dan adds a report, swaps a column that he takes for unused, and deletes an old view.")
    stage.become("dan")
    stage.write("definitions/sales/revenue_by_category.yaml", _NEW_TASK)
    stage.replace(_ORDER_LINES, "o.coupon,", "p.category,")
    stage.git("rm", "--quiet", "definitions/sales/web_orders.yaml")
    stage.commit("Report revenue by category")

    stage.narrate("What is on dev, and not yet on prod?")
    stage.reconcile("pending")

    stage.narrate("The plan is blocked: marketing reads that column. Git alone was enough to tell.")
    stage.reconcile("plan", expect=1)

    stage.narrate("Dan puts the column back, and the plan passes.")
    stage.replace(_ORDER_LINES, "p.category,", "o.coupon,\n    p.category,")
    stage.commit("Keep the coupon for marketing")
    stage.reconcile("plan")


def _release(stage: DemoShell) -> None:
    stage.narrate("He proposes the release: a pull request into prod with exactly these objects.")
    stage.reconcile("propose", "--name", "categories")

    stage.narrate("Carla is the admin of sales, so hers is the approval that counts. Dan then merges.")
    stage.become("carla")
    stage.reconcile("pr", "approve", "1")
    stage.become("dan")
    stage.reconcile("pr", "merge", "1")

    stage.narrate("Apply verifies the review, publishes in dependency order, and runs what the release affects.")
    stage.reconcile("apply", "--run")

    stage.narrate("The ledger, a branch in the same repo, keeps who published what.")
    stage.reconcile("history", "--release", "categories")

    stage.narrate("The new table is live, with real rows.")
    stage.query(DEFAULT_PROD_FILE, "select * from sales.revenue_by_category order by revenue desc")
