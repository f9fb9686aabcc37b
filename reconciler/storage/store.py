"""A file store: the rules that hold on all of them, over one driver."""

import builtins
import json
import posixpath
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Protocol, runtime_checkable

from reconciler.connections import ConnectionSettings, module_of_extra, read_settings
from reconciler.model.connections import STORE_TYPES, FolderEntry
from reconciler.model.operations import WorkFailed

# Hadoop, Spark and most other readers pass over names that start with a dot.
_UNFINISHED = ".reconcile-"
_CLAIM = f"{_UNFINISHED}claim"
_MOST_LINKS = 40


class StoreNode(NamedTuple):
    """A file, a folder or a link, as a driver lists it."""

    name: str
    is_folder: bool
    size: int
    is_link: bool = False  # a link is never a folder, so that no walk follows it


class Driver(Protocol):
    base: str
    errors: tuple[type[Exception], ...]  # what its library raises when the store refuses or cannot be reached

    def url(self, path: str) -> str: ...

    def nodes(self, folder: str) -> list[StoreNode] | None:
        """List a folder, or return None if there is no such folder."""

    def link_target(self, path: str) -> str | None:
        """Return where a symbolic link points, or None for anything else."""

    def fetch(self, path: str, scratch: Path) -> Path:
        """Return the file's path on this machine: `scratch`, if it had to be downloaded."""

    def upload(self, local: Path, path: str) -> None:
        """Write a file. Unless the driver is Renaming, it must appear whole or not at all."""

    def make_folders(self, folder: str) -> None: ...

    def remove_file(self, path: str) -> None: ...

    def remove_empty_folder(self, folder: str) -> None: ...


@runtime_checkable
class RenamingDriver(Protocol):
    """A store that shows a file while it is being written, so that it gets its name only when whole."""

    def move(self, source: str, target: str) -> None:
        """Rename a file in one step, also over an existing one."""


def timeout_of(settings: ConnectionSettings) -> int:
    """Return the time-out of a request, in seconds."""
    return int(settings.values.get("connect_timeout", 60))


def bad_settings(problem: str) -> WorkFailed:
    return WorkFailed("connection", f"The connection's {problem}.", "conditions")


class Store:
    """A file store. Paths are relative to its base, with `/` between their parts, and no path may leave the base."""

    def __init__(self, driver: Driver, settings: ConnectionSettings) -> None:
        self._driver = driver
        self._settings = settings
        with self._doing("open", ""):
            self._base = self._followed("/", driver.base.split("/"))

    def location(self, path: str = "") -> str:
        whole = posixpath.normpath(posixpath.join(self._driver.base, *_parts(path)))
        return self._settings.without_secrets(self._driver.url(whole))

    def list(self, path: str = "") -> builtins.list[FolderEntry]:
        """List a folder, sorted by name. A base that does not exist yet is empty."""
        with self._doing("list", path):
            entries = self._entries(path)
            if entries is None and _parts(path):
                raise WorkFailed("missing-file", f"There is no folder {self.location(path)}. Check the path.")
            return entries or []

    def glob(self, pattern: str) -> builtins.list[str]:
        """Return the files that match, sorted. As in a shell, `**` spans folders and a wildcard skips a leading dot."""
        with self._doing("list", pattern):
            return sorted(set(self._matches("", _parts(pattern))))

    @contextmanager
    def reading(self, path: str) -> Iterator[Path]:
        """Yield the file's path on this machine, under its own name. Do not change that file."""
        with TemporaryDirectory(prefix="reconcile-") as scratch:
            with self._doing("read", path):
                local = self._driver.fetch(self._file(path), Path(scratch, _parts(path)[-1]))
            yield local

    def put(self, local: Path, path: str) -> None:
        """Write a file, so that readers see the old one or the new one. The store may take `local` over."""
        with self._doing("write", path):
            self._put(local, self._file(path))

    def replace_folder(self, staged: Path, path: str, last: str = "manifest.json") -> None:
        """Make the folder equal to `staged`. At every instant, the files that its manifest names are whole.

        `last` is the manifest: JSON that names each file by its path within the folder. No store can swap two
        folders in one step, so the manifest is the switch. A file that would overwrite one of the previous content
        is first uploaded aside, and an interim manifest names it there.
        """
        manifest = json.loads((staged / last).read_bytes())
        files = {file.relative_to(staged).as_posix() for file in staged.rglob("*") if file.is_file()} - {last}
        with self._doing("write", path), TemporaryDirectory(prefix="reconcile-") as scratch:
            folder, note = self._whole(path), Path(scratch, "note")
            present = {name for name, node in self._walk(folder) if not node.is_folder}
            if last not in present and _CLAIM not in present:
                self._refuse_foreign(path, present, last)
                note.touch()
                self._put(note, posixpath.join(folder, _CLAIM))

            def send(source: Path, name: str) -> None:
                self._put(source, self._unlinked(folder, name))

            spare = _unfinished_name()
            aside = {name: f"{spare}/{name}" for name in files & present} if last in present else {}
            for name in sorted(files):
                send(staged / name, aside.get(name, name))
            if aside:
                note.write_text(json.dumps(_renamed(manifest, aside), indent=2), encoding="utf-8")
                send(note, last)
                for name in sorted(aside):
                    send(staged / name, name)
            send(staged / last, last)
            self._keep_only(folder, files | {last})

    def _refuse_foreign(self, path: str, present: set[str], last: str) -> None:
        if foreign := [name for name in present if not name.startswith(_UNFINISHED)]:
            raise WorkFailed(
                "target-exists",
                f"{self.location(path)} holds files, such as {min(foreign)}, but no {last}, so they are someone "
                "else's and replacing the folder would delete them. Move them away, or write to another path.",
            )

    def _keep_only(self, folder: str, files: set[str]) -> None:
        needed = files | {str(parent) for name in files for parent in Path(name).parents}
        for name, node in self._walk(folder):
            if name not in needed:
                remove = self._driver.remove_empty_folder if node.is_folder else self._driver.remove_file
                remove(posixpath.join(folder, name))

    def _walk(self, folder: str, within: str = "") -> Iterator[tuple[str, StoreNode]]:
        """Yield all that is under a folder, each folder after what it holds."""
        for node in self._nodes(folder) or ():
            if node.is_folder:
                yield from self._walk(posixpath.join(folder, node.name), f"{within}{node.name}/")
            yield within + node.name, node

    def _put(self, local: Path, target: str) -> None:
        folder = posixpath.dirname(target)
        self._driver.make_folders(folder)
        if not isinstance(self._driver, RenamingDriver):
            self._driver.upload(local, target)
            return
        temporary = posixpath.join(folder, _unfinished_name())
        try:
            self._driver.upload(local, temporary)
            self._move(self._driver, temporary, target)
        except Exception:
            with suppress(OSError, *self._driver.errors):
                self._driver.remove_file(temporary)
            raise

    def _move(self, driver: RenamingDriver, source: str, target: str) -> None:
        """Rename over a file, or fail if the server cannot: deleting that file first would show readers neither."""
        refusals: tuple[type[Exception], ...] = (OSError, *self._driver.errors)
        try:
            driver.move(source, target)
        except refusals as error:
            folder, name = posixpath.split(target)
            if not any(node.name == name and not node.is_folder for node in self._nodes(folder) or ()):
                raise
            said = str(error).partition("\n")[0].rstrip(".")
            raise OSError(
                f"the server did not rename the new file over the old one ({said}). "
                "If it never does, put a date in the path, so that each run writes to a new one"
            ) from None

    def _nodes(self, folder: str) -> builtins.list[StoreNode] | None:
        nodes = self._driver.nodes(folder)
        return nodes and sorted(node for node in nodes if node.name not in ("", ".", "..") and "/" not in node.name)

    def _entries(self, path: str) -> builtins.list[FolderEntry] | None:
        folder = self._whole(path)
        nodes = self._nodes(folder)
        return None if nodes is None else [self._entry(folder, node) for node in nodes]

    def _entry(self, folder: str, node: StoreNode) -> FolderEntry:
        """Return a node as it is listed. A link shows as what it points to, unless that is outside or nowhere."""
        shown = node
        if node.is_link:
            shown = StoreNode(node.name, False, 0)
            with suppress(OSError):
                parent, name = posixpath.split(self._followed(folder, [node.name]))
                beside = self._nodes(parent) if self._holds(parent) else None
                shown = next((other for other in beside or () if other.name == name), shown)
        return FolderEntry(node.name, shown.is_folder, 0 if shown.is_folder else shown.size)

    def _matches(self, folder: str, parts: Sequence[str]) -> Iterator[str]:
        if not parts:
            return
        part, rest = parts[0], parts[1:]
        if part == "**":
            yield from self._matches(folder, rest or ["*"])
            for node in self._nodes(self._whole(folder)) or ():
                if node.is_folder and not node.name.startswith("."):
                    yield from self._matches(f"{folder}{node.name}/", parts)
        elif rest and not re.search(r"[*?\[]", part):
            yield from self._matches(f"{folder}{part}/", rest)
        else:
            for name, is_folder, _ in self._entries(folder) or ():
                if name == part or (fnmatchcase(name, part) and (part[0] == "." or name[0] != ".")):
                    if is_folder:
                        yield from self._matches(f"{folder}{name}/", rest)
                    elif not rest:
                        yield folder + name

    def _whole(self, path: str) -> str:
        whole = self._followed(self._base, _parts(path))
        if not self._holds(whole):
            raise _outside(path, "goes through a symbolic link that leads out of it")
        return whole

    def _file(self, path: str) -> str:
        whole = self._whole(path)
        if whole == self._base:
            raise WorkFailed("bad-path", f"The path {path!r} is the store's base, not a file. Name a file in it.")
        return whole

    def _unlinked(self, folder: str, name: str) -> str:
        """Return a path to write to, and refuse a link, through which a file outside this folder would change."""
        whole = posixpath.join(folder, *_parts(name))
        if self._followed(folder, _parts(name)) != whole:
            raise WorkFailed("bad-path", f"{name} in the folder being replaced is behind a symbolic link. Remove it.")
        return whole

    def _holds(self, whole: str) -> bool:
        return f"{whole}/".startswith(f"{self._base.rstrip('/')}/")

    def _followed(self, start: str, parts: Sequence[str]) -> str:
        """Return where the parts lead from `start`, with every link on the way resolved."""
        ahead, links = [*parts], 0
        while ahead:
            step = posixpath.normpath(posixpath.join(start, ahead.pop(0)))
            target = self._driver.link_target(step) if step != start else None
            if target is None:
                start = step
            elif (links := links + 1) > _MOST_LINKS:
                raise OSError("its symbolic links go round in a circle")
            else:
                start, ahead = "/" if target.startswith("/") else start, [*target.split("/"), *ahead]
        return start

    def _doing(self, verb: str, path: str) -> AbstractContextManager[None]:
        return explained(f"{verb} {self.location(path)}", self._settings, self._driver.errors)


@contextmanager
def explained(action: str, settings: ConnectionSettings, errors: tuple[type[Exception], ...]) -> Iterator[None]:
    refusals: tuple[type[Exception], ...] = (OSError, *errors)
    try:
        yield
    except refusals as error:
        # A URL's query may hold a token, encoded past recognition.
        said = re.sub(r"\?\S+=\S*", "", settings.without_secrets(str(error)))
        reason = said.strip().partition("\n")[0] or type(error).__name__
        code, fix = "store-error", "Check that the store is up and has room, and the connection's settings and rights"
        if isinstance(error, FileNotFoundError) and action.startswith("read"):
            code, reason, fix = "missing-file", "there is no such file", "Check the path, and the connection's `base`"
        raise WorkFailed(code, f"Cannot {action}: {reason.rstrip('.')}. {fix}.") from None


def _parts(path: str) -> list[str]:
    if path.startswith("/") or "://" in path:
        raise _outside(path, "is absolute")
    if "\\" in path:
        raise _outside(path, "has a backslash")
    if re.search(r"[\x00-\x1f\x7f]", path):
        raise _outside(path, "has a control character")
    if ".." in path.split("/"):
        raise _outside(path, "has `..`")
    return [part for part in path.split("/") if part not in ("", ".")]


def _outside(path: str, how: str) -> WorkFailed:
    message = f"No path may leave the store's `base`, and {path!r} {how}. Write a path within it, such as feeds/daily."
    return WorkFailed("bad-path", message)


def _unfinished_name() -> str:
    return _UNFINISHED + secrets.token_hex(8)


def _renamed(part: Any, names: Mapping[str, str]) -> Any:
    if isinstance(part, dict):
        return {names.get(key, key): _renamed(value, names) for key, value in part.items()}
    if isinstance(part, list):
        return [_renamed(item, names) for item in part]
    return names.get(part, part) if isinstance(part, str) else part


@contextmanager
def open_store(type: str, settings: Mapping[str, Any], root: Path) -> Iterator[Store]:
    """Open a file store with a Connection's settings. Relative paths on this machine start from `root`."""
    if type not in STORE_TYPES:
        message = f"A connection of type {type} is not a file store. Use one of type {', '.join(STORE_TYPES)}."
        raise WorkFailed("connection", message, "conditions")
    module = module_of_extra(f"{__package__}.{type}", type, "store")
    known = read_settings(settings, tuple(settings), root)
    with ExitStack() as stack:
        with explained(f"connect to the {type} store", known, getattr(module, "ERRORS", ())):
            driver = stack.enter_context(module.connect(known, root))
        yield Store(driver, known)
