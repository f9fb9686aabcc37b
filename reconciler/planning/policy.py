"""Who may approve, who may publish and who may use what, by the governing objects of one RepoState."""

from collections.abc import Collection, Iterable
from typing import Any

from reconciler.model.facts import Dependency
from reconciler.model.objects import CONFIG_ID, Objects
from reconciler.model.plans import Approval, Edit
from reconciler.model.repo_state import RepoState, facts_in

REPO = "repo"


def scopes_of(edit: Edit) -> set[str | None]:
    """Return the projects that have a say in an edit: both, if the object moves. None stands for the repo."""
    return {version.project for version in edit.versions}


class Policy:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        config = objects(CONFIG_ID)
        self.config: dict[str, Any] = config.spec if config else {}

    def approvers(self, project: str | None) -> frozenset[str] | None:
        """Return who may approve a project's changes, or None if they need no review."""
        own = self._project(project)
        approval = own.get("approval", self.config.get("approval", "admins"))
        if approval == "none":
            return None
        return self.people(own.get("admins", self.config.get("admins", ())) if approval == "admins" else approval)

    def publishers(self, project: str | None) -> frozenset[str] | None:
        """Return who may publish a project's changes, or None if anyone may."""
        publishers = self._project(project).get("publishers")
        return None if publishers is None else self.people(publishers)

    def people(self, names: Iterable[str]) -> frozenset[str]:
        """Return the logins that some names stand for. A group that is not defined has no members."""
        groups, people, seen = self.config.get("groups", {}), set(), set()
        todo = list(names)
        while todo:
            name = todo.pop()
            if not name.startswith("group:"):
                people.add(name)
            elif name not in seen:
                seen.add(name)
                todo += groups.get(name.removeprefix("group:"), ())
        return frozenset(people)

    def approvals(self, edits: Iterable[Edit], marking: Iterable[str] = ()) -> tuple[Approval, ...]:
        """Return the approvals that some edits need. `marking` are the projects whose masks they clear."""
        scopes = sorted({*marking, *(s for edit in edits for s in scopes_of(edit))}, key=lambda scope: scope or "")
        needed = ((scope, self.approvers(scope)) for scope in scopes)
        return tuple(Approval(scope or REPO, tuple(sorted(who))) for scope, who in needed if who is not None)

    def not_for(self, person: str, edit: Edit) -> str | None:
        """Say why a person may not publish an edit, if that is so."""
        for scope in sorted(filter(None, scopes_of(edit))):
            publishers = self.publishers(scope)
            if publishers is not None and person not in publishers:
                return f"only {', '.join(sorted(publishers)) or 'nobody'} may publish in {scope}, and {person} may not"
        return None

    def _project(self, name: str | None) -> dict[str, Any]:
        project = self._objects(f"project:{name.lower()}") if name else None
        if project and project.problems:
            return {"approval": "admins"}  # what it meant to say is not known
        return project.spec if project else {}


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
