"""SQL analysis without a database: what a statement reads, writes and computes, column by column.

`outline_sql` parses a text once, into plain data. `resolve_sql` binds that outline to the columns of the tables that it
reads, cheaply enough to repeat whenever one of them changes.
"""
