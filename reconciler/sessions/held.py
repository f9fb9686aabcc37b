"""Database sessions for one thread, each opened when first needed and held until all are closed together.

A publish uses these, and not the pool, since it must keep each database file locked from its first step to its last.
"""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import cast

from reconciler.engines.base.protocol import Engine, FileEngine
from reconciler.engines.registry import open_engine
from reconciler.environments import Environment
from reconciler.model.objects import Objects
from reconciler.model.operations import WorkFailed
from reconciler.sessions.addresses import Address, address_of


class HeldSessions(ExitStack):
    def __init__(self, objects: Objects, environment: Environment, root: Path, tell: Callable[[str], None]) -> None:
        super().__init__()
        self._objects, self._environment = objects, environment
        self._root = root
        self._tell = tell
        self._opened: dict[str, Engine | WorkFailed] = {}  # a server that is down is asked once
        self._holders: dict[Path, FileEngine] = {}

    def engine(self, name: str) -> Engine:
        address = address_of(self._objects, name, self._environment)
        file = address.locked_file(self._root)
        key = repr((file, address.default_schema) if file else address)
        if key not in self._opened:
            try:
                self._opened[key] = self._open(address, file)
            except WorkFailed as failure:
                self._opened[key] = failure
        opened = self._opened[key]
        if isinstance(opened, WorkFailed):
            raise opened
        return opened

    def _open(self, address: Address, file: Path | None) -> Engine:
        if file and file in self._holders:
            return self.enter_context(self._holders[file].sibling(address.default_schema))
        engine = self.enter_context(open_engine(address.type, address.settings, self._root, self._tell))
        if file:
            self._holders[file] = cast(FileEngine, engine)
        return engine
