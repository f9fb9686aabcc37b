"""Where a hosted forge is, from the settings alone, and the token for it, from the environment."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from reconciler.model.diagnostics import CannotRun

_WEB_ROOT = re.compile(r"https?://([\w.-]+|\[[0-9a-f:]+\])(:\d{1,5})?(/[\w.~/-]*)?", re.ASCII | re.IGNORECASE)
_SEGMENT = re.compile(r"(?!\.+$)[\w.-]+", re.ASCII)
GITHUB, GITLAB = "https://github.com", "https://gitlab.com"
_EDIT_PAGES = {
    "github": (GITHUB, "edit"),
    "gitlab": (GITLAB, "-/edit"),
    "gitea": (None, "_edit"),
    "forgejo": (None, "_edit"),
}


class ForgeAddress(NamedTuple):
    url: str  # the web root, with no slash at its end
    repo: str


def read_address(settings: Mapping[str, Any], default_url: str | None, *, nested: bool = False) -> ForgeAddress:
    """Check the `forge` settings. `nested` allows subgroups. A bad value is not echoed, as it may hold a password."""
    url = str(settings.get("url") or default_url or "")
    if not _WEB_ROOT.fullmatch(url):
        raise CannotRun(
            "`forge.url` in reconcile.yaml is not the address of a forge's home page",
            "write it like https://git.example.com, with no user name, password or query",
        )
    repo = str(settings.get("repo") or "").strip("/").removesuffix(".git")
    segments = repo.split("/")
    if not all(map(_SEGMENT.fullmatch, segments)) or len(segments) < 2 or (len(segments) > 2 and not nested):
        raise CannotRun("`forge.repo` in reconcile.yaml does not name a repository", "write it like acme/warehouse")
    return ForgeAddress(url.rstrip("/"), repo)


def edit_url(settings: Mapping[str, Any], branch: str, path: str) -> str | None:
    """Return the forge's page for editing a file, if it is known to have one."""
    if settings["type"] not in _EDIT_PAGES:
        return None
    default_url, page = _EDIT_PAGES[settings["type"]]
    url, repo = read_address(settings, default_url, nested=True)
    return f"{url}/{repo}/{page}/{quote(branch)}/{quote(path)}"


def read_token(variables: Sequence[str]) -> str:
    """Return the first of these variables that is set. With none, requests are anonymous."""
    for variable in variables:
        if token := os.environ.get(variable, "").strip():
            if not re.fullmatch(r"[!-~]+", token):
                raise CannotRun(f"{variable} holds characters that no token has", "set it to the token alone")
            return token
    return ""
