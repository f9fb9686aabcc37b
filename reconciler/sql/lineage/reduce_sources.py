"""The FROM clause of sqlglot's tree, reduced; and the one place that tells a table from a CTE, a file or a function."""

import re
from collections.abc import Iterable

from msgspec.structs import replace
from sqlglot import exp

from reconciler.model.tables import TableName
from reconciler.sql.dialects import TEMPORARY_SCHEMAS
from reconciler.sql.dialects.rules import DialectRules
from reconciler.sql.lineage import ir
from reconciler.sql.lineage.completeness import is_named
from reconciler.sql.lineage.reduce_expressions import ExpressionReducer
from reconciler.sql.names import table_of_parts

FILE_NAME = re.compile(r"://|\.(csv|tsv|parquet|json|jsonl|ndjson|xlsx)(\.gz|\.zst)?$", re.IGNORECASE)
_SAMPLES = ("sample", "version", "when", "changes", "partition")
_SCALAR_ARRAYS = (exp.GenerateSeries, exp.GenerateDateArray, exp.GenerateTimestampArray, exp.Split, exp.StringToArray)


class SourceReducer:
    def __init__(self, expressions: ExpressionReducer, default_schema: str) -> None:
        self.expressions = expressions
        self.rules = expressions.rules
        self.coverage = expressions.coverage
        self.default_schema = default_schema
        self.ctes: dict[str, int] = {}  # those in sight
        self.used_ctes: set[int] = set()
        self.temporary: set[str] = set()  # the script's temporary tables that exist at this point
        self.created: set[TableName] = set()  # and its lasting ones
        self.unqualified: set[TableName] = set()  # those that it names with no schema
        self.reads: set[TableName] = set()
        self.writes: set[TableName] = set()

    def table_name(self, node: exp.Expr, temporary: bool = False) -> TableName:
        """Return the name of a table that the statement uses."""
        self.coverage.add(node)
        table = self.name_of(node, temporary)
        if not node.args.get("db") and not is_temporary(table):
            self.unqualified.add(table)
        return table

    def name_of(self, node: exp.Expr, temporary: bool = False) -> TableName:
        """Return a table's name. A temporary table has no schema, and hides a permanent table of its name."""
        parts = node.parts if isinstance(node, exp.Table) else [node]
        names = [self.rules.fold_table(part.name, bool(part.args.get("quoted"))) for part in parts]
        reaches_temporary = len(names) == 1 or names[-2].lower() in (*TEMPORARY_SCHEMAS, "_session", "global_temp")
        if temporary or (reaches_temporary and names[-1] in self.temporary):
            return temporary_table(names[-1])
        return table_of_parts(names, self.default_schema)

    def target(self, node: exp.Expr, temporary: bool = False) -> TableName:
        table = self.table_name(node.this if isinstance(node, exp.Schema) else node, temporary)
        if not is_temporary(table):
            self.writes.add(table)
        return table

    def named(self, node: exp.Table) -> ir.Table | ir.CteRef | ir.Function:
        self.coverage.add(node)
        if not node.args.get("db") or (self.rules.has_recurring and node.db.lower() == "recurring"):
            number = self.ctes.get(self.expressions.name(node.this))
            if number is not None:
                self.used_ctes.add(number)
                return ir.CteRef(number)
            if self.rules.reads_files and FILE_NAME.search(node.name):
                return ir.Function(ir.Expr(ir.sql_hash(node.name)))
            if self.rules.has_dual and node.name.lower() == "dual":
                return ir.Function(ir.Expr("dual"), more="no")
        elif self.rules.has_array_paths and _starts_with_an_outer_alias(node):
            self.expressions.mixes_columns = True
        table = self.table_name(node)
        if table.name.lower() in self.rules.statistics_tables:
            self.expressions.hidden = self.expressions.hidden or f"the values of other tables that {table.name} shows"
        if not is_temporary(table) and table not in self.created:
            self.reads.add(table)
        return ir.Table(table)

    def joins(self, first: exp.Expr, rest: Iterable[exp.Expr] = ()) -> tuple[ir.JoinClause, ...]:
        joins = [ir.JoinClause(self.source(first))]
        for join in (*(first.args.get("joins") or ()), *rest):
            args = join.args
            if args.get("kind") == "ARRAY":
                kind = f"{join.text('side').upper()} array"
                joins += [ir.JoinClause(self._array(each), kind) for each in (join.this, *join.expressions)]
                continue
            source = self.joined(join.this)
            conditions = [args[key] for key in ("on", "match_condition") if args.get(key)]
            words = [args[key].lower() for key in ("method", "side", "kind") if args.get(key)]
            using = self.expressions.names(args.get("using") or ())
            kind = " ".join(word for word in words if word not in ("inner", "outer"))
            on = self.expressions.together(conditions) if conditions else None
            joins.append(ir.JoinClause(source, kind or ("inner" if words or on or using else ","), on, using))
            for pivot in args.get("pivots") or ():  # it takes all that was joined since the last comma
                start = max(index for index, each in enumerate(joins) if each.kind == ",")
                joins[start:] = [ir.JoinClause(self.pivot(ir.FromItem(ir.Joins(tuple(joins[start:]))), pivot))]
        return (*joins, *(ir.JoinClause(self.source(view), "cross") for view in first.args.get("laterals") or ()))

    def joined(self, node: exp.Expr) -> ir.FromItem:
        """Reduce a source with the joins that the parser has hung on it."""
        joins = self.joins(node)
        return joins[0].source if len(joins) == 1 else ir.FromItem(ir.Joins(joins))

    def _array(self, node: exp.Expr) -> ir.FromItem:
        """Reduce one array of ClickHouse's ARRAY JOIN. Without an alias, its elements take the array's name."""
        [item] = self.expressions.items(node)
        return ir.FromItem(ir.Function(item.value, (item.name,) if item.name else (), "no", shadows=True))

    def source(self, node: exp.Expr) -> ir.FromItem:
        if isinstance(node, exp.Final):
            return replace(self.source(node.this), sample="final")
        if isinstance(node, exp.TableAlias):  # by which the parser reads the result of a pipe's `|> AS name`
            return self.source(exp.Table(this=node.this.copy()))
        alias = node.args.get("alias")
        name = self.expressions.name(alias.this) if alias and alias.this else None
        columns = self.expressions.names(alias.columns) if isinstance(alias, exp.TableAlias) else ()
        inner = node.this
        if isinstance(node, exp.Table) and columns and not name and node.name.lower() in self.rules.reads_by_text:
            self.coverage.add(node)  # the parser takes `dictionary('d')` for a table with a list of columns
            source = self._function(exp.Table(this=exp.Anonymous(this=node.name)), None, ())
        elif isinstance(node, exp.Table) and is_named(node):
            last = inner.expression if isinstance(inner, exp.Dot) else inner
            source = ir.FromItem(self.named(node), name or self.expressions.name(last), columns)
        elif isinstance(node, exp.Subquery) and (inner.args.get("alias") or holds_sources(inner)):
            source = ir.FromItem(ir.Joins(self.joins(inner)), name, columns)
        elif isinstance(node, exp.Subquery | exp.Lateral | exp.Table) and isinstance(
            inner, exp.Query | exp.Values | exp.Pivot
        ):
            name = name or self.rules.subquery_name
            lateral = not isinstance(node, exp.Subquery) or self.rules.implicit_lateral
            source = ir.FromItem(ir.Derived(self.expressions.reduce_query(inner), lateral), name, columns)
        elif isinstance(node, exp.Values | exp.Subquery):
            query = self.expressions.reduce_query(node if isinstance(node, exp.Values) else inner)
            source = ir.FromItem(ir.Derived(query, True), name, columns)
        else:
            source = self._function(node, name, columns)
        samples = [node.args[key] for key in _SAMPLES if node.args.get(key)]
        self.coverage.add_labels(*samples, *node.args.get("hints") or (), *filter(None, [node.args.get("indexed")]))
        if samples or node.args.get("only"):
            source = replace(source, sample=self.expressions.form(*samples))
        for pivot in node.args.get("pivots") or ():
            source = self.pivot(source, pivot)
        return source

    def pivot(self, source: ir.FromItem, node: exp.Expr) -> ir.FromItem:
        args = node.args
        fields = args.get("fields") or []
        if not fields:  # DuckDB's PIVOT and UNPIVOT statements
            reading = [*node.expressions, *(args.get("using") or ())]
        elif args.get("unpivot"):
            reading = [column for field in fields for column in field.expressions]
        else:
            reading = [*node.expressions, *(field.this for field in fields)]
        choices = [part for field in fields for part in field.iter_expressions() if isinstance(part, exp.Query)]
        whole = [part for part in node.iter_expressions() if part.arg_key not in ("this", "alias", "with_")]
        self.coverage.add_labels(*whole)  # the rest names the new columns
        logic = self.expressions.together([*reading, *choices, *filter(None, [args.get("group")])])
        logic = replace(logic, form=ir.sql_hash(str(args.get("include_nulls")), *map(self.expressions.form, whole)))
        body = self._unpivot(ir.Pivot(source, logic), node, reading) if args.get("unpivot") else ir.Pivot(source, logic)
        if not (alias := args.get("alias")):
            return ir.FromItem(body, source.alias)
        return ir.FromItem(body, self.expressions.name(alias.this), self.expressions.names(alias.columns))

    def _unpivot(self, pivot: ir.Pivot, node: exp.Expr, listed: list[exp.Expr]) -> ir.Pivot | ir.Unpivot:
        """Reduce an UNPIVOT. Its columns are known, unlike those of a pivot, unless it has several FOR clauses."""
        fields, into = node.args.get("fields") or [], node.args.get("into")
        if len(fields) > 1:
            return pivot
        new = [fields[0].this, *node.expressions] if fields else [into.this, *into.expressions] if into else []
        name, *values = self.expressions.names(part for each in new for part in _members(each)) or ("name", "value")
        groups = tuple(
            tuple(
                ir.Expr("", (ir.Ref((self.expressions.name(part),)),))
                if part.is_string
                else self.expressions.reduce(part)
                for part in _members(each.this if isinstance(each, exp.Alias) else each)
            )
            for each in listed
        )
        return ir.Unpivot(
            pivot.source, pivot.logic, groups, name, tuple(values), bool(node.args.get("value_columns_first"))
        )

    def _function(self, node: exp.Expr, alias: str | None, columns: tuple[str, ...]) -> ir.FromItem:
        call = node.this if isinstance(node, exp.Table | exp.Lateral | exp.TableFromRows) and node.this else node
        if call is node and not isinstance(node, exp.Unnest):
            value = self.expressions.together(part for part in node.iter_expressions() if part.arg_key != "alias")
            if not (value.holes or isinstance(node, exp.Table | exp.Func)):  # a form that may name a table in any way
                return ir.FromItem(ir.Derived(ir.Unsupported(self.expressions.form(node))), alias)
            return ir.FromItem(ir.Function(value, columns), alias)
        if call is not node and isinstance(call, exp.Unnest) and call.args.get("alias"):
            return self.source(call)
        if isinstance(call, exp.Literal | exp.Parameter | exp.Placeholder) and isinstance(node, exp.TableFromRows):
            self.expressions.note_dynamic(call)
            return ir.FromItem(ir.Derived(ir.Unsupported(self.expressions.form(call))), alias)
        arguments = call.expressions if isinstance(call, exp.Unnest) else [call]
        value = self.expressions.together(arguments)
        counter = call.args.get("offset") or node.args.get("ordinality")
        width = len(arguments) + bool(counter)
        if isinstance(counter, exp.Expr):
            columns = (*columns, self.expressions.name(counter))
        elif not columns and alias and self.rules.alias_names_column:
            columns = (alias,) if isinstance(call, exp.Unnest | exp.GenerateSeries) else ()
        elif not columns and isinstance(call, exp.GenerateSeries) and self.rules.names_series_column:
            columns = ("range" if call.args.get("is_end_exclusive") else "generate_series",)
        known = isinstance(call, exp.Unnest | exp.GenerateSeries | exp.Explode) or bool(node.args.get("view"))
        unnests = isinstance(call, exp.Unnest) and len(arguments) == 1 and self.rules.unnest_gives_elements
        # In BigQuery the alias names the element, and such a name wins over a column's.
        function = ir.Function(value, columns, "maybe", unnests, unnests and self.rules.unnest_alias_hides_columns)
        if not known or len(columns) < width:
            return ir.FromItem(replace(function, unnests=False), alias)
        spreads_structs = isinstance(call, exp.Unnest) and self.rules.unnest_spreads_structs
        if spreads_structs and not all(map(_is_scalar_array, arguments)):
            return ir.FromItem(replace(function, more="if-structs"), alias)
        return ir.FromItem(replace(function, more="no"), alias)


def holds_sources(node: exp.Expr) -> bool:
    """Whether it is part of a FROM clause, in any number of brackets. The parser gives a query the same brackets."""
    while isinstance(node, exp.Subquery):
        if any(node.args.get(key) for key in ("joins", "laterals", "pivots")):
            return True
        node = node.this
        if isinstance(node, exp.Subquery) and node.args.get("alias"):
            return True
    return isinstance(node, exp.Table | exp.TableFromRows | exp.Unnest | exp.Lateral)


def names_a_cte(table: exp.Table, rules: DialectRules) -> bool:
    """Whether a name with no schema is that of a CTE which is in sight at its place in the tree."""
    name = rules.fold_column(table.name, bool(table.this.quoted))
    node: exp.Expr = table
    after_an_anchor = False  # in the second half of a UNION, where a recursive CTE sees itself
    while parent := node.parent:
        after_an_anchor |= isinstance(parent, exp.SetOperation) and node.arg_key == "expression"
        clause = parent.args.get("with_")
        if isinstance(parent, exp.With):
            sees_itself = after_an_anchor and (parent.recursive or rules.implicit_recursion)
            ctes = parent.expressions[: (node.index or 0) + bool(sees_itself)]
        else:
            ctes = clause.expressions if clause and clause is not node else []
        aliases = (cte.args["alias"].this for cte in ctes)
        if any(rules.fold_column(alias.name, bool(alias.args.get("quoted"))) == name for alias in aliases):
            return True
        node = parent
    return False


def _starts_with_an_outer_alias(table: exp.Table) -> bool:
    """Whether the first part of a subquery's source is the name of a source in a query around it."""
    first, select = table.parts[0].name.lower(), table.parent_select
    while select and not isinstance(select.parent, exp.CTE) and (select := select.parent_select):
        clauses = filter(None, (select.args.get("from_"), *(select.args.get("joins") or ())))
        if any(clause.this.alias_or_name.lower() == first for clause in clauses):
            return True
    return False


def _members(node: exp.Expr) -> list[exp.Expr]:
    return node.expressions if isinstance(node, exp.Tuple) else [node.unnest()]


def _is_scalar_array(node: exp.Expr) -> bool:
    literals = isinstance(node, exp.Array) and all(isinstance(item, exp.Literal) for item in node.expressions)
    return literals or isinstance(node, _SCALAR_ARRAYS)


def temporary_table(name: str) -> TableName:
    return TableName("", name, "\0")  # no SQL can spell this catalog


def is_temporary(table: TableName) -> bool:
    return table.catalog == "\0"
