from hashlib import blake2b

import msgspec


def short_hash(*parts: object) -> str:
    """Hash some values, to tell whether they changed. Stream positions are stored under these, so never alter it."""
    return blake2b(msgspec.json.encode(parts, order="sorted"), digest_size=6).hexdigest()
