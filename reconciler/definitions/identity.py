"""Works out which object a document defines."""

from typing import NamedTuple

from reconciler.definitions.schemas import CONFIG_KIND, kind_named, kind_names, shape_of
from reconciler.definitions.validation import name_problem
from reconciler.definitions.yaml_tree import PASTED_SPACE, PASTED_SPACES, Unreadable, YamlNode
from reconciler.model.diagnostics import nearest, quoted_key
from reconciler.model.objects import CONFIG_FILE, CONFIG_ID, DEFAULT_PROJECT, normalized_name


class ObjectIdentity(NamedTuple):
    kind: str
    name: str
    project: str | None  # None for the governing kinds, whose schemas have no `project`

    @property
    def id(self) -> str:
        return self.beside(self.name)

    def beside(self, name: str) -> str:
        """Return the id of that name in the same project, or of the same governing kind."""
        return f"{self.kind}:{name}".lower() if self.project is None else f"{self.project}/{name}"

    def full_id(self, reference: str) -> str:
        if ":" in reference:
            return reference.lower()
        return reference if "/" in reference else self.beside(reference)


CONFIG = ObjectIdentity(CONFIG_KIND, CONFIG_ID.partition(":")[2], None)


def identify(path: str, document: YamlNode) -> ObjectIdentity:
    """Return a document's kind, name and project, or raise Unreadable."""
    entries = document.value
    if not isinstance(entries, dict):
        fix = "write `key: value` lines, with `---` between definitions"
        if isinstance(entries, str) and PASTED_SPACES.search(entries):
            fix = PASTED_SPACE
        raise Unreadable(document.line, "a definition must be a mapping of keys to values", fix)
    if path == CONFIG_FILE:
        if "kind" in entries and _kind(entries["kind"]) != CONFIG_KIND:
            message = f"{CONFIG_FILE} holds only the repo's settings"
            raise Unreadable(entries["kind"].line, message, "move this definition to a file of its own")
        return CONFIG
    kind = _kind(_needed("kind", entries, document.line, f"with one of {', '.join(kind_names())}"))
    if kind == CONFIG_KIND:
        message = f"a Config can only be in {CONFIG_FILE}, at the root"
        raise Unreadable(entries["kind"].line, message, "move these settings there")
    name = _name(kind, "name", _needed("name", entries, document.line, "to give the object an id"))
    if "project" not in shape_of(kind).properties:
        return ObjectIdentity(kind, name, None)
    project = entries.get("project")
    return ObjectIdentity(
        kind, name, _name(kind, "project", project) if project and not project.is_null else DEFAULT_PROJECT
    )


def _needed(key: str, entries: dict[str, YamlNode], line: int, purpose: str) -> YamlNode:
    if key in entries:
        return entries[key]
    misspelt = nearest(key, entries)
    fix = f"add `{key}:` {purpose}"
    if misspelt:
        fix = f"if {quoted_key(misspelt)} is meant to be `{key}`, correct it; otherwise {fix}"
    if key == "kind":
        fix += f"; if this file is no definition, keep it outside the `paths` of {CONFIG_FILE}"
    raise Unreadable(line, f"the document has no `{key}`", fix)


def _kind(node: YamlNode) -> str:
    text = node.value if isinstance(node.value, str) else ""
    if kind := kind_named(text):
        return kind
    guess = nearest(text, kind_names())
    fix = f"did you mean `{guess}`?" if guess else f"use one of {', '.join(kind_names())}"
    raise Unreadable(node.line, f"unknown kind {quoted_key(text)}" if text else "`kind` must name a kind", fix)


def _name(kind: str, key: str, node: YamlNode) -> str:
    name: str = node.plain()
    if problem := name_problem(kind, key, name):
        raise Unreadable(node.line, problem.message, problem.fix)
    return normalized_name(name)
