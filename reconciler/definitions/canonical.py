"""Gives each definition one canonical form: its defaults, the order of its sets, and its digest."""

import hashlib
import json
from typing import Any

from reconciler.definitions.schemas import FREE, SchemaShape, kind_named, shape_of
from reconciler.model.diagnostics import FieldPath

Spec = dict[str, Any]

_NOT_IN_A_SPEC = "project"  # it has a default, but is part of the id
_NESTED = (dict, list)
_canonical_json = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def digest(kind: str, id: str, content: object) -> str:
    """Hash a definition. Ledgers hold these digests, so the bytes that are hashed must never change."""
    return "sha256:" + hashlib.sha256(_canonical_json({"kind": kind, "id": id, "spec": content}).encode()).hexdigest()


def with_defaults(kind: str, spec: Spec) -> Spec:
    filled: Spec = _filled(spec, _shape(kind))
    filled.pop(_NOT_IN_A_SPEC, None)
    return filled


def without_defaults(kind: str, spec: Spec) -> Spec:
    """Return the form that is stored and hashed, so that a key added in a later release changes no digest."""
    bare: Spec = _pruned(spec, _shape(kind))
    return bare


def _shape(kind: str) -> SchemaShape:
    return shape_of(kind) if kind_named(kind) == kind else FREE  # a ledger may hold a later release's kinds


def _filled(value: Any, shape: SchemaShape) -> Any:
    """Return a copy with its defaults filled in, and its keys in order."""
    if type(value) is list:
        return [_filled(item, shape.inner) if type(item) in _NESTED else item for item in value]
    shape = shape.narrowed_by(value)
    filled = shape.defaults | value
    for key, child in filled.items():
        if type(child) in _NESTED:
            filled[key] = [] if child == [] else _filled(child, shape.child(key))
    return dict(sorted(filled.items()))


def _pruned(value: Any, shape: SchemaShape) -> Any:
    if type(value) is list:
        return [_pruned(item, shape.inner) if type(item) in _NESTED else item for item in value]
    if type(value) is not dict:
        return value
    shape = shape.narrowed_by(value)
    kept = {}
    for key, child in value.items():
        default = shape.defaults.get(key)
        if child == default:
            continue
        if type(child) in _NESTED:
            part = shape.child(key)
            child = _pruned(child, part)
            if default is not None and child == _pruned(default, part):
                continue
        kept[key] = child
    return kept


def fill_from_name(data: Spec, shape: SchemaShape, name: str) -> None:
    """Add the defaults that follow from an object's name. `without_defaults` has no name, so these always stay."""
    for outer, key, template in shape.defaults_from_name:
        data.setdefault(outer, {}).setdefault(key, template.format(name))


def sort_sets(value: Any, shape: SchemaShape, field: FieldPath, lines: dict[FieldPath, int]) -> None:
    """Put set-like lists in order and drop their repeats, in place. `lines` follows the entries that move."""
    if isinstance(value, dict):
        shape = shape.narrowed_by(value)
        for key, child in value.items():
            if type(child) in _NESTED:
                sort_sets(child, shape.child(key), (*field, key), lines)
        return
    for index, item in enumerate(value):
        if type(item) in _NESTED:
            sort_sets(item, shape.inner, (*field, index), lines)
    if not shape.is_set or (len(value) < 2 and not shape.notes_on):
        return
    first: dict[tuple[str, str], int] = {}
    for index, item in enumerate(value):
        bare = _pruned(item, shape.inner)
        if not (shape.notes_on and list(bare) == [shape.notes_on]):  # such a note says nothing
            first.setdefault((bare, "") if isinstance(bare, str) else ("", _canonical_json(bare)), index)
    order = [first[key] for key in sorted(first)]
    if order != list(range(len(value))):
        value[:] = [value[index] for index in order]
        _move_lines(lines, field, {old: new for new, old in enumerate(order)})


def _move_lines(lines: dict[FieldPath, int], field: FieldPath, moves: dict[Any, int]) -> None:
    depth = len(field)
    entries = {inner: lines.pop(inner) for inner in list(lines) if len(inner) > depth and inner[:depth] == field}
    for inner, line in entries.items():
        if inner[depth] in moves:
            lines[(*field, moves[inner[depth]], *inner[depth + 1 :])] = line
