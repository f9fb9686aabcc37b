"""The HTTP server of `serve` and `ui`."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from wsgiref.types import WSGIApplication

from waitress import wasyncore
from waitress.server import create_server

from reconciler.model.diagnostics import CannotRun

_THREADS = 16  # more than a browser's connections, so that slow pages leave room for the health route
_LARGEST_BODY = 1 << 20
_GRACE_SECONDS = 3


@contextmanager
def listening(host: str, port: int, application: WSGIApplication) -> Iterator[str]:
    """Serve an application for the block, and yield its URL."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        raise CannotRun(f"cannot listen on {host}, port {port}: {error}", "choose others: --host, --port") from None
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    channels: dict[int, Any] = {}
    server: Any = create_server(
        application,
        channels,
        sockets=[listener],
        threads=_THREADS,
        ident="reconcile",
        max_request_body_size=_LARGEST_BODY,
        clear_untrusted_proxy_headers=False,  # nothing trusts them: the console only notes that a proxy is there
    )
    loop = threading.Thread(target=server.run, daemon=True)
    loop.start()
    try:
        yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    finally:
        server.task_dispatcher.shutdown(timeout=_GRACE_SECONDS)
        server.trigger.pull_trigger(lambda: wasyncore.close_all(channels))  # on the loop's own thread
        loop.join(_GRACE_SECONDS)
