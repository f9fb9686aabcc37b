"""ScriptTask: a shell command or a Python program. Its text is never edited: values are in its environment."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from reconciler.kinds.common import tasks
from reconciler.kinds.common.draft import Draft
from reconciler.kinds.common.environment import need_environment_variable
from reconciler.kinds.common.placement import Place, place_of
from reconciler.kinds.common.rendering import Renderer
from reconciler.kinds.common.scheduling import FORESEEN
from reconciler.kinds.common.values import BUILT_IN, Values
from reconciler.kinds.protocol import Kind, Outline, Settings
from reconciler.model.facts import Need
from reconciler.model.findings import Fault
from reconciler.model.hashing import short_hash
from reconciler.model.keys import file_key, variable_key
from reconciler.model.objects import Object
from reconciler.model.runs import Job, Occasion
from reconciler.model.tables import TableName
from reconciler.model.work import RunScript

_PROGRAM = "__main__.py"  # it hides no module, and the name of its file in the repo is no part of a version
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_EXPANSION = re.compile(rf"\$(?:\{{(?P<braced>{_NAME})\}}|\{{?(?P<loose>{_NAME}))")
_WITHOUT_DEFAULT = re.compile(rf"(?<!\\)\$(?:\{{({_NAME})(?!\w|:?[-=+])|({_NAME}))")
_SHELL_SCRIPT = re.compile(rb"#![^\n]*sh\b")
_ASSIGNMENT = re.compile(rf"(?:^|[\s;&|(])(?P<name>{_NAME})=(?![\"']?\$\{{?(?P=name)\b)|\b(?:for|read)((?: +[\w-]+)+)")


class _Script(NamedTuple):
    place: Place
    values: Values
    reads: list[TableName]
    writes: list[TableName]
    resources: dict[str, str]  # name -> content


def _read(draft: Draft, occasion: Occasion) -> _Script:
    spec = draft.spec
    place = place_of(draft, "write" if spec["writes"] else "read" if spec["reads"] or "connection" in spec else None)
    renderer = Renderer(draft, place, occasion)
    values = renderer.values
    for name in BUILT_IN:
        values.ask_for(name, "")
    for name, required in _asked_by(spec.get("command", "")):
        # Capitals are the shell's, so that a Variable `home` does not take over $HOME.
        if not name.isupper() or (draft.setting(variable_key(name)) or {}).get("name") == name:
            values.ask_for(name, "command", required=required)
    for name in spec["params"]:
        if not re.fullmatch(_NAME, name) or name.upper().startswith("RECONCILE_"):
            fix = "use letters, digits and _, and start with neither a digit nor RECONCILE_"
            values.report(f"{name!r} cannot be the name of a script's environment variable", fix, f"params.{name}")
    for name in (name for name, value in values.known.items() if "\0" in value):
        values.report(f"${{{name}}} holds a NUL character", "remove it", f"params.{name}")
    for name in spec.get("env", ()):
        need_environment_variable(draft, name, "env")
        if name in values.known:
            draft.fault(f"{name} is both one of its values and listed under `env`", "keep one of the two", "env")
    return _Script(place, values, renderer.unseen_reads(), renderer.listed("writes"), _resources(draft))


def _asked_by(command: str) -> Iterator[tuple[str, bool]]:
    """The names in a command, and whether each must be a parameter: it is in braces, and the command never sets it."""
    assigned = _assigned_in(command)
    for found in _EXPANSION.finditer(command):
        yield found["braced"] or found["loose"], bool(found["braced"]) and found["braced"] not in assigned


def _assigned_in(shell_code: str) -> set[str]:
    return {word for found in _ASSIGNMENT.findall(shell_code) for word in " ".join(found).split()}


def _expanded_variables(command: str, files: dict[str, bytes]) -> tuple[str, ...]:
    scripts = (content for name, content in files.items() if name.endswith(".sh") or _SHELL_SCRIPT.match(content))
    code = "\n".join([command, *(content.decode(errors="replace") for content in scripts)])
    return tuple(sorted({braced or bare for braced, bare in _WITHOUT_DEFAULT.findall(code)} - _assigned_in(code)))


def _resources(draft: Draft) -> dict[str, str]:
    laid: dict[str, str] = {}
    names = [*draft.spec.get("files", ())]
    for position, id in enumerate(draft.spec["resources"]):
        field = f"resources.{position}"
        fix = "define a File of that name, or list a path under `files`"
        unmet = Fault("unknown-reference", f"{draft.obj.id} uses {id}, which is not a File", fix, field=field)
        if file := draft.required_setting(file_key(id), Need(access="read", field=field), unmet):
            laid[file["name"]] = file["content"]
            names.append(file["name"])
    tops = [name.partition("/")[0].lower() for name in (_PROGRAM, *names)]
    for name in names:
        if "/" not in name and (tops.count(name.lower()) > 1 or "\\" in name):
            message = f"{draft.obj.id} cannot lay {name} beside its script: the name is taken, or is no file's"
            draft.faults.append(Fault("invalid-definition", message, "rename it", field="resources"))
    return laid


def _outline(obj: Object, settings: Settings) -> Outline:
    draft = Draft(obj, settings)
    place, values, reads, writes, resources = _read(draft, FORESEEN)
    tasks.link_writes(draft, place, ((table, "writes") for table in writes))
    for table in reads:
        tasks.link_read(draft, place, table, "reads")
    running = tasks.outline_task(draft, place, values)
    rendered = short_hash(place, values.known, reads, writes, resources)
    return Outline(draft.facts(rendered=rendered, opaque=True, **running))


def _as_on_unix(content: bytes) -> bytes:
    """Line ends and a byte-order mark are no part of a digest, so they may make no difference to a run."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content
    return content if "\0" in text else re.sub(r"\r\n?", "\n", text).encode()


def _run(obj: Object, settings: Settings, occasion: Occasion) -> Job:
    draft = Draft(obj, settings)
    place, values, _, writes, resources = _read(draft, occasion)
    if skip := tasks.reason_to_skip(draft, values):
        return tasks.job_of(draft, place, values, None, skip=skip)
    files = {name: content.encode() for name, content in resources.items()}
    files |= {name: _as_on_unix(occasion.read(obj.includes[f"files.{name}"])) for name in obj.spec.get("files", ())}
    if "code" in obj.spec:
        files[_PROGRAM] = f"{obj.spec['code']}\n".encode()
    about = {"RECONCILE_ID": obj.id, "RECONCILE_ENV": occasion.env, "RECONCILE_AT": values.at.isoformat()}
    work = RunScript(
        obj.spec.get("command"),
        _PROGRAM if "code" in obj.spec else None,
        files,
        values.known | about,
        tuple(obj.spec["outputs"]),
        tuple(obj.spec.get("env", ())),
        _expanded_variables(obj.spec.get("command", ""), files),
    )
    # No `schema_map` reaches into a script, so it writes where it says.
    return tasks.job_of(draft, place, values, work, writes=writes)


KIND = Kind(rank=2, outline=_outline, run=_run, timing=tasks.timing)
