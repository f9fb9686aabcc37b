"""Decides who may look at the console, and who may act through it."""

import secrets
import socket
from ipaddress import ip_address
from urllib.parse import urlsplit

from flask import Response, request

FORM_SECRET = "form_secret"
_TOKEN = "token"
_LOOKING = ("GET", "HEAD")
_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-Ip", "Via")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
    " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Access:
    """`is_shared` says that the console belongs to a host, and not to the person whose forge token it has."""

    def __init__(self, host: str, *, is_shared: bool = False) -> None:
        self._host = host.lower()
        self._token = secrets.token_urlsafe(32)
        self.form_secret = secrets.token_urlsafe(32)
        self.is_local = _is_loopback(self._host)
        self.is_shared = is_shared
        self.entrance = f"/?{_TOKEN}={self._token}"

    def may_act(self) -> bool:
        """Whether the visitor may change things. Behind a proxy nobody may, since anyone would look like loopback."""
        is_direct = not any(name in request.headers for name in _PROXY_HEADERS)
        return self.is_local and is_direct and _is_loopback(request.remote_addr or "")

    def refusal(self) -> Response | None:
        origin, own = request.headers.get("Origin"), f"{request.scheme}://{request.host}"
        if not self._is_own_name(request.headers.get("Host", "")):
            return _plain(403, "The console does not answer to this host name. Use the URL that it printed.")
        if origin not in (None, own) or _is_embedded_elsewhere():
            return _plain(403, "The console does not answer other sites.")
        if not (self._is_entering() or _same(request.cookies.get(_cookie_name()), self._token)):
            return _plain(401, "Open the URL, with its token, that the console printed when it started.")
        if request.method in _LOOKING:
            return None
        if not self.may_act():
            return _plain(403, "The console is read-only, since it is not reached on loopback.")
        if origin is None or not _same(request.form.get(FORM_SECRET), self.form_secret):
            return _plain(403, "This form did not come from the console. Reload the page, and try again.")
        return None

    def secured(self, response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        if self._is_entering() and response.status_code != 403:
            response.set_cookie(_cookie_name(), self._token, httponly=True, samesite="Lax")
        return response

    def _is_entering(self) -> bool:
        return _same(request.args.get(_TOKEN), self._token)

    def _is_own_name(self, header: str) -> bool:
        """Whether a Host header is this machine's. Another site may point its own name here. Any port will do."""
        try:
            name = urlsplit(f"//{header}").hostname or ""
        except ValueError:
            return False
        if self.is_local:
            return _is_loopback(name)
        return _is_address(name) or name in ("localhost", self._host, socket.gethostname().lower())


def public_arguments() -> dict[str, list[str]]:
    """Return the query's arguments without the token, which no link may carry on."""
    return {name: values for name, values in request.args.lists() if name != _TOKEN}


def _is_embedded_elsewhere() -> bool:
    """Whether another site made this request by a fetch, an image or a frame. A plain link is fine."""
    site, destination = request.headers.get("Sec-Fetch-Site"), request.headers.get("Sec-Fetch-Dest")
    return site in ("cross-site", "same-site") and destination != "document"


def _cookie_name() -> str:
    """Return a name with the port in it: a browser shares cookies among ports, and two consoles may be open."""
    return f"reconcile-{request.environ['SERVER_PORT']}"


def _same(given: str | None, wanted: str) -> bool:
    return given is not None and secrets.compare_digest(given.encode(errors="replace"), wanted.encode())


def _is_address(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return False
    return True


def _is_loopback(name: str) -> bool:
    return name == "localhost" or (_is_address(name) and ip_address(name).is_loopback)


def _plain(status: int, text: str) -> Response:
    return Response(f"{text}\n", status, mimetype="text/plain")
