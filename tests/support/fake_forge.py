"""What the fakes of GitHub and GitLab share: a real bare repository, its pushes, a clock, routes and pages."""

import itertools
import re
import subprocess
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatch
from urllib.parse import unquote, urlencode

from tests.support.forge_site import USERS, WRITERS, Site, run_git
from tests.support.servers_http import Loopback, Reply

NOTHING = "0" * 40


class Rejected(Exception):
    def __init__(self, status, message):
        self.reply = Reply(status, {"message": message})


@dataclass
class FakePull:
    number: int
    author: str
    branch: str
    base: str
    title: str
    body: str
    head: str
    onto: str  # the base's tip, until the merge
    merge_commit: str | None = None
    method: str | None = None
    merged_at: str | None = None
    closed: bool = False
    requested: list = field(default_factory=list)
    reviews: list = field(default_factory=list)
    comments: list = field(default_factory=list)
    events: list = field(default_factory=list)
    versions: list = field(default_factory=list)


def route(method, template):
    def mark(handler):
        pattern = re.sub(
            r"\{(\w+)\}", lambda name: f"(?P<{name[1]}>{'.+' if name[1] == 'branch' else '[^/]+'})", template
        )
        handler.route = (method, template, re.compile(pattern))
        return handler

    return mark


class FakeForge(Site):
    read_only_token = "secret-token-of-reader"
    page_size = 100

    def __init__(self, directory):
        super().__init__(directory)
        self.http = Loopback(self._answer)
        self.settings = {"type": self.type, "url": self.http.url, "repo": "acme/warehouse"}
        self.pulls, self.statuses, self.pushes = {}, {}, []
        self.default_branch, self.rules = "prod", {}
        self.indexes_commits = True  # False: the lookup by commit has not caught up with merges
        self.ids = itertools.count(1000)
        self._seconds = itertools.count()
        self._routes = [(*each.route, each) for each in vars(type(self)).values() if hasattr(each, "route")]
        self.bare = directory / "warehouse.git"
        run_git(directory, "init", "-q", "--bare", "--template=", "-b", "prod", self.bare)
        self.git("config", "uploadpack.allowAnySHA1InWant", "true")
        self._push_log = self.bare / "pushes"
        self._push_log.touch()
        hook = self.bare / "hooks" / "post-receive"
        hook.parent.mkdir()
        hook.write_text("#!/bin/sh\ncat >>pushes\n")
        hook.chmod(0o755)

    def clone_url(self, user):
        return self.bare.as_uri()

    def protect(self, pattern, pushers=(), checks=(), files=""):
        """The API shows the rule, and nothing enforces it."""
        self.rules[pattern] = {"id": next(self.ids), "pushers": pushers, "checks": checks}

    def rule_for(self, branch):
        return next((rule for pattern, rule in self.rules.items() if fnmatch(branch, pattern)), None)

    def delete_branch(self, branch):
        self.git("push", "-q", self.bare, f":refs/heads/{branch}")

    def update_branch(self, number, rebase=False):
        self.take_in_pushes()
        pull = self.pulls[number]
        self._work(pull.branch, pull.head, ("rebase", pull.onto) if rebase else ("merge", "--no-edit", pull.onto))

    def retarget(self, number, base):
        self.take_in_pushes()
        pull = self.pulls[number]
        old, pull.base, pull.onto = pull.base, base, self.tip(base)
        self.retargeted(pull, old)

    def comments(self, number):
        return [comment["body"] for comment in self.pulls[number].comments if not comment.get("system")]

    def requested(self, number):
        return self.pulls[number].requested

    def status(self, commit):
        return self.statuses.get((commit, "reconcile/plan"))

    def git(self, *arguments):
        return run_git(self.bare, *arguments)

    def tip(self, branch):
        return self.git("for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}") or None

    def now(self):
        """Every event gets its own second."""
        moment = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(seconds=next(self._seconds))
        return moment.strftime(self.time_format)

    def open(self, author, branch, base, title, body):
        number = len(self.pulls) + 1
        self.pulls[number] = pull = FakePull(number, author, branch, base, title, body, "", self.tip(base))
        self._follow(pull, self.tip(branch))
        return pull

    def find(self, number):
        if int(number) not in self.pulls:
            raise Rejected(404, "Not Found")
        return self.pulls[int(number)]

    def merge(self, pull, method):
        steps = {
            "merge": [("merge", "--no-ff", "-m", f"Merge #{pull.number}", pull.head)],
            "squash": [("merge", "--squash", pull.head), ("commit", "--allow-empty", "-m", pull.title)],
            "rebase": [("rebase", "--force-rebase", pull.onto, pull.head)],
            "fast-forward": [("merge", "--ff-only", pull.head)],
        }
        pull.merge_commit = self._work(pull.base, pull.onto, *steps[method])
        pull.method, pull.closed, pull.merged_at = method, True, self.now()

    def commits(self, base, head):
        """Id, name and address of each, oldest first."""
        lines = self.git("log", "--reverse", "--format=%H\t%an\t%ae", f"{base}..{head}").splitlines()
        return [line.split("\t") for line in lines]

    def pulls_with(self, commit):
        if subprocess.run(["git", "cat-file", "-e", commit], cwd=self.bare, capture_output=True).returncode:
            return None
        return [
            pull
            for pull in self.pulls.values()
            if self.indexes_commits
            and commit in self.git("rev-list", pull.head, pull.merge_commit or pull.head, f"^{pull.onto}")
        ]

    def page(self, request, items, default):
        size, page = min(int(request.query.get("per_page", default)), self.page_size), int(request.query.get("page", 1))
        following = f"{self.http.url}{request.path}?{urlencode({**request.query, 'page': page + 1})}"
        link = {"link": f'<{following}>; rel="next"'} if page * size < len(items) else {}
        return Reply(200, items[(page - 1) * size : page * size], link)

    def must_write(self, user):
        if user not in WRITERS:
            raise Rejected(403, "Forbidden")

    def take_in_pushes(self):
        for line in self._push_log.read_text().splitlines()[len(self.pushes) :]:
            before, after, ref = line.split()
            forced = NOTHING not in (before, after) and bool(self.git("rev-list", "-1", before, f"^{after}"))
            self.pushes.append({"before": before, "after": after, "ref": ref, "forced": forced, "at": self.now()})
            for pull in self.pulls.values():
                if not pull.closed and ref == f"refs/heads/{pull.base}":
                    pull.onto = after
                elif not pull.closed and ref == f"refs/heads/{pull.branch}":
                    pull.closed = after == NOTHING
                    if not pull.closed:
                        self._follow(pull, after, forced)

    def user_of(self, token):
        return {self.token(user): user for user in (*USERS, "reader")}.get(token)

    def _follow(self, pull, head, forced=False):
        pull.head = head
        self.git("update-ref", self.head_ref.format(pull.number), head)
        self.pushed(pull, forced)

    def _work(self, branch, start, *commands):
        """Does with git's porcelain what the forge does, and pushes the result."""
        work = self.directory / f"work-{next(self.ids)}"
        identity = ("-c", "user.name=Forge", "-c", "user.email=forge@example.com")
        self.git("clone", "-q", "--shared", "--no-checkout", "--template=", *identity, self.bare, work)
        run_git(work, "checkout", "-q", "--detach", start)
        try:
            for command in commands:
                run_git(work, *command)
        except AssertionError:
            raise Rejected(405, "It is not mergeable") from None
        run_git(work, "push", "-qf", "origin", f"HEAD:refs/heads/{branch}")
        return run_git(work, "rev-parse", "HEAD")

    def _answer(self, request):
        self.take_in_pushes()
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        user = self.user_of(token)
        if not user and (token or request.method != "GET"):
            return Reply(401, {"message": "Bad credentials"})
        if user == "reader" and request.method != "GET":
            return Reply(403, {"message": "The token cannot write"})
        for method, template, pattern, handler in self._routes:
            if method == request.method and (match := pattern.fullmatch(request.path.removeprefix(self.api_root))):
                named = {name: unquote(value) for name, value in match.groupdict().items()}
                try:
                    return self.serve(template, handler, request, user, named)
                except Rejected as rejection:
                    return rejection.reply
        raise AssertionError(f"the fake has no {request.method} {request.path}")
