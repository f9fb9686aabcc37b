"""Git URLs: where a repo's forge is, and where CI installs the reconciler from."""

import json
import re
from importlib.metadata import PackageNotFoundError, distribution
from typing import NamedTuple

from reconciler.model.errors import CannotRun

_URL = re.compile(r"(?:git\+)?(?P<scheme>https?|ssh|git)://(?:[^/]*@)?(?P<host>[^/:]+)(?P<port>:\d+)?/(?P<path>.+)")
_SCP_LIKE = re.compile(r"(?P<host>[\w.-]+@[\w.-]+|[\w-]+\.[\w.-]+):/?(?P<path>[^/].*)")
# No password fits, and nothing that a shell or a workflow would expand.
_SOURCE = re.compile(r"(https?://|ssh://([\w.-]+@)?)[\w.-]+(:\d+)?/[\w.~%+/-]+(@[\w.+/-]+)?", re.ASCII)
_FORGE_BY_HOST = {
    "github": "github",
    ".ghe.com": "github",
    "gitlab": "gitlab",
    "gitea": "gitea",
    "forgejo": "gitea",
    "codeberg.org": "gitea",
}


class Remote(NamedTuple):
    url: str  # the forge's home page, with no credentials
    repo: str


def read_remote(address: str) -> Remote | None:
    """Parse a git remote's address. None means that it is on this machine."""
    found = _URL.fullmatch(_as_url(address))
    if not found:
        return None
    # The port of an SSH server says nothing about the web server's.
    is_web = found["scheme"].startswith("http")
    url = f"{found['scheme']}://{found['host']}{found['port'] or ''}" if is_web else f"https://{found['host']}"
    return Remote(url.lower(), found["path"].strip("/").removesuffix(".git"))


def forge_at(url: str) -> str | None:
    host = url.lower().partition("://")[2].partition("/")[0]
    return next((forge for sign, forge in _FORGE_BY_HOST.items() if sign in host), None)


def read_source(text: str) -> str:
    source = _as_url(text).removeprefix("git+")
    if not _SOURCE.fullmatch(source):
        raise CannotRun(
            "--source is not a git URL that CI can install from",  # not echoed: it may hold a password
            "write it like https://git.example.com/tools/reconcile.git@COMMIT, with no credentials",
        )
    return source


def is_pinned(source: str) -> bool:
    return "@" in source.split("/", 3)[3]


def installed_source() -> str | None:
    """Return the URL and commit that this copy was installed from, if CI could reach them too."""
    try:
        record = json.loads(distribution("reconcile").read_text("direct_url.json") or "{}")
    except PackageNotFoundError:
        return None
    source = f"{record.get('url')}@{record.get('vcs_info', {}).get('commit_id')}"
    return source if "vcs_info" in record and _SOURCE.fullmatch(source) else None


def _as_url(address: str) -> str:
    found = _SCP_LIKE.fullmatch(address)
    return f"ssh://{found['host']}/{found['path']}" if found else address
