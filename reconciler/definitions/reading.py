"""Reads whole definition files."""

from typing import Any

from msgspec import Struct

from reconciler.definitions.building import INVALID_DEFINITION, build
from reconciler.definitions.identity import CONFIG, identify
from reconciler.definitions.includes import FileReader, Includer, UnsafePath
from reconciler.definitions.nodes import YamlNode, decode, documents
from reconciler.definitions.problems import Unreadable
from reconciler.model.errors import CannotRun
from reconciler.model.findings import Finding
from reconciler.model.objects import CONFIG_FILE, Object

INVALID_YAML = "invalid-yaml"
NOT_UTF8 = "\ufffd"  # in a path, it stands for bytes that are no text


class ParsedFile(Struct, frozen=True):
    objects: tuple[Object, ...] = ()
    problems: tuple[Finding, ...] = ()  # with any, the file may hide objects: none of them counts as deleted
    includes: tuple[str, ...] = ()  # every path that its objects refer to, even a missing one


def read_file(path: str, read: FileReader) -> ParsedFile:
    """Return the objects in one YAML file, or none if there is no such file.

    Bad input is reported, and never raises.
    """
    objects, problems = [], []
    includer = Includer(path, read)

    def report(code: str, fault: Unreadable) -> None:
        problems.append(Finding(code, fault.message, fault.fix, file=path, line=fault.line))

    for document in _documents_at(path, read):
        if isinstance(document, Unreadable):
            report(INVALID_YAML, document)
            continue
        try:
            objects.append(build(path, document, identify(path, document), includer))
        except Unreadable as fault:
            report(INVALID_DEFINITION, fault)
    includes = sorted({included for obj in objects for included in obj.includes.values()})
    return ParsedFile(tuple(objects), tuple(problems), tuple(includes))


def _documents_at(path: str, read: FileReader) -> list[YamlNode | Unreadable]:
    misnamed = Unreadable(1, "the name of the file, or of its folder, is not UTF-8 text", "rename it")
    try:
        content = read(path)
        if content is None:
            return []
        found: list[YamlNode | Unreadable] = [misnamed] if NOT_UTF8 in path else list(documents(decode(content)))
    except UnsafePath:
        linked = Unreadable(1, "the file is a symlink, or lies behind one or in a submodule", "make it a regular file")
        return [misnamed if NOT_UTF8 in path else linked]
    except Unreadable as fault:
        return [fault]
    if path != CONFIG_FILE:
        return found
    if len(found) > 1 and all(isinstance(document, YamlNode) for document in found):
        message = f"{CONFIG_FILE} holds one document, the {CONFIG.kind}"
        return [Unreadable(found[1].line, message, "move other definitions to files of their own")]
    return found or [YamlNode({}, 1)]  # an empty one still marks the root, with every default


def read_yaml(path: str, content: bytes) -> Any:
    """Return the data of a one-document file, with every scalar as text, or None if it is empty."""
    try:
        found = list(documents(decode(content)))
    except Unreadable as fault:
        found = [fault]
    nodes = [document for document in found if isinstance(document, YamlNode)]
    for document in found:
        if isinstance(document, Unreadable):
            raise CannotRun(f"{path}:{document.line}: {document.message}", document.fix)
    if len(nodes) > 1:
        raise CannotRun(f"{path}:{nodes[1].line}: the file must hold one document", "join them, without the `---`")
    return nodes[0].plain() if nodes else None
