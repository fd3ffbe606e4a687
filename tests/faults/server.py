"""A WSGI application on loopback, served by threads of the test's own process."""

import threading
from collections.abc import Callable
from typing import Self

from werkzeug import Request, Response
from werkzeug.serving import WSGIRequestHandler, make_server

from tests.support.daemon import unused_port


class _QuietHandler(WSGIRequestHandler):
    def log(self, *_: object) -> None:
        """Requests are not logged."""


class Server:
    """Listens while it is entered, each time on the same port."""

    def __init__(self, answer: Callable[[Request], Response]) -> None:
        self._application = Request.application(answer)
        self.port = unused_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self) -> Self:
        self._server = make_server(
            "127.0.0.1", self.port, self._application, threaded=True, request_handler=_QuietHandler
        )
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.02,))
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._thread.join()
