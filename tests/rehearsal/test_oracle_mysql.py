"""A rehearsal on Oracle's MySQL, which has no MD5() and here demands a primary key in every table."""

import pytest

from tests.support.rehearsals import counts, rehearse, sales, scratch_of


@pytest.mark.slow
def test_rows_are_compared_with_the_documented_role(oracle_mysql, shop):
    oracle_mysql.set_key_rules(generate=False, require=True)
    said = rehearse(shop(oracle_mysql), sales=sales("status = 'open'"))
    assert counts(said) == {"sales": (2, 2, 0), "totals": (1, 1, 1)}
    assert not scratch_of(oracle_mysql)
