"""Reads the rows that an Export takes of one entity. No row leaves this module unmasked."""

import hmac
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from reconciler.engines.base.bulk_transfer import ArrowNativeTransfer, RejectedRow
from reconciler.engines.base.database import as_invalid_sql
from reconciler.engines.base.state_tables import StateTables
from reconciler.engines.base.table_schema import require_masked
from reconciler.masking.methods import MaskKey, masked_batch, masked_schema, masked_values
from reconciler.model import limits
from reconciler.model.facts import UNLISTED
from reconciler.model.masks import Mask
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import ColumnSpec
from reconciler.model.transfers import Entity, ReadQuery
from reconciler.sql.dialects.portable_types import portable_type, value_limits
from reconciler.storage.formats import write_batches
from reconciler.storage.text import FormulaGuard
from reconciler.transfer.endpoints import Endpoints
from reconciler.transfer.pipelines.step_reader import StepReader

ALL_ROWS = "1 = 1"
_INEXACT = ("float", "double", "binary", "json")  # their text may not find the same rows again
_MOST_ARGUMENTS = 50  # PostgreSQL's functions take 100


class LoadPartition(NamedTuple):
    """One value of the load column, or all the values that are masked to the same text."""

    load: str | None
    condition: str  # which may hold a masked value
    rows: int


class EntityReader:
    def __init__(self, entity: Entity, endpoints: Endpoints, key: MaskKey) -> None:
        self.entity, self._endpoints, self._key = entity, endpoints, key
        self._transfer = endpoints.transfer(entity.connection)
        self._database = self._transfer.database
        self._source = f"(\n{entity.query}\n) AS entity"
        # DuckDB would also take the name for a file's, or for a catalog's and a table's, and no mask would be known.
        if (kind := self._database.kind(self._database.resolve(entity.table))) is None:
            message = (
                f"{entity.connection} has no table {entity.table}. Run the task that makes it, or correct the Dataset."
            )
            raise WorkFailed("missing-table", message, "conditions")
        with as_invalid_sql(str(entity.table)):
            stored = self._transfer.describe(entity.query)
        if kind == "view" and not entity.columns:  # whose `*` may follow a rename in its source
            require_masked(entity.masks, [column.name for column in stored])
        self._by_name = {column.name: column for column in reversed(stored)}
        self._by_lower_name = {column.name.lower(): column for column in reversed(stored)}
        self.columns = [self._column(name) for name in entity.columns] or list(stored)
        self.masks = {c.name: entity.masks[c.name.lower()] for c in self.columns if c.name.lower() in entity.masks}
        self._refuse_unknown_marks()
        self._load = self._column(entity.load_column) if entity.load_column else None
        if self._load and (portable_type(self._load.type, self._transfer.dialect) or _INEXACT)[0] in _INEXACT:
            message = f"The load column {self._load.name} of {entity.table} is of type {self._load.type}."
            raise WorkFailed("unsupported-type", f"{message} Choose a date, a time, text or an exact number.")

    def _refuse_unknown_marks(self) -> None:
        """Refuse rows with a stored mark that this export would not mask, as after a newer release on another host."""
        entity, clear = self.entity, {c.name.lower() for c in self.columns if c.name not in self.masks}
        stored = StateTables(self._database).marks(self._database.resolve(entity.table)).marks - entity.cleared
        if unknown := sorted(
            (name, origin) for name, origin in stored if name in clear or (clear and name == UNLISTED)
        ):
            name, origin = unknown[0]
            raise WorkFailed(
                "masked-value",
                f"Rows of {entity.table} were written with the masked {origin} in {name or 'some column'}, and this "
                "version of the export would show them. Run `git fetch` and try again. If that does not help, rebuild "
                "the table in full, or set `mask` on the column.",
                "conditions",
            )

    def keep_types_of(self, target: Iterable[ColumnSpec], dialect: str) -> None:
        """Give NULL where a rule gives text and the target's column takes none, as with a mask of old rows."""
        types = {column.name.lower(): portable_type(column.type, dialect) for column in target}
        for name, mask in self.masks.items():
            if mask.gives_text and (type := types.get(name.lower())) and type.kind != "text":
                self.masks[name] = Mask("nullify", "nullify")

    def count(self) -> int:
        return int(self._database.select(f"SELECT count(*) FROM {self._source} WHERE {self._chosen}")[0][0])

    def parts(self) -> list[LoadPartition] | None:
        """Return the partitions in order. None means that there is no load column, or that there are too many."""
        if self._load is None:
            return None
        name = self._database.name(self._load.name)
        found = self._database.select(
            f"SELECT {self._as_text(name)} AS load_text, count(*) FROM {self._source} WHERE {self._chosen}"
            f" GROUP BY entity.{name} ORDER BY entity.{name} IS NULL, entity.{name} LIMIT {limits.EXPORT_LOADS + 1}"
        )
        if len(found) > limits.EXPORT_LOADS:
            return None
        if (mask := self.masks.get(self._load.name)) is None:
            return [LoadPartition(text, self._among([text]), rows) for text, rows in found]
        shown = masked_values(pa.array([text for text, _ in found], pa.string()), mask, self._key.secret).to_pylist()
        groups = defaultdict[str | None, dict[str | None, int]](dict)
        for load, (text, rows) in zip(shown, found, strict=True):
            groups[load][text] = rows
        parts = (LoadPartition(load, self._among(list(own)), sum(own.values())) for load, own in groups.items())
        return sorted(parts, key=lambda part: (part.load is None, part.load))

    @contextmanager
    def reading(self, condition: str = ALL_ROWS, limit: int | None = None) -> Iterator[pa.RecordBatchReader]:
        query = self._query(condition) + ("" if limit is None else f" LIMIT {limit}")
        with self._unmasked(query) as reader:

            def batches() -> Iterator[pa.RecordBatch]:
                for batch in reader:
                    self._endpoints.check()
                    yield masked_batch(batch, self.masks, self._key)

            yield pa.RecordBatchReader.from_batches(masked_schema(reader.schema, self.masks), batches())

    def write(self, condition: str, path: Path, guard: FormulaGuard) -> int:
        if isinstance(self._transfer, ArrowNativeTransfer):
            query, format = self._query(condition), self.entity.format
            if not self.masks:
                return self._transfer.write_file(query, path, format, guard)
            if (
                rows := self._transfer.write_masked_file(query, path, format, self.masks, self._key.secret)
            ) is not None:
                return rows
        with self.reading(condition) as reader:
            return write_batches(reader, path, self.entity.format, guard)

    @contextmanager
    def _unmasked(self, query: str) -> Iterator[pa.RecordBatchReader]:
        if not isinstance(self._transfer, ArrowNativeTransfer):
            step = ReadQuery(self.entity.connection, query, str(self.entity.table))
            with StepReader({"rows": step}, "rows", self._endpoints, refuse_row).reader() as reader:
                yield reader
            return
        with self._transfer.reading(query) as reader:
            yield reader

    def _query(self, condition: str) -> str:
        values = ", ".join(map(self._value, self.columns))
        return f"SELECT {values} FROM {self._source} WHERE {self._chosen} AND ({condition})"

    def _value(self, column: ColumnSpec) -> str:
        name, dialect = self._database.name(column.name), self._transfer.dialect
        is_foreign = value_limits(dialect).exports_own_types_as_text and portable_type(column.type, dialect) is None
        return f"{self._as_text(name)} AS {name}" if is_foreign else name

    @cached_property
    def _chosen(self) -> str:
        """The condition for the wanted loads. It is worked out once, so `latest` means one load throughout a run."""
        loads = self.entity.loads
        if isinstance(loads, tuple):
            return self._listed(loads)
        takes_all = loads == "all" or (loads == "sample" and self.entity.base == "incremental")
        condition = ALL_ROWS if takes_all else self._latest()
        return f"{condition} AND {self._sampled()}" if loads == "sample" else condition

    def _latest(self) -> str:
        if self._load is None:
            return ALL_ROWS
        name = self._database.name(self._load.name)
        found = self._database.select(
            f"SELECT {self._as_text(name)} AS load_text FROM {self._source}"
            f" WHERE {name} IS NOT NULL ORDER BY entity.{name} DESC LIMIT 1"
        )
        return self._among([found[0][0]]) if found else ALL_ROWS

    def _listed(self, loads: Sequence[str]) -> str:
        for load in loads:
            if not self._database.select(f"SELECT 1 FROM {self._source} WHERE {self._among([load])} LIMIT 1"):
                message = f"{self.entity.table} has no load {load!r}, so the previous export stays."
                raise WorkFailed("missing-load", f"{message} Load it first, or correct `loads`.")
        return self._among(loads)

    def _sampled(self) -> str:
        """Return the condition for a sample, by a hash of the row. With masks it is keyed, to reveal no value."""
        bound = int(Decimal(self.entity.probability) * 16**12)
        if bound >= 16**12:
            return ALL_ROWS
        salt = hmac.digest(self._key.secret, b"\xffsample", "sha256").hex() if self.masks else ""
        row, texts = f"'{salt}'", [self._as_text(self._database.name(column.name)) for column in self.columns]
        for start in range(0, len(texts), _MOST_ARGUMENTS):
            row = self._database.separated_sql("|", [row, *texts[start : start + _MOST_ARGUMENTS]])
        return f"{self._database.hash_sql(row)} < '{bound:012x}'"

    def _among(self, loads: Sequence[str | None]) -> str:
        name = self._database.name(self._load.name if self._load else "")
        type = self._load.type if self._load else ""
        values = [self._database.comparable_sql(load, type) for load in loads if load is not None]
        tests = [f"{name} IN ({', '.join(values)})"] if values else []
        return f"({' OR '.join([*tests, *([f'{name} IS NULL'] if None in loads else [])])})"

    def _as_text(self, sql: str) -> str:
        return f"CAST({sql} AS {self._database.cast_text_type})"

    def _column(self, name: str) -> ColumnSpec:
        found = self._by_name.get(name) or self._by_lower_name.get(name.lower())
        if not found:
            message = f"{self.entity.table} has no column {name}. `reconcile drift` shows how it differs from the repo."
            raise WorkFailed("missing-column", message, "conditions")
        return found


def refuse_row(row: RejectedRow) -> None:
    raise WorkFailed("bad-row", f"{row.place}: {row.cause}. The previous export stays.")
