"""The keys under which objects provide and need things. The planner only compares and prints them."""

import re

from reconciler.model.tables import TableName

REPO_DEFAULTS = "defaults:reconcile.yaml"
RULES = "rules:all"
TABLE = "table:"
UNMASKING = "unmasking:all"  # provided by each object that clears a mask or overrides all rules
ROW_FILTER = "row filter on table:"
MASKING = "masking:all"  # provided by each object that sets a mask
LISTING = "tables in:"
DATABASES = "databases:all"  # provided by each Connection to a database
DATABASE = "database:"  # Connections that provide the same one of these lead to the same database
_ABOUT_TABLES = re.compile(
    r"(?P<family>(?:[a-z ]*table|tables in):(?:[^@/]*@)?)(?P<connection>[^/]*)(?P<rest>/.*)", re.DOTALL
)


def table_key(connection: str, table: TableName) -> str:
    return f"{TABLE}{connection}/{table}"


def listing_key(connection: str, schema: str) -> str:
    """Return the key whose value lists a schema's tables. The owner of each table in the schema provides it."""
    return f"{LISTING}{connection}/{schema}"


def declaration_key(connection: str, table: TableName) -> str:
    return f"declared table:{connection}/{table}"


def unique_keys_key(connection: str, table: TableName) -> str:
    return f"unique keys of table:{connection}/{table}"


def row_filter_key(connection: str, table: TableName, project: str) -> str:
    return f"{ROW_FILTER}{project.lower()}@{connection}/{table}"


def output_key(id: str, name: str) -> str:
    return f"output:{id}.{name}"


def written_file_key(connection: str, path: str) -> str:
    return f"written file:{connection}/{path}"


def variable_key(name: str) -> str:
    return f"variable:{name.lower()}"


def secret_variable_key(name: str) -> str:
    """Return the key of an environment variable from which a Connection reads a secret."""
    return f"the secret in:{name}"


def file_key(id: str) -> str:
    return f"file:{id}"


def template_key(id: str) -> str:
    return f"template:{id}"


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
    return f"folder:{connection}/{path}"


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
