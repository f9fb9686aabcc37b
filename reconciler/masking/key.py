"""The secret that keeps a masked value from being found by trying all the likely ones."""

import hmac
import os
import secrets
from typing import NamedTuple

from reconciler.git.repository import Git
from reconciler.model.diagnostics import CannotRun
from reconciler.sessions.atomic_files import create_private

KEY_VARIABLE = "RECONCILE_MASK_KEY"
_SHORTEST = 16


class MaskKey(NamedTuple):
    secret: bytes
    is_shared: bool = True  # else no other clone has it

    def __repr__(self) -> str:
        return "MaskKey()"

    @property
    def id(self) -> str:
        """A public id, which tells whether two exports can be joined and reveals nothing of the secret."""
        return hmac.digest(self.secret, b"\xffid", "sha256").hex()[:12]


def masking_key(git: Git) -> MaskKey:
    """Return the key from the environment, or else this clone's own, which is created when first needed."""
    if given := os.environ.get(KEY_VARIABLE):
        if len(given) < _SHORTEST:
            fix = "set it to the output of `openssl rand -hex 32`"
            raise CannotRun(f"{KEY_VARIABLE} has fewer than {_SHORTEST} characters, so it could be guessed", fix)
        return MaskKey(os.fsencode(given))
    path = git.common_directory / "reconcile/mask.key"
    if not path.exists():
        create_private(path, secrets.token_hex(32).encode())
    return MaskKey(path.read_bytes(), is_shared=False)
