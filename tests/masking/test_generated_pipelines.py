"""Random Pipelines over tables with a masked column, on one Connection or two.

The oracle is the databases: the steps are run, and each column that shows the planted value must carry a mark.
"""

import random
from collections import Counter
from functools import partial

import pytest

from reconciler.index.analysis import Graph
from reconciler.kinds.pipeline import outline
from reconciler.masking.disclosure import by_marks
from reconciler.model.operations import WorkFailed
from reconciler.model.repo_state import value_of
from reconciler.transfer.endpoints import Endpoints
from reconciler.transfer.pipelines.step_reader import StepReader
from tests.support.copies import pipeline
from tests.support.databases import DuckWarehouse
from tests.support.planning import objects_of, on
from tests.support.seeds import seeds
from tests.support.team import document, table, task

pytestmark = pytest.mark.slow
SEEDS = seeds(25, 400)
STEPS = 9
PLANTED = "ana@secret.example"
CONNECTIONS = ("warehouse", "second")
MASKED = "[{name: id, type: text}, {name: email, type: text, mask: digest}, {name: note, type: text}]"
ROWS = {  # by table, what it selects from `raw.listed`
    "people": "*",
    "copied": "*",
    "theirs": "email, note, id",
    "clear": "id, note as email, note",
    "partial": "note as email, id, note",
    "undeclared": "note, id, note as email",
    "capital": 'id, note as "Email", note',
    "seats": "id, note as seats",
}
PATTERNS = ("p*", "P*", "[cp][le]*", "[ut][nh]*", "l*", "c*", "*s")
QUERIES = (
    "select * from {table}",
    'select id, email as "Email", note from {table}',
    "select t.*, email as x from {table} t",
    "select id, email as note, note as email from {table}",
    "select id, email as s1_email from {table}",
    "select id, lower(email) from {table}",
    "select * from {table} a join raw.seats b using (id)",
    "select * from raw.clear a join {table} b using (id)",
    "select * from {table} union all select * from raw.undeclared",
    "select * exclude (email) from {table}",
    "select * rename (email as x) from {table}",
    "select * replace (email as note) from {table}",
)
EXPRESSIONS = (
    *("{a}", "{a}", "{step}.{a}", "'k'", "lower({a})", "concat({a}, {b})", "max({a}) over ()", "(select {a})"),
    *("(select max(email) from raw.listed)", "(select max({a}) from raw.seats)"),
    *("cast({step} as text)", "concat({step}.*)", "#2", "#3"),
    *("concat_ws(',', *columns(*))", "concat_ws(',', *columns('.*mail'))"),
)


def definitions_on(connection):
    def named(name):
        return {"name": f"{connection}_{name}", "connection": connection}

    mask = [{"name": "email", "mask": "digest"}]
    listed = [
        task(**named("people"), sql="select * from raw.hidden", target="raw.people", columns=mask),
        task(**named("copied"), sql="select * from raw.people", target="raw.copied"),
        table(**named("listed"), columns=MASKED, table="raw.listed"),
        table(**named("theirs"), columns=MASKED, table="raw.theirs", external=True),
        table(**named("clear"), columns="id text, email text, note text", table="raw.clear"),
        table(**named("partial"), columns="id text", table="raw.partial", external=True),
    ]
    return {connection + "_tables": "---\n".join(listed)}


def quoted_for(dialect, sql):
    return sql.replace('"', "`") if dialect == "mysql" else sql


def fill(database):
    database.sql(
        "create schema raw",
        "create table raw.listed (id text, email text, note text)",
        f"insert into raw.listed values ('1', '{PLANTED}', 'none')",
        *(quoted_for(database.type, f"create table raw.{t} as select {c} from raw.listed") for t, c in ROWS.items()),
    )


class Search:
    """One seed's steps. Each that runs is checked as the last step of a Pipeline, and later ones may read it."""

    def __init__(self, objects, endpoints, seed):
        self.objects, self.endpoints, self.random, self.seen = objects, endpoints, random.Random(seed), Counter()
        self.sites = CONNECTIONS[: self.random.randint(1, 2)]
        self.steps, self.columns = {}, {}

    def step(self, name):
        is_input = len(self.steps) < self.random.randint(1, 2)
        step = {"name": name, **(self.input() if is_input else self.transform())}
        needed, steps = {name}, []
        for each in reversed([*self.steps.values(), step]):
            if each["name"] in needed:
                needed.update(each.get("from", ()))
                steps.insert(0, each)
        if columns := self.check(steps):
            self.steps[name], self.columns[name] = step, columns

    def input(self):
        choose = self.random.choice
        site, name = choose(self.sites), f"raw.{choose(['people', 'listed', *ROWS])}"
        query = quoted_for(self.endpoints.dialect(site), choose(QUERIES).format(table=name))
        how = choose([*[{"table": name}] * 4, *[{"query": query}] * 2, {"tables": f"raw.{choose(PATTERNS)}"}])
        return {"input": {"connection": site, **how}}

    def transform(self):
        choose, last = self.random.choice, self.random.choice([*self.steps, *list(self.steps)[-1:] * 3])

        def column():
            return choose([str, str, str, str, str.upper])(choose(self.columns[last]))

        names = ("x", "email", "note", "Email", "X", column(), "s1_email")
        derived = {choose(names): choose(EXPRESSIONS).format(a=column(), b=column(), step=last) for _ in range(2)}
        selected = list(dict.fromkeys(column() for _ in range(self.random.randint(1, 4))))
        alone = choose([*[{"derive": derived}] * 3, {"select": selected}, {"filter": "1 = 1"}])
        if len(self.steps) < 2 or self.random.random() < 0.55:
            return {"from": [last], **alone}
        match = choose([{"using": ["id"]}, {"using": ["id"]}, {"using": ["email"]}, {"on": "1 = 1"}])
        join = {"join": {**match, "type": choose(["inner", "left", "right", "full"])}}
        inputs = self.random.sample(list(self.steps), min(choose([2, 2, 2, 3]), len(self.steps)))
        return {"from": inputs, **choose([join, join, join, {"union": "all"}])}

    def check(self, steps):
        """Return the last step's columns, unless the plan or a database refuses the steps."""
        site = self.random.choice(CONNECTIONS)
        text = pipeline("out", *steps, {"output": {"table": "marts.out", "connection": site}})
        obj = objects_of({"out": text})["default/out"]
        graph = Graph.of([*self.objects.values(), obj])
        if obj.problems or (facts := graph.facts(obj.id)).has_errors() or facts.unresolved:
            return None
        copy = outline(obj, partial(value_of, graph)).detail.copy
        try:
            reader = StepReader(copy.steps, copy.outputs[0].of, self.endpoints, lambda _: None)
            rows = reader.transfer.database.select(reader.query())
            stored = [column.name for column in reader.carried(self.endpoints.dialect(site))]
        except WorkFailed:
            return None
        shown = by_marks(graph, graph, f"table:{site}/marts.out", stored)
        showing = {name for row in rows for name, value in zip(stored, row, strict=True) if PLANTED in str(value)}
        clear = {name for name in stored if not shown[name.lower()]}
        assert not showing & clear, text
        self.seen.update(showing=len(showing), clear=len(clear))
        return [column.name for column in reader.columns]


def test_each_column_that_shows_the_planted_value_is_marked(db, tmp_path):
    (tmp_path / "second").mkdir()
    second, seen = DuckWarehouse(tmp_path / "second"), Counter()
    files = on(db.type) | {"second": document("Connection", "second", type="duckdb", prod={"path": "second.duckdb"})}
    objects = objects_of(files | definitions_on("warehouse") | definitions_on("second"))
    fill(db)
    fill(second)
    with db.session() as one, second.session() as two, Endpoints({"warehouse": one, "second": two}.get) as endpoints:
        for seed in SEEDS:
            search = Search(objects, endpoints, seed)
            for step in range(STEPS):
                search.step(f"s{step}")
            seen += search.seen
    assert min(seen["showing"], seen["clear"]) > len(SEEDS)
