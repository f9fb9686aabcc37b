"""The databases and stores of one Copy."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from reconciler.engines.files import Store, format_for, open_store
from reconciler.engines.protocol import Engine
from reconciler.engines.transfer import Port, port_of
from reconciler.engines.transfer.duck import DuckPort, embedded
from reconciler.language.steps import EMBEDDED
from reconciler.model.work import WorkFailed
from reconciler.running.addresses import Address


class Ends(ExitStack):
    """Each is opened when first needed. `engine` gives the session of a database's connection, and keeps owning it.

    Only file stores need their `addresses`.
    """

    def __init__(
        self, engine: Callable[[str], Engine], addresses: Mapping[str, Address] = {}, root: Path = Path()
    ) -> None:
        super().__init__()
        self._addresses = addresses
        self._engine = engine
        self._root = root
        self._ports: dict[str, Port] = {}
        self._stores: dict[str, Store] = {}
        self._cancelled = threading.Event()
        self._snapshot: Ends | None = None

    @cached_property
    def folder(self) -> Path:
        """For scratch files."""
        return Path(self.enter_context(TemporaryDirectory(prefix="reconcile-")))

    @cached_property
    def embedded(self) -> DuckPort:
        port = self._ports[EMBEDDED] = self.enter_context(embedded(self.folder))
        return port

    def port(self, site: str) -> Port:
        if site == EMBEDDED:
            return self.embedded
        engine = self._engine(site)  # each time, since a publish readies one session at a time
        if site not in self._ports:
            self._ports[site] = port_of(engine)
        return self._ports[site]

    @contextmanager
    def snapshot(self, sites: Iterable[str]) -> Iterator["Ends"]:
        """Ends for reading, which see each of these databases as of one moment."""
        with Ends(self._engine, self._addresses, self._root) as frozen:
            frozen._cancelled, self._snapshot = self._cancelled, frozen
            frozen._ports = {site: frozen.enter_context(self.port(site).snapshot()) for site in sorted(set(sites))}
            yield frozen

    def dialect(self, site: str) -> str:
        return (self._ports.get(site) or self.port(site)).dialect

    def store(self, connection: str) -> Store:
        if connection not in self._stores:
            address = self._addresses[connection]
            self._stores[connection] = self.enter_context(open_store(address.type, address.settings, self._root))
        return self._stores[connection]

    def format(self, connection: str, path: str, given: Mapping[str, Any]) -> dict[str, Any]:
        return format_for(path, self._addresses[connection].format, given)

    def cancel(self) -> None:
        """From another thread."""
        self._cancelled.set()
        for port in list(self._ports.values()):
            port.cancel()
        if self._snapshot:
            self._snapshot.cancel()

    def check(self) -> None:
        if self._cancelled.is_set():
            raise WorkFailed("cancelled", "The copy was stopped.")
