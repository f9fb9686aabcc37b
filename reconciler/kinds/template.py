"""Template: text with `{{ name }}` slots. It is a setting, so a change to it refreshes all that use it."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from reconciler.kinds.common.draft import Draft, grants_in
from reconciler.kinds.common.placement import inherit_owner
from reconciler.kinds.protocol import Kind, Outline, Settings
from reconciler.language.quoting import without_layout
from reconciler.language.templates import fill_sql, fill_text, filled_length, logic_in, slots_in
from reconciler.model import limits
from reconciler.model.facts import Need, Offer
from reconciler.model.findings import Fault
from reconciler.model.keys import slot_key, template_key
from reconciler.model.objects import Object


class Use(NamedTuple):
    template: dict[str, Any]  # its setting
    values: dict[str, str]  # one for each slot


def use_template(draft: Draft, holds: str = "sql", spec: dict[str, Any] | None = None, within: str = "") -> Use | None:
    """For an object with `template` and `with`, or the part of one at `within`. None after a reported fault."""
    spec, field = spec or draft.spec, f"{within}template"
    id, user, given = spec["template"], draft.obj.id, spec["with"]
    fix = "define it, or correct the name; one in another project is written project/name"
    unmet = Fault("unknown-reference", f"{user} uses the Template {id}, and there is none", fix, field=field)
    template = draft.required_setting(template_key(id), Need(access="read", field=field), unmet)
    if template is None:
        return None
    if not template[holds]:
        message, fix = f"{user} needs a Template with `{holds}`, and {id} has none", "name another Template"
        draft.faults.append(Fault("invalid-definition", message, fix, field=field))
        return None
    slots, values = template["slots"], template["defaults"] | given
    for name in given:
        message = f"{user} gives a value for `{name}`, and {id} has no {{{{ {name} }}}}"
        unmet = Fault("parameter", message, _instead_of(name, slots), field=f"{within}with.{name}")
        draft.required_setting(slot_key(id, name), Need(field=f"{within}with.{name}"), unmet)
    missing = [name for name in slots if name not in values]
    for name in missing:
        message = f"{user} gives no value for {{{{ {name} }}}} of {id}"
        fix = f"add `{name}` under `with`, or under `defaults` in {id}"
        draft.faults.append(Fault("parameter", message, fix, field=f"{within}with" if given else field))
    if missing:
        return None
    if filled_length(template["sql"] or "\n".join(_texts_in(template["steps"])), values) > limits.SQL_CHARACTERS:
        message = f"with the values of {user}, {id} is longer than {limits.SQL_CHARACTERS:,} characters"
        draft.faults.append(Fault("invalid-definition", message, "split it into smaller tasks", field=field))
        return None
    return Use(template, values)


def _instead_of(name: str, slots: list[str]) -> str:
    near = get_close_matches(name, slots, n=1)
    return f"did you mean `{near[0]}`?" if near else f"remove it; the slots are: {', '.join(slots) or 'none'}"


def _texts_in(steps: list[dict[str, Any]]) -> Iterator[str]:
    for step in steps:
        yield from (step.get("filter", ""), *step.get("select", ()), *chain(*step.get("derive", {}).items()))


def filled_steps(use: Use, dialect: str) -> Iterator[dict[str, Any]]:
    name, sql = partial(fill_text, values=use.values), partial(fill_sql, values=use.values, dialect=dialect)
    for step in use.template["steps"]:
        if "filter" in step:
            yield {"filter": sql(step["filter"])}
        elif "select" in step:
            yield {"select": list(map(name, step["select"]))}
        else:
            yield {"derive": {name(column): sql(term) for column, term in step["derive"].items()}}


def _outline(obj: Object, settings: Settings) -> Outline:
    draft, sql, defaults = Draft(obj, settings), obj.spec.get("sql", ""), obj.spec["defaults"]
    steps = obj.spec.get("steps", [])
    text = sql or "\n".join(_texts_in(steps))
    inherit_owner(draft)
    slots = list(slots_in(text))
    if found := logic_in(text):
        message = f"{obj.id} holds {found[0]!r}, and a template has no logic"
        fix = "write only {{ name }}, and pass what varies under `with`"
        line = sql.count("\n", 0, found.start())
        draft.faults.append(Fault("invalid-definition", message, fix, field="sql" if sql else "steps", offset=line))
    for name in (name for name in defaults if name not in slots):
        message = f"{obj.id} has a default for `{name}`, and no {{{{ {name} }}}}"
        draft.faults.append(Fault("parameter", message, _instead_of(name, slots), "warning", f"defaults.{name}"))
    value = {"sql": sql, "steps": steps, "slots": slots, "defaults": defaults}
    draft.provides[template_key(obj.id)] = Offer(value=value, grants=grants_in(obj.spec))
    # Each is a key of its own, so that a user of a new slot requires the change that brings it.
    draft.provides |= {slot_key(obj.id, name): Offer(value=True) for name in slots}
    return Outline(draft.facts({"sql": without_layout(sql)}))


KIND = Kind(rank=1, outline=_outline)
