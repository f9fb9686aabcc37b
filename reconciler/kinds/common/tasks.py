"""What the kinds that run have in common: `when`, outputs, their tables, and the making of a Job."""

from collections.abc import Collection, Iterable
from typing import Any

from msgspec.structs import replace

from reconciler.kinds.common.draft import Draft
from reconciler.kinds.common.placement import Place
from reconciler.kinds.common.scheduling import check_schedule, need_dependencies, timing_of
from reconciler.kinds.common.values import Values
from reconciler.kinds.protocol import Settings
from reconciler.language.conditions import parse_condition
from reconciler.language.literal_secrets import HIDDEN
from reconciler.language.parameters import names_in
from reconciler.model.facts import Column, Need, Offer
from reconciler.model.hashing import short_hash
from reconciler.model.keys import output_key, table_key
from reconciler.model.objects import Object
from reconciler.model.runs import Job, OutputSpec, RunWork, Timing
from reconciler.model.tables import TableName


def outline_task(draft: Draft, place: Place, values: Values, category: str = "processing") -> dict[str, Any]:
    """Record what any task provides and needs, and give its facts about running."""
    need_dependencies(draft)
    if place.schedule:
        check_schedule(draft, place.schedule, "schedule")
    if "when" in draft.spec:
        for name in names_in(draft.spec["when"]):
            values.ask_for(name, "when")
        with draft.checking("when", "write a comparison, such as `${rows} > 0`", "parameter"):
            parse_condition(draft.spec["when"])
    for name, output in draft.spec["outputs"].items():
        value = {"default": output.get("default"), "logic": short_hash(output.get("sql"))}
        draft.provides[output_key(draft.obj.id, name)] = Offer(
            value=value, exit=f"outputs.{name}" if "sql" in output else ""
        )
    return {"runs": "by itself" if place.schedule else "by hand", "category": category if place.schedule else ""}


def trace_output(provides: dict[str, Offer], field: str, sources: Iterable[tuple[str, str]] | None) -> None:
    """If `field` is the query of an output, which logs and other tasks will see. None stands for unknown sources."""
    for key in [key for key, offer in provides.items() if f"{offer.exit}.sql" == field]:
        columns = None if sources is None else (Column("value", sources=tuple(sorted(set(sources)))),)
        provides[key] = replace(provides[key], columns=columns)


def link_writes(
    draft: Draft, place: Place, writes: Iterable[tuple[TableName, str]], creates: Collection[TableName] = ()
) -> None:
    """For tables that it fills and does not own, each with the field that says so."""
    for table, field in writes:
        key = table_key(place.connection, table)
        draft.provides.setdefault(key, Offer(dialect=place.dialect))
        draft.need(key, Need("fine" if table in creates else "warning", True, True, "write", field=field))


def link_read(draft: Draft, place: Place, table: TableName, field: str, *, flows: bool = True) -> None:
    draft.need(table_key(place.connection, table), Need("warning", flows, access="read", field=field))


def reason_to_skip(draft: Draft, values: Values) -> str:
    """Ask before rendering any SQL: `when` may be there to keep an empty value out of it."""
    when, holds = draft.spec.get("when", ""), True
    names = names_in(when)
    for name in names:
        values.ask_for(name, "when")
    if when and values.unknown.isdisjoint(names):
        with draft.checking("when", code="parameter"):
            holds = parse_condition(when)(_as_shown(values))
    return "" if holds else f"`when: {when}` does not hold"


def job_of(
    draft: Draft,
    place: Place,
    values: Values,
    work: RunWork | None,
    *,
    skip: str = "",
    writes: Iterable[TableName] = (),
    output_sql: dict[str, str] | None = None,
) -> Job:
    """Raises WorkFailed if anything that was read for it is at fault."""
    timing = timing_of(draft)
    return Job(
        work,
        params=dict(sorted((_as_shown(values) | dict.fromkeys(values.secret, HIDDEN)).items())),
        skip=skip,
        outputs={
            name: OutputSpec((output_sql or {}).get(name), output.get("default"))
            for name, output in draft.spec["outputs"].items()
        },
        connection=place.connection or None,
        writes=tuple(dict.fromkeys(writes)),
        retries=timing.retries,
        timeout=timing.timeout,
        dry_run=timing.state == "dry-run",
        secrets=tuple(values.known[name] for name in sorted(values.secret) if name in values.known),
    )


def timing(obj: Object, settings: Settings) -> Timing:
    return timing_of(Draft(obj, settings))


def _as_shown(values: Values) -> dict[str, str]:
    return values.known | {name: f"${{{name}}}" for name in values.fixed | values.unknown}
