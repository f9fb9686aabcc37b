"""Any series of changes leaves a table with the shape asked for, and each value under its column's newest name."""

import random

import pytest

from reconciler.model.tables import Index
from tests.support.work import table

NAMES = "abcde"
TYPES = ("smallint", "int", "bigint", "varchar(30)")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_random_changes_keep_each_value_with_its_column(db, seed):
    chance = random.Random(seed)
    work, values = table("s0.t0", "a int; b int"), {"a": [1, 2], "b": [3, 4]}
    db.publish(work)
    db.sql("insert into s0.t0 values (1, 3), (2, 4)")
    for step in range(8):
        names = chance.sample(NAMES, chance.randint(1, 4))
        sources = dict(zip(chance.sample(names, len(names)), chance.sample(list(values), len(values)), strict=False))
        defaults = {name: 10 + step for name in names if name not in sources}
        values = {name: values[sources[name]] if name in sources else [defaults[name]] * 2 for name in names}
        distinct = [name for name in names if len(set(values[name])) == 2]
        shape = "; ".join(
            f"{name} {chance.choice(TYPES)}{chance.choice(['', '!'])}"
            + (f" = {defaults[name]}" if name in defaults else "")
            for name in names
        )
        target = f"s{chance.randrange(2)}.t{chance.randrange(2)}"
        indexes = tuple(Index((name,), name in distinct) for name in names if chance.random() < 0.4)
        key = tuple(chance.sample(distinct, chance.randint(0, len(distinct))))
        work = table(target, shape, work, sources, NAMES, primary_key=key, indexes=indexes)
        db.publish(work)
        assert (db.relations(), db.columns(target), len(db.indexes(target))) == ({target: "table"}, names, len(indexes))
        assert sorted(tuple(map(int, row)) for row in db.rows(target)) == sorted(zip(*values.values(), strict=True))
