"""A small JSON service on loopback, which can be stopped and started again on the same port."""

import contextlib
import json
import socket
import socketserver
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler
from typing import Any, Self
from urllib.parse import unquote, urlsplit

_MAX_BODY_BYTES = 4 * 1024 * 1024

Reply = tuple[int, object]


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    #: The path's segments, decoded.
    path: tuple[str, ...]
    headers: Message
    body: bytes
    query: str = ""


class Service(ABC):
    content_type = "application/json"

    def __init__(self) -> None:
        self._port = 0
        self._server: _Server | None = None
        #: Held while a request is answered.
        self._lock = threading.RLock()

    @abstractmethod
    def answer(self, request: Request) -> Reply:
        """The status and the JSON body."""

    @property
    def url(self) -> str:
        if not self._port:
            raise RuntimeError("The service has no address until it is started")
        return f"http://127.0.0.1:{self._port}"

    def start(self) -> None:
        if self._server is None:
            self._server = _Server(self._port, self)
            self._port = self._server.server_address[1]
            threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self) -> None:
        """Refuse new connections and cut the open ones, as a server that went down would."""
        server, self._server = self._server, None
        if server:
            server.shutdown()
            server.server_close()
            for connection in server.connections.copy():
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port: int, service: Service) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.service = service
        self.connections: set[socket.socket] = set()

    def process_request(self, request: Any, client_address: Any) -> None:
        self.connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self.connections.discard(request)
        super().close_request(request)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    # Headers and body are two writes; with Nagle the second waits 40 ms for a delayed ACK.
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged."""

    def _respond(self) -> None:
        service = self.server.service
        try:
            body = self._body()
            path = tuple(map(unquote, urlsplit(self.path).path.strip("/").split("/")))
        except ValueError:
            self.send_error(400, "The request is malformed or too large")
            return
        method = "GET" if self.command == "HEAD" else self.command
        with service._lock:
            status, reply = service.answer(
                Request(method, path, self.headers, body, urlsplit(self.path).query)
            )
        content = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", service.content_type)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def _body(self) -> bytes:
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            return self._read(int(self.headers.get("Content-Length", "0")), 0)
        # RADAR's Java client sends its schema look-ups in chunks.
        body = b""
        while size := int(self.rfile.readline(100).partition(b";")[0], 16):
            body += self._read(size, len(body))
            self.rfile.readline(2)
        self.rfile.readline(2)
        return body

    def _read(self, size: int, so_far: int) -> bytes:
        if not 0 <= size <= _MAX_BODY_BYTES - so_far:
            raise ValueError
        return self.rfile.read(size)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = _respond
