import hashlib
import hmac
import re
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.masking.methods import masked_type, masked_values
from reconciler.model.masks import Mask

KEY = b"a key that only the tests know"
METHODS = ("nullify", "constant", "redact", "dictionary", "digest", "characters", "numeric")


def masked(values, method, /, type=None, key=KEY, **options):
    return masked_values(pa.array(values, type), Mask("rule", method, **options), key).to_pylist()


def test_a_digest_is_the_keyed_hash_of_the_text():
    assert masked(["ana", None], "digest") == [hmac.new(KEY, b"ana", hashlib.sha256).hexdigest()[:32], None]


def test_digests_join_across_types_but_not_across_keys_or_salts():
    five = masked(["5"], "digest")
    assert five == masked([5], "digest") == masked([Decimal("5.00")], "digest") == masked([5.0], "digest")
    assert masked(["500"], "digest") == masked([Decimal("500.00")], "digest")
    assert masked(["5"], "digest", key=b"another") != five != masked(["5"], "digest", salt="partner")


def test_redact_keeps_its_ends_only_of_a_value_that_has_more():
    assert masked(["4111111111111234", "1234", "", None], "redact", keep_last=4) == ["***1234", "***", "***", None]
    assert masked(["ana", None], "redact") == ["***", None]


def test_a_dictionary_gives_equal_values_the_same_substitute():
    names = masked([str(n % 50) for n in range(100)], "dictionary", values=("Kim", "Lee", "Sam"))
    assert names[:50] == names[50:]
    assert set(names) == {"Kim", "Lee", "Sam"}


def test_characters_keep_their_class():
    (shown,) = masked(["Zoë-42 名😀@x"], "characters")
    assert re.fullmatch(r"[A-Z][a-z]{2}-\d\d [a-z]\*@[a-z]", shown)
    assert all(new != old for old, new in zip("0123456789", masked(list("0123456789"), "characters"), strict=True))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(-128, 127), st.decimals("-999.99", "999.99", places=2))
def test_a_number_moves_within_its_percent_and_its_type(whole, decimal):
    for value, type, step in ((whole, pa.int8(), 1), (decimal, pa.decimal128(5, 2), Decimal("0.01"))):
        (moved,) = masked([value], "numeric", type)
        assert step <= abs(moved - value) <= Decimal(abs(value)) / 10 + step


def test_numeric_rounds_and_bounds_and_shows_nothing_of_other_types():
    moved = masked(list(range(0, 9000, 7)), "numeric", round_to="500", floor="1000", ceiling="5000")
    assert set(moved) == set(range(1000, 5001, 500))
    assert masked(["52000"], "numeric") == masked([float("nan")], "numeric") == [None]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_takes_every_type_and_keeps_null(method):
    mask = Mask("rule", method, values=("x",))
    for value in (True, 1.5, b"\xff", date(2026, 1, 2), [1], {"a": "b"}, pa.MonthDayNano([1, 2, 3]), None):
        column = pa.array([value, None])
        result = masked_values(column, mask, KEY)
        assert result.type == masked_type(column.type, mask)
        assert result[1].as_py() is None
        assert value is None or result[0].as_py() != value
