"""What binding one script has found: the columns that it uses, its problems, and the masks that it may misplace."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from reconciler.model.tables import TableName
from reconciler.sql.dialects.rules import DialectRules
from reconciler.sql.facts import ANY_COLUMN, ColumnProblem, ProblemReason, TableColumn
from reconciler.sql.lineage.values import QUICK, BoundColumn, BoundRelation, BoundValue, UnlistedColumns, spend


class BindingLog:
    def __init__(self, rules: DialectRules, dotted_parameters: Sequence[str]) -> None:
        self.rules = rules
        self.dotted_parameters = dotted_parameters
        self.uses: set[TableColumn] = set()
        self.stars: set[TableName] = set()
        self.problems: dict[ColumnProblem, None] = {}  # in order, each once
        self.opaque = False
        self.masked: set[TableColumn] = set()  # of the tables that are read, with the names in lower case
        self.misplaced: set[TableColumn] = set()  # those of them that may go to any column
        self.unordered: set[TableName] = set()  # those of the tables whose columns may be in another order
        self.settings: list[BoundValue] = []  # the variables and options that the script has set so far
        self.certain = True  # false after a statement that may have changed what names mean
        self._by_name: dict[
            int, tuple[Sequence[BoundColumn], dict[str, list[BoundColumn]]]
        ] = {}  # holding them keeps their id
        self._unnamed: dict[int, tuple[Sequence[BoundColumn], bool]] = {}

    def fields_called(self, name: str, relation: BoundRelation) -> Sequence[BoundColumn]:
        fields = relation.fields
        if (known := self._by_name.get(id(fields))) is None:
            spend(len(fields))
            index: dict[str, list[BoundColumn]] = {}
            for field in fields:
                index.setdefault(field.name, []).append(field)
            known = self._by_name[id(fields)] = fields, index
        return known[1].get(name, ())

    def has_unnamed(self, fields: Sequence[BoundColumn]) -> bool:
        """Whether the database makes up the name of any of these. Each missing column asks, so the answer is kept."""
        if id(fields) not in self._unnamed:
            spend(len(fields) // QUICK)
            self._unnamed[id(fields)] = fields, not all(field.named for field in fields)
        return self._unnamed[id(fields)][1]

    def take_by_position(self, *relations: BoundRelation) -> None:
        """Note that columns are matched by position. If that may move a masked one, lineage cannot say where to."""
        if self.masked and any(map(self.has_unknown_order, relations)):
            self.lose_track_of(*relations)

    def lose_track_of(self, *relations: BoundRelation) -> None:
        """Note that the masked values in these relations may go on to any column."""
        for relation in relations if self.masked else ():
            self.misplaced |= self.masked_among(relation.whole().sources)

    def has_unknown_order(self, relation: BoundRelation) -> bool:
        return not self.unordered.isdisjoint(relation.tables) or any(rest.masked for rest in relation.rests)

    def masked_among(self, sources: frozenset[TableColumn]) -> frozenset[TableColumn]:
        spend(len(sources) // QUICK)
        masked = self.masked
        return frozenset((t, name) for t, name in sources if (t, name.lower()) in masked or (t, ANY_COLUMN) in masked)

    def with_masked_column(self, name: str, rests: Iterable[UnlistedColumns]) -> list[UnlistedColumns]:
        """Return those of the unlisted columns among which one of that name would hold a masked value."""
        return [rest for rest in rests if self.masked_among(rest.known_sources(name))] if self.masked else []

    def problem(self, column: str, tables: Iterable[TableName], reason: ProblemReason) -> None:
        if self.certain and reason in self.rules.reports:
            self.problems[ColumnProblem(column, tuple(sorted(set(tables))), reason)] = None
        else:
            self.opaque = True
