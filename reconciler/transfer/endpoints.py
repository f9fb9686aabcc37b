"""The databases and file stores that one Pipeline or Export reads and writes."""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from reconciler.engines.base.bulk_transfer import ArrowNativeTransfer, BulkTransfer
from reconciler.engines.base.protocol import Engine
from reconciler.engines.registry import bulk_transfer_of, engine_spec
from reconciler.expressions.steps import EMBEDDED
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import TableName
from reconciler.sessions.addresses import Address
from reconciler.sql.dialects import EMBEDDED_DIALECT
from reconciler.storage.options import format_for
from reconciler.storage.store import Store, open_store


class Endpoints(ExitStack):
    """Opens each when first needed. `engine` gives a database's session, and only file stores need `addresses`."""

    def __init__(
        self, engine: Callable[[str], Engine], addresses: Mapping[str, Address] = {}, root: Path = Path()
    ) -> None:
        super().__init__()
        self._addresses = addresses
        self._engine = engine
        self._root = root
        self._transfers: dict[str, BulkTransfer] = {}
        self._stores: dict[str, Store] = {}
        self._cancelled = threading.Event()
        self._snapshot: Endpoints | None = None

    @cached_property
    def folder(self) -> Path:
        """A temporary folder for scratch files."""
        return Path(self.enter_context(TemporaryDirectory(prefix="reconcile-")))

    @cached_property
    def embedded(self) -> ArrowNativeTransfer:
        open_embedded = engine_spec(EMBEDDED_DIALECT).embedded
        assert open_embedded is not None
        transfer = self._transfers[EMBEDDED] = self.enter_context(open_embedded(self.folder))
        return transfer

    def transfer(self, site: str) -> BulkTransfer:
        if site == EMBEDDED:
            return self.embedded
        engine = self._engine(site)  # each time, since a publish readies one session at a time
        if site not in self._transfers:
            self._transfers[site] = bulk_transfer_of(engine)
        return self._transfers[site]

    @contextmanager
    def snapshot(self, tables: Collection[tuple[str, TableName]]) -> Iterator["Endpoints"]:
        """Yield Endpoints for reading, which see one snapshot of each database that these tables are in."""
        with Endpoints(self._engine, self._addresses, self._root) as frozen:
            frozen._cancelled, self._snapshot = self._cancelled, frozen
            frozen._transfers = {
                site: frozen.enter_context(
                    self.transfer(site).snapshot([table for each, table in tables if each == site])
                )
                for site in sorted({site for site, _ in tables})
            }
            yield frozen

    def dialect(self, site: str) -> str:
        return (self._transfers.get(site) or self.transfer(site)).dialect

    def store(self, connection: str) -> Store:
        if connection not in self._stores:
            address = self._addresses[connection]
            self._stores[connection] = self.enter_context(open_store(address.type, address.settings, self._root))
        return self._stores[connection]

    def format(self, connection: str, path: str, given: Mapping[str, Any]) -> dict[str, Any]:
        return format_for(path, self._addresses[connection].format, given)

    def cancel(self) -> None:
        """Stop all reads, from another thread."""
        self._cancelled.set()
        for transfer in list(self._transfers.values()):
            transfer.cancel()
        if self._snapshot:
            self._snapshot.cancel()

    def check(self) -> None:
        """Raise WorkFailed if `cancel` has been called."""
        if self._cancelled.is_set():
            raise WorkFailed("cancelled", "The copy was stopped.")
