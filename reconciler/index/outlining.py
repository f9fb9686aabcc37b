"""Outlines a batch of objects."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

from reconciler.index.progress import tracked
from reconciler.index.workers import in_chunks, worker_count
from reconciler.kinds import kind_of
from reconciler.kinds.protocol import Outline, Settings
from reconciler.model.objects import Object
from reconciler.model.repo_state import RepoState, facts_in, value_of


def outline_all(objects: Sequence[Object], snapshot: RepoState, known: Iterable[Outline]) -> Iterable[Outline]:
    """Outline some objects. `known` are the outlines made so far, whose settings these are likely to read."""
    settings = cache(partial(value_of, snapshot))
    if worker_count(len(objects)):
        outlines = _by_workers(objects, settings, _likely_keys(objects, snapshot, known, settings))
    else:
        outlines = (kind_of(obj).outline(obj, settings) for obj in objects)
    return tracked(outlines, len(objects), "Analysing {} objects")


def _likely_keys(
    objects: Sequence[Object], snapshot: RepoState, known: Iterable[Outline], settings: Settings
) -> set[str]:
    keys = {key for each in known for key, provision in each.facts.provides.items() if provision.value is not None}
    keys.update(key for obj in objects for key, need in facts_in(snapshot, obj.id).needs.items() if not need.flows)
    for sample in {(obj.kind, obj.project): obj for obj in objects}.values():
        keys.update(kind_of(sample).outline(sample, settings).facts.needs)
    return keys


def _by_workers(objects: Sequence[Object], settings: Settings, likely: set[str]) -> Iterator[Outline]:
    """Outline in worker processes. A worker takes a setting that it lacks as absent; a wrong guess is redone here."""
    given = {key: value for key in likely if (value := settings(key)) is not None}
    for obj, (outline, asked) in zip(objects, in_chunks(_outline_with, given, objects), strict=True):
        is_right = all(key in given or settings(key) is None for key in asked)
        yield outline if is_right else kind_of(obj).outline(obj, settings)


def _outline_with(given: Mapping[str, Any], objects: Sequence[Object]) -> list[tuple[Outline, list[str]]]:
    def outline(obj: Object) -> tuple[Outline, list[str]]:
        asked = []

        def setting(key: str) -> Any:
            asked.append(key)
            return given.get(key)

        return kind_of(obj).outline(obj, setting), asked

    return [outline(obj) for obj in objects]
