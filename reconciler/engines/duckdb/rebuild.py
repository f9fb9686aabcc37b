"""Rebuilds a table, for the changes that DuckDB cannot make in place."""

from sqlglot import exp

from reconciler.engines.base.database import Database
from reconciler.engines.base.table_schema import SchemaChange
from reconciler.engines.duckdb.catalog import CatalogCache, TableEntry, index_terms, parse_create, with_new_names
from reconciler.model.tables import TableName


def rebuild(database: Database, catalog: CatalogCache, table: TableName, to: TableName, change: SchemaChange) -> None:
    """Copy the rows to a table with the new schema, which keeps what was added to the old one by hand."""
    entry = catalog.entry(table)
    structure, computed = _structure(database, entry, change)
    copied = [(old, new) for old, new in change.kept if new.name not in computed]
    values = ", ".join(
        f"TRY_CAST({database.name(old.name)} AS {new.type})" if new.name in change.lossy else database.name(old.name)
        for old, new in copied
    )
    copy = to._replace(name="reconcile_rebuilt")
    database.create_schema(to)
    database.execute(f"CREATE TABLE {database.table(copy)} ({', '.join(structure)})")
    names = database.names(new.name for _, new in copied) or database.name(change.added[0].name)
    values = values or change.added[0].default or "NULL"
    database.execute(f"INSERT INTO {database.table(copy)} ({names}) SELECT {values} FROM {database.table(table)}")
    database.drop(table, "table")
    database.execute(f"ALTER TABLE {database.table(copy)} RENAME TO {database.name(to.name)}")
    catalog.changed(to, "table")
    _restore(database, entry, to, change)


def _restore(database: Database, entry: TableEntry, to: TableName, change: SchemaChange) -> None:
    """Give the rebuilt table the comments and indexes of the old one."""
    if entry.comment:
        database.execute(f"COMMENT ON TABLE {database.table(to)} IS {database.text(entry.comment)}")
    for old, new in change.kept:
        if comment := entry.column_comments.get(old.name):
            database.execute(
                f"COMMENT ON COLUMN {database.table(to)}.{database.name(new.name)} IS {database.text(comment)}"
            )
    existing = {index.name: index for index in entry.indexes}
    for index in change.after.indexes:
        if index.plain:
            database.execute(database.index_sql(to, index))
        else:
            terms = ", ".join(with_new_names(term, change.renamed) for term in index_terms(existing[index.name]))
            kind = "UNIQUE INDEX" if index.unique else "INDEX"
            database.execute(f"CREATE {kind} {database.name(index.name)} ON {database.table(to)} ({terms})")


def _structure(database: Database, entry: TableEntry, change: SchemaChange) -> tuple[list[str], set[str]]:
    """Return the items of the new CREATE TABLE, and the names of its generated columns."""
    parts = database.structure_sql(change.after)
    computed = set()
    if " COLLATE " in entry.sql or " GENERATED " in entry.sql:
        written = {column.name: column for column in parse_create(entry.sql).this.expressions}
        for old, new in change.kept:
            place = change.after.columns.index(new)
            if rule := written[old.name].find(exp.ComputedColumnConstraint, exp.GeneratedAsIdentityColumnConstraint):
                formula = with_new_names(rule.args.get("expression") or rule.this, change.renamed)
                parts[place] = f"{database.name(new.name)} {new.type} GENERATED ALWAYS AS ({formula})"
                computed.add(new.name)
            elif (rule := written[old.name].find(exp.CollateColumnConstraint)) and old.type == new.type:
                parts[place] += f" {rule.sql('duckdb')}"
    for constraint in entry.constraints:
        if constraint.type not in ("PRIMARY KEY", "NOT NULL") and not set(constraint.columns) & set(change.dropped):
            [node] = parse_create(f"CREATE TABLE t ({constraint.sql})").this.expressions
            parts.append(with_new_names(node, change.renamed) if change.renamed else constraint.sql)
    return parts, computed
