"""A set of objects with their facts, and the questions that can be asked of it, such as a table's other names."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from msgspec.structs import replace

from reconciler.model import facts as fact_keys
from reconciler.model.builds import DateUse
from reconciler.model.graphs import reachable
from reconciler.model.objects import Edits, Object

Answer = TypeVar("Answer")


class RepoState(Protocol):
    """All the objects of one commit, with their facts. No call but `ids` costs more in a larger repo."""

    @property
    def touched(self) -> Collection[str]:
        """The ids whose facts differ from those of the RepoState that this one was derived from."""

    def object(self, id: str) -> Object | None: ...

    def facts(self, id: str) -> fact_keys.Facts | None: ...

    def ids(self) -> Iterable[str]: ...

    def providers(self, key: str) -> Mapping[str, bool]:
        """Return the objects that provide a key, in order of id, each with whether it owns the key."""

    def owners(self, key: str) -> Sequence[str]:
        """Return the providers that own a key, in order of id. More than one is an error in the definitions."""

    def users(self, key: str) -> Mapping[str, fact_keys.Dependency]: ...

    def remembered(self, question: Callable[["RepoState", str], Answer], key: str) -> Answer:
        """Return `question(self, key)`, worked out once. Each of the thousands who fill one table may ask the same."""

    def usage(self) -> Mapping[tuple[str, str], int]:
        """Count the objects that use quota, by project and category."""

    def preload(self, ids: Collection[str]) -> None:
        """Load the facts of these objects and of their users in one go, since they will be asked for next."""

    def preload_providers(self, keys: Iterable[str]) -> None:
        """Load in one go which objects provide these keys, such as the tasks that write to some tables."""

    def with_edits(self, edits: Edits) -> "RepoState": ...

    def date_use(self, id: str) -> DateUse:
        """Say how a query task depends on its date. It parses the SQL again, so ask only where the answer is needed."""

    def retained(self, key: str) -> Mapping[str, fact_keys.Marks]:
        """Return the marks of a table's old rows, by column. There are none until `with_retained` adds them."""

    def tables_with_old_marks(self) -> Iterable[str]:
        """Return the keys of the tables for which `retained` gives marks."""

    def with_retained(self, retained: Mapping[str, Mapping[str, fact_keys.Marks]]) -> "RepoState":
        """Return a RepoState in which these tables' old rows have these marks, which lineage carries downstream."""


NO_FACTS = fact_keys.Facts(kind="")


def facts_in(state: RepoState, id: str) -> fact_keys.Facts:
    return state.facts(id) or NO_FACTS


def target_of(state: RepoState, id: str) -> str:
    """Return the key of the one table that a query task fills. It is empty for any other object."""
    build = facts_in(state, id).build
    return build.target if build else ""


def owner_of(state: RepoState, id: str) -> str:
    """Return who answers for an object: its own `owner`, its Project's default one, or its Project's."""
    obj, project = state.object(id), state.object(fact_keys.project_key(facts_in(state, id).project or ""))
    specs = (obj and obj.spec, project and project.spec.get("defaults"), project and project.spec)
    return next((str(spec["owner"]) for spec in specs if spec and spec.get("owner")), "")


def provider_of(state: RepoState, key: str) -> tuple[str, fact_keys.Provision] | None:
    """Return the id and the provision of a key's owner or, if it has none, of its first provider."""
    id = next(iter(state.owners(key) or state.providers(key)), None)
    return None if id is None else (id, facts_in(state, id).provides[key])


def provision_of(state: RepoState, key: str) -> fact_keys.Provision | None:
    source = provider_of(state, key)
    return source[1] if source else None


def value_of(state: RepoState, key: str) -> Any:
    if key.startswith(fact_keys.LISTING):
        return _listed(state, key)
    if key.startswith(fact_keys.REF):
        obj = state.object(key.removeprefix(fact_keys.REF))
        return obj and obj.spec.get("target", obj.spec.get("table"))
    if key.startswith(fact_keys.COLUMNS):
        return _columns(provision_of(state, key.removeprefix(fact_keys.COLUMNS)))
    provision = provision_of(state, key)
    return provision.value if provision else None


class SchemaListing(NamedTuple):
    owned: tuple[str, ...] = ()  # the names of the tables that have an owner
    others: tuple[str, ...] = ()  # the keys of those that only scripts or tasks fill, or that hold old masked rows


def _listed(state: RepoState, listing: str) -> SchemaListing | None:
    writers, prefix = state.providers(listing), f"{fact_keys.TABLE}{listing.removeprefix(fact_keys.LISTING)}."
    state.preload(writers.keys())
    provisions = [each for id in writers for each in facts_in(state, id).provides.items() if each[1].dialect]
    owned = {key for key, provision in provisions if provision.owns and key.startswith(prefix)}
    known = {*dict(provisions), *state.tables_with_old_marks()} - owned
    others = sorted(key for key in known if fact_keys.without_catalog(key).startswith(prefix))
    names = sorted(key.removeprefix(prefix) for key in owned)
    return SchemaListing(tuple(names), tuple(others)) if names or others else None


def _columns(table: fact_keys.Provision | None) -> list[tuple[str, str | None]] | None:
    """Return a table's columns with their types. The list is empty unless all of them are known."""
    if table is None:
        return None
    return list(table.types().items()) if table.owns and not table.open else []


def providers_for(state: RepoState, user: str, key: str, need: fact_keys.Dependency) -> list[str]:
    """Return the providers that one dependency refers to."""
    return [id for id in (state.owners(key) if need.owner_only else state.providers(key)) if id != user]


def users_reached(state: RepoState, key: str, *, by_owner: bool) -> Mapping[str, fact_keys.Dependency]:
    """Return the users of a key that depend on one of its providers. Those who write there depend only on its owner."""
    return state.users(key) if by_owner else state.remembered(_users_of_every_provider, key)


def _users_of_every_provider(state: RepoState, key: str) -> dict[str, fact_keys.Dependency]:
    return {user: need for user, need in state.users(key).items() if not need.owner_only}


def upstream(state: RepoState, id: str) -> Iterator[str]:
    for key, need in facts_in(state, id).needs.items():
        if need.flows:
            yield from providers_for(state, id, key, need)


def downstream(state: RepoState, id: str) -> Iterator[str]:
    for key, provision in facts_in(state, id).provides.items():
        if provision.value is None:  # nothing flows from a setting, and every object may use it
            for user, need in users_reached(state, key, by_owner=provision.owns).items():
                if need.flows and user != id:
                    yield user


def downstream_graph(state: RepoState, ids: Iterable[str]) -> dict[str, set[str]]:
    """Return the direct downstream objects of each of these objects, and of every object further down."""
    flow: dict[str, set[str]] = {}
    generation = set(ids)
    while generation:
        state.preload(generation)
        flow |= {id: set(downstream(state, id)) for id in generation}
        generation = {user for id in generation for user in flow[id] if user not in flow}
    return flow


class Aliases:
    """The other names that the Connections of one RepoState give to their tables."""

    def __init__(self, state: RepoState) -> None:
        def sharing(id: str) -> Iterator[str]:
            for key in facts_in(state, id).provides:
                yield from state.providers(key) if key.startswith(fact_keys.DATABASE) else ()

        names = {
            id: id.removeprefix(fact_keys.connection_key("")).lower() for id in state.providers(fact_keys.DATABASES)
        }
        groups = {name: {names[each] for each in reachable([id], sharing)} - {name} for id, name in names.items()}
        self.connections = list(groups)  # the names of all Connections to databases
        # By Connection, the others that are plainly the same database.
        self.others = {name: tuple(sorted(group)) for name, group in groups.items() if group}
        catalogs = {name: value_of(state, fact_keys.connection_key(name)).get("catalog") for name in groups}
        self._catalogs = {name: catalog for name, catalog in catalogs.items() if catalog}

    def of(self, key: str) -> list[str]:
        """Return the other keys that say the same about a table."""
        if not (connection := fact_keys.connection_in(key)):
            return []
        spellings = [key]
        if (catalog := self._catalogs.get(connection)) and not key.startswith(fact_keys.LISTING):
            head, _, table = key.partition("/")
            if table.count(".") == 1:
                spellings.append(f"{head}/{catalog}.{table}")
            elif table.startswith(f"{catalog}."):
                spellings.append(f"{head}/{table.removeprefix(f'{catalog}.')}")
        elsewhere = (
            fact_keys.on_connection(each, name) for name in self.others.get(connection, ()) for each in spellings
        )
        return [*spellings[1:], *elsewhere]

    def added_to(self, facts: fact_keys.Facts) -> fact_keys.Facts:
        """Return the facts with each provided table also provided under its other names."""
        if not (self.others or self._catalogs):
            return facts
        aliases = {
            each: replace(provision, is_alias=True)
            for key, provision in facts.provides.items()
            for each in self.of(key)
        }
        return replace(facts, provides=facts.provides | {k: v for k, v in aliases.items() if k not in facts.provides})
