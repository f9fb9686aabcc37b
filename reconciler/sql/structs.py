"""The fields of a struct type, so that a query that reads one which is gone is reported."""

from functools import cache

from sqlglot import exp

from reconciler.sql.dialects.rules import rules_of
from reconciler.sql.parsing import UnreadableSql, parse_fragment
from reconciler.sql.vocabulary import declared_type


@cache
def struct_fields(type: str | None, dialect: str) -> dict[str, str | None] | None:
    """Return each field's folded name and type. It is None for any type but a struct whose fields all have names."""
    if not type or not type.startswith(("STRUCT", "ROW")):
        return None
    rules = rules_of(dialect)
    try:
        tree = parse_fragment(type, rules, exp.DataType)
    except UnreadableSql:
        return None
    fields = tree.expressions
    if tree.this is not exp.DataType.Type.STRUCT or not fields or not all(isinstance(f, exp.ColumnDef) for f in fields):
        return None
    return {rules.fold_column(f.name, bool(f.this.quoted)): declared_type(f.args.get("kind"), rules) for f in fields}
