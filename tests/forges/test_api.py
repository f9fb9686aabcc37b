import time
from contextlib import ExitStack

import httpx
import pytest

from reconciler.forges.api import ATTEMPTS, Api, OutcomeUnknown
from reconciler.forges.protocol import Forbidden
from reconciler.model.diagnostics import CannotRun
from tests.support.servers import free_port
from tests.support.servers_http import Loopback, Reply

TOKEN = "very-secret"
FINE = Reply(200, [1])


@pytest.fixture
def serve(monkeypatch):
    """A server that gives these replies in turn, and the last for ever, with a client for it."""
    monkeypatch.setenv("RECONCILE_TOKEN", TOKEN)
    with ExitStack() as stack:

        def start(*replies):
            queue = list(replies)
            server = stack.enter_context(Loopback(lambda _: queue.pop(0) if queue[1:] else queue[0]))
            return server, Api("Forge", server.url, (), {})

        yield start


def test_a_read_is_retried_a_bounded_number_of_times(serve, waits):
    assert serve(Reply(502), Reply(500), FINE)[1].get("/x", list[int]) == [1]
    server, api = serve(Reply(503))
    with pytest.raises(CannotRun, match="did not answer GET /x: status 503"):
        api.get("/x", list[int])
    assert len(server.requests) == ATTEMPTS


def test_a_write_is_repeated_only_when_it_surely_did_nothing(serve, waits):
    server, api = serve(Reply(429, headers={"retry-after": 1}), Reply(502), FINE)
    with pytest.raises(OutcomeUnknown):
        api.write("POST", "/x", {})
    assert len(server.requests) == 2
    with pytest.raises(CannotRun) as failure:
        Api("Forge", f"http://127.0.0.1:{free_port()}", (), {}).write("POST", "/x", {})
    assert not isinstance(failure.value, OutcomeUnknown)


def test_a_silent_server_times_out(monkeypatch, waits):
    monkeypatch.setattr("reconciler.forges.api._TIMEOUT", httpx.Timeout(5, read=0.01))
    with Loopback(lambda _: FINE) as server, server._lock, pytest.raises(CannotRun, match="timed out"):
        Api("Forge", server.url, (), {}).get("/x", list[int])


@pytest.mark.parametrize(
    ("limit", "wait"),
    [
        (Reply(429, headers={"retry-after": 7}), 7),
        (Reply(403, headers={"retry-after": 7}), 7),
        (Reply(403, headers={"x-ratelimit-remaining": 0, "x-ratelimit-reset": 1030}), 31),
        (Reply(403, {"message": "You have exceeded a secondary rate limit"}), 60),
    ],
)
def test_a_rate_limit_is_waited_out(serve, waits, monkeypatch, limit, wait):
    monkeypatch.setattr("reconciler.forges.api.time", lambda: 1000)
    assert serve(limit, FINE)[1].get("/x", list[int]) == [1]
    assert waits == [wait]


def test_a_long_rate_limit_is_reported_and_is_not_a_lack_of_permission(serve, waits):
    limit = Reply(403, headers={"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 3000})
    with pytest.raises(CannotRun, match="rate limit lifts in") as failure:
        serve(limit)[1].get("/x", list[int])
    assert not waits
    assert not isinstance(failure.value, Forbidden)


def test_no_link_redirect_or_plain_proxy_leads_to_another_host(serve, monkeypatch):
    other, _ = serve(FINE)
    monkeypatch.setenv("http_proxy", other.url)
    monkeypatch.setenv("no_proxy", "")
    server, api = serve(Reply(200, [0], {"link": f'<{other.url}/y?page=2>; rel="next"'}), FINE)
    assert api.linked("/x", int, {"state": "all"}) == [0, 1]
    assert server.requests[1].query == {"state": "all", "per_page": "100", "page": "2"}
    with pytest.raises(CannotRun, match="redirect"):
        serve(Reply(307, headers={"location": f"{other.url}/x"}))[1].get("/x", list[int])
    assert other.requests == []


def test_a_renamed_repository_is_followed_but_a_write_never_becomes_a_read(serve):
    moved = Reply(301, headers={"location": "/renamed"})
    assert serve(moved, FINE)[1].get("/x", list[int]) == [1]
    with pytest.raises(CannotRun, match="redirect"):
        serve(moved, FINE)[1].write("POST", "/x", {})


def test_a_page_emptied_by_hidden_items_is_not_the_end(serve):
    pages = [Reply(200, items, {"x-total-count": 5}) for items in ([1], [], [2])]
    assert serve(*pages)[1].counted("/x", int, 2) == [1, 2]


@pytest.mark.parametrize(
    "reply", [Reply(401, {"message": f"{TOKEN} has expired"}), Reply(200, b"<html>Sign in"), Reply(200, {"a": TOKEN})]
)
def test_a_bad_reply_is_a_clear_error_without_the_token(serve, reply):
    with pytest.raises(CannotRun) as failure:
        serve(reply)[1].get("/x", list[int])
    assert failure.value.fix
    assert TOKEN not in failure.value.message + failure.value.fix
