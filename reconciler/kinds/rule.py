"""Rule: a freeze, or what a change must or must not have. `planning/rules.py` applies it."""

from collections.abc import Iterator
from datetime import date

from reconciler.expressions.freezes import parse_freeze
from reconciler.kinds.common.checks import Data
from reconciler.kinds.common.facts_builder import FactsBuilder
from reconciler.kinds.protocol import Kind, Outline, Settings
from reconciler.model import facts
from reconciler.model.diagnostics import DefinitionCheck, Violation
from reconciler.model.facts import Provision
from reconciler.model.objects import Object
from reconciler.model.specs import RuleSpec, spec_of


def _outline(obj: Object, settings: Settings) -> Outline:
    builder, spec = FactsBuilder(obj, settings), spec_of(obj, RuleSpec)
    if "freeze" in spec:
        with builder.checking("freeze"):
            parse_freeze(spec["freeze"], "UTC")
    builder.provides[facts.RULES] = Provision(value=obj.name)
    return Outline(builder.facts())


def _rule_does_something(data: Data) -> Iterator[Violation]:
    if "freeze" not in data and not data.get("require") and not data.get("forbid"):
        yield Violation((), "the rule asks for nothing", "add `freeze`, `require` or `forbid`")


def _freeze_has_real_dates(data: Data) -> Iterator[Violation]:
    freeze, days = data.get("freeze", {}), []
    for key in ("from", "to"):
        if key in freeze:
            try:
                days.append(date.fromisoformat(freeze[key]))
            except ValueError:
                yield Violation(("freeze", key), f"`freeze.{key}` is not a day of the calendar", "write year-month-day")
    if days != sorted(days):
        yield Violation(("freeze", "to"), "the freeze ends before it starts", "put the earlier day in `from`")


_CHECKS = (
    DefinitionCheck(_rule_does_something, ("freeze", "require", "forbid")),
    DefinitionCheck(_freeze_has_real_dates, ("freeze",)),
)
KIND = Kind(RuleSpec, rank=0, outline=_outline, checks=_CHECKS)
