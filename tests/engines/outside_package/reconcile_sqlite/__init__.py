"""A SQLite engine, written as another package would write it: reconcile knows it only by its entry point."""

from contextlib import closing, contextmanager, nullcontext

import pyarrow as pa

from reconcile_sqlite.database import SQLite
from reconciler.connections import read_settings
from reconciler.engines.base.bulk_transfer import BulkTransfer
from reconciler.engines.base.protocol import EngineSpec
from reconciler.engines.base.scratch import PREFIX, ScratchSpace, refuse_functions
from reconciler.engines.base.sql_engine import SqlEngine
from reconciler.model.tables import TableName


def _open(settings, root, mode):
    given = read_settings(settings, ("path", "default_schema"), root)
    path = (root / given.required("path")).resolve()
    return closing(SQLite(path, given.values.get("default_schema", "main"), mode))


@contextmanager
def connect(settings, root, tell):
    with _open(settings, root, "rwc") as database:
        yield SqlEngine(database)


class Transfer(BulkTransfer):
    def tables(self, schema):
        return [table.name for table in self.database.table_names() if table.schema == schema]

    def read(self, query, columns):
        """SQLite's readers and its writer shut each other out, so all rows are read before any is given."""
        if rows := self.database.execute(query):
            yield pa.record_batch(list(map(pa.array, zip(*rows, strict=True))), [each.name for each in columns])

    @contextmanager
    def snapshot(self):
        with closing(SQLite(self.database.path, self.database.default_schema, "ro")) as other, other.transaction():
            yield Transfer(other)

    def insert(self, table, columns, batches):
        for batch in batches:
            rows = zip(*(column.cast(pa.string()).to_pylist() for column in batch.columns), strict=True)
            self.database.insert_text(table, columns, rows)

    def cancel(self):
        self.database.cancel()


class Scratch(ScratchSpace):
    """The file is opened read-only, which still allows temporary tables."""

    def refuse_calls(self, query, calls):
        refuse_functions({"load_extension"} & set(calls))

    def describe(self, query):
        return self.database.describe(query)

    def read_only(self):
        return nullcontext()

    def converted_sql(self, column, to):
        return self.database.assigned_sql(self.database.name(column.name), column, to)

    def decimal_sql(self, text):
        return text  # SQLite stores no trailing zeros

    def float_sql(self, value):
        return f"printf('%.11e', {value})"


@contextmanager
def scratch(settings, root, tell, timeout):
    with _open(settings, root, "ro") as database:
        yield Scratch(database, TableName("temp", PREFIX))


SPEC = EngineSpec(connect, SQLite.capabilities, bulk_transfer=Transfer, scratch=scratch)
