"""Lets a long build go on without the lease, so that another apply can publish a hotfix meanwhile.

The builder claims its versions in the ledger, and holds a lease of its own to show that it is alive.
"""

import math
import time
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import count

from msgspec.structs import replace

from reconciler.index.workspace import Workspace
from reconciler.ledger.lease import build_lease_ref, hold_lease, is_taken
from reconciler.ledger.ledger import Ledger
from reconciler.publishing.ledger_writer import LedgerWriter

_LONG_SECONDS = 2.0
_POLL_SECONDS = 1.0


class Claims(ExitStack):
    """The claim of one apply, which lasts until that has switched or given up, and its view of the others' claims."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self._own = ""  # the ref of its lease

    def of_others(self, ledger: Ledger) -> dict[str, str]:
        """Return the ids and tokens that other applies are building. It drops all other claims from the ledger."""
        refs = self._workspace.refs
        alive = {ref: claim for ref, claim in ledger.header.claims.items() if ref != self._own and is_taken(refs, ref)}
        ledger.header = replace(ledger.header, claims=alive)
        return {id: token for claim in alive.values() for id, token in claim.items()}

    def wait_for_others(self, ledger: Ledger) -> None:
        self._workspace.tell("Waiting for another apply to finish its builds.")
        while any(is_taken(self._workspace.refs, ref) for ref in ledger.header.claims):
            time.sleep(_POLL_SECONDS)

    @contextmanager
    def giving_way(
        self, writer: LedgerWriter, tokens: Mapping[str, str], save: Callable[[], None]
    ) -> Iterator[Callable[[], None]]:
        """Yield a function to call often. Once the block has taken long, it claims `tokens` and releases the lease."""
        deadline, ledger = time.monotonic() + _LONG_SECONDS, writer.ledger
        with ExitStack() as stack:

            def tick() -> None:
                nonlocal deadline
                if time.monotonic() > deadline:
                    deadline = math.inf
                    others = ledger.header.claims
                    ledger.header = replace(ledger.header, claims=others | {self._lease_beside(others): dict(tokens)})
                    save()
                    ledger.header = replace(ledger.header, claims=others)
                    stack.enter_context(writer.without_lease())

            yield tick

    def _lease_beside(self, taken: Container[str]) -> str:
        if not self._own:
            refs = (build_lease_ref(number) for number in count(1))
            self._own = next(ref for ref in refs if ref not in taken and not is_taken(self._workspace.refs, ref))
            self.enter_context(hold_lease(self._workspace.git.directory, self._workspace.tell, self._own))
        return self._own
