"""Mask: a rule of the repo's own, for `mask` and `mask_override`."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Required

from reconciler.kinds.common.facts_builder import FactsBuilder
from reconciler.kinds.protocol import Kind, Outline, Settings
from reconciler.model.diagnostics import Fault
from reconciler.model.facts import UNMASKED, Provision, mask_key
from reconciler.model.masks import BUILT_IN, Method
from reconciler.model.objects import Object
from reconciler.model.specs import ObjectSpec, spec_of

_OPTIONS = {
    "nullify": (),
    "constant": ("value",),
    "redact": ("value", "keep_first", "keep_last"),
    "dictionary": ("values", "salt"),
    "digest": ("length", "salt"),
    "characters": ("keep_first", "keep_last", "salt"),
    "numeric": ("percent", "floor", "ceiling", "round_to", "salt"),
}
_NEEDED = {"constant": "value", "dictionary": "values"}


class MaskSpec(ObjectSpec, total=False):
    method: Required[Method]
    value: str
    values: list[str]
    length: int
    keep_first: int
    keep_last: int
    percent: str
    floor: str
    ceiling: str
    round_to: str
    salt: str


def _outline(obj: Object, settings: Settings) -> Outline:
    builder, method = FactsBuilder(obj, settings), spec_of(obj, MaskSpec)["method"]
    builder.faults += (
        Fault("invalid-definition", f"{obj.id} {problem}", fix, field=field) for field, problem, fix in _problems(obj)
    )
    options = {key: obj.spec[key] for key in _OPTIONS[method] if key in obj.spec}
    value = {"name": obj.name.lower(), **({"method": "nullify"} if builder.faults else {"method": method, **options})}
    builder.provides[mask_key(obj.name)] = Provision(value=value, owns=True)
    return Outline(builder.facts())


def _problems(obj: Object) -> Iterator[tuple[str, str, str]]:
    spec = spec_of(obj, MaskSpec)
    method = spec["method"]
    if obj.name.lower() in (*BUILT_IN, UNMASKED):
        yield "name", "has the name of a built-in rule", "choose another name"
    if method in _NEEDED and _NEEDED[method] not in spec:
        yield "method", f"is a {method}, and has no `{_NEEDED[method]}`", "add it"
    for key in sorted({key for keys in _OPTIONS.values() for key in keys if key in spec} - set(_OPTIONS[method])):
        yield key, f"sets `{key}`, which has no effect on the method {method}", "remove it"
    for key in ("percent", "round_to"):
        if key in spec and Decimal(obj.spec[key]) <= 0:
            yield key, f"sets `{key}` to {obj.spec[key]}", "give a number above 0"
    if {"floor", "ceiling"} <= spec.keys() and Decimal(spec["floor"]) > Decimal(spec["ceiling"]):
        yield "floor", "has its `floor` above its `ceiling`", "swap the two"


KIND = Kind(MaskSpec, rank=0, outline=_outline)
