"""The repository that a command works in, and its latest ledger."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from reconciler.definitions import ParsedFile, with_defaults
from reconciler.git.commands import GitFailed
from reconciler.git.refs import SharedRefs
from reconciler.git.repository import Git
from reconciler.git.trees import CommitTree, WorkingTree
from reconciler.index.sources import parse_or_last_readable
from reconciler.ledger import ledger as ledger_branch
from reconciler.ledger.ledger import Ledger
from reconciler.model.diagnostics import CannotRun
from reconciler.model.objects import CONFIG_FILE


class Workspace:
    def __init__(self, start: Path, tell: Callable[[str], None] = lambda _: None) -> None:
        start = start.resolve()
        top = repository_top(start)
        if top is None:
            raise CannotRun(f"{start} is not in a git repository", "go to your repo, or run `reconcile init` here")
        folders = (folder for folder in (start, *start.parents) if folder.is_relative_to(top))
        root = next((folder for folder in folders if (folder / CONFIG_FILE).exists()), None)
        if root is None:
            raise CannotRun(
                f"there is no {CONFIG_FILE} in {start} or above it",
                "run `reconcile init`, check out a branch that has one, or name its folder with `-C DIR`",
            )
        self.root = root
        self.prefix = "" if root == top else f"{root.relative_to(top).as_posix()}/"
        self.git = Git(top)
        self.refs = SharedRefs(self.git)
        self.tell = tell  # progress, for standard error
        self.trusts_index = True  # until it proves damaged

    def tree(self, commit: str | None) -> CommitTree:
        return CommitTree(self.git, self.prefix, commit)

    def working_tree(self) -> WorkingTree:
        return WorkingTree(self.git, self.prefix)

    @cached_property
    def _config_file(self) -> ParsedFile:
        tree = self.working_tree()
        return parse_or_last_readable(CONFIG_FILE, tree, tree.head)

    @cached_property
    def config(self) -> dict[str, Any]:
        """The checked-out settings. They name the branches, and never decide about an approval."""
        objects = self._config_file.objects
        return objects[0].spec if objects else with_defaults("Config", {})

    def explained(self, error: CannotRun) -> CannotRun:
        """Add to an error that followed from `config` that reconcile.yaml could not be read, if that is so."""
        if not (problems := self._config_file.problems):
            return error
        fault = problems[0]
        return CannotRun(
            f"{CONFIG_FILE}:{fault.line} cannot be read: {fault.message}; without its settings, {error.message}",
            fault.fix,
        )

    @property
    def dev(self) -> str:
        return str(self.config["branches"]["dev"])

    @property
    def prod(self) -> str:
        return str(self.config["branches"]["prod"])

    @property
    def has_one_branch(self) -> bool:
        """Whether work is submitted straight to prod, so that each pull request is a release."""
        return self.dev == self.prod

    def refuse_one_branch(self, command: str) -> None:
        if self.has_one_branch:
            message = f"`{command}` is for a repo with a dev branch, and this one has only {self.prod}"
            raise CannotRun(message, "release your edits with `reconcile submit -m REMARK`")


def repository_top(folder: Path) -> Path | None:
    output = Git(folder).attempt("rev-parse", "--show-toplevel")
    if output.status and "not a git repository" not in output.stderr:
        raise CannotRun(f"git cannot work in {folder}: {output.stderr}", "run the command in a checkout of your repo")
    return None if output.status else Path(output.stdout.decode(errors="surrogateescape").rstrip("\n")).resolve()


class NoLedger(CannotRun):
    """The repo has had no apply yet."""


def open_ledger(workspace: Workspace, *, fetch: bool) -> Ledger:
    refs = workspace.refs
    commit = refs.current(ledger_branch.REF) if fetch else refs.last_seen(ledger_branch.REF)
    if ledger := Ledger.at(refs, commit or refs.current(ledger_branch.REF), workspace.prefix):
        return ledger
    raise NoLedger(
        f"there is no ledger (the branch {ledger_branch.BRANCH}), so nothing is known to be approved",
        f"the first time, run `reconcile apply --bootstrap COMMIT` with the id from `git rev-parse {workspace.prod}`;"
        " if the branch was deleted, push it again from a clone that has it",
    )


def latest_ledger(workspace: Workspace) -> Ledger:
    try:
        return open_ledger(workspace, fetch=True)
    except GitFailed as error:
        workspace.tell(f"warning: this is the ledger as last fetched: {error.message}")
        return open_ledger(workspace, fetch=False)
