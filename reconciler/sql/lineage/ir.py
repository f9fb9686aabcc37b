"""SQL reduced to what column lineage needs: plain, picklable data with every name already folded."""

from __future__ import annotations

from hashlib import blake2b
from typing import Literal

from msgspec import Struct

from reconciler.model.tables import TableName


class _Node(Struct, frozen=True, array_like=True, gc=False):
    """A fingerprint hashes the nodes' JSON, and is stored. So the order of a node's fields must never change."""


class Ref(_Node, frozen=True):
    """A dotted name: a column with its qualifiers and struct fields, an alias, or a whole row."""

    parts: tuple[str, ...]
    certain: bool = True  # False where it may be a keyword, a schema or a lambda's parameter instead
    is_number: bool = False  # it is added, summed or compared with a number, so it is no whole row
    aggregated: bool = False  # it stands inside an aggregate, where a column wins over an alias
    path: tuple[str | None, ...] = ()  # the fields that are taken of it, as by `(s).f`; None takes an array's element
    may_be_alias: bool = False  # the dialect lets it name an alias from anywhere in the statement, or a table


class Variable(_Node, frozen=True):
    """A session variable, which may hold anything that the script has set so far."""


class Position(_Node, frozen=True):
    """The nth column of the FROM clause, from 1."""

    number: int


class Nested(_Node, frozen=True):
    query: Query
    rows_only: bool = False  # as in EXISTS


class Star(_Node, frozen=True):
    qualifier: tuple[str, ...] = ()
    exclude: tuple[Ref, ...] = ()
    replace: tuple[tuple[str, Expr], ...] = ()
    rename: tuple[tuple[Ref, str], ...] = ()
    pattern: str | None = None  # a regular expression that picks columns
    only: tuple[str, ...] = ()  # names that pick columns
    unknown_pick: str = ""  # a hash of some other way to pick them
    repeats: bool = False  # COLUMNS(): the expression around it is repeated for each column


Hole = Ref | Position | Nested | Star | Variable
# A type, the index of the hole that has it, or a rule of `inference` and its operands.
TypeTerm = str | int | tuple[str, tuple["TypeTerm", ...]] | None
NO_TYPE = ""  # unknown, even for a bare column whose table gives it one


class Expr(_Node, frozen=True):
    form: str  # a hash of the expression less its holes; empty where it is one hole and nothing else
    holes: tuple[Hole, ...] = ()
    type: TypeTerm = None
    aggregates: bool = False
    multiplies: bool = False  # it gives a row per element, as unnest does


class Item(_Node, frozen=True):
    value: Expr
    name: str | None = None  # None where the database makes one up
    is_alias: bool = False
    spreads: bool = False  # it may give several columns


class SortKey(_Node, frozen=True):
    """A term of GROUP BY, ORDER BY or DISTINCT ON, which may also be an alias, an ordinal or ALL."""

    value: Expr | int | Literal["all"]
    manner: str = ""  # its direction, or its place among grouping sets


class Table(_Node, frozen=True):
    name: TableName


class CteRef(_Node, frozen=True):
    number: int


class Derived(_Node, frozen=True):
    query: Query
    lateral: bool = False


class Function(_Node, frozen=True):
    """A table function. Each of its columns depends on all of its arguments."""

    call: Expr
    columns: tuple[str, ...] = ()
    more: Literal["no", "maybe", "if-structs"] = "maybe"  # whether it has columns beyond those
    unnests: bool = False  # its first column holds the elements of its one argument
    shadows: bool = False  # its first column hides any other of that name


class Pivot(_Node, frozen=True):
    source: FromItem
    logic: Expr


class Unpivot(_Node, frozen=True):
    source: FromItem
    logic: Expr
    groups: tuple[tuple[Expr, ...], ...]  # each becomes a row, and has an expression for each of `values`
    name: str  # the column that says which group a row is from
    values: tuple[str, ...]
    values_first: bool = False


class FromItem(_Node, frozen=True):
    body: Table | CteRef | Derived | Function | Pivot | Unpivot | Joins
    alias: str | None = None
    columns: tuple[str, ...] = ()  # new names, by position
    sample: str = ""  # a hash of TABLESAMPLE, time travel and the like


class JoinClause(_Node, frozen=True):
    source: FromItem
    kind: str = ","  # or words such as `left` and `natural full`
    on: Expr | None = None
    using: tuple[str, ...] = ()


class Joins(_Node, frozen=True):
    joins: tuple[JoinClause, ...]


class SelectQuery(_Node, frozen=True):
    items: tuple[Item, ...]
    joins: tuple[JoinClause, ...] = ()
    where: Expr | None = None
    group: tuple[SortKey, ...] = ()
    having: Expr | None = None
    qualify: Expr | None = None
    distinct: tuple[SortKey, ...] = ()
    order: tuple[SortKey, ...] = ()
    limit: Expr | None = None
    packed: bool = False  # SELECT AS STRUCT or AS VALUE


class ValuesList(_Node, frozen=True):
    columns: tuple[Item, ...]


class Arm(_Node, frozen=True):
    operator: str  # union, except or intersect
    distinct: bool
    by_name: bool
    query: Query


class SetOperation(_Node, frozen=True):
    first: Query
    arms: tuple[Arm, ...]
    order: tuple[SortKey, ...] = ()
    limit: Expr | None = None


class Cte(_Node, frozen=True):
    number: int  # unique in the script
    query: Query
    columns: tuple[str, ...] = ()
    recursive: bool = False


class With(_Node, frozen=True):
    ctes: tuple[Cte, ...]
    body: Query


class Unsupported(_Node, frozen=True):
    """A query or statement whose meaning is not modelled."""

    form: str


Query = SelectQuery | ValuesList | SetOperation | With | Unsupported


class Create(_Node, frozen=True):
    table: TableName
    query: Query | None
    columns: tuple[tuple[str, str | None], ...] = ()
    if_missing: bool = False
    form: str = ""  # a hash of its defaults and constraints


class CreateView(Create, frozen=True):
    """A CREATE VIEW. Unlike a table, a view also shows the rows that its tables get later."""


class ShareRows(_Node, frozen=True):
    """The rows of one table show in another too, by column name, as a partition's do."""

    source: TableName
    table: TableName


class Insert(_Node, frozen=True):
    query: Query
    columns: tuple[str, ...] = ()
    by_name: bool = False
    partition: tuple[tuple[str, Expr | None], ...] = ()  # None where the query's last columns give the value


class Branch(_Node, frozen=True):
    """What happens to the rows that meet a condition."""

    action: str  # such as `delete` or `not matched insert`
    condition: Expr | None = None
    columns: tuple[str, ...] = ()  # with no columns, values are assigned by position
    values: tuple[Expr, ...] = ()
    copies_all: bool = False  # UPDATE SET * and INSERT *
    sees: Literal["both", "target", "source"] = "both"


class Modify(_Node, frozen=True):
    """INSERT, UPDATE, DELETE, MERGE and TRUNCATE."""

    table: TableName
    alias: str | None = None
    ctes: tuple[Cte, ...] = ()
    insert: Insert | None = None
    joins: tuple[JoinClause, ...] = ()  # the first is the table itself
    branches: tuple[Branch, ...] = ()


class AlteredColumn(_Node, frozen=True):
    old: str | None  # None adds a column
    new: str | None  # None drops it
    type: str | None = None


class Alter(_Node, frozen=True):
    table: TableName
    changes: tuple[AlteredColumn, ...]
    form: str
    new_name: TableName | None = None


class Drop(_Node, frozen=True):
    table: TableName


class ValidityCheck(_Node, frozen=True):
    """A query that only has to be valid, as for the columns of an index."""

    query: Query


class SessionSetting(_Node, frozen=True):
    """A variable or an option, on which anything in the script may depend."""

    value: Expr


Statement = Query | Create | ShareRows | Modify | Alter | Drop | ValidityCheck | SessionSetting


def sql_hash(*parts: str) -> str:
    return blake2b("\x1f".join(parts).encode(errors="surrogatepass"), digest_size=8).hexdigest()
