"""Short ways to write Work in tests."""

from contextlib import contextmanager

import pytest

from reconciler.model.operations import EnsureTable, EnsureView, RunSql, WorkFailed
from reconciler.model.tables import ColumnSpec, Relation, TableName


def name(text):
    return TableName(*text.split("."))


def columns(text):
    """From `id int!; note text = 'x'`, where ! forbids NULL."""
    specs = []
    for part in text.split(";"):
        part, _, default = part.partition(" = ")
        column, type = part.split(maxsplit=1)
        specs.append(ColumnSpec(column, type.rstrip("!"), not type.endswith("!"), default or None))
    return tuple(specs)


def table(target, shape, after=None, renames=None, may_lose=(), **relation):
    """A declared table, which accumulates unless told not to. `after` is the work that it follows."""
    held = Relation("db", name(target), **{"accumulates": True} | relation)
    return EnsureTable(held, columns(shape), None, after and after.relation, renames or {}, frozenset(may_lose))


def built(target, query, after=None, **relation):
    return EnsureTable(Relation("db", name(target), **relation), query=query, previous=after and after.relation)


def view(target, query, after=None, may_lose=(), **relation):
    held = Relation("db", name(target), is_view=True, **relation)
    return EnsureView(held, query, after and after.relation, frozenset(may_lose))


def run(target, query, mode="table", **more):
    return RunSql("db", target and name(target), mode, query, **more)


@contextmanager
def refused(code, *words, stage=None):
    with pytest.raises(WorkFailed) as caught:
        yield caught
    failure = caught.value
    assert failure.code == code, failure.message
    assert stage in (None, failure.stage)
    for word in words:
        assert word in failure.message
