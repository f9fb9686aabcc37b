"""Rules that span several keys of one definition. Each sees data that fits the schema in the keys that it names."""

import re
from collections.abc import Callable, Collection, Iterator
from datetime import date
from typing import Any

from reconciler.repo.definitions.includes import name_beside
from reconciler.repo.definitions.metric_checks import METRIC_KEYS, keys_fit_the_metric
from reconciler.repo.definitions.problems import Field, Problem, label, nearest
from reconciler.repo.definitions.shapes import shape_of
from reconciler.repo.definitions.step_checks import rejects_have_room, row_steps_are_whole, steps_are_whole

Data = dict[str, Any]
Check = Callable[[Data], Iterator[Problem]]

_PARAMETER_KEYS = {"local": ("value",), "upstream": ("from", "output")}
_SOURCES_OF_SQL = ("sql", "sql_file", "template")
_TEMPLATED = ("sql", "sql_file", "steps")
_SOURCES_OF_ROWS = ("source", "sql", "sql_file")
_SCRIPTS = ("command", "python", "code")
_CONTENTS = ("sql", "sql_file", "content", "path")
_ABOUT_THE_TARGET = ("columns", "primary_key", "indexes", "privileges", "allow_data_loss")


def cross_key_problems(kind: str, data: Data, faulty: Collection[object]) -> Iterator[Problem]:
    """`faulty` are the keys already reported: a rule that reads one would only say the same again."""
    shared = (each for each in _SHARED if each[1][0] in shape_of(kind).properties)
    for check, keys in (*_CHECKS.get(kind, ()), *shared):
        if not any(key in faulty for key in keys):
            yield from check(data)


def _one_source_of_sql(data: Data) -> Iterator[Problem]:
    given = [key for key in _SOURCES_OF_SQL if key in data]
    if len(given) > 1:
        yield Problem((given[1],), f"the task has both `{given[0]}` and `{given[1]}`", "keep one of the two")
    elif not given:
        fix = "add `sql`, `sql_file` with a path relative to this file, or `template`"
        yield Problem((), "the task has no SQL", fix)


def _with_has_a_template(data: Data) -> Iterator[Problem]:
    if data.get("with") and "template" not in data:
        yield Problem(("with",), "`with` has no effect without `template`", "for ${name} in its own SQL, use `params`")


def _target_fits_mode(data: Data) -> Iterator[Problem]:
    if data.get("mode") != "script":
        if "target" not in data:
            fix = "add `target: schema.table`, or `mode: script` if the SQL writes by itself"
            yield Problem((), "the task has no `target`", fix)
    elif "target" in data:
        yield Problem(("target",), "a script has no `target`", "remove it; list what no parser can see under `writes`")


def _keys_fit_mode(data: Data) -> Iterator[Problem]:
    mode = data.get("mode", "table")
    for key, its_mode, what in (("key", "merge", "identify a row"), ("partition_by", "partition", "a run replaces by")):
        if mode == its_mode and not data.get(key):
            yield Problem(("mode",), f"`mode: {mode}` needs `{key}`", f"add `{key}` with the columns that {what}")
        elif mode != its_mode and data.get(key):
            yield Problem((key,), f"`{key}` has no effect in mode {mode}", f"set `mode: {its_mode}`, or remove it")
    for key in {"script": _ABOUT_THE_TARGET, "view": ("primary_key", "indexes")}.get(mode, ()):
        if data.get(key):
            yield Problem((key,), f"a {mode} cannot have `{key}`", "remove it, or use a mode that fills a table")


def _keys_fit_each_output(data: Data) -> Iterator[Problem]:
    for index, step in enumerate(data.get("steps", ())):
        for problem in _keys_fit_mode(step.get("output", {})):
            yield problem._replace(field=("steps", index, "output", *problem.field))


def _tests_fit_mode(data: Data) -> Iterator[Problem]:
    for index, test in enumerate(data.get("tests", ())):
        if data.get("mode") == "script" and "sql" not in test:
            yield Problem(("tests", index), "a script has no target for this test to read", "write it as a `sql` test")


def _params_fit_their_types(data: Data) -> Iterator[Problem]:
    for name, param in data.get("params", {}).items():
        field = ("params", name)
        if "env" in param or "type" not in param:
            if param.keys() != {"env"}:
                fix = "write `{env: NAME}` for a secret, or give it a `type` and no `env`"
                yield Problem(field, f"{label(field)} needs either `type`, or `env` alone", fix)
            continue
        if param["type"] == "local" and "value" not in param:
            yield Problem(field, f"{label(field)} is local, and has no `value`", 'add one; it may be empty: ""')
        elif param["type"] == "upstream" and not {"from", "output"} <= param.keys():
            fix = "write `{type: upstream, from: TASK, output: NAME}`"
            yield Problem(field, f"{label(field)} is upstream, so it needs `from` and `output`", fix)
        for other, keys in _PARAMETER_KEYS.items():
            for key in (key for key in keys if key in param and param["type"] != other):
                message = f"{label(field)} is {param['type']}, so it takes no `{key}`"
                yield Problem(field, message, f"remove it, or use `type: {other}`")


def _outputs_have_plain_names(data: Data) -> Iterator[Problem]:
    for name in data.get("outputs", ()):
        if not re.fullmatch(r"\w+", name):
            yield Problem(("outputs", name), f"{name!r} cannot be an output's name", "use letters, digits and _")


def _exactly_one_of(keys: tuple[str, ...]) -> Check:
    def check(data: Data) -> Iterator[Problem]:
        given = [key for key in keys if key in data]
        if len(given) > 1:
            yield Problem((given[1],), f"it has both `{given[0]}` and `{given[1]}`", "keep one of the two")
        elif not given:
            yield Problem((), f"it has none of {', '.join(f'`{key}`' for key in keys)}", "add one of them")

    return check


def _files_have_distinct_names(data: Data) -> Iterator[Problem]:
    taken: dict[str, str] = {}
    for index, written in enumerate(data.get("files", ())):
        if (other := taken.setdefault(name_beside(written).lower(), written)) != written:
            yield Problem(("files", index), f"{other} and {written} would be laid under one name", "rename one of them")


def _variable_has_a_value(data: Data) -> Iterator[Problem]:
    given = data.keys() & {"value", "dev", "prod"}
    if given not in ({"value"}, {"dev", "prod"}):
        message = "the variable needs either `value`, or both `dev` and `prod`"
        yield Problem((min(given),) if given else (), message, 'give it one or the other; a value may be empty: ""')


def _schemas_are_mapped_in_dev(data: Data) -> Iterator[Problem]:
    if "schema_map" in data.get("prod", {}):
        yield Problem(("prod", "schema_map"), "`schema_map` has no effect in prod", "move it under `dev`")


def _columns_are_distinct(data: Data) -> Iterator[Problem]:
    for key, message, fix in (
        ("name", "the column `{}` is listed twice", "remove or rename one of the two"),
        ("renamed_from", "two columns are renamed from `{}`", "keep `renamed_from` on the one that takes its values"),
    ):
        seen = set()
        for index, column in enumerate(data.get("columns", ())):
            if key in column:
                if column[key].lower() in seen:
                    yield Problem(("columns", index, key), message.format(column[key]), fix)
                seen.add(column[key].lower())


def _streamed_tables_are_whole(data: Data) -> Iterator[Problem]:
    for index, table in enumerate(data.get("tables", ())):
        checks: list[Check] = [row_steps_are_whole, _with_has_a_template, _columns_are_distinct]
        checks += [_exactly_one_of(("steps", "template"))] if "steps" in table else []
        for problem in (problem for check in checks for problem in check(table)):
            yield problem._replace(field=("tables", index, *problem.field))


def _table_has_columns(data: Data) -> Iterator[Problem]:
    if not data.get("columns") and not data.get("external"):
        fix = "add `columns`, each with a `name` and a `type`, or `external: true` if it is someone else's"
        yield Problem((), "the table has no columns", fix)


def _keyed_columns_exist(data: Data) -> Iterator[Problem]:
    names = [column["name"] for column in data.get("columns", ())]
    known = {name.lower() for name in names}
    lists: list[tuple[Field, list[str]]] = [(("primary_key",), data.get("primary_key", []))]
    lists += [(("indexes", at, "columns"), index["columns"]) for at, index in enumerate(data.get("indexes", ()))]
    for field, listed in lists:
        for at, name in enumerate(listed):
            if names and name.lower() not in known:
                guess = None if "," in name else nearest(name, names)
                fix = f"did you mean `{guess}`?" if guess else "add it to `columns`; write several as [a, b]"
                yield Problem((*field, at), f"{label(field)} names `{name}`, which is not a column of the table", fix)


def _external_table_is_left_alone(data: Data) -> Iterator[Problem]:
    if data.get("external"):
        altering = {key: data.get(key) for key in ("data_file", "privileges")}
        for key, is_set in (altering | {"on_delete": data.get("on_delete") == "drop"}).items():
            if is_set:
                message = f"an external table is never altered, so `{key}` cannot apply"
                yield Problem((key,), message, f"remove `{key}`, or `external`")


def _data_file_is_plain_csv(data: Data) -> Iterator[Problem]:
    format = data.get("format", {})
    if format and "data_file" not in data:
        yield Problem(("format",), "`format` says how to read `data_file`, and there is none", "remove `format`")
    for key, plain in (("type", "csv"), ("compression", "none")):
        if format.get(key, plain) != plain:
            yield Problem(("format", key), "a `data_file` is plain CSV, so that it can be reviewed", f"remove `{key}`")


def _paths_stay_inside(data: Data) -> Iterator[Problem]:
    for index, path in enumerate(data.get("paths", ())):
        if path.startswith("/") or path.partition("/")[0] == "..":
            yield Problem(("paths", index), "an entry of `paths` leaves the root", "name a folder under the root")
        elif "*" in path:
            yield Problem(("paths", index), "`paths` takes folders, not patterns", "name the folder alone")


def _branches_differ(data: Data) -> Iterator[Problem]:
    branches = {"dev": "dev", "prod": "prod"} | data.get("branches", {})
    if branches["dev"] == branches["prod"]:
        yield Problem(("branches",), "dev and prod are the same branch", "for a repo with one branch, set only `prod`")


def _hosted_forge_has_an_address(data: Data) -> Iterator[Problem]:
    forge = data.get("forge", {})
    name = forge.get("type", "local")
    if name == "local":
        if "repo" in forge or "url" in forge:  # a forgotten `type` must not leave reviews to git's user.email
            yield Problem(("forge",), "the local forge has no `url` or `repo`", "set `type`, such as github")
        return
    if "repo" not in forge:
        yield Problem(("forge",), "`forge` has no `repo`", "add it, like `repo: acme/warehouse`")
    if "url" not in forge and name not in ("github", "gitlab"):
        fix = "add it, like `url: https://git.example.com`; only the types github and gitlab have a default"
        yield Problem(("forge",), "`forge` has no `url`", fix)


def _rule_does_something(data: Data) -> Iterator[Problem]:
    if "freeze" not in data and not data.get("require") and not data.get("forbid"):
        yield Problem((), "the rule asks for nothing", "add `freeze`, `require` or `forbid`")


def _freeze_has_real_dates(data: Data) -> Iterator[Problem]:
    freeze, days = data.get("freeze", {}), []
    for key in ("from", "to"):
        if key in freeze:
            try:
                days.append(date.fromisoformat(freeze[key]))
            except ValueError:
                yield Problem(("freeze", key), f"`freeze.{key}` is not a day of the calendar", "write year-month-day")
    if days != sorted(days):
        yield Problem(("freeze", "to"), "the freeze ends before it starts", "put the earlier day in `from`")


# For every kind that has the key.
_SHARED: list[tuple[Check, tuple[str, ...]]] = [
    (_params_fit_their_types, ("params",)),
    (_outputs_have_plain_names, ("outputs",)),
    (_columns_are_distinct, ("columns",)),
]
_CHECKS: dict[str, list[tuple[Check, tuple[str, ...]]]] = {
    "Config": [
        (_paths_stay_inside, ("paths",)),
        (_branches_differ, ("branches",)),
        (_hosted_forge_has_an_address, ("forge",)),
    ],
    "Connection": [(_schemas_are_mapped_in_dev, ("prod",))],
    "Dimension": [(_exactly_one_of(_SOURCES_OF_ROWS), _SOURCES_OF_ROWS)],
    "Fact": [(_exactly_one_of(_SOURCES_OF_ROWS), _SOURCES_OF_ROWS)],
    "Metric": [(keys_fit_the_metric, METRIC_KEYS)],
    "File": [(_exactly_one_of(_CONTENTS), _CONTENTS)],
    "Pipeline": [
        (steps_are_whole, ("steps",)),
        (_keys_fit_each_output, ("steps",)),
        (rejects_have_room, ("rejects", "max_errors")),
    ],
    "ScriptTask": [
        (_exactly_one_of(_SCRIPTS), _SCRIPTS),
        (_files_have_distinct_names, ("files",)),
    ],
    "Template": [(_exactly_one_of(_TEMPLATED), _TEMPLATED), (row_steps_are_whole, ("steps",))],
    "Variable": [(_variable_has_a_value, ("value", "dev", "prod"))],
    "Rule": [(_rule_does_something, ("freeze", "require", "forbid")), (_freeze_has_real_dates, ("freeze",))],
    "SqlTask": [
        (_one_source_of_sql, _SOURCES_OF_SQL),
        (_with_has_a_template, ("with", "template")),
        (_target_fits_mode, ("mode", "target")),
        (_keys_fit_mode, ("mode", "key", "partition_by")),
        (_tests_fit_mode, ("mode", "tests")),
    ],
    "Stream": [(_streamed_tables_are_whole, ("tables",))],
    "Table": [
        (_table_has_columns, ("columns", "external")),
        (_keyed_columns_exist, ("columns", "primary_key", "indexes")),
        (_external_table_is_left_alone, ("external",)),
        (_data_file_is_plain_csv, ("format",)),
    ],
}
