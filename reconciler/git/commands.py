"""What all ways of running git share: a fixed environment, and how a failure is reported."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from reconciler.model.diagnostics import CannotRun

# Messages are matched in English, a prompt would hang CI, and replace refs could show approval another history.
_ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
}
# Otherwise git waits for ever on a remote that has fallen silent.
_PATIENCE = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "300"}
TRY_AGAIN = "check the free disk space and the repository's permissions, then run the command again"
_URL_CREDENTIALS = re.compile(r"(?<=://)\S+@")  # to the last @: a password may hold one, or a /


class GitOutput(NamedTuple):
    status: int
    stdout: bytes
    stderr: str  # without the credentials of any URL

    @classmethod
    def of(cls, status: int, stdout: bytes, stderr: bytes) -> "GitOutput":
        return cls(status, stdout, _URL_CREDENTIALS.sub("", to_text(stderr)).strip())


class GitFailed(CannotRun):
    pass


def to_text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def git_environment(more: Mapping[str, str] | None) -> dict[str, str]:
    os.environ.pop("GIT_DIR", None)  # git sets it for a hook, and then takes any folder for the top of the tree
    return {**_PATIENCE, **os.environ, **_ENVIRONMENT, **(more or {})}


def git_is_missing() -> CannotRun:
    return CannotRun("git is not installed", "install git 2.38 or later, and put it on PATH")


class GitCommands(ABC):
    def __init__(self, directory: Path) -> None:
        self.directory = directory

    @abstractmethod
    def attempt(self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> GitOutput: ...

    def run(self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> str:
        output = self.attempt(*arguments, stdin=stdin, env=env)
        if output.status:
            raise GitFailed(f"git {arguments[0]} failed: {output.stderr}", TRY_AGAIN)
        return to_text(output.stdout).removesuffix("\n")
