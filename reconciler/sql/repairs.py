"""Puts back the columns that sqlglot takes for something else, so that lineage does not lose them."""

from sqlglot import exp

MAYBE_SCHEMA = "maybe_schema"  # set in a column's `meta`

_HOLD_NAMES = (exp.Column, exp.Table, exp.TableAlias, exp.ColumnDef, exp.DataType, exp.Star)
_NAME_ARGUMENTS = ("alias", "using")


def restore_receiver(call: exp.Dot, chains_calls: bool) -> None:
    """Restore `a + b` in `(a + b).abs()`, and `name` in `name.lower()`, which sqlglot parses as a schema."""
    receiver = call.this
    for name in list(receiver.find_all(exp.Identifier)):
        if not _starts_a_column(name):
            continue
        path: exp.Expr = name
        parts = [name.copy()]
        while (
            isinstance(path.parent, exp.Dot) and isinstance(path.parent.expression, exp.Identifier) and len(parts) < 4
        ):
            path = path.parent
            parts.append(path.expression.copy())
        is_called = isinstance(path.parent, exp.Dot) and isinstance(path.parent.expression, exp.Func)
        if chains_calls or not is_called:
            column = exp.Column(**dict(zip(("this", "table", "db", "catalog"), reversed(parts), strict=False)))
            column.meta[MAYBE_SCHEMA] = is_called
            path.replace(column)


def _starts_a_column(name: exp.Identifier) -> bool:
    parent, place = name.parent, name.arg_key
    if parent is None or isinstance(parent, _HOLD_NAMES) or place in _NAME_ARGUMENTS:
        return False
    if isinstance(parent, exp.Dot | exp.Collate) and place == "expression":
        return False
    if isinstance(parent, exp.PropertyEQ | exp.Anonymous | exp.Window) and place == "this":
        return False
    function = name.find_ancestor(exp.Lambda)
    while function is not None:
        if any(parameter.name.lower() == name.name.lower() for parameter in function.expressions):
            return False
        function = function.find_ancestor(exp.Lambda)
    return True
