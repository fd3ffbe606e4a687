"""The web worker's end of the pool.

Each request has a channel to itself for as long as it lasts, so no lock or pipe is shared with a
process that can be killed, and a dead producer shows at once as a closed channel.
"""

import itertools
import select
import socket
import struct
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import TypeVar

from workers.messages import (
    UNKNOWN,
    UNKNOWN_OUTCOME,
    Cause,
    Cluster,
    Delivered,
    Failed,
    GetRules,
    ListTopics,
    PoolConfig,
    PoolError,
    Produce,
    Request,
    Rules,
    decode_reply,
    encode,
)

R = TypeVar("R", Delivered, Cluster, Rules)

#: How long a batch may wait to be started. With the default delivery timeout of 6 s and the
#: slack below, a client hears within the 10 s that the Android app waits.
_START_WITHIN_S = 1.5
#: librdkafka looks for expired records once a second.
_SLACK_S = 1.2
_SOCKET_TIMEOUT_S = 2


class _Channel:
    def __init__(self, address: str) -> None:
        with socket.socket(socket.AF_UNIX) as sock:
            timeout = struct.pack("ll", _SOCKET_TIMEOUT_S, 0)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, timeout)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeout)
            sock.connect(address)
            self.connection = Connection(sock.detach())
        self.readable = select.poll()
        self.readable.register(self.connection, select.POLLIN)


class PoolClient:
    """Every method raises PoolError if it cannot give its answer in time."""

    def __init__(self, addresses: Sequence[str], config: PoolConfig) -> None:
        self._addresses = addresses
        self._config = config
        self._idle: list[list[_Channel]] = [[] for _ in addresses]
        self._turns = itertools.count()

    def produce(self, batch: Produce, deadline: float) -> Delivered:
        """Return once Kafka has acknowledged every record."""
        batch.start_by = min(deadline, time.monotonic() + _START_WITHIN_S)
        deadline = min(deadline, batch.start_by + self._config.delivery_timeout_s + _SLACK_S)
        # A repeat must reach the producer that remembers the first attempt.
        turn = int.from_bytes(batch.retry.key[:4]) if batch.retry else next(self._turns)
        return self._call(batch, Delivered, turn, deadline)

    def cluster(self) -> Cluster:
        deadline = time.monotonic() + self._config.metadata_timeout_s + _SLACK_S
        return self._call(ListTopics(), Cluster, next(self._turns), deadline)

    def rules(self, topic: str) -> Rules:
        deadline = time.monotonic() + self._config.metadata_timeout_s + _SLACK_S
        return self._call(GetRules(topic), Rules, next(self._turns), deadline)

    def _call(self, request: Request, expected: type[R], turn: int, deadline: float) -> R:
        lane = turn % len(self._addresses)
        channel = self._send(encode(request), lane)
        try:
            if not channel.readable.poll(max(0.0, deadline - time.monotonic()) * 1000):
                raise TimeoutError
            reply = decode_reply(channel.connection.recv_bytes())
        except (OSError, EOFError) as error:
            channel.connection.close()
            raise PoolError(_no_reply(request, isinstance(error, TimeoutError))) from None
        self._idle[lane].append(channel)
        if isinstance(reply, Failed):
            raise PoolError(reply)
        assert isinstance(reply, expected)
        return reply

    def _send(self, message: bytes, lane: int) -> _Channel:
        """A producer acts only on whole messages, so nothing is written if this fails."""
        while True:
            try:
                channel, reused = self._idle[lane].pop(), True
            except IndexError:
                channel, reused = None, False
            try:
                channel = channel or _Channel(self._addresses[lane])
                channel.connection.send_bytes(message)
            except OSError as error:
                if channel:
                    channel.connection.close()
                # An idle channel may lead to a producer that has since been replaced.
                if not (reused and isinstance(error, ConnectionError)):
                    text = "No producer is available. Nothing was written."
                    raise PoolError(Failed(Cause.UNAVAILABLE, text, str(error))) from None
            else:
                return channel


def _no_reply(request: Request, timed_out: bool) -> Failed:
    if not isinstance(request, Produce):
        return Failed(Cause.UNAVAILABLE, "Kafka's topics cannot be listed.")
    spans = [(UNKNOWN, UNKNOWN, request.records)]
    if timed_out:
        text = f"Kafka did not answer in time. {UNKNOWN_OUTCOME}"
        return Failed(Cause.TIMEOUT, text, spans=spans)
    return Failed(Cause.INTERRUPTED, f"The producer stopped. {UNKNOWN_OUTCOME}", spans=spans)
