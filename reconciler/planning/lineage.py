"""Where a table or a column comes from, and where it goes."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from reconciler.model.facts import Facts
from reconciler.model.keys import TABLE, name_in
from reconciler.model.plans import LineageEdge
from reconciler.model.repo_state import RepoState, facts_in


class LineageNode(NamedTuple):
    """A table, or one of its columns."""

    connection: str
    table: str
    column: str = ""

    @classmethod
    def at(cls, key: str, column: str = "") -> "LineageNode":
        return cls(key.removeprefix(TABLE).partition("/")[0], name_in(key), column)

    @property
    def key(self) -> str:
        return f"{TABLE}{self.connection}/{self.table}"

    @property
    def whole(self) -> "LineageNode":
        return LineageNode(self.connection, self.table)

    def __str__(self) -> str:
        return f"{self.table}.{self.column}" if self.column else self.table


def source(edge: LineageEdge) -> LineageNode:
    return LineageNode(edge.source_connection, edge.source_table, edge.source_column)


def target(edge: LineageEdge) -> LineageNode:
    return LineageNode(edge.target_connection, edge.target_table, edge.target_column)


Walk = Mapping[LineageNode, Sequence[LineageEdge]]
"""Each node that was reached, with the edges that lead on from it."""


class Lineage(NamedTuple):
    subjects: tuple[LineageNode, ...]
    up: Walk | None  # None where that direction was not asked for
    down: Walk | None
    opaque: tuple[str, ...]  # the objects on the way whose column lineage is incomplete
    using: Mapping[str, tuple[str, ...]]  # for those that have any, as in their Facts

    def edges(self) -> list[LineageEdge]:
        return sorted({edge for walk in (self.up, self.down) for edges in (walk or {}).values() for edge in edges})


def lineage_of(
    snapshot: RepoState, subjects: Sequence[LineageNode], *, up: bool = True, down: bool = True, most: int | None = None
) -> Lineage:
    """Trace the subjects up or down. With `most`, each direction goes on from only that many nodes, nearest first."""
    tracer = _Tracer(snapshot)
    walks = (
        _walk(subjects, tracer.into, source, most) if up else None,
        _walk(subjects, tracer.out_of, target, most) if down else None,
    )
    movers = {edge.via for walk in walks for edges in (walk or {}).values() for edge in edges}
    movers.update(id for node in walks[0] or () for id in snapshot.providers(node.key))
    opaque = tuple(sorted(id for id in movers if facts_in(snapshot, id).opaque))
    using = {id: used for id in movers if (used := facts_in(snapshot, id).using)}
    return Lineage(tuple(subjects), *walks, opaque, using)


def with_columns(snapshot: RepoState, edges: Collection[LineageEdge]) -> list[LineageEdge]:
    """Return `edges`, and the column edges that those between tables stand for."""
    wanted = {(source(edge), target(edge), edge.via) for edge in edges if not edge.source_column}
    recorded = (edge for id in {via for _, _, via in wanted} for edge in _edges_of(id, facts_in(snapshot, id)))
    return sorted({*edges, *(e for e in recorded if (source(e).whole, target(e).whole, e.via) in wanted)})


def _walk(
    starts: Iterable[LineageNode],
    edges_at: Callable[[LineageNode], list[LineageEdge]],
    far_end: Callable[[LineageEdge], LineageNode],
    most: int | None,
) -> Walk:
    walk: dict[LineageNode, list[LineageEdge]] = {}
    todo = deque(starts)
    while todo and len(walk) != most:
        if (node := todo.popleft()) not in walk:
            walk[node] = sorted(set(edges_at(node)))
            todo.extend(map(far_end, walk[node]))
    return walk


class _Moves(NamedTuple):
    """One object's edges, by either end."""

    facts: Facts
    by_source: dict[LineageNode, list[LineageEdge]]
    by_target: dict[LineageNode, list[LineageEdge]]


class _Tracer:
    """Where an object's columns are not known, a column's trail goes on by table: it widens, and is never lost."""

    def __init__(self, snapshot: RepoState) -> None:
        self._snapshot = snapshot
        self._moves = cache(self._index)
        self._rows_traced: set[LineageNode] = set()

    def into(self, node: LineageNode) -> list[LineageEdge]:
        """Return a node's incoming edges. What decides a table's rows is given once, with its first column."""
        with_rows = node.column and node.whole not in self._rows_traced
        self._rows_traced.update([node.whole] if with_rows else [])
        edges = []
        for moves in map(self._moves, self._snapshot.providers(node.key)):
            provision, to_table = moves.facts.provides[node.key], moves.by_target.get(node.whole, ())
            own = moves.by_target.get(node, []) if node.column else []
            edges += own + [edge for edge in to_table if edge.indirect and with_rows]
            # A column with no sources, such as count(*), still depends on the tables' rows.
            if (
                not node.column
                or moves.facts.opaque
                or (not own and (provision.open or node.column in provision.types()))
            ):
                edges += [edge for edge in to_table if not edge.indirect]
        return edges

    def out_of(self, node: LineageNode) -> list[LineageEdge]:
        edges: list[LineageEdge] = []
        for moves in map(self._moves, [*self._snapshot.users(node.key), *self._snapshot.providers(node.key)]):
            edges += moves.by_source.get(node, ())
            need = moves.facts.needs.get(node.key)
            for edge in moves.by_source.get(node.whole, ()) if node.column and need else ():
                if moves.facts.opaque or (need and need.star and self._is_open(node) and _ends_open(moves.facts, edge)):
                    edges.append(edge)
        return [edge for edge in edges if not self._is_unread_alias(edge)]

    def _is_unread_alias(self, edge: LineageEdge) -> bool:
        key = target(edge).key
        return self._moves(edge.via).facts.provides[key].is_alias and not self._snapshot.users(key)

    def _is_open(self, node: LineageNode) -> bool:
        """Whether `select *` of its table may give the column without saying so."""
        provisions = (self._moves(id).facts.provides[node.key] for id in self._snapshot.providers(node.key))
        return not any(provision.owns and node.column in provision.types() for provision in provisions)

    def _index(self, id: str) -> _Moves:
        moves = _Moves(facts_in(self._snapshot, id), defaultdict(list), defaultdict(list))
        for edge in _edges_of(id, moves.facts):
            moves.by_source[source(edge)].append(edge)
            moves.by_target[target(edge)].append(edge)
        return moves


def _ends_open(facts: Facts, edge: LineageEdge) -> bool:
    return facts.provides[target(edge).key].open


def _edges_of(id: str, facts: Facts) -> Iterator[LineageEdge]:
    for made in filter(_is_table, facts.provides):
        provision = facts.provides[made]
        inputs = set(_all_read_by(facts) if provision.inputs is None else provision.inputs)
        for column in provision.columns or ():
            for key, name in column.sources:
                inputs.add((key, ""))
                if (key, name) != (made, column.name):
                    yield LineageEdge(*LineageNode.at(key, name), *LineageNode.at(made, column.name), id)
        for key, name in inputs:
            if key != made:
                yield LineageEdge(*LineageNode.at(key, name), *LineageNode.at(made), id, indirect=bool(name))


def _all_read_by(facts: Facts) -> Iterator[tuple[str, str]]:
    """Yield the columns that an object reads. A test can order the runs, but moves no data, so it does not count."""
    for key, need in facts.needs.items():
        is_read = need.flows and not need.field.startswith("tests") and (not need.owner_only or need.row_columns)
        if _is_table(key) and is_read:
            yield from ((key, name) for name in ("", *need.row_columns))


def _is_table(key: str) -> bool:
    return key.startswith(TABLE)


def columns_of(snapshot: RepoState, key: str) -> Collection[str]:
    """Return the columns that a table's providers give it and, if that may not be all, those that its readers name."""
    provisions = [facts_in(snapshot, id).provides[key] for id in snapshot.providers(key)]
    names = [name for provision in provisions for name in provision.types()]
    if not any(provision.owns and provision.columns and not provision.open for provision in provisions):
        names += [name for need in snapshot.users(key).values() for name in need.columns]
    return dict.fromkeys(names)
