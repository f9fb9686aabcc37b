"""Fire times ascend, are the same from wherever one starts, and are what the pattern says."""

from datetime import UTC, timedelta
from itertools import islice, pairwise

from reconciler.expressions.cron import parse_cron
from tests.fuzz.inputs import joined, moment, texts

SEEDS = [
    joined(text, when)
    for text in (
        *("30 2 * * *", "*/20 0-3 1,15 JAN-DEC fri-mon", "0 0 31 2 *", "@quarterly", "* 23,0 * * 7", "0 0 L * *"),
        *("0 30 2 * * ?", "0/30 * 22-2 ? * MON/2", "0 0 0 L-3W * ?", "0 0 12 ? * 6#5 2026-2030/2", "0 0 0 ? * FRIL"),
    )
    for when in "ab"
]


def check(data):
    text, when = texts(data, 2)
    try:
        cron = parse_cron(text)
    except ValueError as error:
        assert " is not a schedule: " in str(error)
        return
    start = moment(when)
    zone, pattern = start.tzinfo, cron.pattern
    assert cron.in_words()
    local = list(islice(cron.times_after(start, zone), 4))
    for before, after in pairwise(each.astimezone(UTC) for each in (start, *local)):
        assert before < after
        for origin in (before, before + (after - before) / 2, after - timedelta(seconds=1)):
            assert next(cron.times_after(origin, zone)).astimezone(UTC) == after
    for at in local:
        ends_a_gap = at.utcoffset() > (at.astimezone(UTC) - timedelta(seconds=1)).astimezone(zone).utcoffset()
        if pattern.runs_every_hour or not ends_a_gap:
            assert at.second in pattern.seconds and at.minute in pattern.minutes and at.hour in pattern.hours
            assert at.day in pattern.days_in(at.year, at.month)
