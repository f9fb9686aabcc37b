"""Posts failures as JSON, from a thread of its own. The URL is a secret, so no message holds any part of it."""

import html
import os
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from reconciler.model.errors import CannotRun
from reconciler.views.words import clipped

WEBHOOK_VARIABLE = "RECONCILE_WEBHOOK_URL"
_PAUSES = (0, 1, 5)  # seconds before each try
_BACKLOG = 1000


class Webhook:
    def __init__(self, tell: Callable[[str], None]) -> None:
        self._url = os.environ.get(WEBHOOK_VARIABLE, "").strip()
        if self._url and not self._url.startswith(("https://", "http://")):
            raise CannotRun(f"{WEBHOOK_VARIABLE} is not a URL", "start it with https://, or unset it")
        self._tell = tell
        self._events: queue.Queue[dict[str, Any] | None] = queue.Queue(_BACKLOG)
        self._thread = threading.Thread(target=self._deliver_all, daemon=True)
        self._thread.start()

    def post(self, event: str, text: str, **more: Any) -> None:
        """Queue an event. Chat services show `text`, so it is escaped as they ask, and can mention nobody."""
        shown = html.escape(clipped(text, 2000), quote=False).replace("@", "@\u200b")
        try:
            if self._url:
                self._events.put_nowait({"format": 1, "event": event, "text": shown, **more})
        except queue.Full:
            self._tell("warning: the webhook is too far behind, so an event was dropped")

    def close(self) -> None:
        with suppress(queue.Full):
            self._events.put_nowait(None)
        self._thread.join(5)

    def _deliver_all(self) -> None:
        for event in iter(self._events.get, None):
            for pause in _PAUSES:
                time.sleep(pause)
                if not (problem := self._deliver(event)):
                    break
            else:
                self._tell(f"warning: the webhook did not take the event {event['event']}: {problem}")

    def _deliver(self, event: dict[str, Any]) -> str:
        import httpx

        try:
            response = httpx.post(self._url, json=event, timeout=10)
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            return type(error).__name__
        return "" if response.is_success else f"HTTP {response.status_code}"
