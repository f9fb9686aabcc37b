"""Each type arrives unchanged, in the first copy and through the log, or is refused by name."""

import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pytest

from reconciler.model.operations import WorkFailed
from tests.support.streams import ORDERS, start_between, stream

pytestmark = pytest.mark.slow

TEXT = "'a''ü😀 \",\n '"
COMMON = {
    "smallint": ("-32768", "32767"),
    "bigint": ("-9223372036854775807", "9223372036854775807"),
    "decimal(38, 10)": ("-9999999999999999999999999999.9999999999", "0.0000000001"),
    "double precision": ("1.7976931348623157e308", "0.1"),
    "boolean": ("true", "false"),
    "text": (TEXT, "''"),
    "varchar(20)": ("'NULL'", "' '"),
    "date": ("'1000-01-01'", "'9999-12-31'"),
    "time(6)": ("'00:00:00'", "'23:59:59.999999'"),
    "json": ("'{\"a\": [1, null]}'", "'null'"),
}
CARRIED = {
    "postgres": COMMON
    | {
        "real": ("0.5", "-1.25"),
        "numeric": ("1.5", "-0.000000001"),
        "bytea": (r"'\x00ff80'", "''"),
        "timestamp": ("'1969-12-31 23:59:59.999999'", "'9999-12-31 00:00'"),
        "timestamptz": ("'2026-03-29 02:30:00.000001+05:45'", "'1900-01-01 00:00+00'"),
        "uuid": ("'ffffffff-0000-4000-8000-000000000001'", "'00000000-0000-0000-0000-000000000000'"),
        "jsonb": ("'[1.5, \"ü\"]'", "'{}'"),
    },
    "mysql": COMMON
    | {
        "year": ("1901", "2155"),
        "tinyint": ("-128", "127"),
        "mediumint unsigned": ("0", "16777215"),
        "bigint unsigned": ("0", "18446744073709551615"),
        "float": ("0.5", "-1.25"),
        "blob": ("x'00ff80'", "''"),
        "binary(3)": ("x'61'", "x'ffffff'"),
        "char(3) charset latin1": ("'€é'", "''"),
        "enum('a', 'ü')": ("'a'", "'ü'"),
        "set('a', 'b')": ("'a,b'", "''"),
        "datetime(6)": ("'1969-12-31 23:59:59.999999'", "'9999-12-31 00:00'"),
        "timestamp(6) null": ("'2026-03-29 02:30:00.000001'", "'2038-01-01 00:00'"),
    },
}
FOREIGN = {
    "postgres": {
        "int[]": "'{1,2}'",
        "inet": "'10.0.0.1'",
        "point": "'(1,2)'",
        "timetz": "'01:00+02'",
        "bit(2)": "'10'",
    },
    "mysql": {"bit(9)": "b'100000001'", "point": "point(1, 2)", "inet6": "'::1'"},
}
NO_KEYS = ("double", "real", "float", "time(", "json", "set")


def plain(value, type):
    """What a value means, whichever driver gave it."""
    if value is not None and type.startswith("json"):
        return json.loads(value)
    match value:
        case datetime():
            return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
        case time():
            return datetime.combine(date.min, value) - datetime.min  # noqa: DTZ901
        case UUID():
            return str(value)
    assert value is None or isinstance(value, int | float | Decimal | str | bytes | date | timedelta)
    return value


def values_in(database, table, types):
    def term(number, type):
        if type.startswith("json") and database.type != "mysql":
            return f"c{number}::text"
        is_instant = database.type == "duckdb" and type in ("timestamptz", "timestamp(6) null")
        return f"c{number} at time zone 'UTC'" if is_instant else f"c{number}"

    query = f"select {', '.join(term(*each) for each in enumerate(types))} from {table} order by id"
    setting = ["set time_zone = '+00:00'"] if database.type == "mysql" else []
    return [list(map(plain, row, types)) for row in database.sql(*setting, query)]


def test_values_arrive_unchanged(start, source, db, by_hand):
    types = CARRIED[source.type]
    rows = [", ".join(row) for row in (*zip(*types.values(), strict=True), ["null"] * len(types))]
    columns = ", ".join(f"c{number} {type}" for number, type in enumerate(types))
    source.sql(f"create table shop.orders (id int primary key, {columns})")
    live = by_hand(start_between(start, source, db, live=stream()), source, db)
    for first, copied in ((0, ["shop.orders"]), (10, [])):
        source.sql(*(f"insert into shop.orders values ({first + n}, {row})" for n, row in enumerate(rows)))
        assert live.catch_up() == copied
    assert values_in(db, "raw.orders", types) == values_in(source, "shop.orders", types)


def test_rows_are_found_by_keys_of_each_type(start, source, duck, by_hand):
    types = {type: values for type, values in CARRIED[source.type].items() if not type.startswith(NO_KEYS)}
    if source.type == "mysql":  # whose keys need a length
        types |= {"varchar(30)": types.pop("text"), "varbinary(9)": types.pop("blob")}
    else:
        types["char(3)"] = ("'a'", "''")
    columns = ", ".join(f"c{number} {type.removesuffix(' null')}" for number, type in enumerate(types))
    key = ", ".join(f"c{number}" for number in range(len(types)))
    source.sql(f"create table shop.orders (id int, {columns}, primary key ({key}))")
    live = by_hand(start_between(start, source, duck, live=stream()), source, duck)
    live.catch_up()
    rows = (f"({n}, {', '.join(row)})" for n, row in enumerate(zip(*types.values(), strict=True)))
    for statement, ids in (
        (f"insert into shop.orders values {', '.join(rows)}", [(0,), (1,)]),
        ("update shop.orders set id = id + 5", [(5,), (6,)]),
        ("delete from shop.orders where id > 0", []),
    ):
        source.sql(statement)
        assert (live.catch_up(), duck.sql("select id from raw.orders order by id")) == ([], ids)


def test_a_type_that_the_target_lacks_is_refused_by_name_until_a_step_deals_with_it(start, source, duck, by_hand):
    types = FOREIGN[source.type]
    columns = ", ".join(f"c{number} {type}" for number, type in enumerate(types))
    source.sql(f"create table shop.orders ({columns}, id int primary key)")
    team = start_between(start, source, duck)
    only = ({"target": f"raw.c{n}", "steps": [{"select": ["id", f"c{n}"]}]} for n in range(len(types)))
    team.commit(**{f"c{n}": stream(ORDERS | each, name=f"c{n}") for n, each in enumerate(only)})
    team.release()
    messages = team.json("apply", status=1).by_id("results", "message")
    for number in range(len(types)):
        assert f"Column c{number} of shop.orders has the {source.type} type" in messages[f"default/c{number}"]

    as_text = "c0::text" if source.type == "postgres" else "bin(c0)"
    steps = [{"derive": {"c0": as_text}}, {"select": ["id", "c0"]}]
    team.publish(live=stream(ORDERS | {"steps": steps}), **{f"c{n}": None for n in range(len(types))})
    live = by_hand(team, source, duck)
    live.catch_up()
    source.sql(f"insert into shop.orders values ({', '.join(types.values())}, 1)")
    assert (live.catch_up(), duck.rows("raw.orders")) == ([], source.sql(f"select id, {as_text} from shop.orders"))


def test_a_value_that_would_change_stops_it_until_it_is_corrected(start, source, duck, by_hand):
    type, bad = ("numeric", "0.1234567891") if source.type == "postgres" else ("date", "'2026-00-00'")
    source.sql(f"create table shop.orders (id int primary key, odd {type})")
    live = by_hand(start_between(start, source, duck, live=stream()), source, duck)
    live.catch_up()
    source.sql(f"insert into shop.orders values (1, null), (2, {bad})")
    with pytest.raises(WorkFailed, match="unchanged: the value in column odd"):
        live.catch_up()
    assert duck.rows("raw.orders") == []
    source.sql("update shop.orders set odd = null")
    assert (live.catch_up(), duck.rows("raw.orders")) == ([], [(1, None), (2, None)])
