"""An Export's work, and what a preview of it shows."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from reconciler.model.masks import Mask
from reconciler.model.pipelines import Copy
from reconciler.model.retained_marks import ColumnOrigin
from reconciler.model.tables import TableName

Level = Literal["managed", "registered", "addressed"]
Loads = Literal["all", "latest", "sample"] | tuple[str, ...]
Merge = Literal["by_partition", "merged_per_partition", "merged"]

MANIFEST = "manifest.json"


class Entity(Struct, frozen=True, kw_only=True):
    """One table of an export."""

    name: str
    connection: str
    table: TableName
    query: str  # selects all the rows that the project may read
    base: Literal["snapshot", "incremental"]
    load_column: str  # with none, the table is one load
    loads: Loads
    probability: str
    merge: Merge
    rows_per_file: int
    format: dict[str, Any]  # the file format with its defaults filled in; empty for a database
    level: Level = "addressed"
    columns: tuple[str, ...] = ()  # none where the repo does not know them all
    masks: dict[str, Mask] = {}  # by column in lower case
    cleared: frozenset[ColumnOrigin] = frozenset()  # marks that may be stored with its rows, and no longer count


class Export(Copy, frozen=True, kw_only=True):
    """A Copy with one output for each entity, in order. Its steps give the outputs their columns, and read no rows."""

    id: str
    entities: tuple[Entity, ...]
    target: str
    path: str  # in a database, the schema
    properties: dict[str, str]  # settings of the store, for this export alone
    path_pattern: tuple[str, ...] = ()  # the parts of `path` as it is written, with * for each parameter
    mask_key_id: str = ""  # the key that the definition asks for
    checks_key: bool = True  # False in dev, where nobody joins one delivery with the next

    def shown(self) -> tuple[str, list[str]]:
        return "Target", [f"{self.target}: {self.path}"]


class Partition(Struct, frozen=True):
    """One value of an entity's load column, and how many rows have it."""

    load: str | None  # masked, if its column is; None for NULL, and where there is no load column
    rows: int


class EntityPreview(Struct, frozen=True):
    entity: Entity
    location: str
    rows: int
    partitions: tuple[Partition, ...]
    masks: dict[str, Mask]  # by column
    columns: tuple[str, ...]
    sample: tuple[tuple[str | None, ...], ...]  # masked


class Preview(Struct, frozen=True):
    id: str
    env: str
    location: str
    schedule: str  # in words
    cron: str | None
    timezone: str
    next: tuple[datetime, ...]
    entities: tuple[EntityPreview, ...]
