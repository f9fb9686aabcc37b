"""Whether a project, or the person who submits a change, may use what an object needs."""

from collections.abc import Collection

from reconciler.model.facts import Dependency
from reconciler.model.repo_state import RepoState, facts_in


def is_granted(
    snapshot: RepoState, key: str, need: Dependency, project: str | None, people: Collection[str] = ()
) -> bool:
    return not denied_by(snapshot, key, need, project, people)


def denied_by(
    snapshot: RepoState, key: str, need: Dependency, project: str | None, people: Collection[str] = ()
) -> list[str]:
    """Return the ids of the objects whose grants refuse the access: the key's owner, or else any of its providers.

    A project may always use what it owns, and may read where it may write.
    """
    providers = snapshot.providers(key) if need.access else {}
    owner = next((id for id, owns in providers.items() if owns), None)
    askers = {(project or "").lower(), *(f"user:{person}" for person in people)}

    def denies(id: str) -> bool:
        facts = facts_in(snapshot, id)
        grants = facts.provides[key].grants
        if grants is None:
            return False
        return askers.isdisjoint({(facts.project or "/").lower(), *grants["write"], *grants[need.access]})

    return sorted(filter(denies, [owner] if owner else providers))
