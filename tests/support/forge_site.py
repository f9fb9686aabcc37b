"""One repository on some forge, with the same face on all of them. It starts empty, and its default branch is prod."""

import os
import subprocess
from functools import cached_property
from unittest.mock import patch

from reconciler.forges import open_forge
from reconciler.git.refs import SharedRefs
from reconciler.git.repository import Git

WRITERS = ("bot", "ana", "ben", "carla")
USERS = (*WRITERS, "eve")  # eve is a stranger, who can read and review but not push


def run_git(directory, *arguments):
    # With a copy of the environment, since exec fails with EFAULT if another thread changes the process's own.
    command, environment = ["git", *map(str, arguments)], dict(os.environ)
    done = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"git {arguments}: {done.stderr}"
    return done.stdout.strip()


class Site:
    """Each kind of site has `name`, `settings`, `clone_url(user)`, and what people do on the forge's own pages:

    `delete_branch(branch)`, `update_branch(number, rebase=False)`, `comments(number)` and `status(commit)`.
    A hosted one also has `retarget(number, base)`, `dismiss(number, user)`, `comment(number, user, text)`,
    `protect(pattern, pushers, checks, files)`, `requested(number)`, `read_only_token`, and `http`,
    the Loopback in front of its API.
    """

    def __init__(self, directory):
        self.directory = directory
        self._clones = []

    def login(self, user):
        return user

    def email(self, user):
        return f"{user}@example.com"

    def token(self, user):
        return f"secret-token-of-{user}"

    def protect_as_the_manual_says(self):
        self.protect("dev", checks=["reconcile / check (pull_request)" if self.name == "gitea" else "check"])
        self.protect("prod", checks=["reconcile/plan"], files=".gitea/**;.forgejo/**;.github/**")
        self.protect("reconcile/*", pushers=["bot"])

    def down(self):
        """A block in which the API fails. On a hosted forge git goes on working."""
        return self.http.down()

    def clone(self, user):
        """A fresh one, each time."""
        clone = Clone(self, user, self.directory / f"{user}-{len(self._clones)}")
        self._clones.append(clone)
        return clone

    def close(self):
        for clone in self._clones:
            clone.refs.git.close()


class Clone:
    def __init__(self, site, user, path):
        self.site, self.user, self.path = site, user, path
        identity = ("-c", f"user.name={user.title()} Example", "-c", f"user.email={site.email(user)}")
        run_git(site.directory, "clone", "-q", "--template=", *identity, site.clone_url(user), path)
        self.refs = SharedRefs(Git(path))

    @cached_property
    def forge(self):
        return self.forge_with(self.site.token(self.user))

    def forge_with(self, token):
        with patch.dict(os.environ, RECONCILE_TOKEN=token):
            return open_forge(self.site.settings, self.refs)

    def git(self, *arguments):
        return run_git(self.path, *arguments)

    def commit(self, files, message="Edit"):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)
        self.git("add", "--all")
        self.git("commit", "-qm", message)
        return self.git("rev-parse", "HEAD")

    def start(self, branch, base="prod"):
        """Switches to a branch at the forge's tip of `base`."""
        self.git("fetch", "-q")
        self.git("switch", "-q", "--no-track", "-C", branch, f"origin/{base}")

    def push(self, *branches):
        """Force-pushes HEAD, by default to the branch of the same name."""
        self.git("push", "-qf", "origin", *([f"HEAD:refs/heads/{branch}" for branch in branches] or ["HEAD"]))
