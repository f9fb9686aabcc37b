"""Reads definition files from a tree, and falls back on history for those that cannot be read."""

from collections.abc import Sequence

from reconciler.definitions import ParsedFile, UnsafePath, read_file
from reconciler.git.trees import CommitTree, Tree
from reconciler.index.progress import tracked
from reconciler.index.workers import in_chunks
from reconciler.model.findings import Finding
from reconciler.model.objects import CONFIG_FILE


def parse_all(paths: Sequence[str], tree: Tree, history: CommitTree) -> dict[str, ParsedFile]:
    files = tracked(in_chunks(_parse_each, (tree, history), paths), len(paths), "Reading {} files")
    return dict(zip(paths, files, strict=True))


def _parse_each(trees: tuple[Tree, CommitTree], paths: Sequence[str]) -> list[ParsedFile]:
    trees[0].read_ahead(paths)
    return [parse_or_last_readable(path, *trees) for path in paths]


def parse_or_last_readable(path: str, tree: Tree, history: CommitTree) -> ParsedFile:
    now = _parse(path, tree)
    if now and not now.problems:
        return now
    problems = now.problems if now else ()
    for earlier in history.earlier_versions(path):
        then = _parse(path, earlier)
        if then and not then.problems:
            gone = Finding("invalid-definition", f"{path} is missing", "restore it from git", file=path, line=1)
            return ParsedFile(then.objects, problems or (gone,), now.includes if now else ())
        if then is None and path != CONFIG_FILE:
            break
    return ParsedFile((), problems, now.includes if now else ())


def _parse(path: str, tree: Tree) -> ParsedFile | None:
    parsed = read_file(path, tree.read)
    if not parsed.objects and content_of(path, tree) is None:
        return None
    faults = tuple(problem for obj in parsed.objects for problem in obj.problems)
    # A faulty reconcile.yaml cannot say where the other files are, so it counts as unreadable.
    if parsed.problems or (faults and path == CONFIG_FILE):
        return ParsedFile((), (*parsed.problems, *faults), parsed.includes)
    return parsed


def content_of(path: str, tree: Tree) -> bytes | None:
    try:
        return tree.read(path)
    except UnsafePath:
        return b""
