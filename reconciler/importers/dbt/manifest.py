"""The parts of dbt's manifest.json that an import uses."""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import Struct

from reconciler.importers.drafts import Origin


class DependsOn(Struct):
    nodes: list[str] = []
    macros: list[str] = []


class DbtColumn(Struct):
    name: str
    description: str | None = None
    quote: bool | None = None
    constraints: list[Any] | None = None


class GenericTest(Struct):
    name: str
    kwargs: dict[str, Any] = {}


class Resource(Struct):
    unique_id: str
    name: str
    resource_type: str
    package_name: str = ""
    original_file_path: str = ""
    depends_on: DependsOn | None = None

    @property
    def parents(self) -> list[str]:
        return self.depends_on.nodes if self.depends_on else []

    @property
    def macros(self) -> list[str]:
        return self.depends_on.macros if self.depends_on else []


class DbtNode(Resource):
    """A model, seed, snapshot, source or test."""

    database: str | None = None
    schema: str | None = None
    alias: str | None = None
    identifier: str | None = None  # a source's alias
    relation_name: str | None = None  # as compiled SQL spells it
    description: str | None = None
    tags: list[str] = []
    config: dict[str, Any] = {}
    meta: dict[str, Any] = {}
    columns: dict[str, DbtColumn] = {}
    constraints: list[Any] | None = None
    language: str | None = None
    raw_code: str | None = None
    compiled_code: str | None = None
    root_path: str | None = None
    freshness: dict[str, Any] | None = None
    test_metadata: GenericTest | None = None
    attached_node: str | None = None

    @property
    def materialized(self) -> str:
        return str(self.config.get("materialized"))

    def listed(self, setting: str) -> list[Any]:
        """Return a setting that takes one value or several, as a list."""
        value = self.config.get(setting)
        return value if isinstance(value, list) else [value] if value else []


class Metadata(Struct):
    dbt_schema_version: str
    adapter_type: str | None = None
    project_name: str | None = None


class DbtManifest(Struct):
    metadata: Metadata
    nodes: dict[str, DbtNode]
    sources: dict[str, DbtNode] = {}
    macros: dict[str, Resource] = {}
    disabled: dict[str, list[Resource]] | None = None
    exposures: dict[str, Resource] = {}
    functions: dict[str, Resource] = {}
    metrics: dict[str, Resource] = {}
    saved_queries: dict[str, Resource] = {}
    semantic_models: dict[str, Resource] = {}
    unit_tests: dict[str, Resource] = {}


class DbtProject(NamedTuple):
    manifest: DbtManifest
    types: dict[str, dict[str, str]]  # by node and column, where dbt has written a catalog
    origin_of: Callable[[Resource], Origin]
    read_seed: Callable[[DbtNode], str]  # raises OSError or UnicodeDecodeError

    @property
    def adapter(self) -> str:
        return self.manifest.metadata.adapter_type or ""
