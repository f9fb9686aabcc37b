import json
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from reconciler.expressions.dates import expand_dates

VECTORS = json.loads((Path(__file__).parents[1] / "vectors" / "dates.json").read_text())
CASES = [(each["at"], *case) for each in VECTORS["published"] + VECTORS["chosen"] for case in each["values"].items()]
AT = datetime.fromisoformat("2024-03-31T06:07:08Z")


@pytest.mark.parametrize(("at", "value", "expected"), CASES)
def test_expressions_give_the_documented_values(at, value, expected):
    assert expand_dates(value, datetime.fromisoformat(at)) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("no dates, $5 {x}", "no dates, $5 {x}"),
        ("ds=${yyyymmdd}/h=$[HH]", "ds=20240330/h=06"),
        ("$[yyyy-mm-ddTHH:mm:ssZ]", "2024-03-31T06:07:08Z"),
        ("$[mm:ss] $[HHmm] $[mm]", "07:08 0607 03"),
        ("$[yyyy年MM月dd日]", "2024年03月31日"),
        ("$[yyyy-mm-01]", "2024-03-01"),
        ("$[yyyy-mm-01 - 1]", "2024-02-01"),
        ("$[yyyy-mm-1]", "2024-02"),
        ("$[yyyy-12-31]", "2024-12-31"),
        ("$[yyyy-mm-dd 00:00:00-1]", "2024-03-30 00:00:00"),
        ("$[yyyymm + 24/24]", "202404"),
        ("$[dd HH - 0.5]", "30 18"),
        ("$[yyyymmdd - 7*2]", "20240317"),
        ("$[HH - 1]", "06"),
        ("${ bizdate - 1 }", "20240329"),
    ],
)
def test_text_and_expressions_mix(value, expected):
    assert expand_dates(value, AT) == expected


def test_days_follow_the_wall_clock_and_fractions_follow_elapsed_time():
    at = datetime(2026, 3, 8, 3, tzinfo=ZoneInfo("America/New_York"))
    assert expand_dates("$[dd HH - 1] $[dd HH - 1/24]", at) == "07 03 08 01"


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ("${yyyymmdd", "close it with }"),
        ("$[]", "no date part"),
        ("$[0]", "no date part"),
        ("${YYYY-MM-DD}", "'YYYY' has no meaning"),
        ("${other}", "'other' has no meaning"),
        ("${yyyymmdd -}", "'-' has no meaning"),
        ("${yyyymmdd - 1 - 1}", "one offset"),
        ("${yyyy-mm-dd-1-1}", "one offset"),
        ("$[HH - 1/0]", "divides by zero"),
        ("$[yyyy + 99999]", "make it smaller"),
        ("$[dd - 999999999999]", "make it smaller"),
    ],
)
def test_a_malformed_expression_says_why(value, said):
    with pytest.raises(ValueError, match="is not a date expression") as error:
        expand_dates(value, AT)
    assert said in str(error.value)
