"""A fake GitLab, written from its API documentation. Community stands for an older server too."""

import re

from tests.support.fake_forge import FakeForge, Rejected, route
from tests.support.forge_site import USERS, WRITERS
from tests.support.servers_http import Reply

P = "/projects/{project}"
M = P + "/merge_requests/{iid}"


def _user(login):
    return {"id": (*USERS, "reader").index(login) + 1, "username": login.title(), "name": f"{login.title()} Example"}


class FakeGitLab(FakeForge):
    type = "gitlab"
    api_root = "/api/v4"
    head_ref = "refs/merge-requests/{}/head"
    time_format = "%Y-%m-%dT%H:%M:%S.000Z"
    public_emails = ("ana", "bot")
    developers_can_merge = False  # into protected branches

    def __init__(self, directory, enterprise=True):
        super().__init__(directory)
        self.name = "gitlab" if enterprise else "gitlab-community"
        self.enterprise = enterprise
        self.merge_method = "merge"  # the project's; "rebase" is a fast-forward after an automatic rebase
        self.quick_actions = []  # those that a note or description has run
        self.untimed_reads = 0  # for so many, a merged one has no time yet
        self._unchecked = set()

    def dismiss(self, number, user):
        """As when a push resets approvals."""
        pull = self.pulls[number]
        pull.reviews = [approval for approval in pull.reviews if approval["user"] != _user(user)]

    def comment(self, number, user, text, system=False):
        note = {"id": next(self.ids), "author": _user(user), "body": text, "created_at": self.now(), "system": system}
        self.pulls[number].comments.append(note)
        return note

    def pushed(self, pull, forced):
        pull.versions.insert(0, {"id": next(self.ids), "head_commit_sha": pull.head, "created_at": self.now()})
        self._unchecked.add(pull.number)

    def retargeted(self, pull, old):
        self.comment(pull.number, pull.author, f"changed target branch from `{old}` to `{pull.base}`", system=True)
        self.pushed(pull, forced=False)

    def serve(self, template, handler, request, user, named):
        if named.pop("project", "acme/warehouse") != "acme/warehouse":
            raise Rejected(404, "404 Project Not Found")
        for text in ((request.body or {}).get(key, "") for key in ("body", "description")):
            self.quick_actions += re.findall(r"^/\w+", text.replace("\r", ""), re.MULTILINE)
        return handler(self, request, user, *named.values())

    def _own_commits(self, pull):
        return [id for id, *_ in self.commits(pull.onto, pull.head)]

    def _state(self, pull):
        return "merged" if pull.merged_at else "closed" if pull.closed else "opened"

    def _shown(self, pull):
        return {
            "id": 5000 + pull.number,
            "iid": pull.number,
            "title": pull.title,
            "description": pull.body or None,
            "state": self._state(pull),
            "author": _user(pull.author),
            "reviewers": [_user(login) for login in pull.requested],
            "web_url": f"{self.http.url}/acme/warehouse/-/merge_requests/{pull.number}",
            "source_branch": pull.branch,
            "target_branch": pull.base,
            "source_project_id": 7,
            "target_project_id": 7,
            "sha": pull.head,
            "merged_at": pull.merged_at,
            "merge_commit_sha": pull.merge_commit if pull.method == "merge" else None,
            "squash_commit_sha": pull.merge_commit if pull.method == "squash" else None,
            "detailed_merge_status": "checking" if pull.number in self._unchecked else "mergeable",
        }

    @route("GET", "/user")
    def get_user(self, request, user):
        return Reply(200, _user(user)) if user else Reply(401, {"message": "401 Unauthorized"})

    @route("GET", "/users")
    def list_users(self, request, user):
        if "username" in request.query:
            return Reply(200, [_user(each) for each in USERS if each == request.query["username"].lower()])
        return Reply(200, [_user(each) for each in self.public_emails if self.email(each) == request.query["search"]])

    @route("GET", P + "/users")
    def list_members(self, request, user):
        wanted = request.query["search"].lower()
        return self.page(request, [each for each in map(_user, USERS) if wanted in each["name"].lower()], 20)

    @route("GET", P + "/repository/branches/{branch}")
    def get_branch(self, request, user, branch):
        if not self.tip(branch):
            return Reply(404, {"message": "404 Branch Not Found"})
        rule = self.rule_for(branch)
        shown = {"name": branch, "protected": bool(rule), "can_push": not rule or user in rule["pushers"]}
        return Reply(200, shown | {"developers_can_push": False, "developers_can_merge": self.developers_can_merge})

    @route("GET", P)
    def get_project(self, request, user):
        needs_pipeline = any(rule["checks"] for rule in self.rules.values())
        return Reply(
            200, {"default_branch": self.default_branch, "only_allow_merge_if_pipeline_succeeds": needs_pipeline}
        )

    @route("GET", P + "/repository/commits/{sha}")
    def get_commit(self, request, user, commit):
        id, name, address = self.commits(f"{commit}^", commit)[-1]
        return Reply(200, {"id": id, "author_name": name, "author_email": address})

    @route("GET", P + "/repository/commits/{sha}/merge_requests")
    def list_requests_with(self, request, user, commit):
        if (found := self.pulls_with(commit)) is None:
            raise Rejected(404, "404 Commit Not Found")
        found = [pull for pull in found if commit in (pull.merge_commit, *self._own_commits(pull))]
        return self.page(request, [self._shown(pull) for pull in found], 20)

    @route("GET", P + "/merge_requests")
    def list_requests(self, request, user):
        wanted = request.query
        found = [
            self._shown(pull)
            for pull in reversed(self.pulls.values())
            if wanted.get("state", "all") in ("all", self._state(pull))
            and wanted.get("source_branch") in (None, pull.branch)
            and wanted.get("target_branch") in (None, pull.base)
        ]
        return self.page(request, found, 20)

    @route("POST", P + "/merge_requests")
    def create_request(self, request, user):
        branch, base = request.body["source_branch"], request.body["target_branch"]
        if any((pull.branch, pull.base, pull.closed) == (branch, base, False) for pull in self.pulls.values()):
            raise Rejected(409, ["Another open merge request already exists for this source branch"])
        pull = self.open(user, branch, base, request.body["title"], request.body["description"])
        return Reply(201, self._shown(pull) | {"sha": None, "detailed_merge_status": "preparing"})

    @route("GET", M)
    def get_request(self, request, user, number):
        pull = self.find(number)
        shown = self._shown(pull)
        if "include_diverged_commits_count" in request.query:
            shown["diverged_commits_count"] = len(self.commits(pull.head, pull.onto))
        if pull.merged_at and self.untimed_reads:
            self.untimed_reads -= 1
            shown["merged_at"] = None
        self._unchecked.discard(pull.number)
        return Reply(200, shown)

    @route("PUT", M)
    def edit_request(self, request, user, number):
        pull, edits = self.find(number), request.body
        pull.title, pull.body = edits.get("title", pull.title), edits.get("description", pull.body)
        if "reviewer_ids" in edits:
            pull.requested = [USERS[each - 1] for each in edits["reviewer_ids"]][: None if self.enterprise else 1]
        return Reply(200, self._shown(pull))

    @route("GET", M + "/approvals")
    def get_approvals(self, request, user, number):
        approvals = self.find(number).reviews
        if self.enterprise:
            return Reply(200, {"approved": True, "approvals_required": 0, "approved_by": approvals})
        return Reply(200, {"approved": bool(approvals), "approved_by": [{"user": each["user"]} for each in approvals]})

    @route("POST", M + "/approve")
    def approve(self, request, user, number):
        pull = self.find(number)
        again = any(approval["user"] == _user(user) for approval in pull.reviews)
        if again or user not in WRITERS or (self.enterprise and user == pull.author):
            raise Rejected(401, "401 Unauthorized")
        if request.body.get("sha", pull.head) != pull.head:
            raise Rejected(409, "SHA does not match HEAD of source branch")
        pull.reviews.append({"user": _user(user), "approved_at": self.now()})
        self.comment(pull.number, user, "approved this merge request", system=True)
        if self.enterprise and pull.number in self._unchecked:  # the push is taken in after it
            self.dismiss(pull.number, user)
        return Reply(201, {})

    @route("POST", M + "/unapprove")
    def unapprove(self, request, user, number):
        pull = self.find(number)
        if all(approval["user"] != _user(user) for approval in pull.reviews):
            raise Rejected(404, "404 Not found")
        self.dismiss(pull.number, user)
        self.comment(pull.number, user, "unapproved this merge request", system=True)
        return Reply(201, {})

    @route("GET", M + "/versions")
    def list_versions(self, request, user, number):
        return self.page(request, self.find(number).versions, 20)

    @route("GET", M + "/commits")
    def list_commits(self, request, user, number):
        pull = self.find(number)
        found = reversed(self.commits(pull.onto, pull.head))
        return self.page(request, [{"id": id, "author_name": name, "author_email": to} for id, name, to in found], 20)

    @route("PUT", M + "/rebase")
    def rebase(self, request, user, number):
        self.must_write(user)
        self.update_branch(int(number), rebase=True)
        return Reply(202, {"rebase_in_progress": True})

    @route("PUT", M + "/merge")
    def merge_request(self, request, user, number):
        pull = self.find(number)
        if user not in WRITERS:
            raise Rejected(401, "401 Unauthorized")
        if pull.closed or pull.number in self._unchecked:
            raise Rejected(405, "405 Method Not Allowed")
        if request.body.get("sha", pull.head) != pull.head:
            raise Rejected(409, "SHA does not match HEAD of source branch")
        self.merge(pull, "squash" if request.body.get("squash") else self.merge_method)
        return Reply(200, self._shown(pull))

    @route("GET", M + "/notes")
    def list_notes(self, request, user, number):
        notes = self.find(number).comments
        return self.page(request, notes if request.query.get("sort") == "asc" else notes[::-1], 20)

    @route("POST", M + "/notes")
    def create_note(self, request, user, number):
        return Reply(201, self.comment(self.find(number).number, user, request.body["body"]))

    @route("PUT", M + "/notes/{note_id}")
    def edit_note(self, request, user, number, note_id):
        (note,) = (each for each in self.find(number).comments if each["id"] == int(note_id))
        note["body"] = request.body["body"]
        return Reply(200, note)

    @route("POST", P + "/statuses/{sha}")
    def create_status(self, request, user, commit):
        self.must_write(user)
        states = {"success": "success", "failed": "failure"}
        if request.body["state"] not in states or len(request.body["description"]) > 255:
            raise Rejected(400, "400 Bad request")
        self.statuses[commit, request.body["name"]] = (states[request.body["state"]], request.body["description"])
        return Reply(201, request.body)
