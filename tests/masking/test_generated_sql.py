"""Random queries and scripts over tables with a masked column, whose columns the repo knows in full, in part or not.

The oracle is the database: it runs the SQL, and each column in which it shows the planted value must carry a mark.
Each query that passes becomes an input of later ones, as a subquery or as the table of a task.
"""

import random
import re
from collections import Counter
from contextlib import closing
from typing import NamedTuple

import duckdb
import psycopg
import pymysql
import pytest

from reconciler.index.analysis import Graph
from reconciler.model.mask_propagation import marked_table, marks_on
from reconciler.sql.names import quote_name
from tests.masking.query_forms import EXPRESSIONS, QUERIES, SCRIPTS
from tests.support.planning import objects_of, on
from tests.support.seeds import seeds
from tests.support.team import table, task

pytestmark = pytest.mark.slow
SEEDS = seeds(12, 150)
STEPS = 60
PLANTED = "ana@secret.example"
MASKED = "[{name: id, type: text}, {name: email, type: text, mask: digest}]"
DEFINITIONS = {
    "people": task("people", "select * from raw.hidden", columns=[{"name": "email", "mask": "digest"}]),
    "listed": table("listed", MASKED),
    "theirs": table("theirs", MASKED, external=True),
    "clear": table("clear", "id text, email text"),
}
SET_UP = (
    "create schema raw",
    "create schema marts",
    "create table marts.people (id text, email text, note text)",
    f"insert into marts.people values ('1', '{PLANTED}', 'none')",
    "create table raw.listed as select id, email from marts.people",
    "create table raw.theirs as select email, id, note from marts.people",
    "create table raw.clear as select id, note as email from marts.people",
    "create table raw.accounts as select id, note as email, note as seats from marts.people",
)
TARGET_COLUMNS = ("id", "email", "note")
NAMES = (*TARGET_COLUMNS, "p", "q", "email_1")


class Relation(NamedTuple):
    sql: str
    columns: list[str]
    objects: dict  # by id, those that make the tables which it reads


class Search:
    """One seed's run of SQL. `seen` counts the columns that showed the value, and those that stayed clear."""

    def __init__(self, cursor, dialect, seed):
        self.cursor, self.dialect, self.random, self.seen = cursor, dialect, random.Random(seed), Counter()
        objects = objects_of(on(dialect) | DEFINITIONS)
        tables = ("marts.people", "raw.listed", "raw.theirs", "raw.clear", "raw.accounts")
        self.tables = [Relation(name, self.rows_of(name)[0], objects) for name in tables]
        self.holders = self.tables[:3]  # of the planted value

    def rows_of(self, name):
        self.cursor.execute(f"select * from {name}")
        return [column[0] for column in self.cursor.description], self.cursor.fetchall()

    def step(self, name):
        first, second = self.random.choice(self.holders), self.random.choice([*self.tables, self.holders[-1]])
        is_script, target = self.random.random() < 0.3, f"marts.{name}"
        sql = self.sql(self.random.choice(SCRIPTS if is_script else QUERIES), first, second, target)
        if not self.runs(sql, target, is_script):
            return
        columns, rows = self.rows_of(target)
        showing = {column for row in rows for column, value in zip(columns, row, strict=True) if PLANTED in str(value)}
        objects = first.objects | second.objects | objects_of(on(self.dialect) | self.definitions(name, sql, is_script))
        graph = Graph.of(objects.values())
        facts, made = graph.facts(f"default/{name}"), marked_table(graph, f"table:warehouse/{target}")
        if facts.has_errors() or facts.unresolved:  # the plan blocks it
            return
        # Where the repo lists all of a table's columns, no Export or reader gets at any other.
        reachable = {each for each in columns if made.columns is None or made.open or made.columns_named(each)}
        clear = {each for each in reachable if not marks_on(made, each)}
        assert not showing & clear, f"{sql}\nafter {[obj.spec.get('sql') for obj in objects.values()]}"
        self.seen.update(showing=len(showing), clear=len(clear))
        if showing and len(sql) < 400 and len(rows) < 50:
            is_stored = is_script or self.random.random() < 0.3
            self.holders.append(Relation(target if is_stored else f"({sql})", columns, objects))

    def sql(self, form, first, second, target):
        choose = self.random.choice

        def quoted(name):
            return name if re.fullmatch("[a-z_][a-z_0-9]*", name) else quote_name(name, self.dialect)

        def filled(form, **more):
            a, b, c = choose(first.columns), choose(first.columns), choose(second.columns)
            k, j = self.random.sample(TARGET_COLUMNS, 2)
            names = {"a": a, "b": b, "c": c, "k": k, "j": j, "n": choose([*NAMES, a]), "m": choose([*NAMES, b])}
            texts = {"a_text": a.replace("'", "''"), "b_text": b.replace("'", "''")}
            others = {"r": first.sql, "s": second.sql, "i": self.random.randint(1, len(first.columns))}
            return form.format(**{key: quoted(name) for key, name in names.items()}, **texts, **others, **more)

        return filled(form, x=filled(choose(EXPRESSIONS)), y=filled(choose(EXPRESSIONS)), target=target)

    def runs(self, sql, target, is_script):
        statements = [f"create table {target} as {f'from ({sql})' if self.dialect == 'duckdb' else sql}"]
        if is_script:
            create = f"create table {target} ({', '.join(f'{name} text' for name in TARGET_COLUMNS)})"
            statements = [create, f"insert into {target} values ('a', 'b', 'c')", *sql.split("; ")]
        try:
            for statement in (f"drop table if exists {target}", "drop table if exists work", *statements):
                self.cursor.execute(statement)
        except (duckdb.Error, psycopg.Error, pymysql.Error):
            return False
        return True

    def definitions(self, name, sql, is_script):
        """A script's table is the repo's own, or is external and declared in another order, or is not declared."""
        if not is_script:
            return {name: task(name, sql)}
        own = table(f"{name}_rows", "id text, email text, note text", table=f"marts.{name}")
        external = table(f"{name}_rows", "note text, id text, email text", table=f"marts.{name}", external=True)
        return {name: task(name, sql, mode="script"), "rows": self.random.choice([own, external, None])}


def test_each_column_that_shows_the_planted_value_is_marked(db):
    seen = Counter()
    with closing(db.connect()) as connection:
        cursor = connection.cursor()
        for statement in (*SET_UP, *(["use marts"] if db.type == "mysql" else [])):
            cursor.execute(statement)
        for seed in SEEDS:
            search = Search(cursor, db.type, seed)
            for step in range(STEPS):
                search.step(f"t{step}")
            seen += search.seen
    assert min(seen["showing"], seen["clear"]) > 2 * len(SEEDS)
