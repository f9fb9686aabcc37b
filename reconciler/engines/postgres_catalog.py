"""Reading PostgreSQL's catalog."""

from collections.abc import Sequence

from reconciler.engines.database import Database, Mishap, Reference
from reconciler.engines.shapes import Shape, StoredIndex
from reconciler.model.tables import ColumnSpec, TableName
from reconciler.model.work import WorkFailed


def oid(database: Database, table: TableName) -> str:
    return f"{database.text(database.table(table))}::regclass"


def read_columns(database: Database, table: TableName) -> tuple[ColumnSpec, ...]:
    rows = database.execute(
        f"""SELECT attname, format_type(atttypid, atttypmod), NOT attnotnull, pg_get_expr(adbin, adrelid)
        FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum, attgenerated) = (attrelid, attnum, '')
        WHERE attrelid = {oid(database, table)} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
    )
    return tuple(ColumnSpec(*row) for row in rows)


def read_shape(database: Database, table: TableName) -> Shape:
    rows = database.execute(
        f"""SELECT indisprimary, relname, indisunique, indexprs IS NULL AND indpred IS NULL,
            ARRAY(
                SELECT attname::text FROM pg_attribute WHERE attrelid = indrelid AND (
                    attnum = ANY ((indkey::int2[])[:indnkeyatts - 1]) OR indexprs IS NOT NULL AND attnum IN (
                        SELECT refobjsubid FROM pg_depend WHERE objid = indexrelid AND refobjid = indrelid))
                ORDER BY array_position(indkey::int2[], attnum))
        FROM pg_index JOIN pg_class c ON c.oid = indexrelid WHERE indrelid = {oid(database, table)} ORDER BY relname"""
    )
    key = next((tuple(row[-1]) for row in rows if row[0]), ())
    indexes = (
        StoredIndex(name, tuple(columns), unique, plain)
        for primary, name, unique, plain, columns in rows
        if not primary
    )
    return Shape(read_columns(database, table), key, tuple(indexes))


def read_references(database: Database, table: TableName) -> list[Reference]:
    """With the foreign keys to its partitions, which a DELETE on it reaches too."""

    def names(relation: str, numbers: str) -> str:
        own = f"pg_attribute WHERE attrelid = {relation} AND attnum = ANY ({numbers})"
        return f"ARRAY(SELECT attname::text FROM {own} ORDER BY array_position({numbers}, attnum))"

    own = oid(database, table)
    rows = database.execute(
        f"""SELECT conname::text, nspname::text, relname::text, {names("conrelid", "conkey")},
            {names("confrelid", "confkey")}, confdeltype IN ('c', 'n', 'd')
        FROM pg_constraint JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace n ON n.oid = relnamespace
        WHERE contype = 'f' AND conparentid = 0
            AND (confrelid = {own} OR confrelid IN (SELECT relid FROM pg_partition_tree({own})))
        ORDER BY 2, 3, 1"""
    )
    return [
        Reference(name, TableName(schema, other), tuple(columns), tuple(key), cascades)
        for name, schema, other, columns, key, cascades in rows
    ]


def read_lock_holders(database: Database, tables: Sequence[TableName]) -> list[str]:
    """A reader of a view also locks the tables under it, so these are all whom their DDL can wait for."""
    relations = ", ".join(f"to_regclass({database.text(database.table(table))})" for table in tables)
    rows = database.execute(
        f"""SELECT DISTINCT pid, usename::text, application_name FROM pg_locks JOIN pg_stat_activity USING (pid)
        WHERE granted AND database = datid AND datname = current_database() AND pid <> pg_backend_pid()
            AND relation = ANY (ARRAY[{relations}]::oid[]) ORDER BY pid"""
    )
    return [f"process {pid} ({', '.join(filter(None, names))})" for pid, *names in rows]


def attempt(database: Database, *statements: str) -> WorkFailed | None:
    """Run all of them, or none and give the refusal. Either way the transaction goes on."""
    database.execute("SAVEPOINT attempt")
    refused = None
    try:
        for statement in statements:
            database.execute(statement)
    except Mishap:
        raise
    except WorkFailed as failure:
        if failure.code != "database-error":
            raise
        database.execute("ROLLBACK TO SAVEPOINT attempt")
        refused = failure
    database.execute("RELEASE SAVEPOINT attempt")
    return refused
