"""Pipelines as YAML, and copies between real databases and a folder, with no git."""

import json
from contextlib import ExitStack

from reconciler.model.operations import EnsureTable, LoadOptions
from reconciler.model.tables import Relation
from reconciler.model.transfers import Copy, PrepareCopy, WriteTable
from reconciler.operations.interpreter import Interpreter
from reconciler.operations.planner import PlannedOperation
from reconciler.sessions.addresses import Address
from reconciler.transfer.endpoints import Endpoints
from reconciler.transfer.pipelines.outputs import run_copy
from tests.support.team import document

SHOP = "{kind: Connection, name: shop, type: duckdb, prod: {path: data/shop.duckdb}}\n"
FILES = "{kind: Connection, name: files, type: local, prod: {base: data/files}}\n"


def pipeline(name, *steps, **keys):
    return document("Pipeline", name, **keys) + "steps:\n" + "".join(f"  - {json.dumps(step)}\n" for step in steps)


def copy_rows(root, databases, steps, *outputs, create=False, load=LoadOptions(), **keys):  # noqa: B008
    """`databases` are Warehouses by connection; the connection `files` is `root`. `create` publishes first."""
    copy = Copy(steps, outputs, **keys)
    with ExitStack() as stack:
        sessions = {each: stack.enter_context(each.session()) for each in set(databases.values())}
        engines = {name: sessions[each] for name, each in databases.items()}
        if create:
            tables = (each for each in outputs if isinstance(each, WriteTable))
            owned = tuple(EnsureTable(Relation(each.connection, each.table)) for each in tables)
            Interpreter(engines.get).publish([PlannedOperation("copy", "", PrepareCopy(copy, owned))])
        with Endpoints(engines.get, {"files": Address("local", {"base": str(root)})}, root) as ends:
            return run_copy(copy, ends, load)
