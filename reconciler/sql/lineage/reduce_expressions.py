"""A scalar expression of sqlglot's tree, reduced to a hash of its form and the references in it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec.structs import replace
from sqlglot import exp

from reconciler.sql import vocabulary
from reconciler.sql.dialects.rules import DialectRules
from reconciler.sql.lineage import ir
from reconciler.sql.lineage.completeness import Coverage

MAYBE_SCHEMA = "maybe_schema"  # set in a column's `meta`

_HOLD_NAMES = (exp.Column, exp.Table, exp.TableAlias, exp.ColumnDef, exp.DataType, exp.Star)
_NAME_ARGUMENTS = ("alias", "using")
_PICKERS = (exp.Like, exp.ILike, exp.Glob, exp.SimilarTo)
_QUERIES = (exp.Query, exp.Values)
_END_OF_AGGREGATE = object()
_ACCESSORS = {exp.Paren, exp.Dot, exp.Bracket, exp.StructExtract}
_MAY_REACH_OUTSIDE = {exp.Anonymous, exp.DynamicIdentifier, exp.Parameter, exp.SessionParameter, exp.PropertyEQ}
_CASE_FREE = (exp.Var, exp.Anonymous, exp.AnonymousAggFunc, exp.Window, exp.WindowSpec)


def restore_receiver(call: exp.Dot, chains_calls: bool) -> None:
    """Restore `a + b` in `(a + b).abs()`, and `name` in `name.lower()`, which sqlglot parses as a schema."""
    receiver = call.this
    for name in list(receiver.find_all(exp.Identifier)):
        if not _starts_a_column(name):
            continue
        path: exp.Expr = name
        parts: list[exp.Expr] = [name]
        while (
            isinstance(path.parent, exp.Dot) and isinstance(path.parent.expression, exp.Identifier) and len(parts) < 4
        ):
            path = path.parent
            parts.append(path.expression)
        is_called = isinstance(path.parent, exp.Dot) and isinstance(path.parent.expression, exp.Func)
        if chains_calls or not is_called:
            column = _column_of(parts)
            column.meta[MAYBE_SCHEMA] = is_called
            path.replace(column)


def _column_of(parts: Sequence[exp.Expr]) -> exp.Column:
    copies = (part.copy() for part in reversed(parts))
    return exp.Column(**dict(zip(("this", "table", "db", "catalog"), copies, strict=False)))


def _starts_a_column(name: exp.Identifier) -> bool:
    parent, place = name.parent, name.arg_key
    if parent is None or isinstance(parent, _HOLD_NAMES) or place in _NAME_ARGUMENTS:
        return False
    if isinstance(parent, exp.Dot | exp.Collate) and place == "expression":
        return False
    if isinstance(parent, exp.PropertyEQ | exp.Anonymous | exp.Window) and place == "this":
        return isinstance(parent, exp.PropertyEQ) and isinstance(parent.parent and parent.parent.parent, exp.ToMap)
    function = name.find_ancestor(exp.Lambda)
    while function is not None:
        if any(parameter.name.lower() == name.name.lower() for parameter in function.expressions):
            return False
        function = function.find_ancestor(exp.Lambda)
    return True


def _is_unpacked(columns: exp.Expr) -> bool:
    """Whether COLUMNS() gives a list of arguments, as in `*columns(*)` and `unpack(columns(*))`."""
    call = columns.find_ancestor(exp.Anonymous, exp.Select)
    while isinstance(call, exp.Anonymous) and call.name.lower() != "unpack":
        call = call.find_ancestor(exp.Anonymous, exp.Select)
    return bool(columns.args.get("unpack")) or isinstance(call, exp.Anonymous)


class _Walk:
    """What one walk over an expression has met so far."""

    def __init__(self) -> None:
        self.form: list[str] = []
        self.holes: list[ir.Hole] = []
        self.places: dict[int, int] = {}  # the id of a node, and the index of its hole
        self.aggregates = False
        self.multiplies = False
        self.aggregate_depth = 0  # how many aggregates we are in
        self.locals: list[str] = []  # variables of the lambdas and comprehensions that we are in


class ExpressionReducer:
    def __init__(self, rules: DialectRules, reduce_query: Callable[[exp.Expr], ir.Query]) -> None:
        self.rules = rules
        self.reduce_query = reduce_query
        self.windows: dict[str, exp.Expr] = {}  # the WINDOW clause of the query being reduced
        self.grouped: dict[str, exp.Expr] = {}  # the calls in its GROUP BY that give a column, by that column's name
        self.variables: set[str] = set()  # those that the script has declared so far
        self.aliases: set[str] = set()  # all in the statement, where the dialect lets any part of it use them
        self.loose_aliases: set[str] = set()  # those of them that no select list gives
        self.dotted_parameters: set[str] = set()  # each parameter `x` of a lambda that has `x.f` in its body
        self.coverage = Coverage()
        self.saw_star = False
        self.mixes_columns = False  # as in SqlOutline
        self.sets_config = False  # the statement may change a setting from inside an expression
        self.hidden = ""  # in words, a part of the SQL that may read tables which it does not name

    def name(self, node: exp.Expr) -> str:
        if type(node) is exp.Identifier:
            return self.rules.fold_column(node.this, node.quoted)
        if isinstance(node, exp.Column | exp.ColumnDef):
            self.coverage.add(node)
            node = node.this
        return self.rules.fold_column(node.name, isinstance(node, exp.Literal) or bool(node.args.get("quoted")))

    def names(self, nodes: Iterable[exp.Expr]) -> tuple[str, ...]:
        return tuple(map(self.name, nodes))

    def form(self, *nodes: exp.Expr) -> str:
        """Return a hash of syntax that is not looked into."""
        return ir.sql_hash(*(node.sql(self.rules.parser, comments=False, normalize=True) for node in nodes))

    def items(self, node: exp.Expr) -> list[ir.Item]:
        if isinstance(node, exp.Alias):
            value = self._projected(node.this)
            recursive = isinstance(node.this, exp.Explode | exp.Unnest) and len(list(node.this.iter_expressions())) > 1
            return [ir.Item(value, self.name(node.args["alias"]), is_alias=True, spreads=recursive)]
        if isinstance(node, exp.Aliases):  # Spark's `explode(pairs) as (key, value)`
            value = self.reduce(node.this)
            return [
                ir.Item(replace(value, form=ir.sql_hash(value.form, str(index))), name, is_alias=True)
                for index, name in enumerate(self.names(node.expressions))
            ]
        value, named = self._projected(node), vocabulary.implied_name(node, self.rules)
        spreads = value.multiplies or (isinstance(node, exp.Dot) and node.is_star)
        return [ir.Item(value, self.name(named) if isinstance(named, exp.Expr) else named, spreads=spreads)]

    def _projected(self, node: exp.Expr) -> ir.Expr:
        value, loose = self.reduce(node), self.loose_aliases
        for name, call in self.grouped.items():
            if any(type(hole) is ir.Ref and hole.parts[0] == name for hole in value.holes):
                value = self.together([node, call])
        is_hidden = loose and any(type(hole) is ir.Ref and hole.parts[0] in loose for hole in value.holes)
        return replace(value, type=ir.NO_TYPE) if is_hidden else value

    def reduce(self, node: exp.Expr) -> ir.Expr:
        while type(node) is exp.Paren:
            node = node.this
        if type(node) is exp.Column and type(node.this) is exp.Identifier and not self.variables:
            return ir.Expr("", (self._ref(node),))
        if isinstance(node, _PICKERS) and node.this.is_star:
            return ir.Expr("", (replace(self._star(node.this), unknown_pick=self.form(node)),))
        return self.together([node])

    def optional(self, clause: exp.Expr | None) -> ir.Expr | None:
        """Reduce the condition of a WHERE, HAVING or QUALIFY, if there is one."""
        return self.reduce(clause.this) if clause else None

    def together(self, nodes: Iterable[exp.Expr]) -> ir.Expr:
        walk = _Walk()
        roots = list(nodes)
        self._walk(roots[::-1], walk)
        if walk.form == ["?"]:
            return ir.Expr("", tuple(walk.holes))
        type = vocabulary.type_term(roots[0], walk.places, self.rules) if len(roots) == 1 else None
        return ir.Expr(ir.sql_hash(*walk.form), tuple(walk.holes), type, walk.aggregates, walk.multiplies)

    def _walk(self, stack: list[Any], walk: _Walk) -> None:
        # No recursion: a chain of a thousand ORs is a tree a thousand deep.
        form = walk.form
        while stack:
            node = stack.pop()
            kind = type(node)
            if kind is str:
                form.append(node)
            elif node is _END_OF_AGGREGATE:
                walk.aggregate_depth -= 1
            elif kind is exp.Literal:
                form.append(repr(node.this) if node.is_string else str(node.this).lower())
            elif kind is exp.Identifier:
                form.append(self.name(node))
            elif kind is exp.Paren:
                stack.append(node.this)
            elif not isinstance(node, exp.Expr):
                form.append(str(node))
            elif type(node) is exp.Column and type(node.this) is exp.Literal and node.table:  # as in `pair.1`
                self.coverage.add(node)
                stack += [node.this, "element", _column_of(node.parts[:-1])]
            elif (hole := self._hole(node, walk)) is not None:
                form.append("?")
                walk.places[id(node)] = len(walk.holes)
                walk.holes.append(hole)
            elif kind is exp.Lambda:
                self._lambda(node, walk)
            elif kind is exp.Comprehension:
                self._comprehension(node, walk)
            else:
                self._note(node, walk)
                if vocabulary.is_aggregate(node):
                    walk.aggregates = True
                    walk.aggregate_depth += 1
                    stack.append(_END_OF_AGGREGATE)
                form.append(node.key)
                stack.append(")")
                for key, value in self._arguments(node):
                    if type(value) is list:
                        stack += value[::-1]
                    else:
                        stack.append(value.lower() if type(value) is str and kind in _CASE_FREE else value)
                    stack.append(key)

    def _arguments(self, node: exp.Expr) -> list[tuple[str, Any]]:
        arguments = node.args
        if type(node) is exp.Window:
            # A named window is spelled out, so that its name does not count and its definition does.
            arguments, seen = dict(arguments), set()
            while (base := arguments.pop("alias", None)) and (name := self.name(base)) not in seen:
                seen.add(name)
                inherited = self.windows[name].args if name in self.windows else {}
                arguments = {**inherited, **{key: value for key, value in arguments.items() if value}}
        return sorted([pair for pair in arguments.items() if pair[1]], reverse=True)

    def _hole(self, node: exp.Expr, walk: _Walk) -> ir.Hole | None:
        if type(node) is exp.Column:
            if type(node.this) is exp.Star:
                return self._star(node)
            if type(node.this) is not exp.Identifier:
                self.coverage.add(node)
                return self._position(node.this)
            ref = self._ref(node, walk.aggregate_depth > 0)
            if ref.parts[0] in self.variables:
                walk.form.append("variable")
                walk.holes.append(ir.Variable())
            if ref.parts[0] not in walk.locals:
                return ref
            self.dotted_parameters.update(ref.parts[:1] if len(ref.parts) > 1 else ())
            return None
        if type(node) is exp.Star:
            self.coverage.add(node)
            return None if type(node.parent) in (exp.Count, exp.Dot) else self._star(node)
        if type(node) is exp.Columns:
            return self._columns(node)
        if isinstance(node, _QUERIES):
            return ir.Nested(self.reduce_query(node), type(node.parent) is exp.Exists)
        if type(node) is exp.Table and type(node.this) is exp.Identifier:  # a function's TABLE argument
            return ir.Nested(self.reduce_query(node))
        return self._position(node)

    def note_dynamic(self, node: exp.Expr) -> None:
        """Record a function that takes a table's name, or a query, as text."""
        self.hidden = self.hidden or f"what {node.name if type(node) is exp.Anonymous else 'identifier'}() reads"

    def _position(self, node: exp.Expr) -> ir.Position | None:
        positional = type(node) is exp.PositionalColumn or (
            type(node) is exp.Parameter and self.rules.has_dollar_positions
        )
        return ir.Position(int(node.name)) if positional and node.name.isdecimal() else None

    def _ref(self, node: exp.Column, aggregated: bool = False) -> ir.Ref:
        self.coverage.handled.add(id(node))
        parent = type(node.parent)
        certain = not (parent is exp.Dot and node.meta.get(MAYBE_SCHEMA))
        path = self._path(node) if parent in _ACCESSORS else ()
        if table := node.args.get("table"):
            is_short = type(table) is exp.Identifier and not node.args.get("db")
            parts = (self.name(table), self.name(node.this)) if is_short else self.names(node.parts)
            certain = certain and parts[0] not in self.variables and not vocabulary.is_label(node)
            return ir.Ref(parts, certain, False, False, path, self._may_be_alias(parts[0], node))
        name = self.name(node.this)
        certain = certain and name not in self.variables and not vocabulary.may_be_keyword(node, self.rules)
        number = self.rules.whole_rows and vocabulary.is_number(node)
        return ir.Ref((name,), certain, number, aggregated, path, self._may_be_alias(name, node))

    def _may_be_alias(self, name: str, node: exp.Column) -> bool:
        """Whether a name may be a table's, as `b` may in ClickHouse's `a IN b`."""
        return self.rules.aliases_everywhere and (name in self.aliases or node.arg_key == "field")

    def _path(self, node: exp.Expr) -> tuple[str | None, ...]:
        """Return the fields and elements that the expressions around a column take of it."""
        path: list[str | None] = []
        while (parent := node.parent) is not None and type(parent) in _ACCESSORS and node.arg_key == "this":
            node = parent
            if type(node) is exp.Paren:
                continue
            key = node.expressions[0] if len(node.expressions) == 1 else node.expression
            if key is not None and (key.is_string or type(key) is exp.Identifier):
                path.append(self.name(key))
            elif key is not None and type(node) is exp.Bracket and key.is_int:
                path.append(None)
            else:
                break
        return tuple(path)

    def _note(self, node: exp.Expr, walk: _Walk) -> None:
        """Record what a node does to rows, and any column that sqlglot took for something else."""
        if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Func):
            restore_receiver(node, chains_calls=self.rules.chains_calls)
        elif isinstance(node, exp.Dot) and walk.locals and type(node.this) is type(node.expression) is exp.Identifier:
            self.dotted_parameters.add(self.name(node.this))
        elif type(node) in _MAY_REACH_OUTSIDE:
            walk.multiplies = walk.multiplies or vocabulary.multiplies_rows(node)
            self._note_outside(node, walk)
        elif isinstance(node, exp.Func):
            walk.multiplies = walk.multiplies or vocabulary.multiplies_rows(node)
            unit = node.args.get("unit")
            if (
                isinstance(unit, exp.Var)
                and not self.rules.bare_date_parts
                and unit.name.lower() not in vocabulary.DATE_PARTS
            ):
                walk.holes.append(ir.Ref((self.name(unit),), False))

    def _note_outside(self, node: exp.Expr, walk: _Walk) -> None:
        """Record a value that comes from, or goes to, something other than the query's sources and result."""
        if is_dynamic := vocabulary.is_dynamic(node, self.rules):
            self.note_dynamic(node)
        if is_dynamic or vocabulary.sets_variable(node):
            self.sets_config |= not is_dynamic
            walk.holes.append(ir.Nested(ir.Unsupported(node.key)))
        elif lookup := vocabulary.lookup_query(node, self.rules):
            walk.holes.append(ir.Nested(self.reduce_query(lookup)))
        elif vocabulary.reads_variable(node):
            walk.holes.append(ir.Variable())
        elif self.rules.has_duplicate_key_update and type(node) is exp.Anonymous and node.name.lower() == "values":
            walk.holes += [ir.Ref(("excluded", self.name(column)), False) for column in node.expressions]

    def _lambda(self, node: exp.Expr, walk: _Walk) -> None:
        parameters, outer = self.names(node.expressions), walk.locals
        if not node.args.get("colon"):
            # `f(doc -> 'key')` reads as a lambda. A real one uses its parameter, in a function that takes one.
            is_json = self.rules.has_json_arrow and len(parameters) == 1 and not vocabulary.takes_a_lambda(node.parent)
            mentioned = set(() if is_json else self.names(node.this.find_all(exp.Identifier)))
            walk.holes += [ir.Ref((name,), False) for name in parameters if name not in mentioned]
        walk.locals = [*outer, *parameters]
        self._walk([")", node.this, *parameters, "lambda"], walk)
        walk.locals = outer

    def _comprehension(self, node: exp.Expr, walk: _Walk) -> None:
        self._walk([node.args["iterator"], "for"], walk)
        outer = walk.locals
        walk.locals = [*outer, *self.names(filter(None, (node.expression, node.args.get("position"))))]
        self._walk([")", node.args.get("condition"), node.this], walk)
        walk.locals = outer

    def _star(self, node: exp.Expr) -> ir.Star:
        self.saw_star = True
        self.coverage.add(node)
        qualifier: tuple[str, ...] = ()
        if isinstance(node, exp.Column):
            qualifier, node = self.names(node.parts[:-1]), node.this
        like = node.args.get("ilike")
        return ir.Star(
            qualifier,
            tuple(self._listed(name) for name in node.args.get("except_") or ()),
            tuple((self.name(new.args["alias"]), self.reduce(new.this)) for new in node.args.get("replace") or ()),
            tuple((self._listed(new.this), self.name(new.args["alias"])) for new in node.args.get("rename") or ()),
            unknown_pick=self.form(like) if like else "",
        )

    def _listed(self, node: exp.Expr) -> ir.Ref:
        self.coverage.add(node)
        return ir.Ref(self.names(node.parts if isinstance(node, exp.Column) else [node]))

    def _columns(self, node: exp.Expr) -> ir.Star:
        self.saw_star = True
        picker = node.this
        if isinstance(picker, exp.Star | exp.Column) and picker.is_star:
            star = self._star(picker)
        elif picker.is_string and vocabulary.is_simple_pattern(picker.name):
            star = ir.Star(pattern=picker.name)
        elif isinstance(picker, exp.Array) and all(name.is_string for name in picker.expressions):
            star = ir.Star(only=self.names(picker.expressions))
        else:
            self.coverage.add_labels(picker)
            star = ir.Star(unknown_pick=self.form(picker))
        return replace(star, repeats=not _is_unpacked(node))
