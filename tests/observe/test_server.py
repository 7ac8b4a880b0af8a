"""The server on --port is bounded, whatever its clients do."""

import socket
import subprocess
from contextlib import ExitStack, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.commands import fetch


@pytest.fixture
def process(spawn):
    return spawn("run", "-", "--port", 0, stdin=subprocess.PIPE)


def address(process):
    url = urlsplit(process.url)
    return url.hostname, url.port


def test_head_gives_the_headers_alone(process):
    with socket.create_connection(address(process), 10) as client:
        client.sendall(b"HEAD /healthz HTTP/1.0\r\n\r\n")
        head, _, body = client.makefile("rb").read().partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.0 200")
    assert b"Content-Length: 3" in head
    assert not body


def test_an_oversized_request_is_refused(process):
    client = HTTPConnection(*address(process), timeout=10)
    with suppress(ConnectionError):  # the refusal may come before all has been sent
        client.request("GET", "/healthz", headers={f"X-{n}": "x" * 40_000 for n in range(2)})
        assert client.getresponse().status == 431
    assert fetch(f"{process.url}/healthz") == "ok\n"


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="threads are counted in /proc")
def test_slow_clients_take_few_threads_and_keep_no_probe_out(process):
    def threads():
        return len(list(Path(f"/proc/{process.pid}/task").iterdir()))

    fetch(f"{process.url}/healthz")
    before = threads()
    with ExitStack() as stack:
        for index in range(300):
            client = stack.enter_context(socket.create_connection(address(process), 10))
            client.sendall(b"GET /plotly.min.js HTTP/1.0\r\n" + b"\r\n" * (index % 2))
        assert fetch(f"{process.url}/healthz") == "ok\n"
        assert threads() <= before + 40
        process.stop()
