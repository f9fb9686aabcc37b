import json
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.expressions.cron import parse_cron

QUARTZ = json.loads((Path(__file__).parents[1] / "vectors" / "quartz.json").read_text())
NEW_YORK = "America/New_York"


def times(cron, after, zone="UTC", count=3):
    found = parse_cron(cron).times_after(datetime.fromisoformat(after), ZoneInfo(zone))
    return [time.isoformat() for time in islice(found, count)]


def days(cron, count=4):
    return [time[5:10] for time in times(cron, "2026-01-01T12:00Z", count=count)]


@pytest.mark.parametrize("case", QUARTZ["valid"], ids=lambda case: case["cron"])
def test_quartz_fires_when_real_quartz_does(case):
    assert times(case["cron"], case["after"], case["timezone"], 5) == case["next"]
    assert parse_cron(case["cron"]).in_words()


@pytest.mark.parametrize("text", [text for text in QUARTZ["invalid"] if text not in ("0 2 * * *", "@daily")])
def test_what_real_quartz_refuses_is_refused(text):
    with pytest.raises(ValueError, match="is not a schedule"):
        parse_cron(text)


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("@daily", ["01-02", "01-03", "01-04", "01-05"]),
        (" @Weekly ", ["01-04", "01-11", "01-18", "01-25"]),
        ("@monthly", ["02-01", "03-01", "04-01", "05-01"]),
        ("0 0 * * 7", ["01-04", "01-11", "01-18", "01-25"]),
        ("0 0 * * 5-7", ["01-02", "01-03", "01-04", "01-09"]),
        ("0 0 * * sat-mon", ["01-03", "01-04", "01-05", "01-10"]),
        ("0 0 * * mon-fri/2", ["01-02", "01-05", "01-07", "01-09"]),
        ("0 0 13 * 5", ["01-02", "01-09", "01-13", "01-16"]),
        ("0 0 */2 * 5", ["01-09", "01-23", "02-13", "02-27"]),
        ("0 0 31 * *", ["01-31", "03-31", "05-31", "07-31"]),
        ("0 0 30 2 *", []),
    ],
)
def test_unix_days_follow_vixie_cron(cron, expected):
    assert days(cron) == expected


def test_a_fixed_unix_time_runs_once_on_both_clock_change_days():
    assert times("30 2 * * *", "2026-03-07T12:00Z", NEW_YORK, 2) == [
        "2026-03-08T03:00:00-04:00",
        "2026-03-09T02:30:00-04:00",
    ]
    assert times("30 1 * * *", "2026-10-31T12:00Z", NEW_YORK, 2) == [
        "2026-11-01T01:30:00-04:00",
        "2026-11-02T01:30:00-05:00",
    ]
    assert times("0 2,3 * * *", "2026-03-07T12:00Z", NEW_YORK, 2) == [
        "2026-03-08T03:00:00-04:00",
        "2026-03-09T02:00:00-04:00",
    ]


def test_a_day_that_has_no_midnight_still_has_its_daily_run():
    assert times("@daily", "2026-03-07T12:00Z", "America/Havana", 1) == ["2026-03-08T01:00:00-04:00"]


@pytest.mark.parametrize("cron", ["*/30 * * * *", "0 0/30 * * * ?"])
@pytest.mark.parametrize("after", ["2026-03-08T00:00Z", "2026-11-01T00:00Z"])
def test_an_interval_stays_even_when_the_clocks_change(cron, after):
    start = datetime.fromisoformat(after)
    found = [datetime.fromisoformat(time) for time in times(cron, after, NEW_YORK, 48)]
    assert found == [start + timedelta(minutes=30 * n) for n in range(1, 49)]


@settings(max_examples=60)
@given(
    cron=st.sampled_from(["*/20 * * * *", "30 1,2 * * *", "@daily", "0 0/20 * * * ?", "0 5 1-2 * * ?"]),
    change=st.sampled_from(
        [
            (NEW_YORK, "2026-03-08T07:00Z"),
            (NEW_YORK, "2026-11-01T06:00Z"),
            ("America/Santiago", "2026-04-05T03:00Z"),
            ("America/Nuuk", "2026-03-29T01:00Z"),
            ("Australia/Lord_Howe", "2026-04-04T15:00Z"),
        ]
    ),
    minutes=st.integers(-120, 120),
)
def test_asking_again_from_any_instant_loses_and_doubles_nothing(cron, change, minutes):
    zone, at = ZoneInfo(change[0]), datetime.fromisoformat(change[1])

    def until_next_day(after):
        found = (time.astimezone(UTC) for time in parse_cron(cron).times_after(after, zone))
        return list(takewhile(lambda time: time < at + timedelta(days=1), found))

    everything, again = until_next_day(at - timedelta(days=1)), at + timedelta(minutes=minutes)
    assert everything == sorted(set(everything))
    assert until_next_day(again) == [time for time in everything if time > again]


def test_a_schedule_that_lies_wholly_in_a_gap_runs_once_as_the_gap_ends():
    assert times("* * 2 ? 3 1#2", "2026-01-01T00:00Z", NEW_YORK, 2) == [
        "2026-03-08T03:00:00-04:00",
        "2027-03-14T03:00:00-04:00",
    ]


@pytest.mark.parametrize("cron", ["0 30 2 * * ?", "0 30 1 * * ?", "0 0/20 2 * * ?", "*/20 2 * * *"])
def test_no_day_of_a_year_goes_without_its_run(cron):
    found = times(cron, "2025-12-31T12:00Z", NEW_YORK, 3 * 365)
    assert len({time[:10] for time in found if time.startswith("2026")}) == 365


@pytest.mark.parametrize("case", QUARTZ["departures"], ids=lambda case: case["cron"])
def test_no_time_is_lost_where_real_quartz_loses_some(case):
    assert times(case["cron"], case["after"], case["timezone"], 5) == case["next"]


def test_a_step_that_quartz_ignores_is_a_caveat():
    assert days("0 0 0 1 FEB/3 ?", 2) == ["02-01", "02-01"]
    assert "FEB/3 means FEB" in parse_cron("0 0 0 1 FEB/3 ?").caveats[0]
    assert parse_cron("0 0 0 1 2/3 ?").caveats == ()


@pytest.mark.parametrize(
    ("cron", "words"),
    [
        ("0 2 * * *", "At 02:00, every day"),
        ("* * * * *", "Every minute"),
        ("@hourly", "Every hour"),
        ("*/15 9-17 * * 1-5", "Every 15 minutes of hours 9 to 17, on Monday to Friday"),
        ("*/45 * * * *", "At minutes 0 and 45 of every hour"),
        ("0 0 13 * 5", "At 00:00, on the 13th of the month and on Friday"),
        ("0/20 * * * * ?", "Every 20 seconds"),
        ("5 0 6,18 LW * ?", "At 06:00:05 and 18:00:05, on the last weekday of the month"),
        ("0 0 8 L-1 * ?", "At 08:00, on the 2nd last day of the month"),
        ("0 0 9 15W * ?", "At 09:00, on the weekday nearest the 15th of the month"),
        ("0 0 10 ? NOV THU#4 2030-2035", "At 10:00, on the 4th Thursday of the month, in November, in 2030 to 2035"),
    ],
)
def test_words_say_what_it_does(cron, words):
    assert parse_cron(cron).in_words() == words


@pytest.mark.parametrize(
    ("cron", "said"),
    [
        ("0 24 * * *", "hour field '24', write 0 to 23"),
        ("*/90 * * * *", "minute field '*/90', a step"),
        ("*/0 * * * *", "must be 1 to 60"),
        ("0 0 L * *", "need Quartz's six fields"),
        ("0 0 2 * * MON", "as in '0 0 2 ? * MON'"),
        ("0 0 2 ? * 0", "1 to 7 or SUN to SAT"),
        ("0 0 2 1W,15W * ?", "no list"),
        ("@reboot", "@daily"),
        ("daily", "it has 1 field;"),
    ],
)
def test_an_error_names_the_field_and_the_fix(cron, said):
    with pytest.raises(ValueError, match="is not a schedule") as error:
        parse_cron(cron)
    assert said in str(error.value)
