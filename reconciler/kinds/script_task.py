"""ScriptTask: a shell command or a Python program. Its text is never edited: values are in its environment."""

import re
from collections.abc import Iterator
from typing import NamedTuple, NotRequired

from reconciler.kinds.common import tasks
from reconciler.kinds.common.checks import TASK_CHECKS, Data, exactly_one_of
from reconciler.kinds.common.facts_builder import PLAN_CONTEXT, FactsBuilder, Placement, placement_of
from reconciler.kinds.common.parameters import BUILT_IN_PARAMETERS, ParameterValues, need_environment_variable
from reconciler.kinds.common.rendering import SqlRenderer
from reconciler.kinds.protocol import Kind, Outline, RunContext, Settings
from reconciler.model.diagnostics import DefinitionCheck, Fault, Violation
from reconciler.model.facts import Dependency, file_key, variable_key
from reconciler.model.objects import Object, script_file_name, short_hash
from reconciler.model.operations import RunScript
from reconciler.model.specs import TaskSpec, spec_of
from reconciler.model.tables import TableName
from reconciler.model.work import Job

_PROGRAM = "__main__.py"  # it hides no module, and the name of its file in the repo is no part of a version
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_EXPANSION = re.compile(rf"\$(?:\{{(?P<braced>{_NAME})\}}|\{{?(?P<loose>{_NAME}))")
_WITHOUT_DEFAULT = re.compile(rf"(?<!\\)\$(?:\{{({_NAME})(?!\w|:?[-=+])|({_NAME}))")
_SHELL_SCRIPT = re.compile(rb"#![^\n]*sh\b")
_ASSIGNMENT = re.compile(rf"(?:^|[\s;&|(])(?P<name>{_NAME})=(?![\"']?\$\{{?(?P=name)\b)|\b(?:for|read)((?: +[\w-]+)+)")


class ScriptTaskSpec(TaskSpec):
    connection: NotRequired[str]
    command: NotRequired[str]
    code: NotRequired[str]
    files: NotRequired[dict[str, str]]  # each file's name beside the script, and the hash of its content
    resources: list[str]
    env: NotRequired[list[str]]
    reads: list[str]
    writes: list[str]
    outputs: dict[str, dict[str, str]]


class _Script(NamedTuple):
    placement: Placement
    values: ParameterValues
    reads: list[TableName]
    writes: list[TableName]
    resources: dict[str, str]  # name -> content


def _read(builder: FactsBuilder, context: RunContext) -> _Script:
    spec = spec_of(builder.obj, ScriptTaskSpec)
    placement = placement_of(
        builder, "write" if spec["writes"] else "read" if spec["reads"] or "connection" in spec else None
    )
    renderer = SqlRenderer(builder, placement, context)
    values = renderer.values
    for name in BUILT_IN_PARAMETERS:
        values.ask_for(name, "")
    for name, required in _asked_by(spec.get("command", "")):
        # Capitals are the shell's, so that a Variable `home` does not take over $HOME.
        if not name.isupper() or (builder.setting(variable_key(name)) or {}).get("name") == name:
            values.ask_for(name, "command", required=required)
    for name in spec["params"]:
        if not re.fullmatch(_NAME, name) or name.upper().startswith("RECONCILE_"):
            fix = "use letters, digits and _, and start with neither a digit nor RECONCILE_"
            values.report(f"{name!r} cannot be the name of a script's environment variable", fix, f"params.{name}")
    for name in (name for name, value in values.known.items() if "\0" in value):
        values.report(f"${{{name}}} holds a NUL character", "remove it", f"params.{name}")
    for name in spec.get("env", ()):
        need_environment_variable(builder, name, "env")
        if name in values.known:
            builder.error(f"{name} is both one of its values and listed under `env`", "keep one of the two", "env")
    return _Script(placement, values, renderer.unseen_reads(), renderer.listed("writes"), _resources(builder))


def _asked_by(command: str) -> Iterator[tuple[str, bool]]:
    """Yield each name in a command, and whether it must be a parameter: it is in braces, and is never assigned."""
    assigned = _assigned_in(command)
    for found in _EXPANSION.finditer(command):
        yield found["braced"] or found["loose"], bool(found["braced"]) and found["braced"] not in assigned


def _assigned_in(shell_code: str) -> set[str]:
    return {word for found in _ASSIGNMENT.findall(shell_code) for word in " ".join(found).split()}


def _expanded_variables(command: str, files: dict[str, bytes]) -> tuple[str, ...]:
    scripts = (content for name, content in files.items() if name.endswith(".sh") or _SHELL_SCRIPT.match(content))
    code = "\n".join([command, *(content.decode(errors="replace") for content in scripts)])
    return tuple(sorted({braced or bare for braced, bare in _WITHOUT_DEFAULT.findall(code)} - _assigned_in(code)))


def _resources(builder: FactsBuilder) -> dict[str, str]:
    spec, laid = spec_of(builder.obj, ScriptTaskSpec), dict[str, str]()
    names = [*spec.get("files", ())]
    for position, id in enumerate(spec["resources"]):
        field = f"resources.{position}"
        fix = "define a File of that name, or list a path under `files`"
        unmet = Fault("unknown-reference", f"{builder.obj.id} uses {id}, which is not a File", fix, field=field)
        if file := builder.required_setting(file_key(id), Dependency(access="read", field=field), unmet):
            laid[file["name"]] = file["content"]
            names.append(file["name"])
    tops = [name.partition("/")[0].lower() for name in (_PROGRAM, *names)]
    for name in names:
        if "/" not in name and (tops.count(name.lower()) > 1 or "\\" in name):
            message = f"{builder.obj.id} cannot lay {name} beside its script: the name is taken, or is no file's"
            builder.faults.append(Fault("invalid-definition", message, "rename it", field="resources"))
    return laid


def _outline(obj: Object, settings: Settings) -> Outline:
    builder = FactsBuilder(obj, settings)
    placement, values, reads, writes, resources = _read(builder, PLAN_CONTEXT)
    tasks.link_writes(builder, placement, ((table, "writes") for table in writes))
    for table in reads:
        tasks.link_read(builder, placement, table, "reads")
    running = tasks.outline_task(builder, placement, values)
    rendered = short_hash(placement, values.known, reads, writes, resources)
    return Outline(builder.facts(rendered=rendered, opaque=True, **running))


def _as_on_unix(content: bytes) -> bytes:
    """Normalise line ends and drop a byte-order mark. No digest covers them, so they must not change a run."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content
    return content if "\0" in text else re.sub(r"\r\n?", "\n", text).encode()


def _run(obj: Object, settings: Settings, context: RunContext) -> Job:
    builder, spec = FactsBuilder(obj, settings), spec_of(obj, ScriptTaskSpec)
    placement, values, _, writes, resources = _read(builder, context)
    if skip := tasks.reason_to_skip(builder, values):
        return tasks.job_of(builder, placement, values, None, skip=skip)
    files = {name: content.encode() for name, content in resources.items()}
    files |= {name: _as_on_unix(context.read(obj.includes[f"files.{name}"])) for name in spec.get("files", ())}
    if "code" in spec:
        files[_PROGRAM] = f"{spec['code']}\n".encode()
    about = {"RECONCILE_ID": obj.id, "RECONCILE_ENV": context.environment.name, "RECONCILE_AT": values.at.isoformat()}
    work = RunScript(
        spec.get("command"),
        _PROGRAM if "code" in spec else None,
        files,
        values.known | about,
        tuple(spec["outputs"]),
        tuple(spec.get("env", ())),
        _expanded_variables(spec.get("command", ""), files),
    )
    # No `schema_map` reaches into a script, so it writes where it says.
    return tasks.job_of(builder, placement, values, work, writes=writes)


def _files_have_distinct_names(data: Data) -> Iterator[Violation]:
    taken: dict[str, str] = {}
    for index, written in enumerate(data.get("files", ())):
        if (other := taken.setdefault(script_file_name(written).lower(), written)) != written:
            yield Violation(
                ("files", index), f"{other} and {written} would be laid under one name", "rename one of them"
            )


KIND = Kind(
    ScriptTaskSpec,
    rank=2,
    outline=_outline,
    checks=(
        exactly_one_of("command", "python", "code"),
        DefinitionCheck(_files_have_distinct_names, ("files",)),
        *TASK_CHECKS,
    ),
    timing=tasks.timing,
    run=_run,
    executor="reconciler.running.executors.script:execute",
)
