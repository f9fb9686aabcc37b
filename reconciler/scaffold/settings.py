"""The text of a new reconcile.yaml, from the options given and what git knows."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from reconciler.definitions import read_file
from reconciler.forges.address import read_address
from reconciler.model.diagnostics import CannotRun
from reconciler.model.objects import CONFIG_FILE
from reconciler.scaffold.filling import fill, scalar
from reconciler.scaffold.workflows import Remote, forge_at

PUBLIC_HOMES = {"github": "https://github.com", "gitlab": "https://gitlab.com"}
_NO_REPLY = re.compile(r"(?:\d+[+-])?([\w.-]+)@(?:users\.)?noreply\.[\w.-]+")


class InitOptions(NamedTuple):
    forge: str | None = None
    url: str | None = None
    repo: str | None = None
    admins: tuple[str, ...] = ()


def config_text(options: InitOptions, remote: Remote | None, email: str | None, note: Callable[[str], None]) -> str:
    forge = _forge(options, remote, note)
    admins = list(dict.fromkeys(map(str.lower, options.admins))) or [_only_admin(forge, email, note)]
    if forge["type"] != "local" and any("@" in admin for admin in admins):
        raise CannotRun(f"--admin takes logins on {forge['type']}", "write ana, not @ana or ana@example.com")
    if len(admins) == 1:
        note("With one admin, releases need no review. Set `approval: admins` when a second one joins.")
    return fill(
        CONFIG_FILE,
        admins=f"[{', '.join(map(scalar, admins))}]",
        approval="none" if len(admins) == 1 else "admins",
        forge=f"{{{', '.join(f'{key}: {scalar(value)}' for key, value in forge.items())}}}",
    )


def read_config(content: bytes, fix: str) -> dict[str, Any]:
    parsed = read_file(CONFIG_FILE, lambda _: content)
    if problems := [*parsed.problems, *(problem for obj in parsed.objects for problem in obj.problems)]:
        raise CannotRun("; ".join(f"{CONFIG_FILE}:{each.line}: {each.message}" for each in problems), fix)
    return parsed.objects[0].spec


def _forge(options: InitOptions, remote: Remote | None, note: Callable[[str], None]) -> dict[str, str]:
    url = options.url or (remote.url if remote else None)
    type = options.forge or forge_at(url or "") or "local"
    if type == "local":
        if options.url or options.repo:
            raise CannotRun("--url and --repo are for a hosted forge", "add --forge github, gitlab or gitea")
        if remote and not options.forge:
            note(f"{remote.url} does not say by its name which forge it is, so `forge` is set to local.")
        return {"type": type}
    if not options.url and forge_at(url or "") not in (type, None):
        url, remote = None, None  # the remote is on some other forge
    url = url or PUBLIC_HOMES.get(type)
    repo = options.repo or (remote.repo if remote else None)
    if not url or not repo:
        missing = " and ".join(flag for flag, value in (("--url URL", url), ("--repo OWNER/NAME", repo)) if not value)
        raise CannotRun(f"no git remote says where the repository is on {type}", f"add {missing}")
    if not options.repo:  # a forge under a path, as at https://example.com/git
        repo = repo.removeprefix(url.partition("://")[2].partition("/")[2].strip("/") + "/")
    try:
        address = read_address({"url": url, "repo": repo}, None, nested=type == "gitlab")
    except CannotRun as error:
        raise CannotRun(re.sub(r"`forge\.(\w+)` in \S+", r"--\1", error.message), error.fix) from None
    return {
        "type": type,
        **({} if address.url == PUBLIC_HOMES.get(type) else {"url": address.url}),
        "repo": address.repo,
    }


def _only_admin(forge: dict[str, str], email: str | None, note: Callable[[str], None]) -> str:
    if forge["type"] == "local":
        if not email:
            raise CannotRun(
                "git does not know who you are", "set `git config --global user.email`, or add --admin EMAIL"
            )
        return email.lower()
    if found := _NO_REPLY.fullmatch(email or ""):
        return found[1].lower()
    owner = forge["repo"].partition("/")[0].lower()
    note(f"The admin is {owner}, who owns the repository. If that is an organization, put logins under `admins`.")
    return owner
