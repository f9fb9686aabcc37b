"""Checks that the analysis has seen every table, column and `*` in the parser's tree.

The parser has more forms than the reducers know. A form that they pass over would lose its tables in silence, and
the masks on them too. So each reducer records the nodes that it handles, and a statement with any other is opaque.
"""

from sqlglot import exp

_TRACKED = (exp.Table, exp.Column, exp.Star)


class Coverage:
    """The nodes of one statement that the reducers have handled."""

    def __init__(self) -> None:
        self.handled: set[int] = set()  # by `id`

    def add(self, node: exp.Expr) -> None:
        self.handled.add(id(node))

    def add_all(self, node: exp.Expr) -> None:
        """Record everything under a node."""
        self.handled.update(map(id, node.find_all(*_TRACKED)))

    def add_labels(self, *nodes: exp.Expr) -> None:
        """Record names that move no data, such as those in a hint. A subquery among them still has to be handled."""
        for node in nodes:
            self.handled.update(map(id, node.walk(prune=lambda part: isinstance(part, exp.Query))))

    def first_missed(self, statement: exp.Expr) -> exp.Expr | None:
        handled = self.handled
        return next((node for node in statement.find_all(*_TRACKED) if id(node) not in handled and _counts(node)), None)


def _counts(node: exp.Expr) -> bool:
    """Whether a node must be handled. The parser also wraps a table function in a Table, and `t.*` in a Column."""
    if isinstance(node, exp.Table):
        return is_named(node)
    return not (isinstance(node, exp.Star) and isinstance(node.parent, exp.Column))


def is_named(table: exp.Table) -> bool:
    """Whether a Table node is a name, and not a function or a list of values."""
    last = table.this.expression if isinstance(table.this, exp.Dot) else table.this
    return isinstance(last, exp.Identifier)
