"""Redacts secrets from text, also where a program has escaped, encoded or re-wrapped them."""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

# A password may hold a / or an @ that nobody encoded, and over HTTP a user alone is a token.
_LOGIN_IN_URL = re.compile(
    r"(?<=://)(?!USER:PASSWORD@)[^/\s@:'\"]{0,200}:[^\s'\"]{1,2000}(?=@)"
    r"|(?:(?<=http://)|(?<=https://))[^/\s@:'\"]+(?=@)"
)
_SHORTEST_PART = 8  # of a secret's lines, or of its base64: a shorter one turns up by chance


def spellings_of(secrets: Iterable[str]) -> tuple[str, ...]:
    """Return every spelling in which the secrets may appear, longest first, since one may contain another."""
    forms = {form for secret in secrets for form in _forms(secret) if form}
    return tuple(sorted(forms, key=len, reverse=True))


def redacted(text: str, forms: Iterable[str]) -> str:
    """Return the text with each of the spellings, and the login of any URL, replaced by ***."""
    for form in forms:
        text = text.replace(form, "***")
    return _LOGIN_IN_URL.sub("***", text)


def _forms(secret: str) -> Iterator[str]:
    secret = secret.strip()
    raw = secret.encode(errors="surrogateescape")
    yield from (secret, json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1])
    yield from (secret.replace("'", "''"), secret.replace("\\", "\\\\").replace("'", "''"))  # in a SQL string
    yield from (repr(secret)[1:-1], repr(raw)[2:-1], quote(raw), quote(raw, safe=""), quote_plus(raw))
    parts = [line.strip() for line in secret.splitlines()]
    # Within a longer text, as in a Basic login, base64 starts at any of three places. Its ends depend on that text.
    for offset in range(3):
        rest = raw[offset:]
        parts.append(base64.b64encode(rest[: len(rest) // 3 * 3]).decode())
    yield from (part for part in parts if len(part) >= _SHORTEST_PART)
