"""What a name means at one place in a query."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from functools import cache

from msgspec import Struct
from msgspec.structs import replace
from sqlglot import exp

from reconciler.model.tables import TableName
from reconciler.sql.dialects.rules import DialectRules, rules_of
from reconciler.sql.dialects.types import element_of, is_scalar
from reconciler.sql.lineage.binding_log import BindingLog
from reconciler.sql.lineage.ir import Ref
from reconciler.sql.lineage.values import QUICK, BoundColumn, BoundRelation, BoundValue, UnlistedColumns, combine, spend
from reconciler.sql.parsing import UnreadableSql, parse_fragment
from reconciler.sql.vocabulary import declared_type, may_be_virtual


@cache
def struct_fields(type: str | None, dialect: str) -> dict[str, str | None] | None:
    """Return each field's folded name and type. It is None for any type but a struct whose fields all have names."""
    if not type or not type.startswith(("STRUCT", "ROW")):
        return None
    rules = rules_of(dialect)
    try:
        tree = parse_fragment(type, rules, exp.DataType)
    except UnreadableSql:
        return None
    fields = tree.expressions
    if tree.this is not exp.DataType.Type.STRUCT or not fields or not all(isinstance(f, exp.ColumnDef) for f in fields):
        return None
    return {rules.fold_column(f.name, bool(f.this.quoted)): declared_type(f.args.get("kind"), rules) for f in fields}


class Member(Struct, frozen=True, gc=False):
    """A source of a FROM clause, under its alias."""

    alias: str | None
    relation: BoundRelation
    table: TableName | None = None
    shadows: bool = False  # its first column hides any other of that name

    def answers_to(self, qualifier: Sequence[str]) -> bool:
        if qualifier[-1] != self.alias:
            return False
        if len(qualifier) == 1:
            return True
        # DuckDB also takes `catalog.table`, and we do not know the connection's catalog.
        return self.table is not None and self.table.name.lower() == self.alias.lower()


class Scope:
    def __init__(self, record: BindingLog, outer: Scope | None, level: int) -> None:
        self.record = record
        self.outer = outer
        self.level = level  # how many queries it is nested in
        self.members: list[Member] = []
        self.columns: list[
            tuple[BoundColumn, Member | None]
        ] = []  # as a star lists them; USING columns have no one member
        self.aliases: dict[str, BoundColumn] = {}  # the projections in sight
        self.aliases_first = False
        self.in_having = False
        self.later_aliases: Container[str] = ()  # names that are not looked for further out
        self.out_of_reach = False  # its columns hide those further out, and cannot be used
        self._held: dict[TableName | None, int] = {}  # how many members are each table
        self._aliased: dict[str | None, list[Member]] = {}
        self._index: dict[str, list[tuple[BoundColumn, Member | None]]] | None = None
        self._has_unnamed: bool | None = None

    def add(self, members: list[Member], columns: list[tuple[BoundColumn, Member | None]]) -> None:
        if steps := len(columns) // QUICK // QUICK:  # the caller has copied them, which is quicker still
            spend(steps)
        self.members += members
        for member in members:
            self._aliased.setdefault(member.alias, []).append(member)
            self._held[member.table] = self._held.get(member.table, 0) + 1
        self.columns = columns
        self._index = self._has_unnamed = None

    def go_back_to(self, count: int, columns: list[tuple[BoundColumn, Member | None]]) -> None:
        """Keep only the first members."""
        while len(self.members) > count:
            member = self.members.pop()
            self._aliased[member.alias].pop()
            self._held[member.table] -= 1
        self.add([], columns)

    def may_hold(self, table: TableName | None) -> bool:
        """Whether a member may give the same values. None is a source that is no table, and so may read any."""
        return table is None or bool(self._held.get(table) or self._held.get(None))

    @property
    def rests(self) -> list[UnlistedColumns]:
        return [rest for member in self.members for rest in member.relation.rests]

    @property
    def tables(self) -> list[TableName]:
        return [table for member in self.members for table in member.relation.tables]

    @property
    def has_unnamed(self) -> bool:
        if self._has_unnamed is None:
            spend(len(self.columns) // QUICK)
            self._has_unnamed = not all(field.named for field, _ in self.columns)
        return self._has_unnamed

    def called(self, name: str) -> list[tuple[BoundColumn, Member | None]]:
        if self._index is None:
            spend(len(self.columns) // 2)
            self._index = {}
            for column in self.columns:
                self._index.setdefault(column[0].name, []).append(column)
        return self._index.get(name, [])

    def chain(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.outer

    def find(self, ref: Ref) -> BoundColumn:
        """Bind a name, and record its use or its problem."""
        field = self._bound(ref)
        if ref.path:  # the expression around it takes the field, which only has to exist
            self._inside(field, ref.path, ref)
        return field

    def check_parameters(self) -> None:
        """Lose track of a masked column here that a lambda's `x.f` may mean, in place of a field of its parameter."""
        for name in self.record.dotted_parameters if self.record.masked else ():
            guesses: list[BoundColumn] = []
            spend(1 + len(self.members) // QUICK)
            found = self._find_here(Ref((name,), certain=False), guesses)
            self.record.lose_track_of(BoundRelation([found] if found else guesses, BoundValue("")))

    def _bound(self, ref: Ref) -> BoundColumn:
        parts = ref.parts
        if field := self._plain(parts):
            self.record.uses.update(field.origins)
            return field
        candidates: list[BoundColumn] = []
        for scope in self.chain():
            spend(1 + len(scope.members) // QUICK)
            guesses: list[BoundColumn] = []
            found = scope._find_here(ref, guesses)
            here = [found] if found else guesses
            is_rejected = scope.out_of_reach if found else not guesses and ".".join(parts) in scope.later_aliases
            if is_rejected and ref.certain:
                self.record.problem(parts[-1], self.tables or scope.tables, "missing")
            if scope.level != self.level:
                mark = f"^{self.level - scope.level}"
                here = [replace(field, value=replace(field.value, key=mark + field.value.key)) for field in here]
            if not found:
                scope._check_made_up_names(parts[-1])
            candidates += here
            if found or (guesses and len(parts) > 1 and scope._qualified(parts)):
                break
        if not candidates:
            return self._missing(ref)
        if not ref.certain and not found:  # it counts as a use only of a column that is known, by its mask, to exist
            masked = self.record.masked_among(frozenset(origin for field in candidates for origin in field.origins))
            candidates = [replace(field, origins=tuple(sorted(masked & {*field.origins}))) for field in candidates]
        for field in candidates:
            self.record.uses.update(field.origins)
        return _any_of(parts[-1], candidates)

    def _check_made_up_names(self, name: str) -> None:
        """Lose track of a masked column here that has no alias, if the database may have given it this name."""
        if self.record.masked and self.has_unnamed and _may_be_made_up(name, self.record.rules):
            unnamed = [field for field, _ in self.columns if not field.named]
            self.record.lose_track_of(BoundRelation(unnamed, BoundValue("")))

    def _plain(self, parts: tuple[str, ...]) -> BoundColumn | None:
        """Bind the commonest name by a short cut: `alias.column` of this very scope."""
        if len(parts) == 2:
            for member in self._aliased.get(parts[0], ()):
                for field in self.record.fields_called(parts[1], member.relation):
                    return field
        return None

    def _qualified(self, parts: tuple[str, ...]) -> list[tuple[Member, int]]:
        """Return the members that a dotted name may start with, each with the number of parts that name it."""
        found = [
            (member, length)
            for length in range(min(len(parts) - 1, 3), 0, -1)
            for member in self._aliased.get(parts[length - 1], ())
            if member.answers_to(parts[:length])
        ]
        if len(found) > 1:
            found.sort(key=lambda match: not (match[0].table and match[0].table.schema == parts[match[1] - 2]))
        return found

    def _find_here(self, ref: Ref, guesses: list[BoundColumn]) -> BoundColumn | None:
        """Return the certain match. Columns that a source with unknown columns may have are added to `guesses`."""
        parts, name, rules = ref.parts, ref.parts[0], self.record.rules
        qualified = self._qualified(parts) if len(parts) > 1 else []
        for member, length in qualified:
            for field in self.record.fields_called(parts[length], member.relation):
                return self._inside(field, parts[length + 1 :], ref)
            guesses += [
                self._inside(rest.field(parts[length]), parts[length + 1 :], ref) for rest in member.relation.rests
            ]
            if guesses and parts[length] in rules.row_functions:
                self.record.stars.update(member.relation.tables)
                guesses.append(BoundColumn(parts[length], member.relation.whole()))
        if guesses or (qualified and not rules.dotted_structs):
            return None
        columns, alias = self.called(name), self.aliases.get(name)
        spend(len(columns))
        if ref.aggregated and self.in_having and not rules.outputs_are_aliases:
            alias = None
        if rules.alias_qualifier and name == "alias" and len(parts) == 2 and parts[1] in self.aliases:
            return self.aliases[parts[1]]
        if len(parts) > 1:
            columns = [column for column in columns if not is_scalar(column[0].value.type)]
            alias = None if alias is None or qualified or is_scalar(alias.value.type) else alias
        if len(columns) > 1:
            hiding: list[tuple[BoundColumn, Member | None]] = [
                (f, member) for f, member in columns if member and member.shadows and f is member.relation.fields[0]
            ]
            columns = hiding[-1:] or columns
        if len(columns) > 1 and rules.using_column_wins:
            columns = [column for column in columns if column[1] is None] or columns
        if alias and self.aliases_first and len(parts) == 1 and not (ref.aggregated and columns):
            # Some databases take the column after all, where it is a grouping key.
            rivals = [field.value for field, _ in columns]
            return (
                alias
                if not rivals or alias.value in rivals
                else replace(alias, value=combine("any", [alias.value, *rivals]))
            )
        if columns:
            settled = alias is not None and rules.outputs_are_aliases
            if len(columns) > 1 and not settled and len({id(member) for _, member in columns}) > 1:
                holders = [table for field, _ in columns for table, _ in field.origins]
                self.record.problem(name, holders or self.tables, "ambiguous")
            return self._inside(columns[0][0], parts[1:], ref)
        if qualified:
            return None
        whole = next(iter(self._aliased.get(name, ())), None)
        if whole and rules.whole_rows and not alias and not ref.is_number:
            self.record.stars.update(whole.relation.tables)
            return BoundColumn(name, whole.relation.whole())
        guesses += [self._inside(rest.field(name), parts[1:], ref) for rest in self.rests]
        if alias is None:
            return None
        return self._inside(replace(_any_of(name, [alias, *guesses]), origins=alias.origins), parts[1:], ref)

    def _inside(self, column: BoundColumn, path: Sequence[str | None], ref: Ref) -> BoundColumn:
        """Bind a field of a struct column. If the column's type lists its fields, a missing one is a problem."""
        if not path:
            return column
        type, names = column.value.type, []
        for step in path:
            if step is None:
                type = element_of(type)
                continue
            names.append(step)
            fields = struct_fields(type, self.record.rules.name)
            if fields is not None and step not in fields and ref.certain:
                tables = [table for table, _ in column.origins or column.value.sources]
                self.record.problem(".".join([column.name, *names]), tables, "missing")
            type = fields.get(step) if fields else None
        return BoundColumn(path[-1] or "", combine(".".join(names), [column.value], type), column.origins)

    def _missing(self, ref: Ref) -> BoundColumn:
        parts = ref.parts
        name, tables, unnamed = parts[0], [], False
        for scope in self.chain():
            spend(len(scope.members))
            unnamed = unnamed or scope.has_unnamed
            if qualified := scope._qualified(parts):
                member, length = qualified[0]
                name, tables = parts[length], list(member.relation.tables)
                unnamed = self.record.has_unnamed(member.relation.fields)
                break
            tables += scope.tables
        pseudo = self.record.rules.pseudo_columns
        if ref.certain and name.lower() not in pseudo and parts[-1].lower() not in pseudo:
            rules = self.record.rules
            if (unnamed and _may_be_made_up(name, rules)) or ref.may_be_alias or may_be_virtual(parts, name, rules):
                self.record.opaque = True
            else:
                self.record.problem(name, tables, "missing")
        return BoundColumn(parts[-1], BoundValue(f"?{name}"))


def _may_be_made_up(name: str, rules: DialectRules) -> bool:
    """Whether the database may give such a name to a column that has no alias."""
    return rules.names_after_content or not name.isidentifier() or name.startswith("_c")


def _any_of(name: str, fields: list[BoundColumn]) -> BoundColumn:
    return fields[0] if len(fields) == 1 else BoundColumn(name, combine("any", [field.value for field in fields]))
