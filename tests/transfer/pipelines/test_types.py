"""Every type goes through each pair of engines, and each format, unchanged. Or it is refused by name.

Values are written and read back by the databases' own drivers.
"""

import itertools
import json
import struct
from contextlib import closing
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from typing import NamedTuple

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from reconciler.model.connections import COMPRESSIONS
from reconciler.model.operations import WorkFailed
from reconciler.model.tables import TableName
from reconciler.model.transfers import ReadFiles, ReadQuery, WriteFile, WriteTable
from tests.support.copies import copy_rows

pytestmark = pytest.mark.slow
ENGINES = ("duck", "postgres", "mysql")
TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12)
TEXT |= st.sampled_from(["NULL", "\\N", "\\.", ' a,"b"\r\n', "=1", "%s", "é北😀", "\ufeff"])
ZONES = st.sampled_from([UTC, timezone(timedelta(hours=5, minutes=30)), timezone(timedelta(hours=-8))])
MOMENTS = st.datetimes(datetime.fromisoformat("1000-01-02"), datetime.fromisoformat("9999-12-30"))
INSTANTS = st.datetimes(datetime.fromisoformat("1970-01-02"), datetime.fromisoformat("2038-01-01"), timezones=ZONES)


class Type(NamedTuple):
    names: tuple  # in each engine, or None
    values: st.SearchStrategy
    edges: tuple = ()


def whole(low, high, *names):
    return Type(names, st.integers(low, high), (low, high))


def decimal(digits, scale, engines=ENGINES):
    names = tuple(f"decimal({digits}, {scale})" if engine in engines else None for engine in ENGINES)
    scaled, most = (lambda n: Decimal(f"{n}E-{scale}")), 10**digits - 1
    return Type(names, st.integers(-most, most).map(scaled), (scaled(most), scaled(-1)))


FINITE = {"allow_nan": False, "allow_infinity": False, "allow_subnormal": False}
TYPES = {
    "bool": Type(("boolean",) * 3, st.booleans()),
    "int8": whole(-128, 127, "tinyint", None, "tinyint"),
    "int16": whole(-(2**15), 2**15 - 1, *["smallint"] * 3),
    "int32": whole(-(2**31), 2**31 - 1, *["int"] * 3),
    "int64": whole(-(2**63), 2**63 - 1, *["bigint"] * 3),
    "uint32": whole(0, 2**32 - 1, "uinteger", None, "int unsigned"),
    "uint64": whole(0, 2**64 - 1, "ubigint", None, "bigint unsigned"),
    "huge": whole(1 - 10**38, 10**38 - 1, "hugeint", None, None),
    "single": Type(("real", "real", "float"), st.floats(-(2.0**100), 2.0**100, width=32, **FINITE), (16777215.0,)),
    "double": Type(("double", "double precision", "double"), st.floats(**FINITE), (0.1, 1.7976931348623157e308)),
    "money": decimal(12, 2),
    "wide": decimal(38, 18),
    "widest": decimal(65, 30, ("postgres", "mysql")),
    "text": Type(("text",) * 3, TEXT, ("", "é北😀")),
    "short": Type(("varchar(12)",) * 3, TEXT, ("", "😀" * 12)),
    "binary": Type(("blob", "bytea", "blob"), st.binary(max_size=9), (b"", b"\0\xff\\")),
    "date": Type(("date",) * 3, MOMENTS.map(datetime.date)),
    "time": Type(("time", "time", "time(6)"), st.times()),
    "moment": Type(("timestamp", "timestamp", "datetime(6)"), MOMENTS),
    "recent": Type(("timestamp", "timestamp", "datetime(6)"), INSTANTS.map(lambda at: at.replace(tzinfo=None))),
    "instant": Type(("timestamptz", "timestamptz", "timestamp(6) null"), INSTANTS),
    "span": Type(("interval", "interval", None), st.timedeltas(timedelta(-9999), timedelta(9999))),
    "uuid": Type(("uuid",) * 3, st.uuids(version=4).map(str)),
    "json": Type(("json",) * 3, st.dictionaries(TEXT, st.integers() | TEXT, max_size=2).map(json.dumps)),
}
LACKING = {
    "duck": {"widest"},
    "postgres": set(),
    "mysql": {"span"},
    "csv": {"binary", "span"},
    "jsonl": {"binary", "span"},
    "parquet": {"span"},
    "orc": {"span", "time", "widest"},
    "avro": {"span"},
}
SOURCE, TARGET = TableName("src", "t"), TableName("dst", "t")
READ = {"in": ReadQuery("source", "select * from src.t", "src.t")}
few = settings(max_examples=2, phases=[Phase.generate])


def held(engine):
    return {
        name: type.names[ENGINES.index(engine)] for name, type in TYPES.items() if type.names[ENGINES.index(engine)]
    }


def drawn(data, names):
    columns = [
        [None, *(TYPES[name].edges or (None, None)) * 2][:3]
        + data.draw(st.lists(TYPES[name].values, min_size=8, max_size=8))
        for name in names
    ]
    return list(zip(*columns, strict=True))


def fill(db, types, rows=()):
    listed = ", ".join(f"c_{name} {type}" for name, type in types.items())
    db.sql("create schema if not exists src", "drop table if exists src.t", f"create table src.t (n int, {listed})")
    places = ", ".join(["?" if db.type == "duckdb" else "%s"] * (len(types) + 1))
    with closing(db.connect()) as connection:
        cursor = connection.cursor()
        if db.type == "mysql":  # whose driver drops a value's zone
            cursor.execute("set time_zone = '+00:00'")
            rows = [[v.astimezone(UTC) if getattr(v, "tzinfo", None) else v for v in row] for row in rows]
        for n, row in enumerate(rows):
            cursor.execute(f"insert into src.t values ({places})", (n, *row))


def stored(db, names):
    asked = {
        "duckdb": {"instant": "{} at time zone 'UTC'"},
        "postgres": {"instant": "{} at time zone 'UTC'", "json": "{}::text"},
        "mysql": {"single": "{} + 0e0"},
    }[db.type]
    plain = {
        "instant": lambda value: value.replace(tzinfo=UTC),
        "uuid": str,
        "single": lambda value: struct.unpack("f", struct.pack("f", value))[0],
        "time": lambda value: (datetime.min + value).time() if isinstance(value, timedelta) else value,  # noqa: DTZ901
    }
    query = f"select {', '.join(asked.get(name, '{}').format(f'c_{name}') for name in names)} from dst.t order by n"
    rows = db.sql(*["set time_zone = '+00:00'"] * (db.type == "mysql"), query)
    return [
        tuple(plain[name](v) if v is not None and name in plain else v for name, v in zip(names, row, strict=True))
        for row in rows
    ]


def assert_same(db, names, rows):
    for name, got, sent in zip(names, zip(*stored(db, names), strict=True), zip(*rows, strict=True), strict=True):
        assert got == sent, name


@pytest.mark.parametrize(("first", "second"), list(itertools.product(ENGINES, repeat=2)))
def test_every_type_goes_from_engine_to_engine_unchanged_or_is_refused_by_name(request, tmp_path, first, second):
    ends = {"source": request.getfixturevalue(first), "target": request.getfixturevalue(second)}
    types, output = held(first), WriteTable("in", "target", TARGET)
    for name in types.keys() & LACKING[second]:
        fill(ends["source"], {name: types.pop(name)})
        with pytest.raises(WorkFailed, match=f"Column c_{name} of src.t .*Cast it"):
            copy_rows(tmp_path, ends, READ, output, create=True)
    fill(ends["source"], types)
    copy_rows(tmp_path, ends, READ, output, create=True)

    @few
    @given(st.data())
    def check(data):
        fill(ends["source"], types, rows := drawn(data, types))
        assert copy_rows(tmp_path, ends, READ, output).rows == len(rows)
        assert_same(ends["target"], types, rows)

    check()


@pytest.mark.parametrize("kind", COMPRESSIONS)
@pytest.mark.parametrize("engine", ENGINES)
def test_every_type_goes_to_a_file_and_back_unchanged_or_is_refused_by_name(request, tmp_path, engine, kind):
    db, types = request.getfixturevalue(engine), held(engine)
    ends, output = {"source": db, "target": db}, WriteTable("in", "target", TARGET)
    file = WriteFile("in", "files", f"t.{kind}", {"escape_formulas": False})
    for name in types.keys() & LACKING[kind]:
        fill(db, {name: types.pop(name)})
        with pytest.raises(WorkFailed, match=f"Column c_{name} .*Cast it"):
            copy_rows(tmp_path, ends, READ, file)
        assert not (tmp_path / file.path).exists()
    if kind == "orc":  # which refuses only some of its values
        del types["moment"]
    fill(db, types)
    copy_rows(tmp_path, ends, READ, output, create=True)

    @few
    @given(st.data())
    def check(data):
        fill(db, types, rows := drawn(data, types))
        copy_rows(tmp_path, ends, READ, file)
        copy_rows(tmp_path, ends, {"in": ReadFiles("files", file.path)}, output)
        assert_same(db, types, rows)

    check()


@pytest.mark.parametrize(
    ("first", "value", "second", "cause"),
    [
        ("duck", "'a' || chr(0)", "postgres", "NUL"),
        ("duck", "'nan'::double", "mysql", "NaN"),
        ("duck", "timestamp_ns '2026-01-31 00:00:00.000000001'", "postgres", "does not fit"),
        ("duck", "170141183460469231731687303715884105727::hugeint", "postgres", "does not fit"),
        ("postgres", "1 / 3.0", "duck", "does not fit"),
        ("postgres", "'NaN'::numeric(5, 2)", "duck", "not a plain number"),
        ("postgres", "'infinity'::date", "duck", "infinite"),
        ("postgres", "'infinity'::timestamp", "mysql", "infinite"),
        ("postgres", "'24:00'::time", "mysql", "not a time of day"),
        ("postgres", "array[1]", "duck", "integer"),
        ("duck", "[1]", "mysql", "INTEGER"),
        ("mysql", "cast('0000-00-00' as date)", "postgres", "does not fit"),
        ("mysql", "cast('100:00:00' as time)", "duck", "not a time of day"),
    ],
)
def test_a_value_that_would_change_is_refused_with_its_column(request, tmp_path, first, value, second, cause):
    ends = {"source": request.getfixturevalue(first), "target": request.getfixturevalue(second)}
    ends["source"].sql("create schema src", f"create table src.t as select {value} as odd")

    with pytest.raises(WorkFailed, match=f"olumn odd .*{cause}"):
        copy_rows(tmp_path, ends, READ, WriteTable("in", "target", TARGET), create=True)
