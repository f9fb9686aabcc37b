"""The facts that a kind reduces a definition to: what it provides and depends on, each under a key.

Publish order, breaking changes and impact all follow from them. The planner only compares keys.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from reconciler.model.builds import BuildFacts
from reconciler.model.continuous import ContinuousFacts
from reconciler.model.diagnostics import Fault
from reconciler.model.tables import TableName

REPO_DEFAULTS = "defaults:reconcile.yaml"
RULES = "rules:all"
HOOK = "hook:"
STORED_QUERY = "stored query:"
TABLE = "table:"
UNMASKING = "unmasking:all"  # provided by each object that clears a mask or overrides all rules
ROW_FILTER = "row filter on table:"
MASKING = "masking:all"  # provided by each object that sets a mask
LISTING = "tables in:"
REF = "table of:"
COLUMNS = "columns of "
# No object provides a key that starts with one of those two, so a repo with no Jinja stores nothing for them. Their
# values are derived from other objects when they are asked for. Each object that asks needs this key too.
DERIVED = "derived settings:all"
DATABASES = "databases:all"  # provided by each Connection to a database
DATABASE = "database:"  # Connections that provide the same one of these lead to the same database
_ABOUT_TABLES = re.compile(
    r"(?P<family>(?:[a-z ]*table|tables in):(?:[^@/]*@)?)(?P<connection>[^/]*)(?P<rest>/.*)", re.DOTALL
)
Storage = Literal["accumulates", "rebuilt", "view", "elsewhere"]
UNMASKED = "unmasked"
FOLDER = "folder:"


@lru_cache(256)  # the analysis asks again for each column of a table
def table_key(connection: str, table: TableName) -> str:
    return f"{TABLE}{connection}/{table}"


def listing_key(connection: str, schema: str) -> str:
    """Return the key whose value lists a schema's tables. Each object that writes one of them provides it."""
    return f"{LISTING}{connection}/{schema}"


def declaration_key(connection: str, table: TableName) -> str:
    return f"declared table:{connection}/{table}"


def meta_table_key(connection: str, table: TableName) -> str:
    return f"meta table:{connection}/{table}"


def unique_keys_key(connection: str, table: TableName) -> str:
    return f"unique keys of table:{connection}/{table}"


def row_filter_key(connection: str, table: TableName, project: str) -> str:
    return f"{ROW_FILTER}{project.lower()}@{connection}/{table}"


def output_key(id: str, name: str) -> str:
    return f"output:{id}.{name}"


def written_file_key(connection: str, path: str) -> str:
    return f"written file:{connection}/{path}"


def stored_query_key(id: str) -> str:
    """Return the key that stands for the functions, dictionaries and the like that a script creates."""
    return f"{STORED_QUERY}in the function or other object that {id} creates"


def variable_key(name: str) -> str:
    return f"variable:{name.lower()}"


def secret_variable_key(name: str) -> str:
    """Return the key of an environment variable from which a Connection reads a secret."""
    return f"the secret in:{name}"


def file_key(id: str) -> str:
    return f"file:{id}"


def template_key(id: str) -> str:
    return f"template:{id}"


def source_key(project: str, name: str) -> str:
    """Return the key whose value is the table that `source(…)` stands for in a project's Jinja."""
    return f"source:{name} of {project}"


def macro_key(id: str) -> str:
    return f"macro:{id}"


def argument_key(id: str, name: str) -> str:
    return f"argument:{name} of macro {id}"


def ref_key(id: str) -> str:
    """Return the key whose value is an object's table, as its definition writes it. `DERIVED` describes such keys."""
    return f"{REF}{id}"


def columns_key(table: str) -> str:
    """Return the key whose value lists the columns of the table with this key. `DERIVED` describes such keys."""
    return f"{COLUMNS}{table}"


def slot_key(id: str, name: str) -> str:
    return f"slot:{name} of template {id}"


def model_key(id: str) -> str:
    return f"model:{id}"


def metric_key(id: str) -> str:
    return f"metric:{id}"


def join_key(fact: str, role: str) -> str:
    return f"dimension:{role} of {fact}"


def schema_map_key(connection: str) -> str:
    return f"schema map:{connection.lower()}"


def mask_key(name: str) -> str:
    return f"mask:{name.lower()}"


def dataset_key(id: str) -> str:
    return f"dataset:{id}"


def entities_key(id: str) -> str:
    """Return the key of an Export's resolved entities. Its value depends on marks, so no outline may read it."""
    return f"entities of:{id}"


def folder_key(connection: str, path: str) -> str:
    return f"{FOLDER}{connection}/{path}"


def sampling_key(connection: str = "") -> str:
    return f"sample probability:{connection.lower() or 'reconcile.yaml'}"


def object_key(id: str) -> str:
    return f"object:{id}"


def connection_key(name: str) -> str:
    return f"connection:{name.lower()}"


def project_key(name: str) -> str:
    return f"project:{name.lower()}"


def namespace_key(name: str) -> str:
    return f"namespace:{name.lower()}"


def name_in(key: str) -> str:
    """Return a key without its prefix: `raw.orders` for `table:warehouse/raw.orders`."""
    family, _, name = key.partition(":")
    return name.partition("/")[2] if family.endswith("table") else name


def split_table_key(key: str) -> tuple[str, TableName]:
    """Split a table's key into its Connection and its table."""
    connection, _, table = key.removeprefix(TABLE).partition("/")
    *catalog, schema, name = table.split(".", 2) if "." in table else ("", table)
    return connection, TableName(schema, name, *catalog)


def connection_in(key: str) -> str | None:
    """Return the Connection of a key that is about a table or a schema."""
    found = _ABOUT_TABLES.fullmatch(key)
    return found["connection"] if found else None


def on_connection(key: str, connection: str) -> str:
    """Return the key for the same table or schema, as another Connection reaches it."""
    return _ABOUT_TABLES.sub(lambda found: f"{found['family']}{connection}{found['rest']}", key)


def without_catalog(key: str) -> str:
    """Return a table's key without the catalog part of the name."""
    if key.count(".") < 2:
        return key
    connection, table = split_table_key(key)
    return table_key(connection, table._replace(catalog=""))


def describe_key(key: str) -> str:
    """Return a key as a message shows it, such as "table raw.orders"."""
    return f"{key.partition(':')[0]} {name_in(key)}"


class Mark(NamedTuple):
    """The tag of a masked column. A definition's `mask` sets it, and lineage carries it to derived columns."""

    rule: str
    project: str  # which must approve of its clearing
    origin: str  # the table and column
    hidden_by: str = ""  # the object whose logic cannot be followed, so that the values may or may not be here
    relays: tuple[str, ...] = ()  # the columns through which one writer of a table passed it to another
    version: str = ""  # a hash of the rule's definition, so that a change to a Mask travels too
    keeps_part: bool = False  # the rule shows the first or last characters of a value


Marks = tuple[Mark, ...]
UNLISTED = ""  # in marks by column name, it stands for every column that the table does not list


class Column(Struct, frozen=True, array_like=True, gc=False):
    name: str
    type: str | None = None
    expression: str = ""  # a hash of how it is computed
    sources: tuple[tuple[str, str], ...] = ()  # key and column
    marks: Marks = ()  # those that reach it from its sources
    is_copy: bool = False  # each value is that of one of its sources, unchanged


_NARROW = 16  # columns, which it takes less time to search than to index
_MOST_INDEXES = 64
# By the id of a table's columns, which each entry holds so that no other can take that id.
_indexes: dict[int, tuple[tuple[Column, ...], dict[str, list[Column]]]] = {}


def _by_lower_name(columns: tuple[Column, ...]) -> dict[str, list[Column]]:
    if (known := _indexes.get(id(columns))) is None:
        if len(_indexes) >= _MOST_INDEXES:
            _indexes.clear()
        known = columns, {}
        for column in columns:
            known[1].setdefault(column.name.lower(), []).append(column)
        _indexes[id(columns)] = known
    return known[1]


class Provision(Struct, frozen=True, omit_defaults=True, gc=False):
    """One thing that an object provides to others under a key: a setting's value, or a table."""

    value: Any = None  # a setting's value; it is all that another object's outline may read
    owns: bool = False  # a key has one owner, and any number of others who fill it
    columns: tuple[Column, ...] | None = None
    open: bool = False  # there may be more columns than those
    is_unordered: bool = False  # the database may have them in another order, as it may an external table's
    rows: str = ""  # a hash of the logic that decides which rows there are
    storage: Storage = "elsewhere"
    # A run replaces the old rows that agree with a new one in these columns: with (), all. With None, it only adds.
    replaces_by: tuple[str, ...] | None = None
    dialect: str = ""
    grants: dict[str, tuple[str, ...]] | None = None  # access -> projects and `user:LOGIN`; None is open to all
    row_filters: dict[str, str] = {}  # by project
    masks: dict[str, Mark] = {}  # those that its own definition sets, by column in lower case
    marks: Marks = ()  # those that may reach the columns that are not listed
    retained: dict[str, Marks] = {}  # the marks of its old rows, by column in lower case. No definition sets this
    is_alias: bool = False  # it repeats another Provision of its object, under another name of the same table
    is_delivery: bool = False  # its values are masked before they are written
    mask_override: str = ""  # the rule that a delivery uses for every marked column
    exit: str = ""  # the field by which its values leave lineage unmasked, so that no mark may reach it
    # The keys that its rows come from, each with "" and with the columns that decide them. None: all that is read.
    inputs: tuple[tuple[str, str], ...] | None = None

    def is_marked(self) -> bool:
        return bool(self.masks or self.marks or self.retained) or any(column.marks for column in self.columns or ())

    def masked_names(self) -> tuple[str, ...]:
        """Return the names of the marked columns in lower case, whether or not the table lists them."""
        names = {*self.masks, *self.retained, *(column.name.lower() for column in self.columns or () if column.marks)}
        return tuple(sorted(name for name in names if name not in self.masks or self.masks[name].rule != UNMASKED))

    def types(self) -> dict[str, str | None]:
        return {column.name: column.type for column in self.columns or ()}

    def columns_named(self, name: str) -> Sequence[Column]:
        """Return the columns of this name in any letter case, in constant time however wide the table is."""
        columns, lower = self.columns or (), name.lower()
        if len(columns) <= _NARROW:
            return [column for column in columns if column.name.lower() == lower]
        return _by_lower_name(columns).get(lower, ())

    def visible_to_readers(self) -> object:
        """Return all that the facts of a reader can depend on."""
        return self.shape_and_marks(), self.is_unordered

    def shape_and_marks(self) -> object:
        """Return the table's columns and marks. Finished backfills are stored under its hash, so keep its form."""
        columns = self.columns and [(c.name, c.type, c.marks) for c in self.columns]
        return self.value, self.owns, self.open, columns, self.masks, self.marks


class Dependency(Struct, frozen=True, omit_defaults=True, gc=False):
    """An object's use of a key that another object provides."""

    absent: Literal["error", "warning", "fine"] = "error"  # how severe it is if nothing provides the key
    flows: bool = False  # data flows along it, so the object runs after the providers
    owner_only: bool = False  # it writes there too, so it does not wait for the other writers
    access: Literal["", "read", "write"] = ""
    columns: tuple[str, ...] = ()  # those that it names
    row_columns: tuple[str, ...] = ()  # those that decide its rows
    star: bool = False
    is_unfollowed: bool = False  # lineage cannot follow this read, so the table's marks may reach any column
    field: str = ""  # where the definition says so
    unmet: Fault | None = None  # the error to report if no branch provides the key


class Unresolved(Struct, frozen=True):
    """A column reference that the database would reject."""

    column: str
    keys: tuple[str, ...]  # where it was looked for
    reason: Literal["missing", "ambiguous", "count"]
    field: str


class Facts(Struct, frozen=True, omit_defaults=True, gc=False):
    """All that the planner knows about one version of an object."""

    kind: str
    project: str | None = None
    provides: dict[str, Provision] = {}
    needs: dict[str, Dependency] = {}
    meaning: str = ""  # a hash of the definition without its cosmetic keys
    behaviour: str = ""  # the same hash, without what `provides` records column by column
    loading: str = ""  # a hash of how a run joins its rows to those already there
    rendered: str = ""  # a hash of what publishing makes of it here; when it changes, the object is refreshed
    runs: Literal["never", "by hand", "once", "by itself", "always"] = "never"
    has_lag: bool = False  # it runs when its inputs change, and not at set times
    replaces: bool = False  # each run takes away the rows of the one before, in some table
    reads_own_target: bool = False  # as an incremental query does
    build: BuildFacts | None = None  # None unless a release can fill its tables
    continuous: ContinuousFacts | None = None  # None unless it is a job on a cluster
    category: str = ""  # for quota; only what runs by itself has one
    traits: tuple[str, ...] = ()  # what Rules can require or forbid
    using: tuple[str, ...] = ()  # the objects with no table that hold part of its logic, for lineage to name
    derived: dict[str, str] = {}  # for each derived setting that it read, a hash of the value
    opaque: bool = False  # its lineage is incomplete
    unseen_marks: Marks = ()  # the marks of tables that it may read without naming them
    faults: tuple[Fault, ...] = ()
    unresolved: tuple[Unresolved, ...] = ()
    cycle: str = ""  # the first id of the cycle that it is on

    def has_errors(self) -> bool:
        """Whether the outline found an error. If so, `resolve` reports nothing, since it would only repeat that."""
        return any(fault.severity == "error" for fault in self.faults)

    def without_aliases(self) -> dict[str, Provision]:
        """Return what the object provides, with each table once, under the name that its definition uses."""
        return {key: provision for key, provision in self.provides.items() if not provision.is_alias}

    def owned_tables(self) -> dict[str, Provision]:
        return {
            key: provision for key, provision in self.without_aliases().items() if provision.owns and provision.dialect
        }

    def owned_table(self) -> Provision | None:
        """Return the table that the object owns, or the first if it owns several."""
        return next(iter(self.owned_tables().values()), None)
