"""Runs the demo's commands: it shows each one, runs it, and stops if one does not end as expected."""

import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from difflib import ndiff
from pathlib import Path
from textwrap import fill

import click

from reconciler.engines.base.sql_engine import SqlEngine
from reconciler.engines.base.table_schema import names_of
from reconciler.engines.registry import open_engine
from reconciler.git.porcelain import Porcelain
from reconciler.model.errors import Refused
from reconciler.sql.dialects import EMBEDDED_DIALECT
from reconciler.views.terminal import aligned

Reconcile = Callable[[Sequence[str]], int]
"""Runs the command line on these arguments, and gives its exit status."""

_HARMLESS = {
    *("PATH", "HOME", "TMPDIR", "LANG", "LC_ALL", "TZ", "LD_LIBRARY_PATH", "PYTHONPATH", "GIT_EXEC_PATH"),
    *("TERM", "COLORTERM", "COLUMNS", "NO_COLOR", "SYSTEMROOT", "USERPROFILE", "PATHEXT", "TEMP", "TMP"),
}
_NO_GIT_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "XDG_CONFIG_HOME": os.devnull}


@contextmanager
def plain_environment() -> Iterator[None]:
    """Hides the machine's git identity, signing, hooks and ignore list, and any CI job."""
    original = dict(os.environ)
    os.environ.clear()
    os.environ.update({name: value for name, value in original.items() if name in _HARMLESS} | _NO_GIT_SETTINGS)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(original)


class DemoShell:
    def __init__(self, folder: Path, reconcile: Reconcile) -> None:
        self.folder = folder
        self._reconcile = reconcile
        self._git = Porcelain(folder)
        self._steps = 0

    def narrate(self, text: str) -> None:
        self._steps += 1
        click.secho("\n" + fill(f"{self._steps}. {text}", 100, subsequent_indent="   "), bold=True)

    def git(self, *arguments: str) -> str:
        _show("git", *arguments)
        return self._git.run(*arguments)

    def become(self, person: str) -> None:
        self._git.run("config", "user.name", person)
        self._git.run("config", "commit.gpgsign", "false")  # the demo's people have no keys
        self.git("config", "user.email", f"{person}@example.com")

    def commit(self, message: str) -> None:
        self.git("add", "--all")
        self.git("commit", "--quiet", "-m", message)

    def reconcile(self, *arguments: str, expect: int = 0) -> None:
        _show("reconcile", *arguments)
        status = self._reconcile(["-C", str(self.folder), *arguments])
        if status != expect:
            raise Refused(
                f"the demo stopped: `reconcile {shlex.join(arguments)}` exited with {status}, not {expect}",
                f"see its output above; the repo is in {self.folder}",
            )

    def write(self, path: str, text: str) -> None:
        file = self.folder / path
        before = file.read_text(encoding="utf-8") if file.exists() else ""
        file.write_text(text, encoding="utf-8")
        click.secho(f"{'edit' if before else 'new file'} {path}", fg="cyan")
        for line in ndiff(before.splitlines(), text.splitlines()):
            if line[0] in "+-":
                click.secho(f"  {line}", fg="green" if line[0] == "+" else "red")

    def replace(self, path: str, old: str, new: str) -> None:
        self.write(path, (self.folder / path).read_text(encoding="utf-8").replace(old, new))

    def query(self, database: str, sql: str) -> None:
        click.secho(f"{database}> {sql}", fg="cyan")
        with open_engine(EMBEDDED_DIALECT, {"path": database}, self.folder, click.echo) as engine:
            assert isinstance(engine, SqlEngine)
            headings, rows = names_of(engine.database.describe(sql)), engine.database.select(sql)
        click.echo("\n".join(aligned((tuple(map(str, row)) for row in rows), headings)))


def _show(*command: str) -> None:
    click.secho(f"$ {shlex.join(command)}", fg="cyan")
