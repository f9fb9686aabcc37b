"""The rules that mask a column's values."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from reconciler.model.facts import Marks, Provision
from reconciler.model.keys import mask_key
from reconciler.model.mask_propagation import marks_on

# Those that show the least come first.
Method = Literal["nullify", "constant", "redact", "dictionary", "digest", "characters", "numeric"]
BUILT_IN = ("nullify", "redact", "digest", "characters", "numeric")


class Mask(Struct, frozen=True):
    name: str
    method: Method
    salt: str = ""
    length: int = 32
    value: str = "***"
    values: tuple[str, ...] = ()
    keep_first: int = 0
    keep_last: int = 0
    percent: str = "10"
    floor: str | None = None
    ceiling: str | None = None
    round_to: str | None = None

    @property
    def gives_text(self) -> bool:
        """Whether the masked value is text. The other methods keep the column's type."""
        return self.method not in ("nullify", "numeric")

    @property
    def keeps_part(self) -> bool:
        """Whether it shows the first or last characters of a value."""
        return bool(self.keep_first or self.keep_last)

    @property
    def uses_key(self) -> bool:
        """Whether its results depend on the masking key."""
        return self.method not in ("nullify", "constant", "redact")


def strictest(masks: Iterable[Mask]) -> Mask:
    """Return the mask that shows the least, for a column that is computed from several masked ones."""
    methods = get_args(Method)
    return min(masks, key=lambda mask: (mask.keep_first + mask.keep_last, methods.index(mask.method), mask.name))


def may_show_more(mask: Mask, than: Mask) -> bool:
    """Whether `mask` may reveal something about a value that `than` hides."""
    if mask.keep_first > than.keep_first or mask.keep_last > than.keep_last:
        return True
    if mask.method == than.method == "numeric":
        return replace(mask, name="", salt="") != replace(than, name="", salt="")
    if mask.method == "characters" and than.method == "numeric":
        return True  # it shows the sign and the number of digits exactly
    methods = get_args(Method)
    return methods.index(mask.method) > methods.index("redact" if than.method == "constant" else than.method)


def mask_named(rule: str, settings: Callable[[str], Any]) -> Mask:
    """Return the mask of that name. An undefined name gives `nullify`, which hides everything."""
    defined = {"name": rule, "method": rule} if rule in BUILT_IN else settings(mask_key(rule))
    return msgspec.convert(defined or {"name": rule, "method": "nullify"}, Mask)


def mask_for(marks: Marks, settings: Callable[[str], Any], override: str = "") -> Mask:
    """Return the mask for a column with these marks. Values that came through untraceable logic are nullified."""
    if any(mark.hidden_by for mark in marks):
        return mask_named("nullify", settings)
    return strictest(mask_named(override or mark.rule, settings) for mark in marks)


def masks_for(
    table: Provision | None, names: Iterable[str], settings: Callable[[str], Any], override: str = ""
) -> dict[str, Mask]:
    """Return the mask of each of these columns that is marked."""
    marked = {name: marks_on(table, name) for name in names} if table else {}
    return {name: mask_for(marks, settings, override) for name, marks in marked.items() if marks}
