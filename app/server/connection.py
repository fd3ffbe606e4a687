"""A client's socket and request body, on which no wait is without a limit."""

import errno
import io
import select
import socket
import struct
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gunicorn.http.body import ChunkedReader
from gunicorn.http.errors import ParseException

from app.proxy.upload import IDLE_S

#: Linux's `struct tcp_info`, up to the milliseconds since data last arrived.
_TCP_INFO = struct.Struct("52xI")
#: The kernel counts that time in ticks, so a smaller figure means nothing.
_TICK_MS = 10


def default_read_timeout(waited_s: float) -> float:
    if waited_s >= IDLE_S:
        raise TimeoutError
    return IDLE_S - waited_s


def never_wait(waited_s: float) -> float:
    raise TimeoutError


class Connection(socket.socket):
    """The socket itself never blocks. Reads and writes wait in `poll`, each with a timeout."""

    #: Asked whenever a read finds nothing, with the seconds that this read has waited. It returns
    #: how long to wait before asking again, or raises.
    read_timeout: Callable[[float], float]
    #: When the current request reached this machine, as a `time.monotonic()` reading.
    arrived_at: float
    is_stopping: Callable[[], bool]
    close_after_reply: Callable[[], None]

    def setblocking(self, flag: bool) -> None:
        """gunicorn would have reads block without limit."""

    def settimeout(self, value: float | None) -> None:
        """The timeouts are set in `recv` and `sendall`."""

    def begin_request(self, arrived_at: float | None = None) -> None:
        self.read_timeout = default_read_timeout
        self.arrived_at = arrived_at or time.monotonic()
        if not arrived_at and sys.platform == "linux" and self.proto == socket.IPPROTO_TCP:
            # While a worker is busy, requests queue in the kernel, where only the kernel sees them.
            info = self.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            self.arrived_at -= max(0, _TCP_INFO.unpack(info)[0] - _TICK_MS) / 1000

    def has_hung_up(self) -> bool:
        return self._wait_for(getattr(select, "POLLRDHUP", select.POLLHUP), 0)

    def recv_now(self, size: int) -> bytes | None:
        """Return None if nothing has arrived, and no bytes if the connection has ended."""
        try:
            return super().recv(size)
        except BlockingIOError:
            return None
        except OSError:
            return b""

    def recv_within(self, timeout_s: float, size: int) -> bytes:
        """Return no bytes if none arrive in time, or if the connection has ended."""
        return (self._wait_for(select.POLLIN, timeout_s) and self.recv_now(size)) or b""

    def recv(self, size: int, flags: int = 0) -> bytes:
        began = time.monotonic()
        while (data := self.recv_now(size)) is None:
            self._wait_for(select.POLLIN, self.read_timeout(time.monotonic() - began))
        return data

    def sendall(self, data: Any, flags: int = 0) -> None:
        while data:
            try:
                data = memoryview(data)[self.send(data, flags) :]
            except BlockingIOError:
                if not self._wait_for(select.POLLOUT, IDLE_S):
                    raise OSError(errno.EPIPE, "The client does not read its reply") from None

    def _wait_for(self, event: int, timeout_s: float) -> bool:
        poll = select.poll()
        poll.register(self, event)
        return bool(poll.poll(max(0.0, timeout_s) * 1000))


class Body(io.RawIOBase):
    """A `wsgi.input` whose `read` returns what has arrived. gunicorn's waits for the full size."""

    def __init__(self, reader: Any) -> None:
        """`reader` is the one that gunicorn has chosen for the request's framing."""
        self._reader = reader
        #: A chunked body has no known length until its last chunk has come.
        self._left: int | None = None if isinstance(reader, ChunkedReader) else reader.length
        self._rest = b""
        self._has_failed = False

    @property
    def is_finished(self) -> bool:
        """Whether the next bytes on the connection belong to the next request."""
        return self._left == 0

    def read(self, size: int = -1) -> bytes:
        if size < 0:
            return self.readall()
        piece = self._rest
        if not (piece or self.is_finished or self._has_failed):
            # A parser that has raised would next claim to have come to a clean end.
            self._has_failed = True
            piece = self._next_piece()
            self._has_failed = False
        self._rest = piece[size:]
        return piece[:size]

    def discard(self, max_bytes: int) -> None:
        """Read and drop the body, as far as that can be done."""
        with suppress(OSError, ParseException):
            while max_bytes > 0 and (piece := self.read(max_bytes)):
                max_bytes -= len(piece)

    def _next_piece(self) -> bytes:
        if self._left is None:
            piece: bytes = next((chunk for chunk in self._reader.parser if chunk), b"")
            self._left = None if piece else 0
            return piece
        piece = bytes(self._reader.unreader.read(None, read_ahead=self._left))
        if len(piece) > self._left:
            self._reader.unreader.unread(piece[self._left :])
            piece = piece[: self._left]
        self._left -= len(piece)
        return piece
