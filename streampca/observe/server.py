"""The read-only HTTP server: the live page, `/metrics`, `/healthz` and `/readyz`."""

import io
import ipaddress
import logging
import mimetypes
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder

from streampca.core.errors import SettingError
from streampca.observe.history import History
from streampca.observe.live import Choice, live_view
from streampca.observe.metrics import PipelineCollector
from streampca.observe.views import asset
from streampca.pipeline.stats import Stats

log = logging.getLogger("streampca")

PAGES = {"/": "live.html"} | {
    f"/{name}": name for name in ("live.js", "page.js", "charts.js", "style.css", "plotly.min.js")
}
# The chart library styles inline.
POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:"

MAX_CONNECTIONS = 32
MAX_REQUEST_BYTES = 2**16
# While every place is taken, a connection older than this makes way for a new one.
GRACE_SECONDS = 0.25

_page = cache(asset)  # one copy of the chart library serves all readers


class _Server(ThreadingHTTPServer):
    """Has a thread for each connection, up to a limit. Slow clients cannot keep a probe out."""

    request_queue_size = 512

    def __init__(self, host: str, port: int, stats: Stats) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self.stats = stats
        self.history = stats.viewer = History(stats)
        self.registry = CollectorRegistry()
        self.registry.register(PipelineCollector(stats))
        ProcessCollector(registry=self.registry)
        self._accepted: dict[socket.socket, float] = {}  # the open connections, oldest first
        self._changed = threading.Condition()

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._changed:
            while len(self._accepted) >= MAX_CONNECTIONS:
                oldest, since = next(iter(self._accepted.items()))
                grace = since + GRACE_SECONDS - time.monotonic()
                if grace <= 0:
                    with suppress(OSError):
                        oldest.shutdown(socket.SHUT_RDWR)  # which ends its thread
                self._changed.wait(grace if grace > 0 else None)
            self._accepted[request] = time.monotonic()
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        with self._changed:
            self._accepted.pop(request, None)
            self._changed.notify()
        super().shutdown_request(request)

    def handle_error(self, *_: Any) -> None:
        if not isinstance(error := sys.exception(), OSError):  # a reader that leaves is no news
            log.warning(f"a request failed: {error!r}")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _text(status: int, line: str) -> tuple[int, str, bytes]:
    return status, "text/plain", f"{line}\n".encode()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def handle(self) -> None:
        """Reads the request's head first, as the base class would hold megabytes of it."""
        head = bytearray()
        while line := self.rfile.readline(MAX_REQUEST_BYTES - len(head)):
            head += line
            if line in (b"\r\n", b"\n"):
                self.rfile.close()
                self.rfile = io.BytesIO(head)
                self.handle_one_request()
                return
        if len(head) == MAX_REQUEST_BYTES:
            self.wfile.write(b"HTTP/1.0 431 Request Header Fields Too Large\r\n\r\n")

    def do_HEAD(self) -> None:
        self.do_GET()

    def do_GET(self) -> None:
        status, kind, body = self._answer(urlsplit(self.path).path, self.server.stats)
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def _answer(self, path: str, stats: Stats) -> tuple[int, str, bytes]:
        # Otherwise any web page could read a loopback server, by pointing a name of its own at it.
        asked = urlsplit("//" + self.headers.get("Host", "localhost")).hostname or ""
        if _is_loopback(str(self.server.server_address[0])) and not _is_loopback(asked):
            return _text(403, "ask for localhost, or serve on another address with --host")
        if path == "/metrics":
            encode, kind = choose_encoder(self.headers.get("Accept", ""))
            return 200, kind, encode(self.server.registry)
        if path == "/state.json":
            query = dict(parse_qsl(urlsplit(self.path).query, keep_blank_values=True))
            choice = Choice(query.get("key"), query.get("episode"), query.get("search", ""))
            view = live_view(stats, self.server.history, choice)
            return 200, "application/json", msgspec.json.encode(view, enc_hook=str)
        if path in ("/healthz", "/readyz"):
            if stats.stuck:
                return _text(503, "stuck")
            return (
                _text(200, "ok") if stats.ready or path == "/healthz" else _text(503, "not ready")
            )
        if path in PAGES:
            return 200, f"{mimetypes.guess_type(PAGES[path])[0]}; charset=utf-8", _page(PAGES[path])
        return _text(404, "not found")

    def log_message(self, *_: Any, **__: Any) -> None:
        pass


@contextmanager
def serve(stats: Stats, host: str, port: int) -> Iterator[str]:
    """Serves from a thread, and gives the URL."""
    try:
        server = _Server(host, port, stats)
    except (OSError, OverflowError) as error:
        raise SettingError(f"cannot serve on {host} port {port}: {error}") from None
    url = f"http://{f'[{host}]' if ':' in host else host}:{server.server_address[1]}"
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        log.info(f"live page at {url}/ and metrics at {url}/metrics")
        try:
            yield url
        finally:
            server.shutdown()
