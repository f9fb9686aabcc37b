"""Schedules: Unix cron, `@daily` and its kin, and Quartz."""

from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from msgspec import Struct

from reconciler.expressions.cron.grammar import parse_pattern
from reconciler.expressions.cron.pattern import Pattern, times_after
from reconciler.expressions.cron.words import in_words


class Cron(Struct, frozen=True):
    pattern: Pattern
    caveats: tuple[str, ...]  # parts that are valid, but do not do what they seem to

    def times_after(self, after: datetime, zone: ZoneInfo) -> Iterator[datetime]:
        """Yield the times after an aware time, in order, in `zone`. They end with the year 2199.

        Python compares two times of one zone by their wall clocks: convert these to UTC to compare or store them.
        """
        return times_after(self.pattern, after, zone)

    def in_words(self) -> str:
        return in_words(self.pattern)


@lru_cache(maxsize=4096)
def parse_cron(text: str) -> Cron:
    """Five fields are Unix cron, six or seven are Quartz. A ValueError names the field at fault and the fix."""
    return Cron(*parse_pattern(text))
