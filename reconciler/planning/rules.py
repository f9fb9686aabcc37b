"""Checks edits against the repo's Rules."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from reconciler.expressions.freezes import Freeze, parse_freeze
from reconciler.model.diagnostics import Fault, Finding
from reconciler.model.facts import REPO_DEFAULTS, RULES
from reconciler.model.objects import Object
from reconciler.model.plans import Edit
from reconciler.model.repo_state import RepoState, facts_in, value_of
from reconciler.planning.impact import impact_of
from reconciler.planning.policy import Policy


class Breach(NamedTuple):
    rule: Object
    edit: Edit
    what: str
    fix: str
    is_freeze: bool
    exempt: frozenset[str]  # the people whose approval would let it pass

    def finding(self, *, publishing: bool) -> Finding:
        """Report the breach. A freeze is judged at publish time, so before then it is only a warning."""
        blocks = self.rule.spec["strength"] == "block" and (publishing or not self.is_freeze)
        fix = self.fix if self.is_freeze else f"{self.fix} (the rule is in {self.rule.file})"
        if self.exempt:
            fix += f", or have the release approved by {' or '.join(sorted(self.exempt))}"
        message = f"{self.edit.id} breaks rule {self.rule.name}: {self.what}"
        return self.edit.latest.report(Fault("rule", message, fix, "error" if blocks else "warning"))


def breaches(
    base: RepoState, candidate: RepoState, edits: Iterable[Edit], governing: RepoState, at: datetime
) -> Iterator[Breach]:
    rules = _sound_rules(governing)
    frozen = {rule.id for rule, freeze in freezes(governing) if freeze.holds(at)}
    people = Policy(governing.object).people
    for edit in edits if rules else ():
        for rule in (rule for rule in rules if _matches(rule, edit)):
            exempt = people(rule.spec["exempt"])
            if rule.id in frozen:
                fix = "run `reconcile apply` when the freeze is over"
                yield Breach(rule, edit, "publishing is frozen now", fix, True, exempt)
            if edit.latest.project or rule.spec["match"]["kinds"]:
                for what, fix in _content_breaches(base, candidate, rule, edit):
                    yield Breach(rule, edit, what, fix, False, exempt)


def freezes(governing: RepoState) -> list[tuple[Object, Freeze]]:
    zone = (value_of(governing, REPO_DEFAULTS) or {}).get("timezone", "UTC")
    rules = _sound_rules(governing)
    return [(rule, parse_freeze(rule.spec["freeze"], zone)) for rule in rules if "freeze" in rule.spec]


def _sound_rules(governing: RepoState) -> list[Object]:
    rules = (governing.object(id) for id in governing.providers(RULES))
    return [rule for rule in rules if rule and not facts_in(governing, rule.id).faults]


def _content_breaches(base: RepoState, candidate: RepoState, rule: Object, edit: Edit) -> Iterator[tuple[str, str]]:
    """Yield what is wrong with an edit's content, and the fix."""
    if "breaking" in rule.spec["forbid"] and (impact := impact_of(base, candidate, edit)) in ("breaking", "unknown"):
        what = "it is a breaking change" if impact == "breaking" else "it may be a breaking change"
        yield what, "keep its tables, columns and types, in SQL that can be analysed"
    if edit.after and not edit.after.problems:
        traits = facts_in(candidate, edit.id).traits
        yield from (
            (f"it has no {trait}", f"give it `{trait}`") for trait in rule.spec["require"] if trait not in traits
        )
        if "select-star" in rule.spec["forbid"] and "select-star" in traits:
            yield "it uses select-star", "list the columns in place of `*`"


def _matches(rule: Object, edit: Edit) -> bool:
    """Whether a Rule applies. Either version may match, so that dropping a tag does not evade a rule about it."""
    match = {key: {value.lower() for value in values} for key, values in rule.spec["match"].items()}
    if edit.latest.kind == rule.kind and not match["kinds"]:
        return False  # or a freeze would hold back its own publishing
    return any(
        all(
            not match[key] or any(str(value).lower() in match[key] for value in values)
            for key, values in (
                ("projects", [version.project]),
                ("kinds", [version.kind]),
                ("changes", [edit.type]),
                ("tags", [] if version.problems else version.spec.get("tags", [])),
            )
        )
        for version in edit.versions
    )
