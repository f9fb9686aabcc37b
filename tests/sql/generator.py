"""Random DuckDB queries over the shared tables. Their results do not depend on the order of rows."""

import random
from itertools import count

from tests.sql.warehouse import TABLES


class Generator:
    """Each method that makes a relation gives its SQL and its column names. Not all of the SQL is valid."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = count()

    def chance(self, probability):
        return self.random.random() < probability

    def some(self, items, most):
        return self.random.sample(items, self.random.randint(1, min(most, len(items))))

    def fresh(self, prefix):
        return f"{prefix}{next(self.numbers)}"

    def query(self, depth=2, tables=TABLES):
        if depth and self.chance(0.3):
            ctes = {}
            for _ in range(self.random.randint(1, 2)):
                sql, columns = self.query(depth - 1, tables)
                name, listed = self.random.choice([self.fresh("cte"), self.fresh("cte"), "v"]), ""
                if self.chance(0.2):
                    columns = [self.fresh("n"), *columns[1:]]
                    listed = f"({columns[0]})"
                if name not in ctes:
                    ctes[name] = f"{name}{listed} as ({sql})"
                    tables = tables | {name: columns}
            sql, columns = self.select(depth - 1, tables | {name: tables[name] for name in ctes})
            return f"with {', '.join(ctes.values())} {sql}", columns
        if depth and self.chance(0.2):
            return self.set_operation(depth - 1, tables)
        return self.select(depth, tables)

    def set_operation(self, depth, tables):
        left, columns = self.select(depth, tables)
        right, others = self.select(depth, tables)
        if self.chance(0.3):
            return f"({left}) union all by name ({right})", list(dict.fromkeys(columns + others))
        if len(others) != len(columns):
            right = f"select {', '.join(self.random.choices(others, k=len(columns)))} from ({right})"
        operator = self.random.choice(["union", "union all", "union all", "except", "intersect"])
        return f"({left}) {operator} ({right})", columns

    def source(self, depth, tables):
        alias = self.fresh("s")
        if depth and self.chance(0.35):
            sql, columns = self.query(depth - 1, tables)
            return f"({sql}) {alias}", alias, columns
        name = self.random.choice([*tables, *list(tables)[len(TABLES) :] * 3])
        return f"{name} {alias}", alias, tables[name]

    def from_clause(self, depth, tables):
        """Its SQL, the ways to name a column, its aliases with their columns, and what a star gives."""
        sql, alias, columns = self.source(depth, tables)
        members, star = {alias: columns}, list(columns)
        for _ in range(self.random.choice([0, 0, 1, 1, 2])):
            left = self.references(members, star)
            right, alias, columns = self.source(depth, tables)
            common = [name for name in columns if star.count(name) == 1]
            side = self.random.choice(["", "", "left", "right", "full"])
            condition = f"{self.random.choice(left)} = {alias}.{self.random.choice(columns)}"
            match self.random.choice(["on", "on", "using", "using", "natural", "comma", "lateral", "unnest", "semi"]):
                case "using" if common:
                    shared = self.some(common, 2)
                    sql += f" {side} join {right} using ({', '.join(shared)})"
                    star += [name for name in columns if name not in shared]
                case "natural" if common:
                    sql += f" natural {side} join {right}"
                    star += [name for name in columns if name not in common]
                case "comma":
                    sql += f", {right}"
                    star += columns
                case "lateral":
                    columns = [self.fresh("x")]
                    sql += f" cross join lateral (select {self.scalar(left, 0, tables)} as {columns[0]}) {alias}"
                    star += columns
                case "unnest":
                    columns = [self.fresh("x")]
                    sql += f" cross join unnest([{', '.join(self.some(left, 2))}]) {alias}({columns[0]})"
                    star += columns
                case "semi":
                    sql += f" {self.random.choice(['semi', 'anti'])} join {right} on {condition}"
                    continue
                case _:
                    sql += f" {side} join {right} on {condition}"
                    star += columns
            members[alias] = columns
        return sql, self.references(members, star), members, star

    def references(self, members, star):
        qualified = [f"{alias}.{name}" for alias, columns in members.items() for name in columns]
        return qualified + [name for name in star if star.count(name) == 1] * 2

    def scalar(self, names, depth, tables):
        x, y, z = self.random.choices(names, k=3)
        if depth and self.chance(0.12):
            source, alias, columns = self.source(depth - 1, tables)
            inner = self.random.choice(columns)
            return f"(select max({alias}.{inner}) from {source} where {alias}.{self.random.choice(columns)} <= {x})"
        return self.random.choice(
            [
                f"{x} + {y}",
                f"coalesce({x}, {y}, 0)",
                f"case when {x} > 1 then {y} else {z} end",
                f"cast({x} as bigint)",
                f"list_sum(list_transform([{x}, 1], lambda item: item + {y}))",
                f"[item + {y} for item in [{x}]][1]",
                f"struct_pack(p := {x}).p",
                f"({x}).abs()",
                "2",
            ]
        )

    def condition(self, names, depth, tables):
        x, y = self.random.choices(names, k=2)
        if depth and self.chance(0.3):
            source, alias, columns = self.source(depth - 1, tables)
            inner = self.random.choice(columns)
            if self.chance(0.5):
                return f"exists (select * from {source} where {alias}.{inner} = {x})"
            return f"{x} in (select {inner} from {source})"
        return self.random.choice([f"{x} >= {y}", f"{x} is not null", f"{x} < 3 or {y} = 1"])

    def star(self, names, members, columns):
        prefix = ""
        if len(set(columns)) < len(columns) or self.chance(0.3):
            alias = self.random.choice(list(members))
            prefix, columns = f"{alias}.", members[alias]
        name, new = self.random.choice(columns), self.fresh("r")
        others = [column for column in columns if column != name]
        match self.random.choice(["plain", "plain", "exclude", "replace", "rename", "columns"]):
            case "exclude" if others:
                return f"{prefix}* exclude ({name})", others
            case "replace":
                return f"{prefix}* replace ({self.random.choice(names)} + 1 as {name})", list(columns)
            case "rename":
                return f"{prefix}* rename ({name} as {new})", [new if each == name else each for each in columns]
            case "columns" if not prefix:
                return f"columns('^({name}|id)$') + 1", [each for each in columns if each in (name, "id")]
        return f"{prefix}*", list(columns)

    def select(self, depth, tables):
        source, names, members, star = self.from_clause(depth, tables)
        where = f" where {self.condition(names, depth, tables)}" if self.chance(0.4) else ""
        if self.chance(0.2):
            items, columns, tail = self.grouped(names)
        else:
            items, columns, tail = self.ungrouped(names, members, star, depth, tables)
        if self.chance(0.15):
            tail += f" order by {', '.join(self.random.sample(columns, len(columns)))} limit 4"
        elif self.chance(0.1):
            tail += f" order by {self.random.choice([*columns, '1'])}"
        distinct = "distinct " if self.chance(0.1) else ""
        return f"select {distinct}{', '.join(items)} from {source}{where}{tail}", columns

    def grouped(self, names):
        key, x, y = self.random.choices(names, k=3)
        columns = [self.fresh("x"), self.random.choice([self.fresh("x"), x.split(".")[-1]])]
        total = self.random.choice([f"sum({x})", f"count(*) filter (where {x} > 1)", f"max({x} + {y})"])
        tail = f" group by {self.random.choice([key, columns[0], '1', 'all', f'rollup ({key})'])}"
        if self.chance(0.4):
            tail += f" having {self.random.choice([columns[1], f'min({y})'])} > 0"
        return [f"{key} as {columns[0]}", f"{total} as {columns[1]}"], columns, tail

    def ungrouped(self, names, members, star, depth, tables):
        items, columns, tail = [], [], ""
        if self.chance(0.4):
            item, columns = self.star(names, members, star)
            items.append(item)
        for _ in range(self.random.randint(not items, 3)):
            x, y, z = self.random.choices(names, k=3)
            name = self.random.choice([self.fresh("x"), self.fresh("x"), "a", "d"])
            if self.chance(0.4):
                item, name = x, x.split(".")[-1]
            elif self.chance(0.15):
                item = f"sum({x}) over (partition by {y} order by {z}) as {name}"
            elif self.chance(0.1) and not tail:
                item = f"rank() over (w order by {x}) as {name}"
            else:
                item = f"{self.scalar(names, depth, tables)} as {name}"
            if name not in columns:
                items.append(item)
                columns.append(name)
                if "(w " in item:
                    tail = f" window w as (partition by {y})" + self.random.choice(["", f" qualify {name} = 1"])
                elif " as " in item and " over " not in item:
                    names = [*names, name]
        return items, columns, tail
