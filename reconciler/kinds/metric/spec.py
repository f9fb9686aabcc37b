"""A Metric's keys, and which of them go with which type of Metric."""

from collections.abc import Iterator
from typing import Any, Literal, Required

from reconciler.model.diagnostics import DefinitionCheck, Violation
from reconciler.model.specs import QuerySpec

_OF_A_TABLE = (
    *("column", "history", "schedule", "depends_on", "params", "when", "outputs", "columns", "tests"),
    *("primary_key", "indexes", "privileges", "grants", "on_delete", "allow_data_loss"),
)
_NEEDED = {
    "atomic": ("fact", "expression"),
    "derived": ("metric", "target"),
    "composite": ("expression", "target"),
    "registered": ("table", "column"),
}
_ALLOWED = {"derived": ("filter", "period", "by", *_OF_A_TABLE), "composite": _OF_A_TABLE}
_DEFAULTS = {"period": "all", "on_delete": "keep", "history": False}  # the others are empty


class MetricSpec(QuerySpec, total=False):
    type: Required[Literal["atomic", "derived", "composite", "registered"]]
    fact: str
    expression: str
    metric: str
    filter: str
    period: Required[str]
    by: Required[list[str]]
    history: Required[bool]
    table: str
    column: str


def _keys_fit_the_metric(data: dict[str, Any]) -> Iterator[Violation]:
    if (type_ := data.get("type")) not in _NEEDED:
        return
    for key in (key for key in _NEEDED[type_] if key not in data):
        yield Violation((), f"the {type_} metric has no `{key}`", f"it needs `{'` and `'.join(_NEEDED[type_])}`")
    for key, value in data.items():
        takers = [each for each in _NEEDED if key in (*_NEEDED[each], *_ALLOWED.get(each, ()))]
        if takers and type_ not in takers and value not in ([], {}, _DEFAULTS.get(key)):
            fix = f"remove it; it is for {' and '.join(takers)} metrics"
            yield Violation((key,), f"`{key}` has no effect on {type_} metrics", fix)


TYPE_CHECK = DefinitionCheck(_keys_fit_the_metric, ("type", *(key for keys in _NEEDED.values() for key in keys)))
