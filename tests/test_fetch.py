"""The bounded HTTP client that the registry, the key sources and the token job share."""

import socket
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from app import fetch
from app.fetch import FetchError, HttpClient
from tests.support.daemon import accepts_connections
from tests.support.gateway import wait_for
from tests.support.relay import Relay
from tests.support.services import Service


class Echo(Service):
    def __init__(self):
        super().__init__()
        self.requests = []

    def answer(self, request):
        self.requests.append(request)
        return 200, "x" * 50


@contextmanager
def serving(*replies):
    """A server that answers each connection with the next reply's chunks, 20 ms apart."""
    done = threading.Event()

    def serve():
        for chunks in replies:
            with suppress(OSError), listener.accept()[0] as connection:
                connection.recv(65536)
                for chunk in chunks:
                    connection.sendall(chunk)
                    if done.wait(0.02):
                        return

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/keys"
        finally:
            done.set()


def get(url, headers=None, timeout_s=10, max_bytes=1000):
    return HttpClient(max_bytes=max_bytes).get(url, headers or {}, timeout_s=timeout_s)


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_a_reply_that_trickles_in_meets_the_total_deadline(start):
    with (
        serving([start, *[b"x"] * 900]) as url,
        pytest.raises(FetchError, match=r"time|long|short"),
    ):
        get(url, timeout_s=0.2)


def test_a_reply_past_the_size_limit_is_refused():
    with Echo() as echo, pytest.raises(FetchError, match="larger than 10 bytes"):
        get(echo.url, max_bytes=10)


def test_a_redirect_is_followed_without_its_body_and_without_our_credentials():
    with Echo() as echo:
        head = f"HTTP/1.1 302 Found\r\nLocation: {echo.url}/there\r\n\r\n".encode()
        with serving([head, *[b"x"] * 900]) as url:
            assert get(url, {"Authorization": "Basic private"}).status == 200

    assert [(r.path, r.headers["Authorization"]) for r in echo.requests] == [(("there",), None)]


def test_plain_http_does_not_go_to_a_proxy_from_the_environment(monkeypatch):
    with Echo() as server, Echo() as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, proxy.url)
        get(server.url)

    assert (len(server.requests), proxy.requests) == (1, [])


def test_a_connection_is_replaced_before_the_network_can_forget_it(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")

    assert fetch._MAX_CONNECTION_AGE_S < 240
    monkeypatch.setattr(fetch, "_MAX_CONNECTION_AGE_S", 0.2)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, Relay(0, 0.3) as relay:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        relay.target_port, client = server.server_port, HttpClient(max_bytes=10)
        wait_for(lambda: accepts_connections(relay.port), "the relay")
        for _ in range(2):
            assert client.get(f"http://127.0.0.1:{relay.port}/", {}, timeout_s=5).body == b"ok"
            time.sleep(0.5)
        server.shutdown()
