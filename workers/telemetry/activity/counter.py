"""The web worker's end: adds up increments for a second, and hands them to the supervisor.

They travel as datagrams on a Unix socket. Each arrives whole or is not sent at all, so all web
workers can share the socket without a lock, and nothing is counted twice.
"""

import atexit
import logging
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec import Raw

from workers.telemetry.activity.format import ActivityKey, Counts, Increment, encode

logger = logging.getLogger(__name__)

HAND_OVER_S = 1.0
MAX_DATAGRAM_BYTES = 64 * 1024

_FULL_DATAGRAM_BYTES = 48 * 1024
#: The largest batch can have this many owners.
_MAX_PENDING = 200_000
_SEND_TIMEOUT_S = 5.0


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """Return the counter's end and the recorder's."""
    pair = socket.socketpair(type=socket.SOCK_DGRAM)
    for end in pair:
        # The default on macOS is smaller than one datagram.
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * MAX_DATAGRAM_BYTES)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * MAX_DATAGRAM_BYTES)
    return pair


class Counter:
    """Threads may share it, and it may be forked before its first use."""

    def __init__(self, link: socket.socket) -> None:
        self._link = link
        self._link.settimeout(_SEND_TIMEOUT_S)
        self._pending: dict[tuple[ActivityKey, str, str], Counts] = {}
        # A signal handler may flush while its own thread is doing so.
        self._lock = threading.RLock()
        self._sending = threading.RLock()
        self._is_scheduled = False
        self._is_used = False

    def add(self, increments: Iterable[Increment]) -> None:
        """Take over the increments. This never waits for another process."""
        with self._lock:
            pending = self._pending
            for whose, source, topic, counts in increments:
                if (earlier := pending.get((whose, source, topic))) is not None:
                    earlier.add(counts)
                elif len(pending) < _MAX_PENDING:
                    pending[whose, source, topic] = counts
            if not self._is_scheduled:
                self._schedule()

    def flush(self) -> None:
        with self._sending:
            with self._lock:
                pending, self._pending, self._is_scheduled = self._pending, {}, False
            if len(pending) >= _MAX_PENDING:
                logger.warning("Some activity was not counted, since it had too many owners")
            try:
                for datagram in _datagrams(pending):
                    self._link.send(datagram)
            except OSError as error:
                logger.warning("Some activity was not counted: %s", error)

    def close(self) -> None:
        self.flush()
        atexit.unregister(self.flush)
        self._link.close()

    def _schedule(self) -> None:
        if not self._is_used:
            self._is_used = True
            atexit.register(self.flush)
        timer = threading.Timer(HAND_OVER_S, self.flush)
        timer.daemon = True
        # If no thread can start, the next increment tries again, and so does the exit.
        with suppress(RuntimeError):
            timer.start()
            self._is_scheduled = True


def _datagrams(pending: dict[tuple[ActivityKey, str, str], Counts]) -> Iterator[bytes]:
    items, size_bytes = [], 0
    for (whose, source, topic), counts in pending.items():
        item = encode((whose, source, topic, counts))
        items.append(Raw(item))
        size_bytes += len(item)
        if size_bytes >= _FULL_DATAGRAM_BYTES:
            yield encode(items)
            items, size_bytes = [], 0
    if items:
        yield encode(items)
