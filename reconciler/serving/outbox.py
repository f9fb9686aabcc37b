"""Delivers alerts by webhook or by email. They wait in the run store until they arrive, so a restart loses none.

A URL is a secret, so no message holds any part of it.
"""

import queue
import smtplib
import ssl
import threading
import time
from collections.abc import Callable
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec
from msgspec import Struct

from reconciler.connections import read_secret
from reconciler.model.alerts import Alert, AlertDestination
from reconciler.model.operations import WorkFailed
from reconciler.running.run_store import RunStore
from reconciler.views.alerts import alert_text, alert_title, webhook_body

_KEY = "outbox "
_PAUSES = (0, 1, 5, 30, 60)  # seconds before each try; the last is repeated
_GIVE_UP_SECONDS = 24 * 3600
_BACKLOG = 1000
_TIMEOUT_SECONDS = 10
_PARTING_SECONDS = 5
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class _Entry(Struct, frozen=True):
    """An alert on its way. This is a stored format."""

    destination: AlertDestination
    alert: Alert
    queued_at: float


class _Undelivered(Exception):
    def __init__(self, why: str, *, is_final: bool = False) -> None:
        super().__init__(why)
        self.is_final = is_final  # another try would fare no better


class Outbox:
    """Use it from the run store's thread. Each destination has a thread of its own, and gets its alerts in order."""

    def __init__(self, store: RunStore, root: Path, tell: Callable[[str], None]) -> None:
        self._store, self._root, self._tell = store, root, tell
        self._queues: dict[str, queue.SimpleQueue[tuple[str, _Entry]]] = {}
        self._done: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._waiting = 0
        for key, value in sorted(store.state(_KEY).items()):
            self._send(key, msgspec.json.decode(value, type=_Entry))

    def put(self, destination: AlertDestination, alert: Alert) -> None:
        if self._waiting >= _BACKLOG:
            self._tell(f"warning: {_BACKLOG:,} alerts are waiting, so one for {destination} was dropped")
            return
        key, entry = f"{_KEY}{time.time_ns()} {self._waiting:04}", _Entry(destination, alert, time.time())
        self._store.put_state({key: entry})
        self._send(key, entry)

    def tick(self) -> None:
        """Forget the alerts that are delivered."""
        while not self._done.empty():
            self._store.put_state({self._done.get(): None})
            self._waiting -= 1

    def close(self) -> None:
        deadline = time.monotonic() + _PARTING_SECONDS
        while self._waiting > self._done.qsize() and time.monotonic() < deadline:
            time.sleep(0.02)
        self.tick()

    def problem_with(self, destination: AlertDestination) -> str:
        """Say why no alert can go to a destination, as far as its URL shows."""
        try:
            self._url(destination)
        except _Undelivered as why:
            return str(why)
        return ""

    def _send(self, key: str, entry: _Entry) -> None:
        if (name := repr(entry.destination)) not in self._queues:
            self._queues[name] = queue.SimpleQueue()
            threading.Thread(target=self._deliver_all, args=(self._queues[name],), daemon=True).start()
        self._waiting += 1
        self._queues[name].put((key, entry))

    def _deliver_all(self, entries: "queue.SimpleQueue[tuple[str, _Entry]]") -> None:
        while True:
            key, entry = entries.get()
            for attempt, pause in enumerate(chain(_PAUSES, repeat(_PAUSES[-1]))):
                time.sleep(pause)
                try:
                    (_mail if entry.destination.type == "email" else _post)(self._url(entry.destination), entry)
                    break
                except _Undelivered as why:
                    gives_up = why.is_final or time.time() - entry.queued_at > _GIVE_UP_SECONDS
                    if gives_up or attempt == 2:
                        onward = "It is dropped" if gives_up else "It is tried again for a day"
                        self._tell(
                            f"warning: {entry.destination} did not take the alert {entry.alert.event}: {why}. {onward}."
                        )
                    if gives_up:
                        break
            self._done.put(key)

    def _url(self, destination: AlertDestination) -> str:
        try:
            url = read_secret("its URL", destination.url, self._root).strip()
        except WorkFailed as failure:
            raise _Undelivered(failure.message.removesuffix("."), is_final=True) from None
        schemes = ("smtp://", "smtps://") if destination.type == "email" else ("https://", "http://")
        if not url.startswith(schemes):
            raise _Undelivered(f"its URL does not start with {' or '.join(schemes)}", is_final=True)
        return url


def _post(url: str, entry: _Entry) -> None:
    import httpx

    try:
        response = httpx.post(url, json=webhook_body(entry.destination.type, entry.alert), timeout=_TIMEOUT_SECONDS)
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise _Undelivered(type(error).__name__, is_final=not isinstance(error, httpx.HTTPError)) from None
    if not response.is_success:
        may_pass = response.is_server_error or response.status_code in (408, 429)
        raise _Undelivered(f"HTTP {response.status_code}", is_final=not may_pass)


def _mail(url: str, entry: _Entry) -> None:
    destination, message = entry.destination, EmailMessage()
    message["From"] = sender = destination.sender or destination.to[0]
    message["To"], message["Subject"] = ", ".join(destination.to), f"[reconcile] {alert_title(entry.alert)}"
    message["Date"], message["Message-ID"] = formatdate(entry.queued_at), make_msgid(domain=sender.partition("@")[2])
    message.set_content(alert_text(entry.alert), cte="quoted-printable")
    try:
        parts, context = urlsplit(url), ssl.create_default_context()
        host, is_secure = parts.hostname or "", parts.scheme == "smtps"
        connect = partial(smtplib.SMTP_SSL, context=context) if is_secure else smtplib.SMTP
        with connect(host, parts.port or 0, timeout=_TIMEOUT_SECONDS) as server:
            server.ehlo_or_helo_if_needed()
            if not is_secure and host not in _LOOPBACK and (parts.username or server.has_extn("starttls")):
                server.starttls(context=context)  # which fails where a password would travel in the clear
            if parts.username:
                server.login(unquote(parts.username), unquote(parts.password or ""))
            server.send_message(message)
    except (OSError, ValueError) as error:
        is_refused = isinstance(error, ValueError | smtplib.SMTPRecipientsRefused | smtplib.SMTPNotSupportedError)
        raise _Undelivered(type(error).__name__, is_final=is_refused or getattr(error, "smtp_code", 0) >= 500) from None
