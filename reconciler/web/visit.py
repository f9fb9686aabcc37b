"""What a page may ask for while it answers one request."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from flask import current_app, flash, g, request
from werkzeug.datastructures import MultiDict

from reconciler.index.workspace import Workspace
from reconciler.model.errors import CannotRun, Refused
from reconciler.planning.selectors import Filters
from reconciler.releasing.filters import read_filters
from reconciler.web.books import Books
from reconciler.web.guards import Access, public_arguments
from reconciler.web.reader import Moment, Reader

Arguments = MultiDict[str, str]
EXTENSION = "reconcile"


class Console(NamedTuple):
    access: Access
    reader: Reader
    acting: threading.Lock


class Missing(CannotRun):
    """The address names nothing."""


def console() -> Console:
    found: Console = current_app.extensions[EXTENSION]
    return found


def moment() -> Moment:
    """From the first call to the end of the request, no other page is read. So do what is slow first."""
    if "moment" not in g:
        g.held = ExitStack()
        g.moment = g.held.enter_context(console().reader.moment())
        console().reader.keep_up()
    found: Moment = g.moment
    return found


def let_go(_: object = None) -> None:
    g.pop("moment", None)
    g.pop("held", ExitStack()).close()


def books() -> Books:
    if found := moment().books:
        return found
    raise Missing("nothing has been published yet", "start the ledger with `reconcile apply --bootstrap COMMIT`")


@contextmanager
def acting(*, opens_pull: bool) -> Iterator[Workspace]:
    """One action at a time, on the repo as it is now."""
    if opens_pull and (why := why_no_pulls()):
        raise Refused(why, "run `reconcile ui` in a clone of your own")
    let_go()
    with console().acting, console().reader.workspace() as workspace:
        yield workspace


def why_no_pulls() -> str:
    """A pull request opened with a host's token would be one that its true author could approve."""
    access = console().access
    if not access.may_act():
        return "this console is read-only"
    if access.is_shared and moment().branches.forge_settings["type"] != "local":
        return "this console would open pull requests in the host's name, not yours"
    return ""


def notify(text: str, tone: str = "good", link: str = "") -> None:
    """Shown once, on the next page."""
    flash({"text": text, "link": link}, tone)  # type: ignore[arg-type]


def filters_in(arguments: Arguments, *lists: str) -> Filters:
    given: dict[str, Any] = {name: arguments.get(name, "").strip() for name in ("since", "until", "mine", "today")}
    given |= {name: tuple(filter(None, map(str.strip, arguments.getlist(name)))) for name in lists}
    return read_filters(moment().branches.workspace, given)


def here(**changes: Any) -> str:
    """This page with other arguments, and from its first page on. None drops one."""
    arguments: Mapping[str, Any] = public_arguments() | {"page": None} | changes
    query = urlencode({name: value for name, value in arguments.items() if value not in (None, [""])}, doseq=True)
    return f"?{query}" if query else quote(request.path)
