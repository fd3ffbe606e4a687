"""One parsed request through the WSGI application, and its reply onto the connection.

gunicorn's own version of this serves any application on any protocol. This one serves ours on
HTTP/1, at a quarter of the cost, and sends a reply's headers and body in one packet.
"""

import sys
import time
from collections.abc import Iterable
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import Any
from wsgiref.types import WSGIApplication

import msgspec
from gunicorn.http.errors import LimitRequestHeaders, LimitRequestLine, ParseException

from app.server.connection import Body, Connection, wait_a_second
from app.server.head import Head

_BODILESS = ("204", "304")


def base_environ(sock: Connection) -> dict[str, Any]:
    """What all the requests of a connection share."""
    host, port = sock.getsockname()[:2] if sock.family.name != "AF_UNIX" else ("", "")
    return {
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": "http",
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": True,
        "wsgi.multiprocess": True,
        "wsgi.run_once": False,
        "wsgi.input_terminated": True,
        "gunicorn.socket": sock,
        "SCRIPT_NAME": "",
        "SERVER_NAME": host,
        "SERVER_PORT": str(port),
    }


class Exchange:
    def __init__(self, head: Head, unreader: Any, sock: Connection) -> None:
        self._head = head
        self._sock = sock
        self._body = Body(head.body, unreader)
        self._status = ""
        self._headers: list[tuple[str, str]] = []
        #: Whether any of the reply has been sent, so that no other can be.
        self.has_begun = False

    def run(self, app: WSGIApplication, shared: dict[str, Any]) -> bool:
        """Returns whether the connection can take another request."""
        self._sock.patience = wait_a_second
        try:
            if self._head.expects_continue:
                self._sock.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
            pieces = app(
                {**shared, **self._head.environ, "wsgi.input": self._body}, self._start_response
            )
            try:
                return self._reply(pieces)
            finally:
                if close := getattr(pieces, "close", None):
                    close()
        finally:
            self._sock.patience = None

    def _start_response(self, status: str, headers: Any, exc_info: Any = None, /) -> Any:
        # Werkzeug has refused any line break in these.
        self._status, self._headers = status, headers

    def _reply(self, pieces: Iterable[bytes]) -> bool:
        """Flask calls `start_response` before it returns, and gives a length for a whole body."""
        request, sock = self._head.environ, self._sock
        lines = [f"HTTP/1.1 {self._status}", _date_line(int(time.time()))]
        lines += map(": ".join, self._headers)
        is_whole = any(name == "Content-Length" for name, _ in self._headers)
        is_whole = (
            is_whole or request["REQUEST_METHOD"] == "HEAD" or self._status.startswith(_BODILESS)
        )
        chunked = not is_whole and request["SERVER_PROTOCOL"] == "HTTP/1.1"
        # With any of the body unread, nobody knows where the next request starts.
        keep = self._body.is_finished and not (self._head.wants_close or sock.is_stopping())
        keep = keep and (is_whole or chunked)
        lines += ["Transfer-Encoding: chunked"] * chunked
        lines += ["Connection: keep-alive" if keep else "Connection: close", "", ""]
        head = "\r\n".join(lines).encode("latin-1")
        self.has_begun = True
        if is_whole:
            sock.sendall(b"".join((head, *pieces)))
            return keep
        sock.sendall(head)
        for piece in filter(None, pieces):
            sock.sendall(b"%X\r\n%b\r\n" % (len(piece), piece) if chunked else piece)
        if chunked:
            sock.sendall(b"0\r\n\r\n")
        return keep


def failure_reply(error: BaseException) -> tuple[str, bytes]:
    """For a request that the application has not answered: a line to log, and the whole reply."""
    if isinstance(error, LimitRequestHeaders | LimitRequestLine):
        status, text = HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "The headers are too long"
    elif isinstance(error, ParseException):
        status, text = HTTPStatus.BAD_REQUEST, "The request is not valid HTTP"
    else:
        status, text = HTTPStatus.INTERNAL_SERVER_ERROR, "The gateway failed unexpectedly"
    text += f" ({type(error).__name__})"
    name = status.name.lower()
    body = msgspec.json.encode(
        {"error": name, "error_description": text, "error_code": status, "message": text}
    )
    head = (
        f"HTTP/1.1 {status} {status.phrase}\r\nConnection: close\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    return f"{status}: {text}", head.encode() + body


@lru_cache(maxsize=1)
def _date_line(second: int) -> str:
    return f"Date: {formatdate(second, usegmt=True)}"
