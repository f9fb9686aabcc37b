"""The Database of SQLite. Its DDL is transactional, and a table is altered by rebuilding it."""

import sqlite3
from contextlib import contextmanager, nullcontext, suppress

import sqlglot
from sqlglot import exp

from reconcile_sqlite import emulation
from reconciler.engines.base.database import Database, database_error, unique_name
from reconciler.engines.base.protocol import Capabilities
from reconciler.engines.base.table_schema import StoredIndex, TableSchema
from reconciler.model.builds import OWN_SCHEMA
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import ColumnSpec, TableName


class SQLite(Database):
    dialect = "sqlite"
    capabilities = Capabilities(transactional_ddl=True)
    identity_sql = "SELECT file FROM pragma_database_list WHERE name = 'main'"
    catalog = ""

    def __init__(self, path, default_schema, mode):
        self.path, self.default_schema = path, default_schema
        with self._errors():
            self._connection = sqlite3.connect(
                f"{path.as_uri()}?mode={mode}", 60, isolation_level=None, check_same_thread=False, uri=True
            )
        for name, function in emulation.FUNCTIONS.items():
            self._connection.create_function(name, -1, function)
        self._send("PRAGMA legacy_alter_table = ON")  # so that a rename neither rewrites nor checks the views
        self.close = self._connection.close

    @contextmanager
    def _errors(self):
        try:
            yield
        except sqlite3.Error as error:
            raise database_error(str(error).replace("UNIQUE constraint failed", "Duplicate key in")) from None

    def _send(self, statement, *values):
        with self._errors():
            return self._connection.execute(statement, values).fetchall()

    def _flattened(self, statement):
        def schema_of(name):
            return self.default_schema if self.kind(TableName(self.default_schema, name)) else "main"

        return emulation.with_flat_names(statement, schema_of)

    def _stored(self, field, table):
        rows = self._send(f"SELECT {field} FROM sqlite_master WHERE name = ? COLLATE NOCASE", _flat(table))
        return rows[0][0] if rows else None

    def execute(self, statement):
        return self._send(self._flattened(statement))

    def cancel(self):
        self._connection.interrupt()

    def roll_back(self):
        with suppress(sqlite3.Error):
            self._connection.rollback()

    @contextmanager
    def ddl_transaction(self, keep=True):
        self._send("BEGIN IMMEDIATE")  # which takes the one lock that there is for writers
        try:
            yield
            self._send("COMMIT" if keep else "ROLLBACK")
        finally:
            self.roll_back()

    def write_transaction(self, table):
        return self.ddl_transaction()

    def lock_against_runs(self, table):
        """The transaction keeps them off already."""

    @contextmanager
    def script(self, script):
        statements = list(_statements(script))
        has_own = any(each.strip().lower().startswith("begin") for each in statements)
        with nullcontext() if has_own else self.ddl_transaction():
            for statement in statements:
                self.execute(statement)
            yield

    def parse(self, script):
        for statement in _statements(script):
            try:
                self._send(f"EXPLAIN {self._flattened(statement)}")
            except WorkFailed as failure:
                if "syntax error" in failure.message:
                    raise

    def kind(self, table):
        return self._stored("type", table)

    def has_state(self, table):
        return bool(self.kind(table))

    def table_names(self):
        return [name for name in self._relations() if name.schema != OWN_SCHEMA]

    def relations_in(self, schema):
        return [name for name in self._relations() if name.schema == schema]

    def _relations(self):
        rows = self._send("SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'")
        names = (TableName(*(name.split(".", 1) if "." in name else ("main", name))) for (name,) in rows)
        return sorted(names)

    def view_definition(self, view):
        return emulation.with_schema_names(self._stored("sql", view).replace(" as ", " AS ", 1).partition(" AS ")[2])

    def columns(self, table):
        rows = self._send('SELECT name, type, "notnull", dflt_value FROM pragma_table_info(?)', _flat(table))
        return tuple(
            ColumnSpec(name, emulation.stored_type(type), not needed, value) for name, type, needed, value in rows
        )

    def shape(self, table):
        def names(query, *values):
            return tuple(name for (name,) in self._send(f"SELECT name FROM {query}", *values))

        key = names("pragma_table_info(?) WHERE pk ORDER BY pk", _flat(table))
        made = self._send("SELECT name, [unique] FROM pragma_index_list(?) WHERE origin = 'c'", _flat(table))
        indexes = (StoredIndex(name, names("pragma_index_info(?)", name), bool(unique)) for name, unique in made)
        return TableSchema(self.columns(table), key, tuple(indexes))

    def describe(self, query):
        view = TableName("temp", unique_name())
        self.execute(f"SELECT * FROM (\n{query}\n) LIMIT 0")  # SQLite would not check the view
        self._send(f"CREATE TEMPORARY VIEW {view.name} AS {self._flattened(query)}\n")
        columns = self.columns(view)
        self._send(f"DROP VIEW {view.name}")
        return columns

    def stored_types(self, types):
        return list(map(emulation.stored_type, types))

    def check_insert(self, table, columns, query):
        self._send("EXPLAIN " + self._flattened(f"INSERT INTO {self.table(table)} ({self.names(columns)}) {query}\n"))

    def create_schema(self, table):
        """A schema is only the start of its tables' names."""

    def put_view(self, view, query):
        self.execute(f"DROP VIEW IF EXISTS {self.table(view)}")
        self.execute(f"CREATE VIEW {self.table(view)} AS {query}\n")

    def drop(self, table, kind):
        self.execute(f"DROP {kind} {self.table(table)}")

    def move(self, table, to, kind):
        if kind == "view":
            self.put_view(to, self.view_definition(table))
            self.drop(table, kind)
        else:
            self._send(f"ALTER TABLE {self.name(_flat(table))} RENAME TO {self.name(_flat(to))}")

    def alter(self, table, change):
        copy = table._replace(name=unique_name())
        checks = sqlglot.parse_one(self._stored("sql", table), "sqlite").find_all(exp.CheckColumnConstraint)
        structure = [*self.structure_sql(change.after), *(check.sql("sqlite") for check in checks)]
        self.execute(f"CREATE TABLE {self.table(copy)} ({', '.join(structure)})")
        values = {new.name: new.default or "NULL" for new in change.added}
        for old, new in change.kept:
            convert = "fitted_or_null" if new.name in change.lossy else "fitted"
            values[new.name] = f"{convert}({self.name(old.name)}, {self.text(new.type)})"
        rows = f"SELECT {', '.join(values.values())} FROM {self.table(table)}"
        self.execute(f"INSERT INTO {self.table(copy)} ({self.names(values)}) {rows}")
        self.drop(table, "table")
        self.move(copy, table, "table")
        for index in change.after.indexes:
            self.execute(self.index_sql(table, index))

    def replace_rows(self, table, columns, rows):
        stored = {column.name: column for column in self.columns(table)}
        self.execute(f"DELETE FROM {self.table(table)}")
        self.insert_text(self.table(table), [stored[name] for name in columns], rows)

    def insert_text(self, table, columns, rows):
        values = ", ".join(f"fitted(?, {self.text(column.type)})" for column in columns)
        statement = f"INSERT INTO {table} ({self.names(column.name for column in columns)}) VALUES ({values})"
        with self._errors():
            self._connection.executemany(self._flattened(statement), rows)

    def grants(self, table):
        return set()

    def change_grants(self, table, revoke, grant):
        """SQLite has no roles."""

    def fold(self, name):
        return name.lower()

    def assigned_sql(self, value, given, stored):
        return f"fitted({value}, {self.text(stored.type)})"

    def differs_sql(self, given, given_type, stored, stored_type):
        if stored_type.startswith(("date", "timestamp")):
            return f"fitted({given}, 'timestamp') <> fitted({stored}, 'timestamp')"
        return f"{given} <> {stored}"


def _flat(table):
    return emulation.flat_name(table.schema, table.name)


def _statements(script):
    statement = ""
    for piece in script.split(";"):
        statement += f"{piece};"
        if sqlite3.complete_statement(statement):
            yield statement.removesuffix(";")
            statement = ""
    if statement:
        yield statement.removesuffix(";")
