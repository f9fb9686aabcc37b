"""Template: text with `{{ name }}` slots. It is a setting, so a change to it refreshes all that use it."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, NotRequired

from reconciler.expressions.templates import fill_sql, fill_text, filled_length, logic_in, slots_in
from reconciler.kinds.common.checks import exactly_one_of, row_steps_are_whole
from reconciler.kinds.common.facts_builder import FactsBuilder, grants_in, inherit_owner
from reconciler.kinds.protocol import Kind, Outline, Settings
from reconciler.model import limits
from reconciler.model.diagnostics import DefinitionCheck, Fault
from reconciler.model.facts import Dependency, Provision, slot_key, template_key
from reconciler.model.objects import Object
from reconciler.model.specs import Mapped, ObjectSpec, spec_of
from reconciler.sql.dialects.quoting import without_layout


class TemplateSpec(ObjectSpec):
    sql: NotRequired[str]
    steps: NotRequired[list[Mapped]]
    defaults: dict[str, str]
    grants: NotRequired[Mapped]


class TemplateUse(NamedTuple):
    template: dict[str, Any]  # its setting
    values: dict[str, str]  # one for each slot


def use_template(
    builder: FactsBuilder, holds: str = "sql", spec: Mapping[str, Any] | None = None, within: str = ""
) -> TemplateUse | None:
    """Look up the Template that an object, or its part at `within`, uses. None means that an error was reported."""
    spec, field = spec or builder.spec, f"{within}template"
    id, user, given = spec["template"], builder.obj.id, spec["with"]
    fix = "define it, or correct the name; one in another project is written project/name"
    unmet = Fault("unknown-reference", f"{user} uses the Template {id}, and there is none", fix, field=field)
    template = builder.required_setting(template_key(id), Dependency(access="read", field=field), unmet)
    if template is None:
        return None
    if not template[holds]:
        message, fix = f"{user} needs a Template with `{holds}`, and {id} has none", "name another Template"
        builder.faults.append(Fault("invalid-definition", message, fix, field=field))
        return None
    slots, values = template["slots"], template["defaults"] | given
    for name in given:
        message = f"{user} gives a value for `{name}`, and {id} has no {{{{ {name} }}}}"
        unmet = Fault("parameter", message, _suggestion(name, slots), field=f"{within}with.{name}")
        builder.required_setting(slot_key(id, name), Dependency(field=f"{within}with.{name}"), unmet)
    missing = [name for name in slots if name not in values]
    for name in missing:
        message = f"{user} gives no value for {{{{ {name} }}}} of {id}"
        fix = f"add `{name}` under `with`, or under `defaults` in {id}"
        builder.faults.append(Fault("parameter", message, fix, field=f"{within}with" if given else field))
    if missing:
        return None
    if filled_length(template["sql"] or "\n".join(_texts_in(template["steps"])), values) > limits.SQL_CHARACTERS:
        message = f"with the values of {user}, {id} is longer than {limits.SQL_CHARACTERS:,} characters"
        builder.faults.append(Fault("invalid-definition", message, "split it into smaller tasks", field=field))
        return None
    return TemplateUse(template, values)


def _suggestion(name: str, slots: list[str]) -> str:
    near = get_close_matches(name, slots, n=1)
    return f"did you mean `{near[0]}`?" if near else f"remove it; the slots are: {', '.join(slots) or 'none'}"


def _texts_in(steps: list[dict[str, Any]]) -> Iterator[str]:
    for step in steps:
        yield from (step.get("filter", ""), *step.get("select", ()), *chain(*step.get("derive", {}).items()))


def filled_steps(use: TemplateUse, dialect: str) -> Iterator[dict[str, Any]]:
    name, sql = partial(fill_text, values=use.values), partial(fill_sql, values=use.values, dialect=dialect)
    for step in use.template["steps"]:
        if "filter" in step:
            yield {"filter": sql(step["filter"])}
        elif "select" in step:
            yield {"select": list(map(name, step["select"]))}
        else:
            yield {"derive": {name(column): sql(term) for column, term in step["derive"].items()}}


def _outline(obj: Object, settings: Settings) -> Outline:
    builder, spec = FactsBuilder(obj, settings), spec_of(obj, TemplateSpec)
    sql, steps, defaults = spec.get("sql", ""), spec.get("steps", []), spec["defaults"]
    text = sql or "\n".join(_texts_in(steps))
    inherit_owner(builder)
    slots = list(slots_in(text))
    if found := logic_in(text):
        message = f"{obj.id} holds {found[0]!r}, and a template has no logic"
        fix = "write only {{ name }}, and pass what varies under `with`"
        line = sql.count("\n", 0, found.start())
        builder.faults.append(Fault("invalid-definition", message, fix, field="sql" if sql else "steps", offset=line))
    for name in (name for name in defaults if name not in slots):
        message = f"{obj.id} has a default for `{name}`, and no {{{{ {name} }}}}"
        builder.faults.append(Fault("parameter", message, _suggestion(name, slots), "warning", f"defaults.{name}"))
    value = {"sql": sql, "steps": steps, "slots": slots, "defaults": defaults}
    builder.provides[template_key(obj.id)] = Provision(value=value, grants=grants_in(obj.spec))
    # Each is a key of its own, so that a user of a new slot requires the change that brings it.
    builder.provides |= {slot_key(obj.id, name): Provision(value=True) for name in slots}
    return Outline(builder.facts({"sql": without_layout(sql)}))


_CHECKS = (exactly_one_of("sql", "sql_file", "steps"), DefinitionCheck(row_steps_are_whole, ("steps",)))
KIND = Kind(TemplateSpec, rank=1, outline=_outline, checks=_CHECKS)
