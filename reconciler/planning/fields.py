"""Lists how two versions of an object differ, field by field."""

from typing import Any

from reconciler.expressions.literal_secrets import literal_secrets, without_secrets
from reconciler.model.objects import Object
from reconciler.model.plans import Edit, FieldChange
from reconciler.planning.edits import swapped_columns


def field_changes(edit: Edit) -> tuple[FieldChange, ...]:
    if not (edit.before and edit.after) or edit.before.problems or edit.after.problems:
        return ()
    before, after = _comparable(without_secrets(edit.before)), _comparable(without_secrets(edit.after))
    changes = [
        change
        for key in before.keys() | after.keys()
        if before.get(key) != after.get(key)
        for change in _differences(key, before.get(key), after.get(key))
    ]
    was, now = list(before.get("columns", ())), list(after.get("columns", ()))
    if [name for name in was if name in now] != [name for name in now if name in was]:
        changes.append(FieldChange("columns", was, now))
    replaced = {field for field, _ in set(literal_secrets(edit.before)) ^ set(literal_secrets(edit.after))}
    unseen = [field for field in replaced if not any(f"{field}.".startswith(f"{each.path}.") for each in changes)]
    changes += [FieldChange(field, "a secret", "another secret") for field in unseen]
    changes += [FieldChange(f"columns.{to}.renamed_from", None, was) for to, was in swapped_columns(edit).items()]
    return tuple(sorted(changes, key=lambda change: change.path))


def _differences(key: str, before: Any, after: Any) -> list[FieldChange]:
    if not (isinstance(before, list | dict) and isinstance(after, list | dict)):
        return [FieldChange(key, _plain(before), _plain(after))]
    from deepdiff import DeepDiff  # slow to import, and an edit of SQL or of a single value never needs it

    found = DeepDiff({key: before}, {key: after}, view="tree", threshold_to_diff_deeper=0, verbose_level=0)
    return [
        FieldChange(".".join(map(str, level.path(output_format="list"))), _plain(level.t1), _plain(level.t2))
        for levels in found.values()
        for level in levels
    ]


def _comparable(obj: Object) -> dict[str, Any]:
    fields = {"kind": obj.kind, "name": obj.name, "project": obj.project, **obj.spec}
    if "columns" in fields:
        fields["columns"] = {
            column["name"]: {key: value for key, value in column.items() if key != "name"}
            for column in fields["columns"]
        }
    return fields


def _plain(value: Any) -> Any:
    return value if isinstance(value, str | int | float | list | dict) else None
