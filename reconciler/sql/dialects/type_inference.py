"""The type of a computed value, from the types of its operands, where the database's rule is simple and certain."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache

from reconciler.sql.tree import TypeTerm

NULL = "null"  # takes the type of what it is mixed with
SMALL_NUMBER = "small number"  # a literal that fits any numeric type

_SCALAR = re.compile(
    r"(U?(TINY|SMALL|BIG|HUGE)?INT(64)?|DECIMAL|NUMERIC|DOUBLE( PRECISION)?|FLOAT(64)?|REAL|BOOL(EAN)?"
    r"|TEXT|STRING|VARCHAR|CHAR|UUID|DATE|DATETIME|TIME\w*)(\([\d, ]+\))?"
)
# Mixed numbers get the later type.
_LADDERS = {"duckdb": ("INT", "BIGINT", "INT128", "REAL", "DOUBLE"), "postgres": ("INT", "BIGINT", "DOUBLE PRECISION")}
_SUMS = {
    "duckdb": {"INT": "INT128", "BIGINT": "INT128", "INT128": "INT128", "REAL": "DOUBLE", "DOUBLE": "DOUBLE"},
    "postgres": {"INT": "BIGINT", "BIGINT": "DECIMAL", "DOUBLE PRECISION": "DOUBLE PRECISION"},
}


@cache
def is_scalar(type: str | None) -> bool:
    """Whether a type is known to have no fields."""
    return bool(_SCALAR.fullmatch(type or ""))


def element_of(type: str | None) -> str | None:
    match = re.fullmatch(r"ARRAY<(.+)>|(.+)\[\]", type or "")
    return match and (match[1] or match[2])


@lru_cache(maxsize=4096)
def infer(term: TypeTerm, holes: tuple[str | None, ...], dialect: str) -> str | None:
    type = _evaluate(term, holes, dialect)
    return "INT" if type == SMALL_NUMBER else None if type == NULL else type


def _evaluate(term: TypeTerm, holes: Sequence[str | None], dialect: str) -> str | None:
    if isinstance(term, int):
        return holes[term]
    if term is None or isinstance(term, str):
        return term
    rule, operands = term
    types = {_evaluate(operand, holes, dialect) for operand in operands}
    if rule == "choice":
        types.discard(NULL)
    widest = _widest(types, dialect)
    if rule == "choice":
        if types == {SMALL_NUMBER} or len(types) != 1:
            return widest
        only = types.pop()
        # PostgreSQL forgets sizes in most computations.
        return only if dialect == "duckdb" or only in ("TEXT", "DATE", "BOOLEAN", "TIMESTAMP", widest) else None
    if rule == "sum":
        only = next(iter(types)) or ""
        if dialect == "duckdb" and only.startswith("DECIMAL("):
            return f"DECIMAL(38,{only.partition(',')[2]}"
        return _SUMS[dialect].get(widest or "")
    if rule == "ratio":
        double = _LADDERS[dialect][-1]
        return double if widest == double or (widest not in (None, "REAL") and dialect == "duckdb") else None
    return widest


def _widest(types: set[str | None], dialect: str) -> str | None:
    ladder = _LADDERS[dialect]
    if not types or not types <= {SMALL_NUMBER, *ladder}:
        return None
    return next((type for type in reversed(ladder) if type in types), "INT")
