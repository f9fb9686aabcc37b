"""A Pipeline's keys, and the checks that span several of them."""

from collections.abc import Iterator
from typing import NotRequired

from reconciler.kinds.common.checks import COLUMNS_CHECK, TASK_CHECKS, Data, key_fits_mode, one_of
from reconciler.model.diagnostics import DefinitionCheck, FieldPath, Violation
from reconciler.model.specs import ColumnNote, Mapped, OwnerSpec, TaskSpec

ACTIONS = ("input", "filter", "derive", "select", "join", "union", "output")
_CHOICES = {"input": ("table", "tables", "query", "path"), "output": ("table", "path"), "join": ("using", "on")}
_OF_FILES = ("format", "columns")
_OF_TABLES = ("mode", "key", "partition_by", "primary_key", "indexes", "tests")


class PipelineSpec(TaskSpec, OwnerSpec):
    connection: NotRequired[str]
    steps: list[Mapped]
    outputs: dict[str, dict[str, str]]
    columns: list[ColumnNote]
    allow_empty: bool
    max_errors: int
    rejects: NotRequired[dict[str, str]]


def _steps_are_whole(data: Data) -> Iterator[Violation]:
    names: set[str] = set()
    for index, step in enumerate(data.get("steps", ())):
        field = ("steps", index)
        yield from one_of(step, ACTIONS, field, "a step")
        for action in _CHOICES.keys() & step.keys():
            yield from one_of(step[action], _CHOICES[action], (*field, action), f"`{action}`")
            yield from _keys_fit_the_place(step[action], (*field, action))
        if "input" in step and "from" in step:
            yield Violation((*field, "from"), "an input takes no other step", "remove `from`")
        name = step.get("name", "")
        if name.isdecimal() or (name and (name.lower() in names or "output" in step)):
            why = "a number, or another step's" if "output" not in step else "of no use: no step can take an output"
            yield Violation((*field, "name"), f"the name `{name}` is {why}", "choose another, or remove it")
        names.add(name.lower())
    if "steps" in data and not any("output" in step for step in data["steps"]):
        yield Violation(("steps",), "the pipeline has no output", "add `- output: {table: schema.table}`")


def _rejects_have_room(data: Data) -> Iterator[Violation]:
    if "rejects" in data and not data.get("max_errors"):
        fix = "set `max_errors` to the number of bad rows that a run may put there"
        yield Violation(("rejects",), "`rejects` would stay empty, as the first bad row fails the run", fix)


def _keys_fit_the_place(end: Data, field: FieldPath) -> Iterator[Violation]:
    if "path" in end and "connection" not in end:
        yield Violation(field, "a `path` needs its file store", "add `connection`")
    for key in _OF_TABLES if "path" in end else _OF_FILES:
        if end.get(key) not in (None, [], "table"):
            yield Violation(
                (*field, key), f"`{key}` has no effect on a {'file' if 'path' in end else 'table'}", "remove it"
            )


def _keys_fit_each_output(data: Data) -> Iterator[Violation]:
    for index, step in enumerate(data.get("steps", ())):
        for problem in key_fits_mode(step.get("output", {})):
            yield problem._replace(field=("steps", index, "output", *problem.field))


CHECKS = (
    DefinitionCheck(_steps_are_whole, ("steps",)),
    DefinitionCheck(_keys_fit_each_output, ("steps",)),
    DefinitionCheck(_rejects_have_room, ("rejects", "max_errors")),
    *TASK_CHECKS,
    COLUMNS_CHECK,
)
