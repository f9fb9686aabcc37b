"""Works out the columns that a query gives, and checks that a table, a query or a script is as a change needs it."""

from collections.abc import Callable, Sequence

import sqlglot
from msgspec.structs import replace
from sqlglot import exp
from sqlglot.errors import SqlglotError

from reconciler.engines.base.database import Database, as_invalid_sql
from reconciler.engines.base.table_schema import (
    NamingRules,
    column_differences,
    match_columns,
    names_of,
    require_masked,
)
from reconciler.model.operations import EnsureTable, VerifyQuery, VerifyScript, VerifyTable, WorkFailed
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.sql.dialects.types import type_family

_ROW_CLAUSES = ("where", "having", "qualify")


def columns_for(database: Database, work: EnsureTable, *, exists: bool) -> tuple[ColumnSpec, ...]:
    """Return the columns that a table needs for today's query, and for any other value of its parameters."""
    table, columns = database.resolve(work.relation.table), work.columns
    if work.query is not None:
        columns = query_columns(database, work.query, table, exists)
    require_masked(work.masked_columns, names_of(columns))
    fractional = set[str]()
    for query in work.queries_with_fractions:
        can_bind = exists or not reads_target(database, query, table)
        # The database refuses a fraction where only a whole number will do, as in `round(x, ${digits})`.
        other = database.describe_if_valid(query if can_bind else without_target(database, query, table))
        fractional |= _retyped_numbers(database, columns, other or ())
    exact, primary = (set(map(database.fold, names)) for names in (work.exact_columns, work.relation.primary_key))

    def fitted(column: ColumnSpec) -> ColumnSpec:
        name = database.fold(column.name)
        if column.name in fractional:
            return replace(column, type=database.fraction_type)
        return database.as_key(column, name in primary) if name in exact else column

    return tuple(map(fitted, columns))


def _retyped_numbers(database: Database, columns: Sequence[ColumnSpec], other: Sequence[ColumnSpec]) -> set[str]:
    """Return the exact numeric columns that have another type in `other`. A float holds any fraction already."""
    return {
        column.name
        for column, retyped in zip(columns, other, strict=False)
        if column.type != retyped.type
        and type_family(column.type, database.dialect) == type_family(retyped.type, database.dialect) == "number"
        and not column.type.lower().startswith(("real", "float", "double"))
    }


def query_columns(database: Database, query: str, target: TableName, exists: bool) -> tuple[ColumnSpec, ...]:
    if exists or not reads_target(database, query, target):
        with as_invalid_sql():
            return database.describe(query)
    try:
        with as_invalid_sql():
            return database.describe(without_target(database, query, target))
    except WorkFailed as failure:
        advice = f"If the query takes columns from {target}, its own target, declare that as a Table."
        raise WorkFailed(failure.code, f"{failure.message}\n{advice}", failure.stage) from None


def without_target(database: Database, query: str, target: TableName) -> str:
    """Return a query with the same columns that does not read the target."""
    tree = _without(sqlglot.parse_one(query, database.dialect), lambda table: _names(database, table, target))
    return tree.sql(database.dialect)


def reads_target(database: Database, query: str, target: TableName) -> bool:
    if target.name.lower() not in query.lower():
        return False
    try:
        tree = sqlglot.parse_one(query, database.dialect)
    except SqlglotError:
        return False
    ctes = {cte.alias for cte in tree.find_all(exp.CTE)}
    tables = (table for table in tree.find_all(exp.Table) if table.db or table.name not in ctes)
    return any(_names(database, table, target) for table in tables)


def _names(database: Database, table: exp.Table, target: TableName) -> bool:
    schema = table.db or database.default_schema
    return (schema.lower(), table.name.lower()) == (target.schema.lower(), target.name.lower())


def _without(tree: exp.Expr, is_target: Callable[[exp.Table], bool]) -> exp.Expr:
    """Leave out the parts that read the target, which as a rule choose rows and give no columns."""
    gone: set[str] = set()

    def reads_target(node: exp.Expr) -> bool:
        return any(is_target(table) or (not table.db and table.name in gone) for table in node.find_all(exp.Table))

    def prune(query: exp.Expr) -> exp.Expr:
        for cte in list(query.ctes) if isinstance(query, exp.Query) else []:
            cte.set("this", prune(cte.this))
            if reads_target(cte):
                gone.add(cte.alias)
                cte.pop()
        if (ctes := query.args.get("with_")) and not ctes.expressions:
            ctes.pop()
        if isinstance(query, exp.SetOperation):
            left, right = prune(query.this), prune(query.expression)
            left, right = (right if reads_target(left) else left), (left if reads_target(right) else right)
            query.set("this", left.copy())
            query.set("expression", right.copy())
        elif isinstance(query, exp.Subquery):
            query.set("this", prune(query.this))
        elif isinstance(query, exp.Select):
            joins = query.args.get("joins") or []
            for source in filter(None, [query.args.get("from_"), *joins]):
                prune(source.this)
            query.set("joins", [join for join in joins if not reads_target(join)])
            for clause in _ROW_CLAUSES:
                query.set(clause, None)
        return query

    return prune(tree)


def verify_table(database: Database, work: VerifyTable) -> None:
    table = require_table(database, work.table)
    with as_invalid_sql(str(table)):
        actual = database.columns(table)
    if differences := column_differences(actual, work.columns, naming_rules_for(database, work.columns, actual)):
        message = f"{table} is not as declared: {'; '.join(differences)}. Correct the definition, or ask its owner."
        raise WorkFailed("table-differs", message, "conditions")


def verify_query(database: Database, work: VerifyQuery) -> None:
    with as_invalid_sql():
        given = names_of(database.describe(work.query))
        if work.into:
            table = require_table(database, work.into)
            columns = match_columns(given, names_of(database.columns(table)), database.fold, table)
            database.check_insert(table, columns, work.query)


def verify_own_reads(database: Database, query: str, table: TableName) -> None:
    """Check a query that reads its own target, which can be done only once the target exists."""
    if reads_target(database, query, table):
        verify_query(database, VerifyQuery(query, into=table))


def verify_script(database: Database, work: VerifyScript) -> None:
    with as_invalid_sql("the script"):
        database.parse(work.script)
    for table in work.reads:
        require_table(database, table)


def require_table(database: Database, name: TableName) -> TableName:
    """Return a table's resolved name, or fail if the database has no such table."""
    table = database.resolve(name)
    if not database.kind(table):
        message = f"The database has no table {table}. Create it, or correct the name."
        raise WorkFailed("missing-table", message, "conditions")
    return table


def naming_rules_for(database: Database, wanted: Sequence[ColumnSpec], actual: Sequence[ColumnSpec]) -> NamingRules:
    """Ask the database how it stores the wanted types, unless `actual` shows that already."""
    types = {column.type: column.type for column in actual}
    if unknown := sorted({column.type for column in wanted} - types.keys()):
        with as_invalid_sql("a column's type"):
            types.update(zip(unknown, database.stored_types(unknown), strict=True))
    return NamingRules(database.dialect, database.fold, types)
