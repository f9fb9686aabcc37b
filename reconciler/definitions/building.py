"""Builds an Object from one YAML document."""

from typing import Any

from reconciler.definitions.canonical import digest, fill_from_name, sort_sets, with_defaults, without_defaults
from reconciler.definitions.converting import Conversion
from reconciler.definitions.identity import CONFIG, ObjectIdentity
from reconciler.definitions.includes import Includer
from reconciler.definitions.nodes import YamlNode
from reconciler.definitions.schemas import schema_of
from reconciler.definitions.secrets import secrets_in_definition
from reconciler.definitions.shapes import shape_of
from reconciler.definitions.validation import misspellings, validator_of
from reconciler.kinds import kind_called
from reconciler.model.findings import Finding, sorted_findings
from reconciler.model.objects import Directives, Object, script_file_name
from reconciler.model.violations import Violation, dotted

INVALID_DEFINITION = "invalid-definition"


def build(path: str, document: YamlNode, identity: ObjectIdentity, includer: Includer) -> Object:
    kind, name, project = identity
    shape = shape_of(kind)
    conversion = Conversion(identity, document, shape)
    data = conversion.data
    problems = _problems(identity, conversion)

    includes: dict[str, str] = {}
    included_places = {}
    included: dict[str, Any] = {}
    for key, how in shape.includes.items():
        if "array" in shape.properties[key].types:
            listed = data.pop(key, ()) if not any(problem.field[:1] == (key,) for problem in problems) else ()
            for written in listed:
                file = includer.include(key, written, how["as"])
                includes |= {f"{key}.{script_file_name(written)}": file.path} if file.path else {}
                problems += [file.problem] if file.problem else []
                included.setdefault(how["into"], {})[script_file_name(written)] = file.value
        elif isinstance(written := data.get(key), str) and written:
            file = includer.include(key, written, how["as"])
            if file.path:
                includes[key] = file.path
            if file.problem:
                problems.append(file.problem)
                continue
            del data[key]
            included[how["into"]] = file.value
            if how["as"] == "text":
                included_places[how["into"]] = (includes[key], 1)
                problems += (p._replace(field=(key,)) for p in secrets_in_definition({key: file.value}, shape))

    if problems:
        findings = sorted_findings(
            Finding(INVALID_DEFINITION, message, fix, id=identity.id, file=path, line=conversion.line_of(field))
            for field, message, fix in problems
        )
        # No valid spec is a list, so this digest can never be that of a valid version.
        raw = digest(kind, identity.id, [document.plain(), included])
        return Object(
            identity.id, kind, name, project, raw, {}, path, document.line, includes=includes, problems=findings
        )

    directives = _take_directives(identity, data)
    for key in ("kind", "name", "project"):
        data.pop(key, None)
    fill_from_name(data, shape, name)
    data |= included
    sort_sets(data, shape, (), conversion.lines)
    places = {dotted(field): (path, line) for field, line in conversion.lines.items() if field} | included_places
    meaning = digest(kind, identity.id, without_defaults(kind, data))
    spec = with_defaults(kind, data)
    return Object(identity.id, kind, name, project, meaning, spec, path, document.line, directives, includes, places)


def _problems(identity: ObjectIdentity, conversion: Conversion) -> list[Violation]:
    kind, data = identity.kind, conversion.data
    if identity == CONFIG and (too_new := _newer_format(data)):
        return [too_new]  # its other keys may well be right, in that version
    problems = list(secrets_in_definition(data, shape_of(kind)))
    secret = [problem.field for problem in problems]
    problems += (
        problem
        for problem in (*conversion.problems, *validator_of(kind).problems(data))
        if not any(problem.field[: len(field)] == field for field in secret)
    )
    faulty: set[object] = {problem.field[0] for problem in problems if problem.field}
    if problems:
        faulty.update(misspellings(data, schema_of(kind)).values())
    checks = (check for check in kind_called(kind).checks if faulty.isdisjoint(check.keys))
    return [*problems, *(problem for check in checks for problem in check.problems(data))]


def _newer_format(config: dict[str, Any]) -> Violation | None:
    version, newest = config.get("version"), schema_of(CONFIG.kind)["properties"]["version"]["maximum"]
    if isinstance(version, int) and version > newest:
        message = f"this repo uses format version {version}, and this reconcile reads only up to {newest}"
        return Violation(("version",), message, "upgrade reconcile")
    return None


def _take_directives(identity: ObjectIdentity, data: dict[str, Any]) -> Directives:
    renamed_from = data.pop("renamed_from", None)
    renames = {
        column["name"]: column.pop("renamed_from") for column in data.get("columns", ()) if "renamed_from" in column
    }
    return Directives(
        renamed_from if renamed_from != identity.id else None,
        {new: old for new, old in renames.items() if new != old},
        {entry["column"]: entry.get("reason", "") for entry in data.pop("allow_data_loss", ())},
    )
