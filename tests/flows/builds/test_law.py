"""After `apply`, each rebuildable table equals a build from scratch of the live definitions, worked out in Python."""

from random import Random
from typing import NamedTuple

import pytest

from tests.support.seeds import seeds
from tests.support.team import table, task

SOURCE = {number: {"a": number, "b": 10 - number, "c": number % 3} for number in range(1, 9)}
COLUMNS = ("a", "b", "c")
RELEASES = 4


class Model(NamedTuple):
    """Joins its parents on `id`. Each column is a parent's column plus a number."""

    parents: tuple[str, ...]
    columns: dict[str, tuple[int, str, int]]  # name -> which parent, its column, and the number
    most: int  # the greatest id that it keeps
    mode: str
    fails: bool = False
    digits: int = 9  # of the id, if it comes from the source. Its readers inherit the type, and are published again

    def rows(self, tables):
        inputs = [tables[parent] for parent in self.parents]
        ids = [id for id in inputs[0] if id <= self.most and all(id in each for each in inputs)]
        return {
            id: {name: inputs[at][id][column] + more for name, (at, column, more) in self.columns.items()} for id in ids
        }

    def definition(self, name):
        values = ", ".join(f"p{at}.{column} + {more} as {own}" for own, (at, column, more) in self.columns.items())
        first, *others = (
            f"{'raw' if each == 'source' else 'marts'}.{each} as p{at}" for at, each in enumerate(self.parents)
        )
        joins = "".join(f" join {each} on p1.id = p0.id" for each in others)
        keys = {"key": ["id"], "restate": "all"} if self.mode == "merge" else {}
        tests = [{"sql": f"select id from marts.{name} where id {'>' if self.fails else '<'} 0"}]
        id = f"cast(p0.id as decimal({self.digits}, 0))" if self.parents[0] == "source" else "p0.id"
        return task(
            name,
            f"select {id} as id, {values} from {first}{joins} where p0.id <= {self.most}",
            mode=self.mode,
            tests=tests,
            **keys,
        )


def new_model(random, earlier):
    parents = tuple(random.sample(["source", *earlier], min(random.choice([1, 2]), len(earlier) + 1)))
    columns = {name: (random.randrange(len(parents)), random.choice(COLUMNS), random.randrange(5)) for name in COLUMNS}
    return Model(parents, columns, random.randint(3, 8), random.choice(["table", "table", "view", "merge"]))


def edited(random, model):
    at, column, more = model.columns[name := random.choice(COLUMNS)]
    choices = [
        model._replace(columns=model.columns | {name: (at, column, more + 1)}),
        model._replace(columns=model.columns | {f"d{len(model.columns)}": (0, name, 1)}),
        model._replace(columns=model.columns | {name: (at, column, more + 3)}, digits=model.digits + 1),
        model._replace(most=model.most + 1),  # more rows, so that no restatement loses one
        model._replace(columns=model.columns | {name: (at, column, more + 2)}, fails=True),
    ]
    other_storage = {"table": "view", "view": "table"}.get(model.mode, model.mode)
    return random.choice([*choices, model._replace(mode=other_storage, most=model.most + 1)])


@pytest.mark.slow
@pytest.mark.parametrize("seed", seeds(2, 25))
def test_each_table_equals_a_build_from_scratch(db, start_on, seed):
    random, live = Random(f"{db.type} {seed}"), {}
    team = start_on(db, source=table("source", "id int, a int, b int, c int"))
    db.sql(f"insert into raw.source values {', '.join(str((id, *row.values())) for id, row in SOURCE.items())}")
    for release in range(RELEASES):
        changes = {name: edited(random, live[name]) for name in random.sample(sorted(live), min(len(live), 3))}
        for number in range(len(live), len(live) + (2 if release else 6)):
            changes[f"m{number:02}"] = new_model(random, sorted({*live, *changes}))
        team.commit(**{name: model.definition(name) for name, model in changes.items()})
        team.release()

        failing = {name for name, model in changes.items() if model.fails}
        statuses = team.json("apply", status=int(bool(failing))).statuses

        assert {id.removeprefix("default/") for id, status in statuses.items() if status != "published"} == failing
        live |= {name: model for name, model in changes.items() if name not in failing}
        tables = {"source": SOURCE}
        for name in sorted(live):
            tables[name] = live[name].rows(tables)
            assert db.rows(f"marts.{name}") == [(id, *row.values()) for id, row in tables[name].items()], name
        assert db.private("staged") == []
        if failing:  # so that the next release starts from what is live
            team.publish(**{name: live[name].definition(name) for name in failing})
