"""The one pipe on which a gateway's processes send metrics and activity to the supervisor.

It is a Unix datagram socket. A datagram arrives whole or is not sent at all, so all processes can
share the socket without a lock, and nothing is counted twice.
"""

import atexit
import logging
import os
import select
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Literal, TypeAlias

from msgspec import Raw, msgpack

from workers.telemetry.activity.format import ActivityKey, Counts, Increment, encode

logger = logging.getLogger(__name__)

Kind: TypeAlias = Literal["activity", "metrics"]
#: A metric's name, the value, and the labels' values.
Event: TypeAlias = tuple[str, float, tuple[str, ...]]

#: A process gathers what it records for this long, and then sends it all at once.
GATHER_S = 0.25

_MAX_DATAGRAM_BYTES = 64 * 1024
_FULL_DATAGRAM_BYTES = 48 * 1024
_SEND_TIMEOUT_S = 5.0
#: Metrics and activity each have a bound of their own, so that neither can crowd out the other.
_MAX_EVENTS = 50_000
#: The largest batch can have this many owners.
_MAX_INCREMENTS = 200_000
_decode_datagram = msgpack.Decoder(tuple[Kind, int, Raw]).decode


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """Return the ends for a PipeWriter and a PipeReader."""
    pair = socket.socketpair(type=socket.SOCK_DGRAM)
    for end in pair:
        # The default on macOS is smaller than one datagram.
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * _MAX_DATAGRAM_BYTES)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * _MAX_DATAGRAM_BYTES)
    return pair


class PipeWriter:
    """Threads and forked processes may share it. Only `flush` and `close` can block."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        self.socket.settimeout(_SEND_TIMEOUT_S)
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        atexit.register(self.flush)

    def _reset(self) -> None:
        self._events: deque[Event] = deque()
        self._increments: list[Increment] = []
        #: The successes in that list since the last refusal. Later ones are added to these.
        self._open: dict[tuple[ActivityKey, str, str], Counts] = {}
        # These are reentrant because a signal handler may record or flush while its thread does.
        self._lock = threading.RLock()
        self._sending = threading.RLock()
        self._is_scheduled = False

    def record(self, event: Event) -> None:
        if len(self._events) < _MAX_EVENTS:
            self._events.append(event)
        if not self._is_scheduled:
            self._schedule()

    def add(self, increments: Iterable[Increment]) -> None:
        """Count activity. The caller must not use the increments again."""
        with self._lock:
            for increment in increments:
                name, counts = increment[:3], increment[3]
                if counts.refusals:
                    # The supervisor tells from their order whether a refusal has come back, so
                    # successes from before and after one must stay apart.
                    self._open.clear()
                if (earlier := self._open.get(name)) is not None:
                    earlier.add(counts)
                elif len(self._increments) < _MAX_INCREMENTS:
                    self._increments.append(increment)
                    if not counts.refusals:
                        self._open[name] = counts
        if not self._is_scheduled:
            self._schedule()

    def flush(self) -> None:
        with self._sending:
            with self._lock:
                self._is_scheduled = False
                increments, self._increments, self._open = self._increments, [], {}
                events = [self._events.popleft() for _ in range(len(self._events))]
            if len(increments) >= _MAX_INCREMENTS:
                logger.warning("Some activity was not counted, since it had too many owners")
            try:
                self._send("activity", increments)
            except OSError as error:
                logger.warning("Some activity was not counted: %s", error)
            with suppress(OSError):
                self._send("metrics", events)

    def close(self) -> None:
        self.flush()
        atexit.unregister(self.flush)
        self.socket.close()

    def _schedule(self) -> None:
        self._is_scheduled = True
        timer = threading.Timer(GATHER_S, self.flush)
        timer.daemon = True
        try:
            timer.start()
        except RuntimeError:
            # No thread can start now. The next event tries again, and so does the exit.
            self._is_scheduled = False

    def _send(self, kind: Kind, items: Iterable[object]) -> None:
        encoded, size_bytes = [], 0
        for item in map(encode, items):
            encoded.append(Raw(item))
            if (size_bytes := size_bytes + len(item)) >= _FULL_DATAGRAM_BYTES:
                self.socket.send(encode((kind, os.getpid(), encoded)))
                encoded, size_bytes = [], 0
        if encoded:
            self.socket.send(encode((kind, os.getpid(), encoded)))


class PipeReader:
    """The supervisor's end. Its thread only receives, so no process waits while Kafka is away."""

    def __init__(self, end: socket.socket) -> None:
        #: Each gets the sender's process id and an encoded list of items, and must not block.
        self.handlers: dict[Kind, Callable[[int, Raw], None]] = {}
        self._socket = end
        self._socket.setblocking(False)
        self._lock = threading.Lock()
        threading.Thread(target=self._run, name="telemetry", daemon=True).start()

    def drain(self) -> None:
        """Return once everything that has been sent so far has been handled."""
        with self._lock, suppress(BlockingIOError):
            while datagram := self._socket.recv(_MAX_DATAGRAM_BYTES):
                try:
                    kind, pid, items = _decode_datagram(datagram)
                    self.handlers[kind](pid, items)
                except Exception:
                    logger.exception("Metrics or activity cannot be recorded")

    def _run(self) -> None:
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        while poller.poll():
            self.drain()
