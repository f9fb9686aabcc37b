"""Short hashes that are the same in every process."""

from hashlib import blake2b


def sql_hash(*parts: str) -> str:
    return blake2b("\x1f".join(parts).encode(errors="surrogatepass"), digest_size=8).hexdigest()
