"""Lists the folders of a file store."""

from pathlib import Path

from reconciler.environments import Environment
from reconciler.model.errors import CannotRun, Refused
from reconciler.model.keys import connection_key
from reconciler.model.objects import Object
from reconciler.model.operations import WorkFailed
from reconciler.model.repo_state import RepoState
from reconciler.model.stores import FolderEntry
from reconciler.sessions.addresses import Address
from reconciler.storage import open_store


def find_connection(snapshot: RepoState, name: str, environment: Environment) -> Object:
    """Find a Connection. For prod, pass the live state: secrets go only where an approved definition sends them."""
    found = snapshot.object(connection_key(name.removeprefix("connection:")))
    if found is None and not environment.is_production:
        fix = "check the name, and that `reconcile check` can read its file"
        raise CannotRun(f"the working tree has no Connection {name}", fix)
    if found is None:
        raise CannotRun(f"no Connection {name} is live", "check the name; publish it first, or pass --env dev")
    if found.problems:
        fault = found.problems[0]
        raise CannotRun(f"{fault.file}:{fault.line}: {fault.message}", fault.fix)
    if environment.connection_settings(found) is None:
        raise CannotRun(f"Connection {found.name} has no `{environment.name}` settings", "add them")
    return found


def list_folder(connection: Object, environment: Environment, root: Path, path: str) -> tuple[str, list[FolderEntry]]:
    """Return a folder's location and its entries."""
    try:
        with open_store(*Address.of(connection, environment)[:2], root) as store:
            entries = store.list(path)
            return store.location(path), entries
    except WorkFailed as failure:
        raise (Refused if failure.code in ("bad-path", "missing-file") else CannotRun)(failure.message) from None
