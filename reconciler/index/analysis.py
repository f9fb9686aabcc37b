"""Brings a RepoState's facts up to date after edits, and analyses only the objects that they reach.

The result depends on the objects alone, never on the edits that led to them. That is what makes the index a cache.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from reconciler.git.repository import Git
from reconciler.git.sharded_map import ShardedMap, subtree
from reconciler.index.batches import Tracing, outline_all, trace_all
from reconciler.index.marked_writers import MarkedWriters
from reconciler.index.workers import kept_workers, tracked
from reconciler.kinds import kind_of
from reconciler.kinds.common.facts_builder import PLAN_CONTEXT
from reconciler.kinds.protocol import Outline
from reconciler.model import limits
from reconciler.model.builds import DateUse
from reconciler.model.diagnostics import Fault
from reconciler.model.facts import (
    DERIVED,
    LISTING,
    TABLE,
    Dependency,
    Facts,
    Marks,
    Provision,
    columns_key,
    connection_key,
    listing_key,
    ref_key,
    split_table_key,
)
from reconciler.model.graphs import reachable, strong_components
from reconciler.model.mask_propagation import with_marks, with_old_rows, with_other_writers
from reconciler.model.objects import Edits, Object, Objects, short_hash
from reconciler.model.repo_state import (
    NO_FACTS,
    Aliases,
    Answer,
    RepoState,
    downstream,
    downstream_graph,
    facts_in,
    provider_of,
    upstream,
    value_of,
)


class GraphMaps(NamedTuple):
    facts: ShardedMap[Facts]
    providers: ShardedMap[bool]
    users: ShardedMap[Dependency]
    usage: ShardedMap[int]  # under one key, by `category/project`

    @classmethod
    def stored_in(cls, git: Git | None = None, tree: str | None = None) -> "GraphMaps":
        types = (Facts, bool, Dependency, int)
        return cls(*(ShardedMap(t, git, subtree(git, tree, name)) for name, t in zip(cls._fields, types, strict=True)))


_USAGE = "objects"
_TRACING = "Tracing the columns of {} objects"


class Graph:
    def __init__(self, maps: GraphMaps, objects: Objects) -> None:
        self.maps = maps
        self.touched: Collection[str] = ()
        self._objects = objects
        self._edits: Edits = {}
        self._retained: Mapping[str, Mapping[str, Marks]] = {}
        self._owners: dict[str, Sequence[str]] = {}
        self._answers: dict[tuple[object, str], Any] = {}

    @classmethod
    def of(cls, objects: Iterable[Object]) -> "Graph":
        return cls(GraphMaps.stored_in(), lambda _: None).with_edits({obj.id: obj for obj in objects})

    def object(self, id: str) -> Object | None:
        return self._edits[id] if id in self._edits else self._objects(id)

    def facts(self, id: str) -> Facts | None:
        return self.maps.facts.get(id)

    def ids(self) -> Iterable[str]:
        return self.maps.facts.keys()

    def providers(self, key: str) -> Mapping[str, bool]:
        return self.maps.providers.parts(key)

    def owners(self, key: str) -> Sequence[str]:
        if (owners := self._owners.get(key)) is None:
            owners = self._owners[key] = tuple(id for id, owns in self.providers(key).items() if owns)
        return owners

    def users(self, key: str) -> Mapping[str, Dependency]:
        return self.maps.users.parts(key)

    def remembered(self, question: Callable[[RepoState, str], Answer], key: str) -> Answer:
        if (question, key) not in self._answers:
            self._answers[question, key] = question(self, key)
        answer: Answer = self._answers[question, key]
        return answer

    def usage(self) -> Mapping[tuple[str, str], int]:
        counts = self.maps.usage.parts(_USAGE)
        return {(name.partition("/")[2], name.partition("/")[0]): count for name, count in counts.items()}

    def preload(self, ids: Collection[str]) -> None:
        self.maps.facts.preload(ids)
        provisions = (each for id in ids for each in (self.facts(id) or NO_FACTS).provides.items())
        self.maps.users.preload(key for key, provision in provisions if provision.value is None)

    def preload_providers(self, keys: Iterable[str]) -> None:
        self.maps.providers.preload(keys)

    def with_edits(self, edits: Edits) -> "Graph":
        return self._analysed(edits, self._retained)

    def date_use(self, id: str) -> DateUse:
        obj = self.object(id)
        return kind_of(obj).date_use(obj, partial(value_of, self), PLAN_CONTEXT) if obj else DateUse()

    def retained(self, key: str) -> Mapping[str, Marks]:
        return self._retained.get(key, {})

    def tables_with_old_marks(self) -> Iterable[str]:
        return (key for key, marks in self._retained.items() if marks)

    def with_retained(self, retained: Mapping[str, Mapping[str, Marks]]) -> "Graph":
        changed = [key for key, marks in retained.items() if marks != self.retained(key)]
        if not changed:
            return self
        listings = {listing_key(connection, table.schema) for connection, table in map(split_table_key, changed)}
        users = {id for key in (*changed, *listings) for id in self.users(key)}
        reached = sorted(users.union(*map(self.providers, changed)))
        return self._analysed({id: self.object(id) for id in reached}, {**self._retained, **retained})

    def _analysed(self, edits: Edits, retained: Mapping[str, Mapping[str, Marks]]) -> "Graph":
        """Analyse the edits, and then again each object that has read a derived setting before it was settled."""
        graph = self._analysed_once(edits, retained)
        touched = {*graph.touched}
        stale = _stale_readers(self, graph, edits)
        for _ in range(limits.DERIVED_ROUNDS):
            if not stale:
                break
            before, graph = graph, graph._analysed_once({id: graph.object(id) for id in stale}, retained)
            touched.update(graph.touched)
            stale = _stale_readers(before, graph, stale)
            graph.touched = {id for id in touched if self.facts(id) != graph.facts(id)}
        for id in stale:
            facts = facts_in(graph, id)
            message = f"{id} asks for columns that depend on more than {limits.DERIVED_ROUNDS} such questions upstream"
            graph.store(id, replace(facts, faults=(Fault("jinja", message, "list the columns by name", field="sql"),)))
        graph.touched = {*graph.touched, *stale}
        return graph

    def _analysed_once(self, edits: Edits, retained: Mapping[str, Mapping[str, Marks]]) -> "Graph":
        graph = Graph(GraphMaps(*(each.fork() for each in self.maps)), self._objects)  # type: ignore[arg-type]
        graph._edits, graph._retained = {**self._edits, **edits}, retained
        graph.touched = analyse(self, graph, edits)
        return graph

    def store(self, id: str, facts: Facts | None) -> None:
        """Set an object's facts. Only the analysis that is making this Graph may call it."""
        old, new = self.facts(id) or NO_FACTS, facts or NO_FACTS
        self.maps.facts.put(id, facts)
        self._answers.clear()
        owned = [{key: provision.owns for key, provision in each.provides.items()} for each in (old, new)]
        for key in owned[0].keys() | owned[1].keys():
            if owned[0].get(key) != owned[1].get(key):
                self.maps.providers.put(key, owned[1].get(key), id)
                self._owners.pop(key, None)
        for key in old.needs.keys() | new.needs.keys():
            if old.needs.get(key) != new.needs.get(key):
                self.maps.users.put(key, new.needs.get(key), id)
        if (old.category, old.project) != (new.category, new.project):
            for each, step in ((old, -1), (new, 1)):
                if each.category:
                    name = f"{each.category}/{each.project}"
                    self.maps.usage.put(_USAGE, (self.maps.usage.get(_USAGE, name) or 0) + step or None, name)


def _stale_readers(old: RepoState, new: RepoState, edited: Iterable[str]) -> list[str]:
    """Return the objects that have read a derived setting, such as a table's columns, whose value has changed since."""
    if not new.users(DERIVED):
        return []
    changed = {*edited, *new.touched}
    provided = {key for id in changed for state in (old, new) for key in facts_in(state, id).provides}
    keys = [*map(ref_key, changed), *(columns_key(key) for key in provided if key.startswith(TABLE))]

    def is_stale(facts: Facts) -> bool:
        return not facts.cycle and any(short_hash(value_of(new, key)) != seen for key, seen in facts.derived.items())

    return sorted(id for id in changed.union(*map(new.users, keys)) if is_stale(facts_in(new, id)))


class MutableState(RepoState, Protocol):
    """A RepoState whose facts are still being worked out."""

    def store(self, id: str, facts: Facts | None) -> None: ...


@kept_workers()
def analyse(old: RepoState, new: MutableState, edits: Edits) -> set[str]:
    """Update `new`, which has the edited objects and still the facts of `old`. Return the ids whose facts changed."""
    old.preload(edits.keys())
    outlines = _outline(old, new, edits)
    relinked = [id for id in sorted({*edits, *outlines}) if _links(facts_in(old, id)) != _links(facts_in(new, id))]
    todo = {*outlines, *_mark_cycles(old, new, relinked)}
    moved = ((id, key) for id in relinked for key in facts_in(old, id).provides.keys() ^ facts_in(new, id).provides)
    todo.update(*map(new.users, {key for id, key in moved if _has_shape(old, new, id, key)}))
    analysed = set(edits)
    while todo:
        analysed |= todo
        todo = _resolve(new, todo, outlines)
    return {id for id in analysed if old.facts(id) != new.facts(id)}


def _outline(old: RepoState, new: MutableState, edits: Edits) -> dict[str, Outline]:
    """Settle who provides and needs which keys, and every setting's value."""
    outlines: dict[str, Outline] = {}
    waiting = {id for id, obj in edits.items() if obj}

    def record(batch: dict[str, Facts | None]) -> None:
        provided = {
            key: provision.value is not None
            for id, facts in batch.items()
            for each in (facts_in(new, id), facts or NO_FACTS)
            for key, provision in each.provides.items()
            if provision.value is not None or key.startswith(LISTING)
        }
        # A listing costs what its schema holds, so it is worked out only where something reads it.
        needed = {key for facts in batch.values() for key in (facts or NO_FACTS).needs}
        watched = (key for key, has_value in provided.items() if has_value or key in needed or new.users(key))
        settings = {key: value_of(new, key) for key in watched}
        for id, facts in batch.items():
            new.store(id, facts)
        waiting.difference_update(batch)
        waiting.update(user for key, was in settings.items() if value_of(new, key) != was for user in new.users(key))

    aliases = Aliases(old)

    def follow_connections() -> None:
        """Where a Connection has come to share a database, or ceased to, all who use it provide other keys."""
        nonlocal aliases
        was, aliases = aliases.others, Aliases(new)
        for name in {*was, *aliases.others}:
            waiting.update(new.users(connection_key(name)) if was.get(name) != aliases.others.get(name) else ())

    record(dict.fromkeys(edits.keys() - waiting))
    follow_connections()
    while objects := [obj for id in sorted(waiting) if (obj := new.object(id))]:
        lowest = min(map(_rank, objects))
        batch = [obj for obj in objects if _rank(obj) == lowest]
        outlines.update(zip((obj.id for obj in batch), outline_all(batch, new, outlines.values()), strict=True))
        outlined = {obj.id: aliases.added_to(outlines[obj.id].facts) for obj in batch}
        record({id: _with_known_shapes(facts, facts_in(old, id)) for id, facts in outlined.items()})
        follow_connections()
    return outlines


def _rank(obj: Object) -> int:
    return kind_of(obj).rank


def _with_known_shapes(outlined: Facts, known: Facts) -> Facts:
    """Keep an object's old columns until it is resolved, so that only a real change makes its readers stale."""
    provides = {
        key: replace(
            provision,
            columns=was.columns,
            open=was.open,
            is_unordered=was.is_unordered,
            masks=was.masks,
            marks=was.marks,
        )
        if (was := known.provides.get(key))
        else provision
        for key, provision in outlined.provides.items()
    }
    return replace(outlined, provides=provides, cycle=known.cycle)


def _links(facts: Facts) -> object:
    needs = {key: need.owner_only for key, need in facts.needs.items() if need.flows}
    return needs, {key: provision.owns for key, provision in facts.provides.items()}


def _has_shape(old: RepoState, new: RepoState, id: str, key: str) -> bool:
    return bool((facts_in(new, id).provides.get(key) or facts_in(old, id).provides[key]).dialect)


def _mark_cycles(old: RepoState, new: MutableState, relinked: list[str]) -> Iterator[str]:
    """Label the members of each cycle, and yield those that must be resolved again because of it."""
    were_on_one = reachable(
        (id for id in relinked if facts_in(old, id).cycle),
        lambda id: (user for user in downstream(old, id) if facts_in(old, user).cycle),
    )
    starts = [*relinked, *sorted(were_on_one)]
    for members in strong_components(starts, downstream_graph(new, starts).__getitem__):
        label = min(members) if len(members) > 1 else ""
        if any(facts_in(new, id).cycle != label or id in were_on_one for id in members):
            for id in members:
                if facts := new.facts(id):
                    new.store(id, replace(facts, cycle=label))
                    yield id


def _resolve(new: MutableState, batch: set[str], outlines: dict[str, Outline]) -> set[str]:
    """Resolve a batch, upstream first, and return the readers that it leaves out of date."""
    marked, aliases = MarkedWriters(new), Aliases(new)
    new.preload(batch)
    fresh = [obj for id in sorted(batch - outlines.keys()) if (obj := new.object(id))]
    outlines.update(zip((obj.id for obj in fresh), outline_all(fresh, new, ()), strict=True))

    def tracing(obj: Object) -> Tracing:
        seen = partial(_seen_with_old_rows, new, marked, reader=obj.id, cycle=facts_in(new, obj.id).cycle)
        return Tracing(obj, outlines[obj.id], seen)

    generations = ([tracing(obj) for id in ids if (obj := new.object(id))] for ids in _generations(new, batch))
    traced = tracked((each for some in generations for each in trace_all(some)), len(batch), _TRACING)
    resolved_at: dict[str, int] = {}  # by id, its turn
    changed_at: dict[str, int] = {}  # by key, the last turn that changed what its readers see
    for turn, ((obj, _, seen), resolved) in enumerate(traced):
        before, resolved_at[obj.id] = facts_in(new, obj.id), turn
        facts = with_marks(obj.id, aliases.added_to(resolved), seen, new.retained)
        new.store(obj.id, replace(facts, cycle=before.cycle))
        marked.follow(obj.id, before, facts)
        for key, provision in facts.provides.items():
            if provision.visible_to_readers() != before.provides[key].visible_to_readers():
                changed_at[key] = turn
    return {user for key, turn in changed_at.items() for user in new.users(key) if resolved_at.get(user, -1) < turn}


def _generations(state: RepoState, batch: set[str]) -> list[list[str]]:
    """Split a batch into generations, upstream first. No object reads one of its own generation, unless on a cycle."""
    above = {id: [each for each in upstream(state, id) if each in batch] for id in sorted(batch)}
    depths: dict[str, int] = {}
    generations: list[list[str]] = []
    for group in strong_components(above, above.__getitem__):
        depth = max((depths.get(each, -1) for id in group for each in above[id]), default=-1) + 1
        depths |= dict.fromkeys(group, depth)
        if depth == len(generations):
            generations.append([])
        generations[depth] += sorted(group)
    return generations


def _seen_with_old_rows(state: RepoState, marked: MarkedWriters, key: str, reader: str, cycle: str) -> Provision | None:
    return with_old_rows(_seen_from(state, marked, key, reader, cycle), state.retained(key))


def _seen_from(state: RepoState, marked: MarkedWriters, key: str, reader: str, cycle: str) -> Provision | None:
    """Return a table as one reader sees it."""

    def counts(provider: str) -> bool:
        """Shapes and marks around a cycle need not settle."""
        return provider != reader and not (cycle and facts_in(state, provider).cycle == cycle)

    source, providers = provider_of(state, key), state.providers(key)
    if source is None or not any(map(counts, providers)):
        return None
    id, provision = source
    if len(providers) == 1:
        return provision
    if not (counts(id) and provision.owns):
        provision = Provision(dialect=provision.dialect)  # any of several scripts may have given it its shape
    return with_other_writers(state, key, provision, marked.of(key, counts))
