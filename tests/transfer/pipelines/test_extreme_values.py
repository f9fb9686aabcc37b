"""A value that Arrow has no room for arrives unchanged, or fails the run by its column's name."""

import pytest

from reconciler.model.operations import WorkFailed
from reconciler.model.transfers import ReadQuery, WriteFile, WriteTable
from tests.support.copies import copy_rows
from tests.support.work import name

LARGEST = 2**128 - 1
TOO_LARGE = [
    f"{LARGEST}::uhugeint",
    f"{{'deep': [{LARGEST}::uhugeint]}}",
    f"{-(2**127) + 1}::hugeint",
    "'infinity'::timestamp_s",
]


def rows(value):
    return {"in": ReadQuery("from", f"select {value} as odd", "odd rows")}


@pytest.mark.parametrize("value", TOO_LARGE)
def test_parquet_takes_no_value_that_would_change(duck, value):
    with pytest.raises(WorkFailed, match="Column odd"):
        copy_rows(duck.root, {"from": duck}, rows(value), WriteFile("in", "files", "out.parquet"))
    assert not (duck.root / "out.parquet").exists()


def test_csv_takes_the_largest_whole_number(duck):
    copy_rows(duck.root, {"from": duck}, rows(TOO_LARGE[0]), WriteFile("in", "files", "out.csv"))
    assert (duck.root / "out.csv").read_text().split() == ["odd", str(LARGEST)]


@pytest.mark.slow
@pytest.mark.parametrize("to_postgres", [True, False])
def test_a_long_interval_keeps_its_sign(duck, postgres, to_postgres):
    ends = {"from": duck, "to": postgres} if to_postgres else {"from": postgres, "to": duck}
    output = WriteTable("in", "to", name("raw.t"))
    copy_rows(duck.root, ends, rows("interval '2000000 hours'"), output, create=True)
    with pytest.raises(WorkFailed, match=r"(?i)column odd|interval"):
        copy_rows(duck.root, ends, rows("interval '3000000 hours'"), output)
    assert ends["to"].sql("select cast(odd as text) from raw.t") == [("2000000:00:00",)]
