"""Collects one object's facts, and records every setting that it reads as a dependency."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from reconciler.kinds.common.masking import record_masks
from reconciler.kinds.protocol import Settings
from reconciler.model.diagnostics import Fault
from reconciler.model.facts import Dependency, Facts, Provision, object_key
from reconciler.model.objects import Object, short_hash
from reconciler.model.operations import WorkFailed

_COSMETIC = ("description", "owner", "tags")
_ABSENCE = ("fine", "warning", "error")
_ACCESS = ("", "read", "write")
OPTIONAL = Dependency(absent="fine")


class FactsBuilder:
    """The facts of one object while its kind works them out."""

    def __init__(self, obj: Object, settings: Settings) -> None:
        self.obj = obj
        self.spec = obj.spec
        self.provides: dict[str, Provision] = {object_key(obj.id): Provision()}
        self.needs: dict[str, Dependency] = {}
        self.faults: list[Fault] = []
        # A kind that takes no tests cannot miss them.
        self.traits = {key: obj.spec.get(key, key == "tests") for key in ("owner", "description", "tests")}
        self._settings = settings

    def setting(self, key: str, need: Dependency = OPTIONAL) -> Any:
        """Return the value of a key that may be absent, and record the dependency on it."""
        self.need(key, need)
        return self._settings(key)

    def required_setting(self, key: str, need: Dependency, unmet: Fault) -> Any:
        """Return a key's value. If it is absent, the planner reports `unmet`, or that it is deleted or unreleased."""
        value = self._settings(key)
        self.need(key, replace(need, unmet=unmet) if value is None else need)
        return value

    def raise_errors(self) -> None:
        """Raise WorkFailed if an error was reported. SQL that was rendered around an error must never be sent."""
        unmet = [need.unmet for need in self.needs.values() if need.unmet]
        if errors := [fault for fault in (*unmet, *self.faults) if fault.severity == "error"]:
            message = " ".join(dict.fromkeys(f"{fault.message}. Fix: {fault.fix}." for fault in errors))
            raise WorkFailed(errors[0].code, message, "conditions")

    def need(self, key: str, need: Dependency) -> None:
        self.needs[key] = merged_dependency(self.needs[key], need) if key in self.needs else need

    def error(self, problem: str, fix: str, field: str, code: str = "invalid-definition") -> None:
        self.faults.append(Fault(code, f"{self.obj.id}: {problem}", fix, field=field))

    @contextmanager
    def checking(self, field: str, fix: str = "", code: str = "invalid-definition") -> Iterator[None]:
        """Report a parser's ValueError in the block as an error of `field`, and go on after the block."""
        try:
            yield
        except ValueError as error:
            self.error(str(error), fix or f"correct `{field}`", field, code)

    def facts(self, normalised: dict[str, Any] | None = None, shape: Collection[str] = (), **more: Any) -> Facts:
        """Return the finished facts.

        `normalised` replaces keys whose layout means nothing. `shape` names the keys that the provided columns cover.
        """
        record_masks(self)
        meaningful = {key: value for key, value in self.spec.items() if key not in _COSMETIC} | (normalised or {})
        apart = (*shape, "privileges")  # who may read a table does not change its rows
        return Facts(
            kind=self.obj.kind,
            project=self.obj.project,
            provides=self.provides,
            needs=dict(sorted(self.needs.items())),
            meaning=short_hash(self.obj.kind, self.obj.project, meaningful),
            behaviour=short_hash(self.obj.kind, {key: value for key, value in meaningful.items() if key not in apart}),
            traits=tuple(name for name, value in self.traits.items() if value),
            faults=tuple(dict.fromkeys(self.faults)),
            **more,
        )


def merged_dependency(first: Dependency, second: Dependency) -> Dependency:
    """Merge two dependencies on one key."""
    return replace(
        first,
        absent=max(first.absent, second.absent, key=_ABSENCE.index),
        access=max(first.access, second.access, key=_ACCESS.index),
        flows=first.flows or second.flows,
        owner_only=first.owner_only or second.owner_only,
        columns=tuple(sorted({*first.columns, *second.columns})),
        row_columns=tuple(sorted({*first.row_columns, *second.row_columns})),
        star=first.star or second.star,
        field=first.field or second.field,
        unmet=first.unmet or second.unmet,
    )


def grants_in(spec: Mapping[str, Any]) -> dict[str, tuple[str, ...]] | None:
    grants = spec.get("grants")
    if grants is None:
        return None
    return {access: tuple(sorted(who.lower() for who in grants.get(access, ()))) for access in ("read", "write")}
