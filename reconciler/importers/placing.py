"""Gives drafts their ids and files, clear of each other and of what the repo has. It writes nothing."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, count
from typing import NamedTuple

from reconciler.definitions import dump_definition, read_file
from reconciler.importers.drafts import Destination, ImportedTable, Origin, underscored
from reconciler.model.diagnostics import Finding
from reconciler.model.objects import DEFAULT_PROJECT

_LONGEST_NAME = 60  # characters of up to four bytes, in a file name of up to 255


class NewFile(NamedTuple):
    id: str
    kind: str
    path: str  # under the output folder
    text: str
    origin: Origin | None = None
    rows: str | None = None  # for a CSV file of the same name


def place_drafts(
    drafts: Sequence[ImportedTable], destination: Destination, schedule: str | None = None, external: bool = False
) -> tuple[list[NewFile], list[Finding]]:
    files: list[NewFile] = []
    findings: list[Finding] = []
    project = destination.project
    namesakes = Counter(_plain(draft.table.name).lower() for draft in drafts)
    taken, ids, named = set(destination.ids), {}, []
    for draft in drafts:
        names = _names_for(draft, is_shared=namesakes[_plain(draft.table.name).lower()] > 1)
        best = next(names)
        if draft.mode == "script":  # it has no table to be known by
            owner = f"{project}/{best}" if f"{project}/{best}".lower() in destination.ids else None
        else:
            owner = destination.owner_of(draft.table)
        if owner:
            findings.append(draft.origin.skipped(f"{draft.table} is already defined, by {owner}"))
        else:
            name = next(name for name in chain([best], names) if f"{project}/{name}".lower() not in taken)
            taken.add(f"{project}/{name}".lower())
            named.append((draft, name))
        ids[draft] = owner or name
    for draft, name in named:
        depends_on = sorted({ids[other] for other in draft.waits_for})
        document = draft.document(name, destination, schedule, external, depends_on)
        text = _as_comment(draft.remarks) + dump_definition(document)
        if problems := problems_in(text):
            findings += [draft.origin.unreadable(f"{draft.table}: {each.message}", each.fix) for each in problems]
            continue
        path = f"{_plain(draft.table.schema)}/{name}.yaml"
        files.append(NewFile(f"{project}/{name}", document["kind"], path, text, draft.origin, draft.rows))
    if files and project != DEFAULT_PROJECT and f"project:{project}".lower() not in taken:
        files.insert(0, project_file(project))
    return files, findings


def project_file(name: str) -> NewFile:
    text = dump_definition({"kind": "Project", "name": name})
    return NewFile(f"project:{name}".lower(), "Project", f"{_plain(name)}.project.yaml", text)


def problems_in(text: str) -> list[Finding]:
    parsed = read_file("imported.yaml", lambda _: text.encode())
    return [*parsed.problems, *(problem for obj in parsed.objects for problem in obj.problems)]


def _names_for(draft: ImportedTable, is_shared: bool) -> Iterator[str]:
    """Yield names for a draft, best first. If two tables share a name neither gets it, so input order is no matter."""
    long = _plain(f"{draft.table.schema}_{draft.table.name}")
    numbered: Iterator[str] = (f"{long}_{number}" for number in count(2))
    return chain([long] if is_shared else [_plain(draft.table.name), long], numbered)


def _plain(name: str) -> str:
    """Return a name that is fit for an id and a file name."""
    return underscored(name.lower() if name.isupper() else name, keep="-")[:_LONGEST_NAME]


def _as_comment(remarks: str) -> str:
    lines = ("".join(c if c.isprintable() else " " for c in line) for line in remarks.splitlines())
    return "".join(f"# {re.sub(r'^ *(--|#)( |$)', '', line)}".rstrip() + "\n" for line in lines)
