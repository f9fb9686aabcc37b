"""The statements of a script, reduced in order, while keeping track of what it creates and writes."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace
from sqlglot import exp

from reconciler.model.tables import TableName
from reconciler.sql.dialects import TEMPORARY_SCHEMAS
from reconciler.sql.dialects.rules import DialectRules
from reconciler.sql.lineage import ir
from reconciler.sql.lineage.ir import Branch, Expr, FromItem, Insert, JoinClause, Joins, Modify, SelectQuery, Table
from reconciler.sql.lineage.reduce_queries import QueryReducer
from reconciler.sql.lineage.reduce_sources import is_temporary
from reconciler.sql.lineage.token_scan import guess_tables, tokens_of_code
from reconciler.sql.parsing import UnreadableSql, parse, tokenize
from reconciler.sql.vocabulary import declared_type, is_dynamic

QUERIES = (exp.Query, exp.Values, exp.Pivot)
_HARMLESS = (exp.Transaction, exp.Commit, exp.Analyze, exp.Comment, exp.Grant, exp.Revoke)
_CHANGES = (exp.Insert, exp.Update, exp.Delete, exp.Merge)
_TEXTS = (exp.Heredoc, exp.Literal, exp.RawString)
_RELATIONS = ("TABLE", "VIEW")


class ChangeReducer:
    def __init__(self, queries: QueryReducer) -> None:
        self.queries = queries
        self.expressions = queries.expressions
        self.sources = queries.sources

    def modify(self, node: exp.Expr) -> Modify | None:
        """Reduce a statement that changes rows. None means that its meaning is not modelled."""
        if isinstance(node, exp.Insert):
            return self._insert(node)
        args = node.args
        if isinstance(node, exp.Delete) and args.get("tables") and not node.this:  # BigQuery needs no FROM
            first = args["tables"][0]
        elif args.get("tables") or node.this.args.get("joins") or isinstance(node.this, exp.Subquery):
            return self._modify_joined(node)
        else:
            first = node.this
        table, alias = self.sources.target(first), self._alias(first)
        joins = [JoinClause(FromItem(Table(table), alias))]
        if isinstance(node, exp.Merge):
            on = self.expressions.reduce(args["on"]) if args.get("on") else None
            using = self.expressions.names(args.get("using_cond") or ())
            joins.append(JoinClause(self.sources.joined(args["using"]), "full", on, using))
            return Modify(table, alias, joins=tuple(joins), branches=tuple(map(self._when, args["whens"].expressions)))
        for other in [args["from_"].this] if args.get("from_") else args.get("using") or ():
            joins += self.sources.joins(other)
        return Modify(table, alias, joins=tuple(joins), branches=(self._branch(node),))

    def _modify_joined(self, node: exp.Expr) -> Modify | None:
        """Reduce MySQL's UPDATE or DELETE over a join, which name their targets by alias."""
        first = (node.args.get("using") or [node.this])[0]
        joins = self.sources.joins(first)
        tables = dict(_tables_in(joins))
        if isinstance(node, exp.Delete):
            listed = node.args.get("tables") or [node.this]
            self.expressions.coverage.handled.update(map(id, listed))
            named = [table.this for table in listed]
        else:
            named = [pair.this.args.get("table") for pair in node.expressions]
        aliases = {self.expressions.name(name) if name else None for name in named}
        if None in aliases:
            aliases = set(tables)
        self.sources.writes |= {
            tables[alias] for alias in aliases if alias in tables and not is_temporary(tables[alias])
        }
        alias = aliases.pop() if len(aliases) == 1 else None
        return Modify(tables[alias], alias, joins=joins, branches=(self._branch(node),)) if alias in tables else None

    def _alias(self, node: exp.Expr) -> str:
        alias = node.args.get("alias")
        return self.expressions.name(alias.this if alias else node.this)

    def _branch(self, node: exp.Expr) -> Branch:
        conditions = [node.args[key] for key in ("where", "order", "limit") if node.args.get(key)]
        return Branch(node.key, self.expressions.together(conditions), *self._assignments(node.expressions))

    def _assignments(self, pairs: list[exp.Expr]) -> tuple[tuple[str, ...], tuple[Expr, ...]]:
        columns, values = [], []
        for pair in pairs:
            targets = pair.this.expressions if isinstance(pair.this, exp.Tuple) else [pair.this]
            given = pair.expression.expressions if len(targets) > 1 and isinstance(pair.expression, exp.Tuple) else []
            for index, target in enumerate(targets):
                columns.append(self.expressions.name(target.find(exp.Column) or target))
                values.append(self.expressions.reduce(given[index] if index < len(given) else pair.expression))
        return tuple(columns), tuple(values)

    def _when(self, node: exp.Expr) -> Branch:
        then, matched = node.args["then"], node.args.get("matched")
        action = then.name.lower() if isinstance(then, exp.Var) else then.key
        branch = Branch(
            f"{bool(matched)} {bool(node.args.get('source'))} {action}",
            self.expressions.reduce(node.args["condition"]) if node.args.get("condition") else None,
            sees="both" if matched else "target" if node.args.get("source") else "source",
        )
        if isinstance(then, exp.Update) and then.expressions and isinstance(then.expressions[0], exp.EQ):
            columns, values = self._assignments(then.expressions)
            return replace(branch, columns=columns, values=values)
        if isinstance(then, exp.Insert) and isinstance(then.expression, exp.Tuple):
            columns = self.expressions.names(then.this.expressions) if then.this else ()
            return replace(
                branch, columns=columns, values=tuple(map(self.expressions.reduce, then.expression.expressions))
            )
        self.expressions.coverage.add_labels(*(part for part in then.iter_expressions() if part.arg_key != "where"))
        return replace(branch, copies_all=isinstance(then, exp.Update | exp.Insert))

    def _insert(self, node: exp.Insert) -> Modify | None:
        listed = isinstance(node.this, exp.Schema)
        target = node.this.this if listed else node.this
        if not isinstance(target, exp.Table):
            return None
        table, alias = self.sources.target(target), target.args.get("alias")
        columns = self.expressions.names(node.this.expressions if listed else alias.columns if alias else ())
        body = node.expression or node.args.get("source")
        clause = target.args.get("partition") or node.args.get("partition")
        partition = tuple(
            (self.expressions.name(part.this), self.expressions.reduce(part.expression))
            if isinstance(part, exp.EQ)
            else (self.expressions.name(part), None)
            for part in (clause.expressions if clause and not self.queries.rules.has_named_partitions else ())
        )
        self.expressions.coverage.add_labels(*filter(None, (clause, node.args.get("hint"))))
        query = self.queries.query(body) if body else SelectQuery(())
        branches = [Branch("overwrite")] if node.args.get("overwrite") or node.args.get("alternative") else []
        if conflict := node.args.get("conflict"):
            filters = filter(None, map(conflict.args.get, ("index_predicate", "where")))
            conditions = [*(conflict.args.get("conflict_keys") or ()), *filters]
            branches.append(
                Branch("conflict", self.expressions.together(conditions), *self._assignments(conflict.expressions))
            )
        insert = Insert(query, columns, bool(node.args.get("by_name")) or not body, partition)
        return Modify(table, self._alias(target), insert=insert, branches=tuple(branches))


def _tables_in(joins: tuple[JoinClause, ...]) -> Iterator[tuple[str | None, TableName]]:
    """Yield each joined table with its alias, also those inside brackets."""
    for join in joins:
        if isinstance(body := join.source.body, Joins):
            yield from _tables_in(body.joins)
        elif isinstance(body, Table):
            yield join.source.alias, body.name


class ScriptReducer:
    def __init__(self, rules: DialectRules, default_schema: str) -> None:
        self.rules = rules
        self.queries = QueryReducer(rules, default_schema)
        self.expressions = self.queries.expressions
        self.sources = self.queries.sources
        self.changes = ChangeReducer(self.queries)
        self.creates: set[TableName] = set()
        self.coverage = self.expressions.coverage
        self.missed = ""  # in words, the first table or column that no reducer handled

    def statements(self, node: exp.Expr) -> list[ir.Statement]:
        """Reduce one statement. If the reducers passed over a table or a column of it, all of it is opaque."""
        self.coverage.handled.clear()
        if self.rules.aliases_everywhere:
            aliases = (part.args.get("alias") for part in node.find_all(exp.Alias, exp.CTE))
            self.expressions.aliases = set(self.expressions.names(filter(None, aliases)))
            loose = (part.args["alias"] for part in node.find_all(exp.Alias, exp.CTE) if _names_a_loose_value(part))
            self.expressions.loose_aliases = set(self.expressions.names(loose))
            self.expressions.mixes_columns |= bool(self.expressions.loose_aliases)  # each may hide a column
        statements = self._statements(node)
        missed = self.coverage.first_missed(node)
        if missed is None:
            return statements
        self.missed = self.missed or f"its use of {missed.name or '*'}"
        return [self.queries.unsupported(node)]

    def _statements(self, node: exp.Expr) -> list[ir.Statement]:
        clause = node.args.get("with_")
        changing = [cte.this for cte in (clause.expressions if clause else ()) if isinstance(cte.this, _CHANGES)]
        if changing:
            for change in (*changing, *([node] if isinstance(node, _CHANGES) else ())):
                self.sources.target(change.this)
            return [self.queries.unsupported(node)]
        if isinstance(node, QUERIES):
            return [self._query(node)]
        if isinstance(node, _CHANGES):
            ctes, change = self.queries.under_ctes(node, self.changes.modify)
            return [replace(change, ctes=ctes)] if change else [self.queries.unsupported(node)]
        kind = str(node.args.get("kind")).upper()
        if isinstance(node, exp.Create) and kind in _RELATIONS:
            return [self._create(node)]
        if isinstance(node, exp.Create) and isinstance(node.this, exp.Index):
            self.coverage.add_labels(node)
            return [self._index(node.this)]
        if isinstance(node, exp.Create) and kind in ("FUNCTION", "PROCEDURE") and isinstance(node.expression, _TEXTS):
            self.expressions.hidden = self.expressions.hidden or f"the body of the {kind.lower()} that it creates"
        if isinstance(node, exp.Alter | exp.TruncateTable | exp.Copy | exp.Set | exp.Declare):
            self.coverage.add_labels(node)
        if isinstance(node, exp.Drop) and kind in _RELATIONS:
            return [ir.Drop(self._forget(self.sources.target(table))) for table in node.args["tables"]]
        if isinstance(node, exp.Alter) and kind in _RELATIONS:
            return self._alter(node)
        if isinstance(node, exp.TruncateTable) and not node.args.get("is_database"):
            return [
                ir.Modify(self.sources.target(table), branches=(ir.Branch("delete"),)) for table in node.expressions
            ]
        if isinstance(node, exp.Copy):
            return self._copy(node)
        if isinstance(node, exp.Set | exp.Declare):
            return [self._setting(node)]
        if isinstance(node, exp.Command):
            return self._command(node)
        if not _is_harmless(node, kind):
            return [self.queries.unsupported(node)]
        self.coverage.add_labels(node)
        return []

    def _remember(self, table: TableName, if_missing: bool = False) -> TableName:
        if is_temporary(table):
            self.sources.temporary.add(table.name)
        else:
            self.creates.add(table)
            if not if_missing:
                self.sources.created.add(table)
        return table

    def _forget(self, table: TableName) -> TableName:
        if is_temporary(table):
            self.sources.temporary.discard(table.name)
        self.creates.discard(table)
        return table

    def _query(self, node: exp.Expr) -> ir.Statement:
        query, first = self.queries.query(node), node
        while isinstance(first, exp.SetOperation):
            first = first.this
        into = first.args.get("into")
        if not isinstance(into, exp.Into):
            return query
        if not (isinstance(into.this, exp.Table) and isinstance(into.this.this, exp.Identifier)):
            return self.queries.unsupported(node)
        return ir.Create(self._remember(self.sources.target(into.this, bool(into.args.get("temporary")))), query)

    def _create(self, node: exp.Create) -> ir.Create:
        properties = node.args.get("properties")
        temporary = bool(properties and properties.find(exp.TemporaryProperty))
        template = node.args.get("clone") or node.find(exp.LikeProperty)
        query: ir.Query | None = None
        if properties and any(is_dynamic(part, self.rules) for part in properties.walk()):  # as `ENGINE = Merge(…)`
            query = self.queries.unsupported(node)
        elif node.expression or template:
            query = self.queries.query(node.expression or template.this)  # type: ignore[union-attr]
        elif properties and properties.find(exp.InheritsProperty):
            query = self.queries.unsupported(properties)
        definitions = list(node.this.expressions) if isinstance(node.this, exp.Schema) else []
        partitions = properties.find(exp.PartitionedByProperty) if properties else None
        definitions += partitions.find_all(exp.ColumnDef) if partitions else ()
        columns = tuple(
            (self.expressions.name(column), declared_type(column.args.get("kind"), self.rules))
            for column in definitions
            if isinstance(column, exp.ColumnDef | exp.Identifier)
        )
        # Constraints and storage settings name columns and other tables, and take no values from them.
        settings = properties.find_all(exp.Column) if properties else ()
        self.coverage.add_labels(*definitions, *settings)
        if_missing = bool(node.args.get("exists"))
        form = self.expressions.form(*(part for part in definitions if part.find(exp.ColumnConstraint)))
        return ir.Create(
            self._remember(self.sources.target(node.this, temporary), if_missing), query, columns, if_missing, form
        )

    def _setting(self, node: exp.Expr) -> ir.Statement:
        words = {name.name.lower() for name in node.find_all(exp.Identifier, exp.Var)}
        if words & {"search_path", "schema"}:  # it changes what names mean
            return self.queries.unsupported(node)
        for item in node.find_all(exp.DeclareItem):
            self.expressions.variables.update(self.expressions.names(item.this))
        queries = [
            part for part in node.walk(prune=lambda part: isinstance(part, exp.Query)) if isinstance(part, exp.Query)
        ]
        return ir.SessionSetting(
            ir.Expr(self.expressions.form(node), tuple(ir.Nested(self.queries.query(query)) for query in queries))
        )

    def _command(self, node: exp.Command) -> list[ir.Statement]:
        """Reduce a statement that sqlglot keeps as text."""
        verb = node.name.upper()
        if verb in ("VACUUM", "CHECKPOINT", "ANALYZE", "OPTIMIZE"):
            return []
        if verb == "REPLACE":  # an INSERT that deletes the rows in its way
            text = f"INSERT {node.text('expression')}"
            with suppress(UnreadableSql):
                insert = parse(text, tokenize(text, self.rules), self.rules)[0]
                insert.set("overwrite", True)
                return self.statements(insert)
        sources = self.sources
        tokens = tokens_of_code(f"{verb} {node.text('expression')}", self.rules)
        guessed = guess_tables(tokens, self.rules, sources.default_schema)
        own = {table for table in guessed.reads | guessed.writes if table.name in sources.temporary}
        own = {table for table in own if table.schema in (sources.default_schema, *TEMPORARY_SCHEMAS)}
        sources.reads |= guessed.reads - own - sources.created
        sources.writes |= guessed.writes - own
        self.creates |= guessed.creates - own
        if guessed.has_query:
            self.expressions.hidden = self.expressions.hidden or f"the query in its {verb} statement"
        return [self.queries.unsupported(node)]

    def _index(self, node: exp.Index) -> ir.ValidityCheck:
        params = node.args.get("params")
        columns = self.expressions.together(params.args.get("columns") or () if params else ())
        return ir.ValidityCheck(ir.SelectQuery((ir.Item(columns),), self.sources.joins(node.args["table"])))

    def _copy(self, node: exp.Copy) -> list[ir.Statement]:
        if node.args.get("kind") and node.this.find(exp.Identifier):  # from files into a table
            self.sources.target(node.this)
            return [ir.Unsupported(self.expressions.form(node))]
        if not node.args.get("kind") and isinstance(node.this, exp.Table | exp.Subquery):
            return [ir.ValidityCheck(self.queries.query(node.this))]
        return [self.queries.unsupported(node)]

    def _alter(self, node: exp.Alter) -> list[ir.Statement]:
        table, name = self.sources.target(node.this), self.expressions.name
        changes, new_name = [], None
        for action in node.args.get("actions") or ():
            if isinstance(action, exp.ColumnDef):
                changes.append(ir.AlteredColumn(None, name(action), declared_type(action.args.get("kind"), self.rules)))
            elif isinstance(action, exp.Drop) and action.args.get("kind") == "COLUMN":
                changes += [ir.AlteredColumn(name(column), None) for column in action.args["tables"]]
            elif isinstance(action, exp.RenameColumn):
                changes.append(ir.AlteredColumn(name(action.this), name(action.args["to"])))
            elif isinstance(action, exp.AlterColumn) and not action.args.get("using"):
                retyped = declared_type(action.args.get("dtype"), self.rules)
                changes.append(ir.AlteredColumn(name(action.this), name(action.this), retyped))
            elif isinstance(action, exp.AlterRename):
                new_name = self.sources.table_name(action.this, is_temporary(table))
                if not action.this.db and self.rules.rename_keeps_schema:
                    new_name = table._replace(name=new_name.name)
                self.sources.writes |= set() if is_temporary(new_name) else {new_name}
                self._forget(table)
                self._remember(new_name)
            elif not isinstance(action, exp.AddConstraint):
                return [self.queries.unsupported(node)]
        return [ir.Alter(table, tuple(changes), self.expressions.form(node), new_name)]


def _is_harmless(node: exp.Expr, kind: str) -> bool:
    """Whether a statement leaves rows, columns and the meaning of names alone."""
    if isinstance(node, exp.Create | exp.Drop):
        return kind in ("INDEX", "SEQUENCE") or (kind == "SCHEMA" and isinstance(node, exp.Create))
    return isinstance(node, _HARMLESS)


def _names_a_loose_value(node: exp.Expr) -> bool:
    """Whether it names a value outside the select list, as `WITH 1 AS a` and `WHERE (b + 1 AS a) > 0` do."""
    if isinstance(node, exp.CTE):
        return bool(node.args.get("scalar"))
    return bool(node.args.get("alias")) and not isinstance(node.parent, exp.Select | exp.Join | exp.Star)
