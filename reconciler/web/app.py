"""Creates the console's Flask application."""

import secrets
import threading
from pathlib import Path
from typing import Any

from flask import Flask, redirect, render_template, request
from flask.typing import ResponseReturnValue
from jinja2 import StrictUndefined
from werkzeug.exceptions import HTTPException

from reconciler.git.sharded_map import DamagedData
from reconciler.model.errors import CannotRun, Refused
from reconciler.views import plan_words, words
from reconciler.views.exports import loads_words
from reconciler.web import visit, wording
from reconciler.web.guards import FORM_SECRET, Access, public_arguments
from reconciler.web.pages import exports, history, objects, overview, pending, releases, schedules, tracing
from reconciler.web.reader import RepoCache

_FILTERS = (
    *(wording.code, wording.prose, wording.quoted, wording.web_address, wording.duration, wording.file_size),
    *(plan_words.reason_words, plan_words.approval_words, plan_words.notes),
    *(words.counted, words.clipped, words.listed, loads_words),
)
_HTTP_PROBLEMS = {
    404: CannotRun("the console has no page at this address"),
    500: CannotRun("this is a fault in reconcile", "report it, with what the console printed where it was started"),
}


def create_app(root: Path, access: Access, *, warm: bool = False) -> Flask:
    app, reader = Flask(__package__), RepoCache(root)
    app.extensions[visit.EXTENSION] = visit.Console(access, reader, threading.Lock())
    # The session carries nothing but the notice that follows an action.
    app.config.update(
        SECRET_KEY=secrets.token_bytes(), SESSION_COOKIE_NAME="reconcile-notice", SESSION_COOKIE_SAMESITE="Lax"
    )
    app.before_request(access.refusal)
    app.after_request(access.secured)
    app.teardown_request(visit.release_cache)
    for pages in (pending, releases, history, objects, tracing, schedules, exports, overview):
        app.register_blueprint(pages.blueprint)
    app.add_url_rule("/stamp", view_func=_stamp)
    for failure in (CannotRun, OSError, HTTPException):
        app.register_error_handler(failure, _problem)
    _set_up_templates(app, access)
    if warm:
        reader.warm()
        for name in app.jinja_env.list_templates():
            app.jinja_env.get_template(name)
    return app


def _set_up_templates(app: Flask, access: Access) -> None:
    app.jinja_options = {
        "autoescape": True,
        "finalize": wording.visible,
        "undefined": StrictUndefined,
        "trim_blocks": True,
        "lstrip_blocks": True,
    }
    for helper in _FILTERS:
        app.add_template_filter(helper)
    app.add_template_filter("{:,}".format, "number")
    app.add_template_filter(lambda at: wording.local_time(at, visit.cached_repo().branches.zone), "local")
    app.jinja_env.globals.update(
        here=visit.here,
        arguments=public_arguments,
        may_act=access.may_act,
        why_no_pulls=visit.why_no_pulls,
        form_secret=(FORM_SECRET, access.form_secret),
        frame=_frame,
        totals=plan_words.totals,
    )


def _frame() -> dict[str, Any] | None:
    """Return the data of the layout around every page. It is None if the repo cannot be read, so that errors show."""
    try:
        stamp, branches, books = visit.cached_repo()
        pending = branches.waiting
        failing = len(books.due) + len(books.unapproved) if books else 0
    except (CannotRun, OSError):
        return None
    reader = visit.console().reader
    return {
        "stamp": stamp,
        "branches": branches,
        "repo": reader.root.name,
        "pending": pending,
        "failing": failing,
        "fetch_problem": reader.fetch_problem,
    }


def _stamp() -> dict[str, str]:
    """Return the state of the repo, which an open page asks for now and then to learn that it is out of date."""
    return {"stamp": visit.cached_repo().stamp}


def _problem(error: Exception) -> ResponseReturnValue:
    reader = visit.console().reader
    if isinstance(error, DamagedData) and reader.trusts_index:  # if it was the ledger that is damaged, this fails again
        visit.release_cache()
        reader.distrust_index()
        return redirect(visit.here(page=request.args.get("page")), 307)
    if isinstance(error, HTTPException):
        said = _HTTP_PROBLEMS.get(error.code or 500) or CannotRun(error.description or error.name)
        return render_template("problem.html", error=said, status=error.code), error.code or 500
    if not isinstance(error, CannotRun):
        error = CannotRun(str(error), "check the path, its permissions and the free disk space")
    status = 404 if isinstance(error, visit.NotFound) else 409 if isinstance(error, Refused) else 400
    return render_template("problem.html", error=error, status=status), status
