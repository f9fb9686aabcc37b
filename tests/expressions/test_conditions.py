import pytest

from reconciler.expressions.conditions import parse_condition

VALUES = {"n": "10", "day": "2026-01-31", "empty": "", "yes": "True", "odd": "1' or '1' = '1", "zip": "010"}


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("${n} > 9", True),
        ("'${n}' > '9'", False),
        ("${n}==1e1", True),
        ("${zip} = 10 and ${zip} <> '10'", True),
        ("${day} >= '2026-01-01'", True),
        ("${empty} = '' and ${empty} != 0", True),
        ("${yes} AND NOT ${empty} and ${yes} = true", True),
        ("${odd} = '2'", False),
        ("""${odd} = "1' or '1' = '1" and '${odd}' = '1'' or ''1'' = ''1'""", True),
        ("true or true and false", True),
        ("(true or true) and false", False),
        ("${n} in (-1, 10) and ${day} not in ('a')", True),
    ],
)
def test_a_condition_compares_values_and_never_reads_them_as_syntax(text, holds):
    assert parse_condition(text)(VALUES) is holds


@pytest.mark.parametrize("text", ["", "n > 0", "${n} >", "${n} + 1 > 0", "(1", "1 = 'a", "1 < 2 < 3", "(" * 5000])
def test_what_is_no_condition_is_refused(text):
    with pytest.raises(ValueError, match="the condition has"):
        parse_condition(text)


@pytest.mark.parametrize("text", ["${empty} > 0", "${odd} < 1", "${day}"])
def test_values_that_have_no_answer_are_an_error(text):
    with pytest.raises(ValueError, match=r"\$\{"):
        parse_condition(text)(VALUES)
