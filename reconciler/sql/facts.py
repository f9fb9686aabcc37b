"""The values that callers of the SQL analysis give and get."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from reconciler.model.tables import TableName
from reconciler.sql.lineage.ir import Statement

TableColumn = tuple[TableName, str]
ProblemReason = Literal["missing", "ambiguous", "count"]
ANY_COLUMN = "*"  # among the names of a table's masked columns, it says that any other may be masked too


class SqlOutline(NamedTuple):
    """All that can be told from SQL's text alone, before the columns of its tables are known."""

    dialect: str
    body: str  # the text less a trailing semicolon and what follows it
    fingerprint: str  # ignores layout, comments, and letter case where the dialect does
    reads: tuple[TableName, ...] = ()  # without what the script made itself, or only updates
    writes: tuple[TableName, ...] = ()
    creates: tuple[TableName, ...] = ()  # what it creates and leaves behind
    is_query: bool = False  # one SELECT-like statement that writes nothing
    has_star: bool = False
    hides_reads: bool = False  # it may read tables that `reads` lacks
    untraced: str = ""  # the first part of it that the analysis cannot follow, in words
    error: str | None = None
    error_line: int = 0  # counted from 0
    mixes_columns: bool = False  # values may pass between columns unseen, as into a generated column
    search_path: tuple[str, ...] = ()  # the schemas that it sets, in which a name with no schema may then be found
    unfollowed: tuple[TableName, ...] = ()  # tables that it may read in a way that lineage cannot follow
    function_words: tuple[str, ...] = ()  # the words of a function that it creates, with ANY_COLUMN for a whole row
    places_columns: bool = False  # it adds or moves a column by FIRST or AFTER
    dotted_parameters: tuple[str, ...] = ()  # parameters `x` of lambdas whose `x.f` may mean a table or a column `x`
    statements: tuple[Statement, ...] = ()  # for `resolve_sql` only


class TableColumns(NamedTuple):
    """The columns of a table that SQL reads."""

    columns: Sequence[tuple[str, str | None]]  # name and type
    open: bool = False  # it may have more columns
    masked: tuple[str, ...] = ()  # in lower case, listed or not. Lineage must follow them where SQL does not name them
    is_unordered: bool = False  # the database may have the columns in another order


class OutputColumn(NamedTuple):
    name: str
    type: str | None
    expression: str  # a hash of this column's own computation
    sources: tuple[TableColumn, ...]
    is_copy: bool = False  # each value is that of one of its sources, unchanged


class QueryOutput(NamedTuple):
    columns: tuple[OutputColumn, ...]
    open: bool  # some columns, or their names, are not known
    rows: str  # a hash of all that decides which rows come out
    is_complete: bool = False  # `columns` has them all, in order, though the database may choose the names of some
    unlisted_sources: tuple[TableColumn, ...] = ()  # those that may reach an unlisted column of another name
    is_unordered: bool = False  # a `*` takes the order of its columns from a table whose order is not known
    may_renumber_masks: bool = False  # a column that such a table does not list may take a masked column's name


class ColumnProblem(NamedTuple):
    """A reference that the database is certain to reject."""

    column: str  # `*` where the reason is `count`
    tables: tuple[TableName, ...]  # where it was looked for
    reason: ProblemReason


class SqlFacts(NamedTuple):
    outputs: dict[TableName | None, QueryOutput]  # None is a query's result; a script has one per written table
    row_sources: frozenset[TableColumn]
    uses: dict[TableName, frozenset[str]]  # the columns that names in the SQL bind to
    stars: frozenset[TableName]
    problems: tuple[ColumnProblem, ...]
    opaque: bool  # something was not understood, so lineage is incomplete
    passed_limit: str = ""  # why it is opaque, if for its size: words that follow "this SQL"
    # If it is opaque only because these masked columns may go to any column, as by an unknown position, those columns.
    misplaced: frozenset[TableColumn] = frozenset()
