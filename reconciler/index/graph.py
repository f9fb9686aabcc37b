"""The RepoState that the index stores: facts by object, and providers and users by key."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from reconciler.git.repository import Git
from reconciler.git.sharded_map import ShardedMap, subtree
from reconciler.index.analysis import analyse
from reconciler.model.facts import Dependency, Facts, Marks
from reconciler.model.objects import Edits, Object, Objects
from reconciler.model.repo_state import NO_FACTS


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


class Graph:
    def __init__(self, maps: GraphMaps, objects: Objects) -> None:
        self.maps = maps
        self.touched: Collection[str] = ()
        self._objects = objects
        self._edits: Edits = {}
        self._retained: Mapping[str, Mapping[str, Marks]] = {}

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

    def users(self, key: str) -> Mapping[str, Dependency]:
        return self.maps.users.parts(key)

    def usage(self) -> Mapping[tuple[str, str], int]:
        counts = self.maps.usage.parts(_USAGE)
        return {(name.partition("/")[2], name.partition("/")[0]): count for name, count in counts.items()}

    def preload(self, ids: Collection[str]) -> None:
        self.maps.facts.preload(ids)
        provisions = (each for id in ids for each in (self.facts(id) or NO_FACTS).provides.items())
        self.maps.users.preload(key for key, provision in provisions if provision.value is None)

    def with_edits(self, edits: Edits) -> "Graph":
        return self._analysed(edits, self._retained)

    def retained(self, key: str) -> Mapping[str, Marks]:
        return self._retained.get(key, {})

    def with_retained(self, retained: Mapping[str, Mapping[str, Marks]]) -> "Graph":
        changed = [key for key, marks in retained.items() if marks != self.retained(key)]
        if not changed:
            return self
        reached = sorted({id for key in changed for id in (*self.users(key), *self.providers(key))})
        return self._analysed({id: self.object(id) for id in reached}, {**self._retained, **retained})

    def _analysed(self, edits: Edits, retained: Mapping[str, Mapping[str, Marks]]) -> "Graph":
        graph = Graph(GraphMaps(*(each.fork() for each in self.maps)), self._objects)  # type: ignore[arg-type]
        graph._edits, graph._retained = {**self._edits, **edits}, retained
        graph.touched = analyse(self, graph, edits)
        return graph

    def store(self, id: str, facts: Facts | None) -> None:
        """Set an object's facts. Only the analysis that is making this Graph may call it."""
        old, new = self.facts(id) or NO_FACTS, facts or NO_FACTS
        self.maps.facts.put(id, facts)
        owned = [{key: provision.owns for key, provision in each.provides.items()} for each in (old, new)]
        for key in owned[0].keys() | owned[1].keys():
            if owned[0].get(key) != owned[1].get(key):
                self.maps.providers.put(key, owned[1].get(key), id)
        for key in old.needs.keys() | new.needs.keys():
            if old.needs.get(key) != new.needs.get(key):
                self.maps.users.put(key, new.needs.get(key), id)
        if (old.category, old.project) != (new.category, new.project):
            for each, step in ((old, -1), (new, 1)):
                if each.category:
                    name = f"{each.category}/{each.project}"
                    self.maps.usage.put(_USAGE, (self.maps.usage.get(_USAGE, name) or 0) + step or None, name)
