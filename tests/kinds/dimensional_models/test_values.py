"""What the databases compute, against the same numbers worked out in Python."""

import random
from collections import defaultdict
from datetime import UTC, date, datetime, time, timedelta
from fractions import Fraction
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pytest

from reconciler.expressions.periods import window_of
from tests.kinds.dimensional_models.shop import MODELS, ORDER_COLUMNS, RAW, atomic, composite, derived, dimension, fact
from tests.support.team import shapes_only, table


def quarter(day):
    return day.year, (day.month + 2) // 3


def week(day):
    return day.isocalendar()[:2]


IS_IN = {
    "1d": lambda day, on: day == on,
    "7d": lambda day, on: 0 <= (on - day).days < 7,
    "week": lambda day, on: week(day) == week(on),
    "month": lambda day, on: (day.year, day.month) == (on.year, on.month),
    "quarter": lambda day, on: quarter(day) == quarter(on),
    "year": lambda day, on: day.year == on.year,
    "wtd": lambda day, on: week(day) == week(on) and day <= on,
    "mtd": lambda day, on: (day.year, day.month) == (on.year, on.month) and day <= on,
    "qtd": lambda day, on: quarter(day) == quarter(on) and day <= on,
    "ytd": lambda day, on: day.year == on.year and day <= on,
    "last_week": lambda day, on: week(day + timedelta(7)) == week(on),
    "last_month": lambda day, on: day.year * 12 + day.month + 1 == on.year * 12 + on.month,
    "last_quarter": lambda day, on: day.year * 4 + quarter(day)[1] + 1 == on.year * 4 + quarter(on)[1],
    "last_year": lambda day, on: day.year + 1 == on.year,
    "all": lambda day, on: day <= on,
}


@pytest.mark.parametrize("period", IS_IN)
def test_a_period_starts_and_ends_where_the_calendar_says(period):
    for on in (date(2023, 12, 1) + timedelta(n) for n in range(430)):
        start, end = window_of(period, on)
        edges = [end - timedelta(1), end, *([start, start - timedelta(1)] if start else [date.min])]
        assert [IS_IN[period](day, on) for day in edges] == [True, False, True, False][: len(edges)], on


class Sale(NamedTuple):
    id: int
    at: datetime | None
    customer: int | None
    channel: str | None
    amount: int | None


COUNTRIES = {1: "DE", 2: "DE", 3: "FR", 4: None, 5: "PT"}  # sales also name a customer 6, and none
# A leap day, a Sunday that ends a year, the Monday after it, and one with no sales in any period but `all`.
DAYS = [date(2024, 2, 29), date(2023, 12, 31), date(2024, 1, 1), date(2027, 6, 15)]


def random_sales(seed):
    chance = random.Random(seed)
    days = [date(2023, 11, 20) + timedelta(n) for n in range(140)] * 2
    days += [date(year, *day) for year in (2022, 2023, 2024, 2025) for day in ((1, 1), (12, 31), (9, 30), (10, 1))]
    times = [datetime.combine(day, each) for day in days for each in (time.min, time(23, 59, 59))]
    choices = [*COUNTRIES, 6, None], ["web", "web", "shop", None], [None, 0, 0, *range(-3, 40)]
    return [Sale(id, at, *map(chance.choice, choices)) for id, at in enumerate([*times, None])]


def load(db, sales, countries=None):
    def values(rows):
        def literal(value):
            return "null" if value is None else str(value) if isinstance(value, int) else f"'{value}'"

        return ", ".join(f"({', '.join(map(literal, row))})" for row in rows)

    customers = [(*each, None) for each in (countries or [*COUNTRIES.items(), (None, "XX"), (None, "YY")])]
    db.sql("delete from raw.orders", "delete from raw.customers")
    db.sql(f"insert into raw.orders values {values(sales)}", f"insert into raw.customers values {values(customers)}")


def total(sales):
    amounts = [sale.amount for sale in sales if sale.amount is not None]
    return sum(amounts) if amounts else None


def ratio(top, bottom):
    return None if top is None or not bottom else Fraction(top, bottom)


def country(sale):
    return (COUNTRIES.get(sale.customer),)


def measured(sales, on, period, by=None, measure=total, channel=None):
    groups = defaultdict(list, {} if by else {(): []})
    for sale in sales:
        if sale.at and IS_IN[period](sale.at.date(), on) and channel in (None, sale.channel):
            groups[by(sale) if by else ()].append(sale)
    return {key: measure(group) for key, group in groups.items()}


def expected(sales, on):
    by_both = measured(sales, on, "7d", lambda sale: (sale.channel, *country(sale)))
    week, web = measured(sales, on, "7d", country), measured(sales, on, "1d", country, channel="web")
    counts, (everything,) = measured(sales, on, "1d", country, len, "shop"), measured(sales, on, "7d").values()
    return {f"r_{period}": measured(sales, on, period, country) for period in IS_IN} | {
        "by_both": by_both,
        "web_1d": web,
        "shop_sales_1d": counts,
        "everything": {(): everything},
        "buyers_mtd": measured(sales, on, "mtd", None, lambda group: len({s.customer for s in group} - {None})),
        "mean_wtd": measured(sales, on, "wtd", None, lambda group: ratio(total(group), len(group))),
        "share": {key: ratio(value, week[key[1:]]) for key, value in by_both.items()},
        "of_all": {key: ratio(value, everything) for key, value in week.items()},
        "per_sale": {key: ratio(web.get(key), counts.get(key)) for key in web | counts},
        "three": {key: (web.get(key) or 0) + (week[key] or 0) * counts.get(key, 0) for key in week},
        "by_zero": dict.fromkeys(week),
    }


BY_COUNTRY = {"by": "customer.country"}
METRICS = {f"r_{period}": derived(f"r_{period}", period=period, **BY_COUNTRY) for period in IS_IN} | {
    "sales": atomic("sales", "count(*)"),
    "buyers": atomic("buyers", "count(distinct customer_id)"),
    "mean": atomic("mean", "sum(amount) / count(*)"),
    "by_both": derived("by_both", period="7d", by=["channel", "customer.country"]),
    "web_1d": derived("web_1d", period="1d", filter="channel = 'web' or 1 = 0", **BY_COUNTRY),
    "shop_sales_1d": derived("shop_sales_1d", "sales", period="1d", filter="channel = 'shop'", **BY_COUNTRY),
    "everything": derived("everything", period="7d"),
    "buyers_mtd": derived("buyers_mtd", "buyers", period="mtd"),
    "mean_wtd": derived("mean_wtd", "mean", period="wtd"),
    "share": composite("share", "by_both / r_7d"),
    "of_all": composite("of_all", "r_7d / everything"),
    "per_sale": composite("per_sale", "web_1d / shop_sales_1d"),
    "three": composite("three", "coalesce(web_1d, 0) + coalesce(r_7d * shop_sales_1d, 0)"),
    "by_zero": composite("by_zero", "coalesce(r_7d / (r_7d - r_7d), r_7d % 0)"),
}


def values_in(db, name):
    rows = db.sql(f"select * from agg.{name}")
    found = {tuple(row[:-1]): None if row[-1] is None else float(row[-1]) for row in rows}
    assert len(found) == len(rows)
    return found


def run_for(team, day, *arguments, status=0):
    return team.json("run", *arguments, "--at", f"{day + timedelta(1)}T02:00:00Z", status=status)


def with_time(db, type_="timestamp"):
    type_ = "datetime" if (db.type, type_) == ("mysql", "timestamp") else type_
    type_ = "timestamp" if (db.type, type_) == ("mysql", "timestamptz") else type_
    return RAW | {"orders": table("orders", ORDER_COLUMNS.replace("date", type_))}


@pytest.mark.slow
def test_metrics_equal_numbers_worked_out_in_python(db, start_on):
    team = start_on(db, **with_time(db), **MODELS, **METRICS)
    for seed, day in enumerate(DAYS):
        load(db, sales := random_sales(seed))
        run_for(team, day)
        for name, values in expected(sales, day).items():
            wanted = {
                key: None if value is None else pytest.approx(float(value), rel=1e-12) for key, value in values.items()
            }
            assert values_in(db, name) == wanted, (name, day)


@pytest.mark.slow
def test_a_day_of_instants_starts_at_midnight_in_the_zone_of_the_fact(db, start_on):
    zone, day = ZoneInfo("Europe/Berlin"), date(2024, 3, 31)  # it has 23 hours
    models = MODELS | {"sale": fact(timezone=zone.key), "daily": derived("daily", period="1d")}
    team = start_on(db, **with_time(db, "timestamptz"), **models)
    hours = [datetime(2024, 3, 30, tzinfo=UTC) + timedelta(hours=n) for n in range(72)]
    sales = [Sale(n, at, 1, "web", n) for n, at in enumerate(hours)]
    if db.type == "mysql":  # it takes no offset, and this session is in the server's zone
        offset = db.sql("select timestampdiff(second, utc_timestamp(), now())")[0][0]
        load(db, [each._replace(at=each.at.replace(tzinfo=None) + timedelta(seconds=offset)) for each in sales])
    else:
        load(db, sales)
    run_for(team, day)
    assert values_in(db, "daily") == {(): total(each for each in sales if each.at.astimezone(zone).date() == day)}


@pytest.mark.slow
def test_history_keeps_each_day_and_a_rerun_replaces_its_own_even_by_nothing(db, start_on):
    metrics = {
        "daily": derived("daily", period="1d", history=True, **BY_COUNTRY),
        "whole": derived("whole", period="1d", history=True),
        "share": composite("share", "round(100 * daily / whole, 1)", history=True),
    }
    team, first, second = (
        start_on(db, **RAW, **MODELS, whole=derived("whole"), project=shapes_only()),
        date(2024, 1, 1),
        date(2024, 1, 2),
    )
    sales = [Sale(1, first, 1, "web", 1), Sale(2, first, None, "web", 2), Sale(3, second, 3, "web", 5)]
    load(db, sales)
    run_for(team, first)  # its row has no day, and must not stay
    team.publish(**metrics)
    run_for(team, first)
    run_for(team, second)
    kept = {(first, "DE"): 33.3, (first, None): 66.7}
    assert values_in(db, "share") == kept | {(second, "FR"): 100}
    load(db, sales[:2])
    run_for(team, second)
    assert values_in(db, "share") == kept
    assert values_in(db, "whole") == {(first,): 3, (second,): None}


@pytest.mark.slow
def test_a_repeated_key_fails_before_any_table_changes(db, start_on):
    team, day = start_on(db, **RAW, **MODELS, daily=derived("daily", **BY_COUNTRY)), date(2024, 1, 1)
    load(db, [Sale(1, day, 1, "web", 10)], [(1, "DE")])
    run_for(team, day)
    load(db, [Sale(1, day, 1, "web", 20)], [(1, "DE"), (1, "FR")])
    said = run_for(team, day, status=1)
    assert said.by_id("runs", "status")["default/customer"] == "failed"
    assert "unique key id" in said.text
    assert (list(db.rows("dim.customer")), values_in(db, "daily")) == ([(1, "DE")], {("DE",): 10})

    db.sql("insert into dim.customer values (1, 'DE')")
    assert "unique key of default/customer" in run_for(team, day, "daily", status=1).text
    assert values_in(db, "daily") == {("DE",): 10}


@pytest.mark.slow
def test_roles_whole_keys_queries_and_odd_names_work_together(db, start_on):
    sql = "with o as (select * from raw.orders)\nselect o.*, id as seller_id, 'DE' as market from o; -- all"
    roles = {
        "buyer": {"dimension": "customer", "columns": ["customer_id", "market"]},
        "seller": {"dimension": "customer", "columns": ["seller_id", "market"]},
    }
    models = {
        "customer": dimension(key=["id", "Country"], attributes=[]),
        "sale": fact(source=None, sql=sql, dimensions=roles),
        "revenue": atomic(expression="sum(case when buyer.id is not null then sale.amount end)"),
        "m": derived("it's 100%", target="agg.m", by=["seller.country as sold_in", "amount > 1 as big"], period="1d"),
    }
    team, day = start_on(db, **RAW, **models), date(2024, 1, 1)
    load(db, [Sale(1, day, 1, "web", 1), Sale(2, day, 1, "web", 2), Sale(3, day, 2, "web", 4)], [(1, "DE"), (1, "FR")])
    run_for(team, day)
    assert values_in(db, "m") == {("DE", False): 1, (None, True): 2}
