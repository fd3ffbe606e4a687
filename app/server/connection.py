"""A client's socket and request body, such that the application decides how long to wait."""

import select
import socket
from collections.abc import Callable, Iterator
from typing import Any

_SEND_TIMEOUT_S = 30.0

#: Called when a read finds nothing. It gets a function that waits some seconds for data, and
#: either returns to have the read tried again or raises.
Patience = Callable[[Callable[[float], bool]], None]


def wait_a_second(readable_within: Callable[[float], bool]) -> None:
    """The patience of an application that brings none of its own."""
    if not readable_within(1.0):
        raise TimeoutError


class Connection(socket.socket):
    """Never blocks on a read by itself."""

    patience: Patience | None = None
    is_stopping: Callable[[], bool]

    def setblocking(self, flag: bool) -> None:
        """gunicorn would have reads block without limit."""

    def recv(self, size: int, flags: int = 0) -> bytes:
        while True:
            try:
                return super().recv(size, flags)
            except BlockingIOError:
                if self.patience is None:
                    raise
            self.patience(self.readable_within)

    def sendall(self, data: Any, flags: int = 0) -> None:
        try:
            sent = self.send(data, flags)
        except BlockingIOError:
            sent = 0
        if sent < len(data):
            self.settimeout(_SEND_TIMEOUT_S)
            try:
                super().sendall(memoryview(data)[sent:], flags)
            finally:
                self.settimeout(0)

    def readable_within(self, seconds: float) -> bool:
        poll = select.poll()
        poll.register(self, select.POLLIN)
        return bool(poll.poll(seconds * 1000))


class Body:
    """`wsgi.input` whose `read` returns what has arrived; gunicorn's waits for the full size."""

    def __init__(self, body: int | Iterator[bytes], unreader: Any) -> None:
        """`body` is its length, or else its chunks."""
        self._left = body if isinstance(body, int) else -1
        self._pieces = self._counted(unreader) if isinstance(body, int) else filter(None, body)
        self._rest = b""
        self._ended = False

    @property
    def is_finished(self) -> bool:
        """Whether the next bytes on the connection belong to the next request."""
        return self._left == 0

    def read(self, size: int = -1) -> bytes:
        if size < 0:
            return b"".join(iter(lambda: self.read(1024 * 1024), b""))
        piece = self._rest
        if not piece and not self._ended:
            # A generator that has raised would next claim to have come to a clean end.
            self._ended = True
            piece = next(self._pieces, b"")
            self._ended = not piece
            if self._ended and self._left < 0:
                self._left = 0
        self._rest = piece[size:]
        return piece[:size]

    def _counted(self, unreader: Any) -> Iterator[bytes]:
        while self._left and (piece := unreader.read(None, read_ahead=self._left)):
            if len(piece) > self._left:
                unreader.unread(piece[self._left :])
                piece = piece[: self._left]
            self._left -= len(piece)
            yield piece
