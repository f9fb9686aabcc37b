"""Repos that are large in one way. In each, `raw.root` has a column `amount`, and a change to it reaches `last`."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

Files = dict[str, str]

_APPENDS = "mode: append\nrestate: none\n"
_DOUBLED = "amount * 2 as amount"
_FEED = """
{kind: Connection, name: out, type: local, prod: {base: ../out}}
---
{kind: Dataset, name: partner, entities: [{name: last, table: marts.last}]}
---
{kind: Export, name: feed, dataset: partner, target: out, schedule: manual}
"""


class Case(NamedTuple):
    what: str
    usual: int
    files: Callable[[int], Files]
    is_graph: bool = False
    edited: Callable[[int], Files] | None = None  # a release to plan, each of whose files is one change
    has_faults: bool = False  # `check` must report one for each unit of size


def root(amount: str) -> Files:
    return {"defs/root.yaml": _task("root", f"select 1 as id, {amount} as amount", "raw")}


def _task(name: str, sql: str, schema: str = "marts") -> str:
    return f"kind: SqlTask\nname: {name}\ntarget: {schema}.{name}\nsql: |\n  {sql}\n"


def _last(sql: str) -> Files:
    return {"defs/last.yaml": _task("last", sql)}


def _apart(tasks: Iterable[tuple[str, str]]) -> Files:
    return {f"defs/{number // 100}/{name}.yaml": _task(name, sql) for number, (name, sql) in enumerate(tasks)}


def _names(count: int) -> list[str]:
    return [*(f"t{n}" for n in range(count - 1)), "last"]


def one_file(kilobytes: int) -> Files:
    described = (f"kind: Variable\nname: v{n}\nvalue: {n}\ndescription: {'word ' * 190}\n" for n in range(kilobytes))
    return {"defs/values.yaml": "---\n".join(described)} | _last("select amount from raw.root")


def long_sql(kilobytes: int) -> Files:
    listed = (", ".join(f"{100 * row + n:8}" for n in range(97)) for row in range(kilobytes))
    branches = " ".join(f"when id in ({values}) then amount" for values in listed)
    return _last(f"select case {branches} end as amount from raw.root")


def columns(count: int) -> Files:
    wide = ", ".join(f"amount + {n} as c{n}" for n in range(count))
    named = ", ".join(f"w.c{n}" for n in range(count))
    return _apart([("wide", f"select {wide} from raw.root")]) | _last(f"select {named} from marts.wide w")


def unions(count: int) -> Files:
    return _last(" union all ".join(f"select id, amount + {n} as amount from raw.root" for n in range(count)))


def joins(count: int) -> Files:
    joined = " ".join(f"join raw.root r{n} on r{n}.id = r.id" for n in range(count))
    return _last(f"select r.amount from raw.root r {joined}")


def ctes(count: int) -> Files:
    steps = "".join(f", q{n + 1} as (select id, amount + 1 as amount from q{n})" for n in range(count))
    return _last(f"with q0 as (select * from raw.root){steps} select * from q{count}")


def tables(count: int) -> Files:
    table = "kind: Table\nname: t{0}\ntable: raw.t{0}\ncolumns: [{{name: id, type: int}}, {{name: note, type: text}}]\n"
    return {f"defs/{n // 100}/t{n}.yaml": table.format(n) for n in range(count)} | _last("select amount from raw.root")


def chain(depth: int, amount: str = "amount", keys: str = "") -> Files:
    names = _names(depth)
    above = ["raw.root", *(f"marts.{name}" for name in names[:-1])]
    tasks = _apart((name, f"select id, {amount} from {table}") for name, table in zip(names, above, strict=True))
    return {path: text + keys for path, text in tasks.items()}


def readers(count: int) -> Files:
    return _apart((name, "select id, amount from raw.root") for name in _names(count))


def writers(count: int, amount: str = "amount") -> Files:
    table = "kind: Table\nname: zz\ntable: raw.filled\ncolumns: [{name: id, type: int}, {name: amount, type: int}]\n"
    task = "kind: SqlTask\nname: w{0}\ntarget: raw.filled\nsql: select {0} as id, {1} from raw.root\n" + _APPENDS
    tasks = {f"defs/{n // 100}/w{n}.yaml": task.format(n, amount) for n in range(count)}
    return tasks if amount != "amount" else tasks | {"defs/all.yaml": table} | _last("select amount from raw.filled")


def masked_writers(count: int) -> Files:
    return writers(count) | {
        "defs/root.yaml": root("1")["defs/root.yaml"] + "columns: [{name: amount, mask: digest}]\n"
    }


def untraced_writers(count: int) -> Files:
    table = "kind: Table\nname: zz\ntable: raw.filled\nexternal: true\n"
    return masked_writers(count) | {"defs/all.yaml": table}


def missing_columns(count: int) -> Files:
    return columns(count) | _last("select " + ",\n  ".join(f"x{n}" for n in range(count)) + " from marts.wide")


def unknown_keys(count: int) -> Files:
    listed = "".join(f"  - {{name: c{n}, type: int, colour: red}}\n" for n in range(count))
    return {"defs/wide.yaml": f"kind: Table\nname: wide\ntable: raw.wide\ncolumns:\n{listed}"}


def masks(count: int, rule: str = "digest") -> Files:
    """With `unmasked`, only the reader's file is given, and it clears every mask."""
    if rule == "unmasked":
        notes = "".join(f"  - {{name: c{n}, mask: unmasked}}\n" for n in range(count))
        return {path: f"{text}columns:\n{notes}" for path, text in _last("select * from raw.wide").items()}
    listed = "".join(f"  - {{name: c{n}, type: text, mask: {rule}}}\n" for n in range(count))
    table = f"kind: Table\nname: wide\ntable: raw.wide\ncolumns:\n{listed}"
    return {"defs/wide.yaml": table, "defs/feed.yaml": _FEED} | _last("select * from raw.wide")


CASES = {
    "file": Case("kB in one YAML file", 1000, one_file),
    "sql": Case("kB of SQL in one task", 90, long_sql),
    "columns": Case("columns in one table", 900, columns),
    "unions": Case("unions in one query", 190, unions),
    "joins": Case("joins in one query", 190, joins),
    "ctes": Case("CTEs in one query", 190, ctes),
    "tables": Case("tables", 1000, tables, is_graph=True),
    "chain": Case("tasks in a chain", 1000, chain, is_graph=True),
    "readers": Case("readers of one table", 1000, readers, is_graph=True),
    "links": Case("changed tasks in a chain", 1000, chain, edited=partial(chain, amount=_DOUBLED)),
    "appends": Case(
        "changed tasks in a chain that append",
        1000,
        partial(chain, keys=_APPENDS),
        edited=partial(chain, amount=_DOUBLED, keys=_APPENDS),
    ),
    "writers": Case("tasks that fill one table", 1000, writers, True, partial(writers, amount=_DOUBLED)),
    "masked-writers": Case("tasks that fill one table with masked values", 1000, masked_writers),
    "untraced-writers": Case("tasks that fill unlisted columns with masked values", 1000, untraced_writers),
    "missing": Case("missing columns in one query", 900, missing_columns, has_faults=True),
    "keys": Case("unknown keys in one object", 900, unknown_keys, has_faults=True),
    "masks": Case("masked columns in one table", 900, masks, edited=partial(masks, rule="unmasked")),
}
