"""Each tool in a virtual environment of its own."""

import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import run, say

PROJECT = Path(__file__).resolve().parent.parent
TOOLS = PROJECT / ".tools"
PEERS = {
    "dbt": ("dbt-core==1.11.16", "dbt-duckdb==1.12.0"),
    "dbt-rust": ("dbt-core==2.0.0a4",),
    "sqlmesh": ("sqlmesh==0.236.4",),
}


class Tool(NamedTuple):
    bin: Path
    version: str


def peer(name: str, *requirements: str) -> Tool:
    """Only wheels: the source packages of newer dbt releases download a binary from outside PyPI as they build."""
    folder = TOOLS / name
    wanted, installed = "\n".join(requirements), folder / "installed"
    if not installed.exists() or installed.read_text() != wanted:
        shutil.rmtree(folder, ignore_errors=True)
        _install(folder, "--only-binary", ":all:", *requirements)
        installed.write_text(wanted)
    return _tool(folder, requirements[0].partition("==")[0])


def this_project() -> Tool:
    """Installed as a user would have it, and so proof against edits to the source during a run."""
    return installed("reconcile", str(PROJECT))


def installed(name: str, source: str) -> Tool:
    """A reconcile from any source that pip takes, such as an earlier checkout."""
    _install(TOOLS / name, source)
    return _tool(TOOLS / name, "reconcile")


def _install(folder: Path, *arguments: str) -> None:
    say(f"Installing into {folder}")
    run([sys.executable, "-m", "venv", folder], PROJECT)
    run([folder / "bin/python", "-m", "pip", "install", "--quiet", *arguments], PROJECT)


def _tool(folder: Path, package: str) -> Tool:
    asking = f"from importlib.metadata import version; print(version({package!r}))"
    return Tool(folder / "bin", run([folder / "bin/python", "-c", asking], folder).decode().strip())
