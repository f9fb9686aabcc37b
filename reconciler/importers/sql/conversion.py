"""Decides what each statement becomes.

Files come in no useful order, so tables are made first. Only then are names in queries resolved, and keys, indexes
and descriptions added.
"""

from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import PurePosixPath
from typing import NamedTuple

from sqlglot import exp

from reconciler.expressions.parameters import names_in, names_in_sql
from reconciler.importers.drafts import Destination, ImportedTable, Origin, underscored
from reconciler.importers.sql import translation as translate
from reconciler.importers.sql.scripts import PlayedStatement, SearchPath, label_of, play, role_of
from reconciler.importers.sql.structure import Structure
from reconciler.model.diagnostics import CannotRun, Finding
from reconciler.model.tables import TableName
from reconciler.sql.dialects import SYSTEM_PREFIX
from reconciler.sql.lineage.reduce_statements import QUERIES
from reconciler.sql.names import default_schema, quote_name, table_name
from reconciler.sql.parsing import UnreadableSql

_IMPLIED = (exp.MaterializedProperty, exp.EngineProperty, exp.AlgorithmProperty)


class _Query(NamedTuple):
    step: PlayedStatement
    text: str
    column_names: list[str]


def convert_scripts(
    scripts: Mapping[str, str], destination: Destination, dialect: str | None = None, schema: str | None = None
) -> tuple[list[ImportedTable], list[Finding]]:
    """Turn SQL texts, by file name, into drafts. `schema` is for names that have none."""
    translation = translate.Translation(dialect or destination.dialect, destination.dialect)
    conversion = _Conversion(destination, translation)
    conversion.run(play(scripts, (_stored(schema, destination.dialect),) if schema else (), translation))
    return list(conversion.drafts.values()), conversion.findings


def _stored(schema: str, dialect: str) -> str:
    if names_in(schema):
        return schema
    try:
        name = table_name(schema, dialect, "")
    except ValueError:
        name = None
    if name is None or name.schema:
        fix = f"give one name, in quotes if it has unusual characters, as in {quote_name('my schema', dialect)}"
        raise CannotRun(f"--schema: {schema!r} is not the name of a schema", fix)
    return name.name


class _Conversion:
    def __init__(self, destination: Destination, translation: translate.Translation) -> None:
        self.drafts: dict[TableName, ImportedTable] = {}
        self.findings: list[Finding] = []
        self._destination = destination
        self._translation = translation
        self._queries: dict[TableName, _Query] = {}
        self._drops: dict[
            TableName | str, list[PlayedStatement]
        ] = {}  # by table, or name of a key, until it is made again

    def run(self, steps: Iterator[PlayedStatement]) -> None:
        selects, amendments, comments = [], [], ("", "")
        for step in steps:
            statement = step.statement
            if comments[0] == statement.file:  # what stands above a DROP is about the CREATE after it
                statement = statement._replace(comments=f"{comments[1]}\n{statement.comments}".strip())
            step, comments = step._replace(statement=statement), ("", "")
            try:
                match role_of(statement):
                    case "create":
                        self._create(step, translate.split_create(statement.text, self._translation))
                    case "select" if parts := translate.split_select_into(statement.text, self._translation):
                        self._create(step, parts)
                    case "select":
                        selects.append(step)
                    case "amend":
                        amendments.append(step)
                    case "drop":
                        comments = statement.file, statement.comments
                        self._drop(step)
                    case role:
                        self._skip(step, "is for the client" if role == "client" else "defines no table")
            except UnreadableSql as error:
                self._fail(step, error)
        for step in selects:
            self._select(step)
        for table, query in self._queries.items():
            self._resolve(self.drafts[table], query)
        for step in amendments:
            self._amend(step)
        for step in dict.fromkeys(step for steps in self._drops.values() for step in steps):
            self._skip(step, "is not followed by a statement that makes it again")

    def _create(self, step: PlayedStatement, parts: translate.Parts | None) -> None:
        origin = _origin(step)
        tree, lost = self._parse_create(step.statement.text, parts)
        name, clauses = (
            (tree.this.this, tree.this.expressions) if isinstance(tree.this, exp.Schema) else (tree.this, [])
        )
        if not isinstance(name, exp.Table) or not isinstance(name.this, exp.Identifier):
            raise UnreadableSql("it names no table")
        draft = self._draft(origin, self._table(name, step.path[0] if step.path else ""))
        self._drops.pop(draft.table, None)
        if obstacle := self._obstacle(draft.table, tree, parts):
            self.findings.append(origin.skipped(f"{draft.table} {obstacle}"))
            return
        self._keep(draft)
        if parts:
            is_stored = tree.args["kind"] != "VIEW" or tree.find(exp.MaterializedProperty)
            draft.mode = "table" if is_stored else "view"
            if is_stored and tree.args["kind"] == "VIEW":
                self.findings.append(origin.not_carried(f"{draft.table}: a materialized view becomes a table"))
            names = [self._translation.generate(each)[0] for each in clauses if isinstance(each, exp.Identifier)]
            clauses = [each for each in clauses if not isinstance(each, exp.Identifier)]
            self._queries[draft.table] = _Query(step, parts.query, names)
        else:
            draft.remarks = step.statement.comments
        if lost:
            self.findings.append(origin.not_carried(f"{draft.table}: {lost}"))
        options = tree.args["properties"].expressions if tree.args.get("properties") else []
        clauses = [*clauses, *(each for each in options if not isinstance(each, _IMPLIED))]
        self.findings += Structure(draft, origin, self._translation).add(clauses)

    def _parse_create(self, text: str, parts: translate.Parts | None) -> tuple[exp.Expr, str]:
        """Parse a CREATE statement without its query, and say what else the tree lacks."""
        if parts:
            lost = "" if parts.trailer in ("", "WITH DATA") else f"{parts.trailer} is left out"
            return self._translation.parse(f"{parts.head}AS SELECT 1"), lost
        try:
            return self._translation.parse(text), ""
        except UnreadableSql:
            return self._translation.parse(
                translate.without_options(text, self._translation)
            ), "what follows its columns is left out"

    def _obstacle(self, table: TableName, create: exp.Expr, parts: translate.Parts | None) -> str | None:
        if create.find(exp.TemporaryProperty):
            return "is temporary: make it a CTE of the queries that read it"
        if not parts and not create.this.find(exp.ColumnDef):
            return "has neither a query nor typed columns of its own"
        if create.args.get("exists") and table in self.drafts:
            return f"is already made at {self.drafts[table].origin}"
        return None

    def _select(self, step: PlayedStatement) -> None:
        statement = step.statement
        try:
            tree = self._translation.parse(statement.text)
        except UnreadableSql as error:
            self._fail(step, error)
            return
        if not isinstance(tree, QUERIES) or tree.find(exp.DML):
            self._skip(step, "changes rows, and defines no table")
            return
        stem = underscored(PurePosixPath(statement.file).stem).strip("_").lower() or "query"
        stem = stem.encode()[:56].decode(errors="ignore")  # a server would cut the number off a longer one
        names = (self._translation.target.fold_table(f"{stem}_{n}" if n > 1 else stem, False) for n in count(1))
        drafts = (self._draft(_origin(step), TableName(step.path[0] if step.path else "", name)) for name in names)
        draft = next(draft for draft in drafts if draft.table not in self.drafts)
        draft.mode = "table"
        self._keep(draft)
        self._queries[draft.table] = _Query(step, statement.text, [])

    def _resolve(self, draft: ImportedTable, query: _Query) -> None:
        text = f"{query.step.statement.comments}\n{query.text}".lstrip("\n")
        notes: list[str] = []

        def schema_of(name: str) -> str | None:
            schema = self._schema_of(name, query.step.path, reader=draft.table)
            if schema is None and query.step.path and not name.startswith(SYSTEM_PREFIX):
                schema = query.step.path[0]
                if len(query.step.path) > 1:
                    notes.append(f"nothing defines {name}, so it is taken to be in {schema}, the first on the path")
            return schema

        try:
            tree = self._translation.parse(text)
            draft.sql, untranslated = translate.qualified(text, tree, self._translation, schema_of)
            notes += [f"not translated: {message}" for message in untranslated]
        except UnreadableSql as error:
            draft.sql = text
            message = f"the query of {draft.table} is copied as it is, since it cannot be parsed: {error}"
            fix = "check that the connection accepts it, and that its tables have their schemas"
            self.findings.append(draft.origin.unreadable(message, fix))
        if query.column_names:
            draft.sql = translate.with_column_names(draft.sql, query.column_names)
        for name in names_in_sql(draft.sql, self._destination.dialect):
            notes.append(f"${{{name}}} is now a parameter: unless it is built in or a project, set it under `params`")
        self.findings += [draft.origin.not_carried(f"{draft.table}: {note}") for note in dict.fromkeys(notes)]

    def _amend(self, step: PlayedStatement) -> None:
        try:
            tree = self._translation.parse(step.statement.text)
        except UnreadableSql:
            self._skip(step, "has a form that cannot be carried over")
            return
        subject = tree.this.args.get("table") if isinstance(tree.this, exp.Index) else tree.this
        if isinstance(subject, exp.Column):
            subject = exp.Table(this=subject.args.get("table"), db=subject.args.get("db"))
        draft = isinstance(subject, exp.Table) and subject.this and self.drafts.get(self._found(subject, step.path))
        if not draft:
            self._skip(step, "is about a table that these files do not create")
            return
        clauses = []
        for clause in tree.args["actions"] if isinstance(tree, exp.Alter) else [tree]:
            if isinstance(clause, exp.Drop) and clause.args["kind"] == "CONSTRAINT":
                self._remember_drop(clause, step)
            else:
                clauses.append(clause)
                for key in clause.find_all(exp.Constraint, exp.Index):
                    self._drops.pop(key.name.lower(), None)
        self.findings += Structure(draft, _origin(step), self._translation).add(clauses)

    def _drop(self, step: PlayedStatement) -> None:
        try:
            self._remember_drop(self._translation.parse(step.statement.text), step)
        except UnreadableSql:
            self._skip(step, "defines no table")

    def _remember_drop(self, drop: exp.Expr, step: PlayedStatement) -> None:
        for name in drop.args.get("tables") or ():
            is_table = drop.args["kind"] in ("TABLE", "VIEW") and isinstance(name.this, exp.Identifier)
            table = is_table and self._placed(self._table(name, step.path[0] if step.path else ""))
            self._drops.setdefault(table or name.name.lower(), []).append(step)

    def _keep(self, draft: ImportedTable) -> None:
        if earlier := self.drafts.pop(draft.table, None):
            self.findings.append(earlier.origin.skipped(f"{draft.table} is made again at {draft.origin}"))
            self._queries.pop(draft.table, None)
        self.drafts[draft.table] = draft

    def _draft(self, origin: Origin, table: TableName) -> ImportedTable:
        return ImportedTable(origin, self._placed(table), self._translation.spelling(table))

    def _table(self, name: exp.Table, schema: str) -> TableName:
        catalog, own = (self._translation.part(name.args[key]) if name.text(key) else "" for key in ("catalog", "db"))
        return TableName(own or schema, self._translation.part(name.this), catalog)

    def _placed(self, table: TableName) -> TableName:
        return table._replace(schema=table.schema or self._destination.default_schema)

    def _found(self, name: exp.Table, path: SearchPath) -> TableName:
        return self._placed(self._table(name, self._schema_of(self._translation.part(name.this), path) or ""))

    def _schema_of(self, name: str, path: SearchPath, reader: TableName | None = None) -> str | None:
        """Return the schema in which a bare name is defined, or "" for the default schema."""
        for schema in (*path, "", default_schema(self._translation.source.name) or ""):
            table = self._placed(TableName(schema, name))
            if table != reader and (table in self.drafts or self._destination.owner_of(table)):
                return schema
        return None

    def _skip(self, step: PlayedStatement, reason: str) -> None:
        self.findings.append(_origin(step).skipped(f"{label_of(step.statement)} {reason}"))

    def _fail(self, step: PlayedStatement, error: UnreadableSql) -> None:
        origin = Origin(step.statement.file, step.statement.line + error.line)
        message = f"the statement cannot be read as {self._translation.source.name} SQL: {error}"
        self.findings.append(origin.unreadable(message, "correct it, or name the files' dialect with --dialect"))


def _origin(step: PlayedStatement) -> Origin:
    return Origin(step.statement.file, step.statement.line)
