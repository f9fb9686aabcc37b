"""The load modes, and what planning and running need to know about each. `engines/base/materializations` runs them."""

from typing import Literal, NamedTuple

from reconciler.model.facts import Storage

Mode = Literal["table", "view", "append", "partition", "merge", "script"]


class ModeTraits(NamedTuple):
    storage: Storage = "accumulates"
    has_target: bool = True
    key_field: str = ""  # the definition's key that lists the columns by which new rows replace old ones
    rerun_adds_rows: bool = False  # so each period's load is recorded, and not done twice
    tracks_periods: bool = False  # each partition remembers the period that wrote it

    @property
    def rebuilds(self) -> bool:
        """Whether each run replaces all that the target showed before."""
        return self.storage != "accumulates"


MODES: dict[str, ModeTraits] = {
    "table": ModeTraits("rebuilt"),
    "view": ModeTraits("view"),
    "append": ModeTraits(rerun_adds_rows=True),
    "partition": ModeTraits(key_field="partition_by", tracks_periods=True),
    "merge": ModeTraits(key_field="key"),
    "script": ModeTraits(has_target=False),
}


def unique_key(mode: Mode, key: tuple[str, ...]) -> tuple[str, ...]:
    """Return `key` if the mode keeps one row for each of its values. A partition's key is shared by many rows."""
    return key if MODES[mode].key_field == "key" else ()
