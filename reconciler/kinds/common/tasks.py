"""What the kinds that run have in common: `when`, outputs, their tables, and their data tests."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from reconciler.expressions.conditions import parse_condition
from reconciler.expressions.literal_secrets import HIDDEN
from reconciler.expressions.parameters import names_in
from reconciler.expressions.periods import parse_moment, zone_named
from reconciler.kinds.common.facts_builder import (
    FactsBuilder,
    Placement,
    check_schedule,
    need_dependencies,
    project_defaults,
    schedule_bounds,
    timing_of,
)
from reconciler.kinds.common.owned_relations import stored_names
from reconciler.kinds.common.parameters import ParameterValues
from reconciler.kinds.common.rendering import SqlRenderer
from reconciler.kinds.protocol import Settings
from reconciler.model.builds import BuildFacts, BuildMethod
from reconciler.model.diagnostics import Fault
from reconciler.model.facts import Dependency, Provision, listing_key, output_key, table_key
from reconciler.model.objects import Object, short_hash
from reconciler.model.operations import DataTest, RunWork
from reconciler.model.tables import TableName
from reconciler.model.work import Job, OutputSpec, Timing
from reconciler.sql.generated import absent_from, none_of
from reconciler.sql.names import quote_name, quote_table

_INACTIVE = {"paused": "it is paused", "dry-run": "its state is dry-run"}


def outline_task(
    builder: FactsBuilder,
    placement: Placement,
    values: ParameterValues,
    category: str = "processing",
    *,
    is_sql: bool = False,
) -> dict[str, Any]:
    """Record what any task provides and needs, and return its facts about running."""
    need_dependencies(builder)
    has_lag = "lag" in (placement.schedule or {})
    _check_runs_on_change(builder, has_lag=has_lag, is_sql=is_sql)
    if placement.schedule:
        check_schedule(builder, placement.schedule, "schedule")
    if "when" in builder.spec:
        for name in names_in(builder.spec["when"]):
            values.ask_for(name, "when")
        with builder.checking("when", "write a comparison, such as `${rows} > 0`", "parameter"):
            parse_condition(builder.spec["when"])
    for name, output in builder.spec["outputs"].items():
        value = {"default": output.get("default"), "logic": short_hash(output.get("sql"))}
        builder.provides[output_key(builder.obj.id, name)] = Provision(
            value=value, exit=f"outputs.{name}" if "sql" in output else ""
        )
    return {
        "runs": "by itself" if placement.schedule else "by hand",
        "category": category if placement.schedule else "",
        "has_lag": has_lag and is_sql,
    }


def _check_runs_on_change(builder: FactsBuilder, *, has_lag: bool, is_sql: bool) -> None:
    """Report what `lag` and `only_if_changed` cannot be combined with."""
    spec, own = builder.spec, builder.spec.get("schedule")
    if has_lag and not is_sql:
        problem = "`lag` is for a SqlTask, a Dimension, a Fact or a Metric"
        builder.error(problem, "give it a `schedule` with `cron`, or `schedule: manual`", "schedule", "schedule")
    elif has_lag:
        if spec["depends_on"]:
            problem = "a task with `lag` follows the tables that it reads, and has no periods to wait for"
            builder.error(problem, "remove `depends_on`, or give it a `schedule` with `cron`", "depends_on", "schedule")
        for name in (name for name, parameter in spec["params"].items() if "from" in parameter):
            problem = "a task with `lag` cannot take an output, which would not be computed again for each of its runs"
            fix = "read the value with a subquery, such as (select max(id) from its own table)"
            builder.error(problem, fix, f"params.{name}", "schedule")
    elif not is_sql and isinstance(own, dict) and own.get("only_if_changed"):
        message = f"{builder.obj.id}: `only_if_changed` never skips this kind, whose inputs or effects it cannot see"
        builder.faults.append(Fault("schedule", message, "remove it", "warning", "schedule.only_if_changed"))


def link_writes(
    builder: FactsBuilder,
    placement: Placement,
    writes: Iterable[tuple[TableName, str]],
    creates: Collection[TableName] = (),
) -> None:
    """Record the tables that the object fills and does not own, each with the field that names it."""
    for table, field in writes:
        key = table_key(placement.connection, table)
        builder.provides.setdefault(key, Provision(dialect=placement.dialect))
        builder.provides[listing_key(placement.connection, table.schema)] = Provision()
        builder.need(key, Dependency("fine" if table in creates else "warning", True, True, "write", field=field))


def link_read(builder: FactsBuilder, placement: Placement, table: TableName, field: str, *, flows: bool = True) -> None:
    builder.need(table_key(placement.connection, table), Dependency("warning", flows, access="read", field=field))


def reason_to_skip(builder: FactsBuilder, values: ParameterValues) -> str:
    """Return why `when` skips the run, if it does. Ask before rendering SQL: `when` may guard an empty value."""
    when, holds = builder.spec.get("when", ""), True
    names = names_in(when)
    for name in names:
        values.ask_for(name, "when")
    if when and values.unknown.isdisjoint(names):
        with builder.checking("when", code="parameter"):
            holds = parse_condition(when)(_as_shown(values))
    return "" if holds else f"`when: {when}` does not hold"


def job_of(
    builder: FactsBuilder,
    placement: Placement,
    values: ParameterValues,
    work: RunWork | None,
    *,
    skip: str = "",
    writes: Iterable[TableName] = (),
    output_sql: dict[str, str] | None = None,
) -> Job:
    """Return the Job. It raises WorkFailed if an error was reported while the definition was read."""
    timing = timing_of(builder)
    return Job(
        work,
        params=dict(sorted((_as_shown(values) | dict.fromkeys(values.secret, HIDDEN)).items())),
        skip=skip,
        outputs={
            name: OutputSpec((output_sql or {}).get(name), output.get("default"))
            for name, output in builder.spec["outputs"].items()
        },
        connection=placement.connection or None,
        writes=tuple(dict.fromkeys(writes)),
        retries=timing.retries,
        timeout=timing.timeout,
        dry_run=timing.state == "dry-run",
        secrets=tuple(values.known[name] for name in sorted(values.secret) if name in values.known),
    )


def timing(obj: Object, settings: Settings) -> Timing:
    return timing_of(FactsBuilder(obj, settings))


def _as_shown(values: ParameterValues) -> dict[str, str]:
    return values.known | {name: f"${{{name}}}" for name in values.fixed | values.unknown}


class CompiledTest(NamedTuple):
    name: str
    field: str
    sql: str
    orders_runs: bool = False
    only_warns: bool = False
    columns: tuple[str, ...] = ()  # these two are as in DataTest
    select_lists: tuple[str, str] = ("", "")

    def with_query(self, query: str) -> DataTest:
        return DataTest(self.name, query, self.only_warns, self.field.endswith(".sql"), self.columns, self.select_lists)


def compile_tests(
    tests: list[dict[str, Any]], target: TableName | None, placement: Placement, renderer: SqlRenderer
) -> Iterator[CompiledTest]:
    for position, test in enumerate(tests):
        ((check, about),) = (item for item in test.items() if item[0] not in ("name", "severity"))
        field = f"tests.{position}.{check}"
        if check == "sql":
            compiled = CompiledTest(f"sql test {position + 1}", field, renderer.with_values(about, field))
        elif target and check != "references":
            columns = [about["column"]] if check == "accepted_values" else about
            name, stored = f"{check} {', '.join(columns)}", stored_names(columns, placement)
            compiled = _within(name, field, check, about, stored, target, placement)
        elif target and (parent := renderer.table(about["table"], f"{field}.table")):
            compiled = _references(field, about, target, parent, placement)
        else:
            continue
        yield compiled._replace(name=test.get("name", compiled.name), only_warns=test.get("severity") == "warning")


def unique_test(name: str, field: str, columns: Sequence[str], table: TableName, placement: Placement) -> CompiledTest:
    return _within(name, field, "unique", None, columns, table, placement)


def _within(
    name: str, field: str, check: str, about: Any, columns: Sequence[str], target: TableName, placement: Placement
) -> CompiledTest:
    names = [quote_name(column, placement.dialect) for column in columns]
    listed, shown = ", ".join(names), "*"
    if check == "not_null":
        condition = " or ".join(f"{each} is null" for each in names)
    elif check == "unique":
        condition = f"{' and '.join(f'{each} is not null' for each in names)} group by {listed} having count(*) > 1"
        shown = f"{listed}, count(*) as occurrences"
    else:
        condition = none_of(listed, [str(value) for value in about["values"]], placement.dialect)
    sql = f"select {listed} from {quote_table(target, placement.dialect)} where {condition}"
    return CompiledTest(name, field, sql, columns=tuple(columns), select_lists=(listed, shown))


def _references(
    field: str, about: dict[str, str], target: TableName, parent: TableName, placement: Placement
) -> CompiledTest:
    stored = stored_names((about["column"], about["to"]), placement)
    column, to = (quote_name(name, placement.dialect) for name in stored)
    is_absent = absent_from(f"c.{column}", quote_table(parent, placement.dialect), to, placement.dialect)
    rows = f"select c.{column} from {quote_table(target, placement.dialect)} c"
    sql = f"{rows} where c.{column} is not null and {is_absent}"
    name = f"references {about['column']}"
    return CompiledTest(name, field, sql, orders_runs=True, columns=stored[:1], select_lists=(f"c.{column}", "c.*"))


def build_facts(
    builder: FactsBuilder, placement: Placement, values: ParameterValues, method: BuildMethod
) -> BuildFacts:
    """Return what any kind that a release fills says about that: when it waits, and which history it restates."""
    inherited, schedule = project_defaults(builder), placement.schedule or {}
    start = end = None
    with suppress(ValueError):  # reported with the schedule
        start, end = schedule_bounds(schedule, zone_named(placement.schedule_zone()))
    reason = _INACTIVE.get(schedule.get("state", ""), reason_given_to_wait(builder))
    restate = builder.spec.get("restate", inherited.get("restate"))
    if isinstance(restate, dict) and "from" in restate:
        with builder.checking("restate.from", "write a date such as 2026-01-31"):
            parse_moment(restate["from"], zone_named("UTC"))
    return BuildFacts(
        method,
        wait_reason=reason or _reason_to_always_skip(builder, values),
        start=start.timestamp() if start else None,
        end=end.timestamp() if end else None,
        restate=restate,
    )


def reason_given_to_wait(builder: FactsBuilder) -> str:
    on_publish = builder.spec.get("on_publish", project_defaults(builder).get("on_publish"))
    return "it says `on_publish: wait`" if on_publish == "wait" else ""


def _reason_to_always_skip(builder: FactsBuilder, values: ParameterValues) -> str:
    """Return why `when` skips every run. One that looks at a date or an output can be told only by a run."""
    names = names_in(builder.spec.get("when", ""))
    outputs = {name for name, parameter in builder.spec["params"].items() if "from" in parameter}
    if (
        "when" not in builder.spec
        or builder.faults
        or outputs.intersection(names)
        or values.dates & set(map(values.known.get, names))
    ):
        return ""
    return reason_to_skip(builder, values)
