"""Selectors add up, ignore letter case, and choose only what there is. An id chooses itself alone."""

import re
from types import SimpleNamespace

from reconciler.model.diagnostics import CannotRun
from reconciler.planning.selectors import select
from tests.fuzz.inputs import joined, texts

SEEDS = [
    joined("sales/*", "tag:Daily", "x"),
    joined("orders", "[!a-s]?*", "ORDERS"),
    joined("connection:warehouse", "*[", "a-b"),
    joined("[z-a]", "tag:", "größe"),
]
_NOT_IN_A_NAME = re.compile(r"[/:@*?\[\]]")
_IDS = {"sales/orders", "sales/Refunds", "ops/orders", "ops/größe", "connection:warehouse"}


def _chosen(ids, *selectors):
    def versions(id):
        return [SimpleNamespace(problems=(), spec={"tags": ["daily"] if id.startswith("ops/") else []})]

    try:
        return select(selectors, ids, versions, "object")
    except CannotRun as error:
        assert error.fix
        return None


def check(data):
    first, second, name = texts(data, 3)
    name = _NOT_IN_A_NAME.sub("", name)
    ids = _IDS | {f"new/{name}"}
    one, other = _chosen(ids, first), _chosen(ids, second)
    assert one is None or set() < one <= ids
    assert _chosen(ids, first, second) == (one and other and one | other)
    if first.isascii():
        assert _chosen(ids, first.swapcase()) == one
    assert _chosen(ids, "*") == ids
    assert _chosen(ids, f"new/{name}") == {f"new/{name}"}
