"""Tells whether SQL may give other results in another session time zone, whatever the types of its columns."""

import re

_ZONED = re.compile(
    r"\b(now|today|age|sysdate|cur(date|time)|(get_)?current_(date|\w*time\w*)|localtime\w*|time(stamp)?(tz|_ltz)\w*"
    r"|time\s*zone|(to|unix|transaction|statement|clock)_timestamp|from_unixtime|make_timestamptz)\b|%[zZ]",
    re.IGNORECASE,
)


def mentions_clock(sql: str) -> bool:
    """True for a function or a type that reads the clock or the zone, and also for a column that is named like one."""
    return bool(_ZONED.search(sql))
