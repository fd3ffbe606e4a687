"""Runs a Flask application on a loopback port, in a background thread."""

import socket
import threading
from typing import Any, Self

from flask import Flask
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server

_HOST = "127.0.0.1"
#: Each request needs a new connection, and a gateway with cold caches sends hundreds at once.
_BACKLOG = 1024
_STOP_POLL_S = 0.02


class _QuietHandler(WSGIRequestHandler):
    def log(self, type: str, message: str, *args: Any) -> None:
        """Keep requests out of the demo's output."""


class Service:
    """A subclass adds its routes to `app`. After a stop, it starts again on the same port."""

    def __init__(self) -> None:
        self.app = Flask(__name__, static_folder=None)
        self._port = 0
        self._running: tuple[BaseWSGIServer, threading.Thread] | None = None
        #: Guards the subclass's state, since each request has its own thread.
        self._lock = threading.RLock()

    @property
    def url(self) -> str:
        if not self._port:
            raise RuntimeError("The service has no address until it is started")
        return f"http://{_HOST}:{self._port}"

    def start(self) -> None:
        if self._running is None:
            server = self._create_server()
            thread = threading.Thread(target=server.serve_forever, args=[_STOP_POLL_S], daemon=True)
            thread.start()
            self._port, self._running = server.port, (server, thread)

    def stop(self) -> None:
        """Close the port. A request that has already arrived is still answered."""
        if self._running:
            (server, thread), self._running = self._running, None
            server.shutdown()
            thread.join()

    def _create_server(self) -> BaseWSGIServer:
        # If Werkzeug bound the port itself, it would exit the process when the port is taken.
        with socket.create_server((_HOST, self._port), backlog=_BACKLOG) as sock:
            return make_server(
                _HOST, 0, self.app, threaded=True, request_handler=_QuietHandler, fd=sock.fileno()
            )

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
