"""The connection between one web worker and one producer, which carries many requests at once.

Sockets have no name in the file system, so nothing can delete them and no other user can connect.
A web worker opens a channel by sending one end of a new socket pair, as a single datagram, over a
socket that it inherited. No lock or stream is shared by processes that can be killed, and a dead
process shows at once as a closed channel.
"""

import itertools
import select
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue

from workers.messages import Reply, encode

#: The length of the message that follows, and the number of its request.
_HEADER = struct.Struct("=QQ")
_BUFFER_BYTES = 64 * 1024
_NOT_READ = "the producer does not read its requests in time"


class NotSent(Exception):
    """The producer cannot have seen the request, since it acts only on whole messages."""


def _read_messages(sock: socket.socket) -> Iterator[tuple[int, bytes]]:
    with suppress(OSError), sock.makefile("rb", _BUFFER_BYTES) as stream:
        while len(header := stream.read(_HEADER.size)) == _HEADER.size:
            length, number = _HEADER.unpack(header)
            if len(message := stream.read(length)) < length:
                return
            yield number, message


def _send_now(sock: socket.socket, data: bytes | memoryview) -> int:
    """Return how many bytes the socket took without a wait. Raises OSError."""
    try:
        return sock.send(data, socket.MSG_DONTWAIT)
    except BlockingIOError:
        return 0


class ClientChannel:
    """The web worker's end. Any number of threads may call it at once."""

    def __init__(self, listener: socket.socket) -> None:
        """Raises OSError."""
        self._socket, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(listener, [b"."], [theirs.fileno()])
        self._writable = select.poll()
        self._writable.register(self._socket, select.POLLOUT)
        self.is_open = True
        self._sending = threading.Lock()
        self._numbers = itertools.count()
        self._waiting: dict[int, SimpleQueue[bytes | None]] = {}
        threading.Thread(target=self._read_replies, name="pool replies", daemon=True).start()

    def call(
        self, message: bytes, deadline: float, on_sent: Callable[[], None] | None = None
    ) -> bytes:
        """Return the reply. Raises NotSent, TimeoutError, or EOFError if the producer has ended."""
        number = next(self._numbers)
        inbox = self._waiting[number] = SimpleQueue()
        try:
            self._send(_HEADER.pack(len(message), number) + message, deadline)
            del message
            if on_sent:
                on_sent()
            reply = inbox.get(timeout=max(0.0, deadline - time.monotonic()))
        except Empty:
            raise TimeoutError from None
        finally:
            del self._waiting[number]
        if reply is None:
            raise EOFError
        return reply

    def close(self) -> None:
        """Send nothing more. Replies to earlier requests still arrive."""
        self.is_open = False
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def _send(self, frame: bytes, deadline: float) -> None:
        if not self._sending.acquire(timeout=max(0.0, deadline - time.monotonic())):
            raise NotSent(_NOT_READ)
        try:
            if not self.is_open:
                raise NotSent("the producer has ended")
            rest = memoryview(frame)
            while rest := rest[_send_now(self._socket, rest) :]:
                if not self._writable.poll(max(0.0, deadline - time.monotonic()) * 1000):
                    raise TimeoutError(_NOT_READ)
        except OSError as error:
            # A part of the frame may have gone out, so nothing can follow it.
            self.close()
            raise NotSent(str(error)) from None
        finally:
            self._sending.release()

    def _read_replies(self) -> None:
        for number, message in _read_messages(self._socket):
            if inbox := self._waiting.get(number):
                inbox.put(message)
        self.close()
        with self._sending:
            self._socket.close()
        for inbox in self._waiting.copy().values():
            inbox.put(None)


class ServerChannel:
    """The producer's end. It closes once its last request has been answered."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._lock = threading.Lock()
        #: What the socket would not take at once, and whether a thread is sending any of that.
        self._backlog: list[bytes] = []
        self._is_behind = False
        #: The number of unanswered requests, plus one while further requests may come.
        self._open = 1

    def requests(self) -> Iterator[tuple[int, bytes]]:
        for request in _read_messages(self._socket):
            with self._lock:
                self._open += 1
            yield request
        with self._lock:
            self._open -= 1
            self._close_if_done()

    def reply(self, number: int, reply: Reply) -> None:
        """Never blocks, so a web worker that does not read cannot delay the others' replies."""
        message = encode(reply)
        frame = _HEADER.pack(len(message), number) + message
        with self._lock:
            self._open -= 1
            if self._is_behind:
                self._backlog.append(frame)
            elif rest := self._unsent_part(frame):
                self._backlog, self._is_behind = [rest], True
                threading.Thread(target=self._catch_up, daemon=True).start()
            self._close_if_done()

    def _unsent_part(self, frame: bytes) -> bytes:
        """Send what fits now, and return the rest. There is none if the web worker has gone."""
        try:
            return frame[_send_now(self._socket, frame) :]
        except OSError:
            return b""

    def _catch_up(self) -> None:
        while True:
            with self._lock:
                frames, self._backlog = self._backlog, []
                if not frames:
                    self._is_behind = False
                    self._close_if_done()
                    return
            with suppress(OSError):
                self._socket.sendall(b"".join(frames))

    def _close_if_done(self) -> None:
        if not (self._open or self._is_behind):
            self._socket.close()
