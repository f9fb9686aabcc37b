"""HTTP for every hosted forge: one host, typed replies, paging, rate limits, bounded retries and time-outs."""

import itertools
import json
import logging
import weakref
from collections.abc import Iterator, Mapping
from time import sleep, time
from types import GenericAlias
from typing import Any, TypeVar, cast

import httpx
import msgspec

from reconciler import __version__
from reconciler.forges.address import read_token
from reconciler.forges.protocol import Forbidden
from reconciler.model.connections import redacted, spellings_of
from reconciler.model.diagnostics import CannotRun

T = TypeVar("T")
UrlQuery = Mapping[str, str | int]

ATTEMPTS = 4
_TIMEOUT = httpx.Timeout(30, connect=10)
_LONGEST_WAIT = 120  # seconds, for one rate limit
_MOST_PAGES = 1000
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)
_LATER = "check `forge.url` in reconcile.yaml and the network, or run the command again later"

_log = logging.getLogger(__name__)


class RequestDeclined(CannotRun):
    """The forge answered with a status in the 400s, and did nothing."""

    def __init__(self, message: str, fix: str, status: int, reason: str) -> None:
        super().__init__(message, fix)
        self.status = status
        self.reason = reason  # in the forge's words


class Denied(RequestDeclined, Forbidden):
    pass


class OutcomeUnknown(CannotRun):
    """A write was sent and got no answer. Look at the forge before sending it again."""


class Api:
    def __init__(self, name: str, root: str, token_variables: tuple[str, ...], headers: Mapping[str, str]) -> None:
        self._name = name
        self._root = httpx.URL(root)
        self._variables = ("RECONCILE_TOKEN", *token_variables)
        self._token = read_token(self._variables)
        headers = {"User-Agent": f"reconcile/{__version__}", **headers}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        try:
            # A proxy only tunnels TLS, but over plain HTTP it could read the token and answer for the forge.
            self._client = httpx.Client(headers=headers, timeout=_TIMEOUT, trust_env=self._root.scheme == "https")
        except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:
            raise CannotRun(
                f"cannot set up a connection to {name} ({type(error).__name__})",
                "check HTTPS_PROXY, ALL_PROXY and SSL_CERT_FILE",
            ) from None
        weakref.finalize(self, self._client.close)

    def get(self, path: str, shape: type[T], query: UrlQuery | None = None) -> T:
        return self._decode(self._request("GET", self._url(path, query)), shape)

    def pages(self, path: str, shape: type[T], query: UrlQuery) -> Iterator[T]:
        """Yield each page. Only the query of a `Link` is followed, so that it cannot lead to another host."""
        url = self._url(path, query)
        for _ in range(_MOST_PAGES):
            response = self._request("GET", url)
            yield self._decode(response, shape)
            if "next" not in response.links:
                return
            url = url.copy_merge_params(httpx.URL(response.links["next"]["url"]).params)
        raise self._endless(path)

    def linked(self, path: str, item: type[T], query: UrlQuery | None = None) -> list[T]:
        """Return a whole list, as GitHub and GitLab page it."""
        pages = self.pages(path, _list_of(item), {"per_page": 100, **(query or {})})
        return list(itertools.chain.from_iterable(pages))

    def counted(self, path: str, item: type[T], limit: int, query: UrlQuery | None = None) -> list[T]:
        """Return a whole list, as Gitea pages it. The total includes hidden items, so a short page is not the end."""
        items: list[T] = []
        for page in range(1, _MOST_PAGES + 1):
            found, total = self._numbered_page(path, item, {**(query or {}), "page": page, "limit": limit})
            items += found
            if page * limit >= int(total) if total.isdecimal() else not found:
                return items
        raise self._endless(path)

    def uncounted(self, path: str, item: type[T], limit: int, gap: int) -> Iterator[T]:
        """Yield a list that has hidden items and no total. Only `gap` empty pages in a row are taken for its end."""
        empty = 0
        for page in range(1, _MOST_PAGES + 1):
            found, _ = self._numbered_page(path, item, {"page": page, "limit": limit})
            yield from found
            if (empty := 0 if found else empty + 1) == gap:
                return
        raise self._endless(path)

    def write(self, method: str, path: str, body: Mapping[str, Any], *, repeatable: bool = False) -> None:
        """Send a request that changes something. Unless `repeatable`, one that may have arrived is not sent again."""
        self._request(method, self._url(path), body, repeatable=repeatable)

    def create(self, path: str, body: Mapping[str, Any], shape: type[T]) -> T:
        return self._decode(self._request("POST", self._url(path), body, repeatable=False), shape)

    def _numbered_page(self, path: str, item: type[T], query: UrlQuery) -> tuple[list[T], str]:
        """Return a page's items, and the total that it states. Go writes an empty list as `null` at times."""
        response = self._request("GET", self._url(path, query))
        found = self._decode(response, cast(type[list[T]], _list_of(item) | None))
        return found or [], response.headers.get("x-total-count", "")

    def _url(self, path: str, query: UrlQuery | None = None) -> httpx.URL:
        return httpx.URL(f"{self._root}{path}", params=query)

    def _request(self, method: str, url: httpx.URL, body: object = None, *, repeatable: bool = True) -> httpx.Response:
        for attempt in range(ATTEMPTS):
            wait = 0.25 * 2**attempt
            try:
                response = self._send(method, url, body)
            except httpx.HTTPError as error:
                trouble, may_have_arrived = str(error) or type(error).__name__, not isinstance(error, _NEVER_SENT)
            else:
                if response.is_success:
                    return response
                limit = _rate_limit(response, attempt)
                if limit is None and not response.is_server_error:
                    raise self._declined(response)
                trouble, may_have_arrived = f"status {response.status_code}", limit is None
                if limit is not None:
                    trouble, wait = f"its rate limit lifts in {limit:.0f} s", limit
            message = self._hidden(f"{self._name} at {url.host} did not answer {method} {url.path}: {trouble}")
            if may_have_arrived and not repeatable:
                raise OutcomeUnknown(message, "look whether it took effect before you run the command again")
            if wait > _LONGEST_WAIT or attempt == ATTEMPTS - 1:
                break
            if wait > 5:
                _log.warning("%s; waiting", message)
            sleep(wait)
        raise CannotRun(message, _LATER)

    def _send(self, method: str, url: httpx.URL, body: object) -> httpx.Response:
        # As ASCII: Gitea garbles a UTF-8 character that straddles two of its reads.
        content, headers = (None, {}) if body is None else (json.dumps(body), {"Content-Type": "application/json"})
        response = self._client.request(method, url, content=content, headers=headers)
        for _ in range(3):  # a renamed repository redirects
            moved = response.next_request
            if not moved or moved.method != method or (moved.url.scheme, moved.url.netloc) != (url.scheme, url.netloc):
                break
            response = self._client.send(moved)
        return response

    def _declined(self, response: httpx.Response) -> CannotRun:
        request, status = response.request, response.status_code
        asked = f"{self._name} answered {request.method} {request.url.path} with {status}"
        if status < 400:
            return CannotRun(f"{asked}, a redirect", "set `forge.url` and `forge.repo` to where the repository is now")
        reason = " ".join(self._hidden(_reason(response)).split())[:300]
        if self._token:
            token = "check that the token is valid and may do this"
        else:
            token = f"put a token in {' or '.join(self._variables)}"
        fixes = {401: token, 403: token, 404: f"check the number, and `forge` in reconcile.yaml; or {token}"}
        kind = Denied if status == 403 or (status == 401 and not self._token) else RequestDeclined
        return kind(f"{asked}: {reason}", fixes.get(status, ""), status, reason)

    def _decode(self, response: httpx.Response, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(response.content, type=shape)
        except msgspec.DecodeError as error:
            raise CannotRun(
                self._hidden(f"the reply to {response.request.url.path} is not what {self._name} sends: {error}"),
                "check `forge.type` and `forge.url` in reconcile.yaml",
            ) from None

    def _endless(self, path: str) -> CannotRun:
        return CannotRun(f"{self._name} sends more than {_MOST_PAGES} pages of {path}", _LATER)

    def _hidden(self, text: str) -> str:
        return redacted(text, spellings_of([self._token] if self._token else []))


def _list_of(item: type[T]) -> type[list[T]]:
    return cast(type[list[T]], GenericAlias(list, item))


def _rate_limit(response: httpx.Response, attempt: int) -> float | None:
    """Return the seconds to wait, if this response is a rate limit. GitHub says so with 403 as well as 429."""
    if response.status_code not in (403, 429):
        return None
    after, reset = response.headers.get("retry-after", ""), response.headers.get("x-ratelimit-reset", "")
    if after.isdecimal():
        return int(after)
    if response.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(int(reset) - time(), 0) + 1
    if response.status_code == 429 or "secondary rate limit" in response.text:
        return 60 << attempt
    return None


def _reason(response: httpx.Response) -> str:
    try:
        said = msgspec.json.decode(response.content, type=dict[str, Any])
    except msgspec.DecodeError:
        return response.reason_phrase
    parts = [str(said[key]) for key in ("message", "error", "error_description", "errors") if said.get(key)]
    return ": ".join(parts) or response.reason_phrase
