"""The statements of a script, reduced in order, while keeping track of what it creates and writes."""

import re
from contextlib import suppress

from msgspec.structs import replace
from sqlglot import exp

from reconciler.model.tables import TableName
from reconciler.sql.dialects import TEMPORARY_SCHEMAS
from reconciler.sql.dialects.rules import DialectRules
from reconciler.sql.lineage import ir
from reconciler.sql.lineage.reduce_changes import ChangeReducer, tables_in
from reconciler.sql.lineage.reduce_queries import QueryReducer
from reconciler.sql.lineage.reduce_sources import is_temporary, temporary_table
from reconciler.sql.lineage.row_moves import RowMove, row_moves
from reconciler.sql.lineage.token_scan import GuessedTables, guess_tables
from reconciler.sql.lineage.words import Words, schemas_set_by
from reconciler.sql.names import table_of_parts
from reconciler.sql.parsing import UnreadableSql, parse, tokenize
from reconciler.sql.vocabulary import declared_type, is_dynamic

QUERIES = (exp.Query, exp.Values, exp.Pivot)
_HARMLESS = (exp.Transaction, exp.Commit, exp.Analyze, exp.Comment, exp.Grant, exp.Revoke)
_CHANGES = (exp.Insert, exp.Update, exp.Delete, exp.Merge)
_TEXTS = (exp.Heredoc, exp.Literal, exp.RawString)
_RELATIONS = ("TABLE", "VIEW")
_MUTATION = re.compile(r"\s*table\s+(\S+)(?:\s+on\s+cluster\s+\S+)?\s+update\s(.*)", re.IGNORECASE | re.DOTALL)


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
        self.search_path: list[str] = []  # as in SqlOutline, like the next two
        self.unfollowed: set[TableName] = set()
        self.function_words: set[str] = set()
        self._bases: dict[TableName, set[TableName]] = {}  # the tables that get what is written to a view or a child

    def statements(self, node: exp.Expr) -> list[ir.Statement]:
        """Reduce one statement. If the reducers passed over a table or a column of it, all of it is opaque."""
        self.coverage.handled.clear()
        if self.rules.aliases_everywhere:
            aliases = (part.args.get("alias") for part in node.find_all(exp.Alias, exp.CTE))
            self.expressions.aliases = set(self.expressions.names(filter(None, aliases)))
            loose = [part for part in node.find_all(exp.Alias, exp.CTE) if _names_a_loose_value(part)]
            self.expressions.loose_aliases = set(self.expressions.names(part.args["alias"] for part in loose))
            self.expressions.mixes_columns |= any(part.find(exp.Column, exp.Star) for part in loose)  # it may hide one
        statements = self._statements(node)
        if isinstance(node, exp.Use | exp.Set) or self.expressions.sets_config:
            self.search_path += schemas_set_by(self._words(node.sql(self.rules.parser, comments=False)))
            self.expressions.sets_config = False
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
            if change and not isinstance(node, exp.Delete) and (bases := self._bases.get(change.table)):
                self.sources.writes |= bases
                self.expressions.mixes_columns = True
            return [replace(change, ctes=ctes)] if change else [self.queries.unsupported(node)]
        kind = str(node.args.get("kind")).upper()
        if isinstance(node, exp.Create) and kind in _RELATIONS:
            return [self._create(node)]
        if isinstance(node, exp.Create) and isinstance(node.this, exp.Index):
            self.coverage.add_labels(node)
            return [self._index(node.this)]
        if isinstance(node, exp.Create) and kind in ("FUNCTION", "PROCEDURE") and isinstance(node.expression, _TEXTS):
            self.expressions.hidden = self.expressions.hidden or f"the body of the {kind.lower()} that it creates"
        if isinstance(node, exp.Create) and not _is_harmless(node, kind):
            self._note_body(node)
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
        table = self._remember(self.sources.target(node.this, temporary), if_missing)
        is_view = str(node.args["kind"]).upper() == "VIEW"
        parents = node.find(exp.InheritsProperty, exp.PartitionedOfProperty)
        bases = [*map(self.sources.name_of, parents.find_all(exp.Table))] if parents else []
        bases += (base for _, base in tables_in(query.joins)) if is_view and isinstance(query, ir.SelectQuery) else ()
        self._bases[table] = {base for base in bases if not is_temporary(base)}
        return (ir.CreateView if is_view else ir.Create)(table, query, columns, if_missing, form)

    def _words(self, text: str) -> Words:
        return Words.of_code(text, self.rules, self.sources.default_schema)

    def _note_body(self, node: exp.Create) -> None:
        """Note the tables that a function, a trigger, a dictionary or the like uses, whenever it is called."""
        guessed = guess_tables(self._words(node.sql(self.rules.parser, comments=False)))
        source = {each.name.lower(): each.text("value") for each in node.find_all(exp.DictSubProperty)}
        if "table" in source:
            guessed.reads.add(table_of_parts([source.get("db", ""), source["table"]], self.sources.default_schema))
        self.sources.writes |= guessed.writes - guessed.creates
        self._note_stored_query(guessed)

    def _note_stored_query(self, guessed: GuessedTables) -> None:
        self.unfollowed |= guessed.reads
        self.function_words |= guessed.function_words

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
        if verb == "ALTER" and (mutation := _MUTATION.fullmatch(node.text("expression"))):  # ClickHouse's UPDATE
            text = f"UPDATE {mutation[1]} SET {mutation[2]}"
            with suppress(UnreadableSql):
                return self.statements(parse(text, tokenize(text, self.rules), self.rules)[0])
        sources, code = self.sources, self._words(f"{verb} {node.text('expression')}")
        if moves := row_moves(code):
            return [statement for move in moves for statement in self._move(move)]
        self.search_path += schemas_set_by(code)
        guessed = guess_tables(code)
        if verb == "CREATE":
            self._note_stored_query(guessed)
        own = {table for table in guessed.reads | guessed.writes if table.name in sources.temporary}
        own = {table for table in own if table.schema in (sources.default_schema, *TEMPORARY_SCHEMAS)}
        sources.reads |= guessed.reads - own
        sources.writes |= guessed.writes - own
        self.creates |= guessed.creates - own
        sources.unqualified |= {
            table for table in guessed.reads | guessed.writes if table.schema == sources.default_schema
        }
        if guessed.has_query:
            self.expressions.hidden = self.expressions.hidden or f"the query in its {verb} statement"
        return [self.queries.unsupported(node)]

    def _move(self, move: RowMove) -> list[ir.Statement]:
        how, source, target = move
        self.sources.writes |= {target} if how == "share" else {source, target}
        self.sources.reads |= {source} - self.sources.created
        self.sources.unqualified |= {each for each in (source, target) if each.schema == self.sources.default_schema}
        if how == "rename":
            self._forget(source)
            return [ir.Alter(source, (), how, self._remember(target))]
        if how == "share":
            return [ir.ShareRows(source, target)]
        aside = temporary_table("")
        return [ir.Alter(old, (), how, new) for old, new in ((source, aside), (target, source), (aside, target))]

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
            elif isinstance(action, exp.SwapTable):
                return self._move(RowMove("swap", table, self.sources.target(action.this)))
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
