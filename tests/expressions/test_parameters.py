import duckdb
import pytest
import sqlglot
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.expressions.parameters import UnsafeValue, names_in, names_in_sql, render_sql

AWKWARD = ["'", '"', "`", "\\", ";", "--", "/*", "*/", "$", "$$", "$q$", "${v}", "\n", "\r", "#", "n", "é", " "]
values = st.lists(st.sampled_from(AWKWARD), max_size=6).map("".join) | st.text(
    st.characters(codec="utf-8", exclude_characters="\0"), max_size=8
)


@pytest.fixture(scope="module")
def database():
    with duckdb.connect() as connection:
        yield connection


def test_names_come_in_order_once_each():
    assert names_in("${b} ${a} ${b} ${odd-name} $x {y} ${}") == ("b", "a", "odd-name")


def test_names_in_comments_are_neither_listed_nor_replaced():
    sql = "select '--', ${a} -- it's ${b}\n/* /* ${c} */ ${d} */, '/* ${e}'"
    assert names_in_sql(sql, "duckdb") == ("a", "e")
    assert render_sql(sql, dict.fromkeys("abcde", "1"), "duckdb") == sql.replace("${a}", "1").replace("${e}", "1")


def test_comments_follow_the_dialect():
    assert names_in_sql("select 1--${a} # ${b}\n/* /* */ ${c}", "mysql") == ("a", "c")
    assert names_in_sql("select 1 # ${a} // ${b}", "snowflake") == ("a",)


def test_what_has_no_value_or_is_no_name_stays():
    sql = "select '${kept}', ${kept}, '$[0]', '${' || a || '}', $${a}$$"
    assert render_sql(sql, {"a": "1"}, "duckdb") == sql


@settings(max_examples=150)
@given(values)
def test_duckdb_reads_back_the_very_value_from_every_kind_of_string(database, value):
    sql = "select '${v}', 'it''s ${v}${v}', E'\\'${v}', e''\n'${v}', $$${v}$$, $q$'${v}$q$, 7 as \"a${v}\""
    result = database.execute(render_sql(sql, {"v": value}, "duckdb"))
    assert result.description[-1][0] == f"a{value}"
    assert result.fetchall() == [(value, f"it's {value}{value}", f"'{value}", value, value, f"'{value}", 7)]


@settings(max_examples=40)
@given(values)
@pytest.mark.parametrize(
    ("dialect", "literal"),
    [(dialect, "'${v}'") for dialect in ("postgres", "mysql", "bigquery", "spark", "snowflake", "trino")]
    + [("mysql", '"${v}"'), ("spark", '"${v}"'), ("bigquery", '"""${v}"""')],
)
def test_other_dialects_read_back_one_string(dialect, literal, value):
    tokens = sqlglot.tokenize(render_sql(f"select {literal}, 1", {"v": value}, dialect), dialect)
    assert [token.text for token in tokens] == ["select", value, ",", "1"]


@given(st.integers(-99, 99))
def test_a_number_keeps_its_sign_beside_any_operator(database, n):
    sql = render_sql("select 1-${n}, 1!=${n}, 2*${n}, ${n}::text", {"n": str(n)}, "duckdb")
    assert database.execute(sql).fetchall() == [(1 - n, n != 1, 2 * n, str(n))]


def test_numbers_names_and_ends_of_names_stand_outside_strings():
    given = {"s": "sales_dev", "d": "2026_01", "none": "", "n": "-1.5e3"}
    assert render_sql("from ${s}.t_${d}${none} where a > ${n}", given, "duckdb") == (
        "from sales_dev.t_2026_01 where a > -1.5e3"
    )


@pytest.mark.parametrize(
    ("dialect", "sql", "value"),
    [
        *[("duckdb", "select ${v}", value) for value in ("", "1; drop table t", "a b", "2026-01-31", "1\n", "a.b")],
        ("duckdb", "select t_${v}", "-1"),
        ("duckdb", "select ${v}'\\'", "E"),
        ("postgres", "select ${v}$$ a $$", "x"),
        ("postgres", "do $$ begin perform ${v}; end $$", "1; drop table t"),
        ("duckdb", "select '${v}'", "a\0b"),
        ("mysql", "select 'C:\\${v}'", "' or 1"),
        ("bigquery", "select r'${v}'", "it's"),
    ],
)
def test_a_value_that_would_become_sql_is_refused_by_name(dialect, sql, value):
    with pytest.raises(UnsafeValue, match=r"^\$\{v\} ") as error:
        render_sql(sql, {"v": value}, dialect)
    assert error.value.name == "v"


@pytest.mark.parametrize(
    ("dialect", "sql", "expected"),
    [
        ("postgres", "do $$ begin perform '${v}'; end $$", "do $$ begin perform 'a''\\`'; end $$"),
        ("postgres", "select date'${v}', U&'${v}'", "select date'a''\\`', U&'a''\\\\`'"),
        ("mysql", "select `${v}`, '\\\\${v}'", "select `a'\\```, '\\\\a''\\\\`'"),
        ("snowflake", "select $$${v}$$", "select $$a'\\`$$"),
    ],
)
def test_each_place_has_its_own_escapes(dialect, sql, expected):
    assert render_sql(sql, {"v": "a'\\`"}, dialect) == expected


@pytest.mark.parametrize(
    ("dialect", "sql", "value"),
    [
        ("bigquery", "select '${v}''x', 1", ""),
        ("postgres", "select E'a'\n$$${v}$$", "$$\\' or 1 --"),
        ("postgres", "select $$${v}$$'x'", "$$"),
        ("postgres", "".join(f"do $t{n}$ " for n in range(2000)) + "${v}", "1"),
    ],
    ids=["three quotes", "continued string", "joined strings", "deep bodies"],
)
def test_a_value_that_would_move_the_end_of_a_string_is_refused(dialect, sql, value):
    assert names_in_sql(sql, dialect) == ("v",)
    with pytest.raises(UnsafeValue):
        render_sql(sql, {"v": value}, dialect)
