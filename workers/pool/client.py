"""The web worker's end of the pool. A waiting request costs no descriptor and no other thread."""

import itertools
import select
import socket
import threading
import time
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from workers.messages import (
    UNKNOWN,
    UNKNOWN_OUTCOME,
    Cause,
    Cluster,
    Delivered,
    Failed,
    GetLimits,
    ListTopics,
    NotFound,
    PoolConfig,
    PoolError,
    Produce,
    Recall,
    Reply,
    Request,
    TopicLimits,
    decode_reply,
    encode,
    producer_for,
)
from workers.pool.channel import ClientChannel, NotSent
from workers.telemetry.activity.counter import Counter
from workers.telemetry.activity.format import Increment

if TYPE_CHECKING:
    from workers.topics.follower import Replica

R = TypeVar("R", bound=Reply)

#: How long a batch may wait to be started. With the default delivery timeout of 6 s and the
#: slack below, a client hears within the 10 s that the Android app waits.
_START_WITHIN_S = 1.5
#: Handing over the runs takes some of that time. Without this, a legal batch with very many keys
#: could be too late on every attempt.
_HAND_OVER_S_PER_RUN = 20e-6
#: librdkafka looks for expired records once a second.
_SLACK_S = 1.2
_CATCH_UP_S = 0.05


class PoolClient:
    """Every method raises PoolError if it cannot give its answer in time.

    Threads may share a client. A forked process needs one of its own.
    """

    def __init__(
        self,
        listeners: Sequence[socket.socket],
        supervisor: int,
        config: PoolConfig,
        activity: Counter,
    ) -> None:
        """`supervisor` is a descriptor that hangs up when the supervisor ends."""
        self._listeners = listeners
        self._supervisor = supervisor
        self._config = config
        self._activity = activity
        self._channels: dict[int, ClientChannel] = {}
        self._opening = threading.Lock()
        self._turns = itertools.count()
        weakref.finalize(self, _close_all, self._channels).atexit = False

    def produce(self, batch: Produce, deadline: float) -> Delivered:
        """Return once Kafka has acknowledged every record."""
        if not batch.runs:
            return Delivered([])
        within_s = _START_WITHIN_S + len(batch.runs) * _HAND_OVER_S_PER_RUN
        batch = replace(batch, start_by=min(deadline, time.monotonic() + within_s))
        deadline = min(deadline, batch.start_by + self._config.delivery_timeout_s + _SLACK_S)
        turn = self._turn_of(batch.retry.key) if batch.retry else next(self._turns)
        return self._call(batch, Delivered, turn, deadline)

    def recall(self, retry_key: bytes, digest: bytes, deadline: float) -> Delivered | None:
        """Return the first outcome of a stored batch, or None if the key is not known.

        If the first attempt is still in flight, this waits and shares its outcome.
        """
        longest_s = _START_WITHIN_S + self._config.delivery_timeout_s + _SLACK_S
        deadline = min(deadline, time.monotonic() + longest_s)
        request = Recall(retry_key, digest)
        reply = self._call(request, (Delivered, NotFound), self._turn_of(retry_key), deadline)
        return reply if isinstance(reply, Delivered) else None

    def cluster(self) -> Cluster:
        """List the topics. This also fails while Kafka refuses the producer's own login."""
        return self._call(ListTopics(), Cluster, next(self._turns), self._metadata_deadline())

    def limits(self, topic: str) -> TopicLimits:
        deadline = self._metadata_deadline()
        return self._call(GetLimits(topic), TopicLimits, next(self._turns), deadline)

    def follow(self, topic: str, replica: "Replica") -> None:
        """Keep the replica up to date, with a Kafka client in this process."""
        # gunicorn's master imports this module too, and has no use for librdkafka.
        from workers.topics.follower import Follower

        Follower(self._config, topic, replica)

    def count_activity(self, increments: Sequence[Increment]) -> None:
        """This never blocks or raises."""
        self._activity.add(increments)

    def is_alive(self) -> bool:
        """Whether the pool can serve or is mending itself. This never blocks or raises.

        The supervisor replaces producers that end or hang, and ends if it cannot.
        """
        poller = select.poll()
        poller.register(self._supervisor, select.POLLHUP)
        return not poller.poll(0)

    def wait_until_free(self) -> None:
        """Wait briefly if every producer is behind with its reading. This never raises."""
        channels = list(self._channels.values())
        if channels and all(channel.is_behind for channel in channels):
            channels[0].wait_until_sent(_CATCH_UP_S)

    def _turn_of(self, retry_key: bytes) -> int:
        return producer_for(retry_key, len(self._listeners))

    def _metadata_deadline(self) -> float:
        return time.monotonic() + self._config.metadata_timeout_s + _SLACK_S

    def _call(
        self, request: Request, expected: type[R] | tuple[type[R], ...], turn: int, deadline: float
    ) -> R:
        send_by = request.start_by if isinstance(request, Produce) else deadline
        try:
            channel = self._channel(turn % len(self._listeners))
            reply = decode_reply(channel.call(encode(request), send_by, deadline))
        except NotSent as error:
            text = "No producer is available. Nothing was written."
            reply = Failed(Cause.UNAVAILABLE, text, str(error))
        except (TimeoutError, EOFError) as error:
            reply = _no_reply(request, timed_out=isinstance(error, TimeoutError))
        if isinstance(reply, Failed):
            raise PoolError(reply)
        assert isinstance(reply, expected)
        return reply

    def _channel(self, producer: int) -> ClientChannel:
        with self._opening:
            channel = self._channels.get(producer)
            if not (channel and channel.is_open):
                try:
                    channel = self._channels[producer] = ClientChannel(self._listeners[producer])
                except OSError as error:
                    raise NotSent(str(error)) from None
            return channel


def _close_all(channels: dict[int, ClientChannel]) -> None:
    for channel in channels.values():
        channel.close()


def _no_reply(request: Request, timed_out: bool) -> Failed:
    if isinstance(request, Recall):
        cause = Cause.TIMEOUT if timed_out else Cause.INTERRUPTED
        return Failed(cause, f"An earlier attempt may be in flight. {UNKNOWN_OUTCOME}")
    if not isinstance(request, Produce):
        return Failed(Cause.UNAVAILABLE, "The producer pool did not answer. Nothing was written.")
    spans = [(UNKNOWN, UNKNOWN, request.records)]
    if timed_out:
        text = f"Kafka did not answer in time. {UNKNOWN_OUTCOME}"
        return Failed(Cause.TIMEOUT, text, spans=spans)
    return Failed(Cause.INTERRUPTED, f"The producer stopped. {UNKNOWN_OUTCOME}", spans=spans)
