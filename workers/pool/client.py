"""The web worker's end of the pool. A waiting request costs no descriptor and no other thread."""

import select
import socket
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from workers.messages import (
    RECONFIGURE_S,
    UNKNOWN,
    UNKNOWN_OUTCOME,
    Blocks,
    Cause,
    Cluster,
    Delivered,
    Failed,
    GetBlocks,
    GetLimits,
    GetQuarantine,
    IdempotencyKey,
    ListTopics,
    LookUp,
    NotFound,
    PoolError,
    Produce,
    Quarantine,
    Reply,
    Request,
    TopicLimits,
    decode_reply,
    encode,
)
from workers.pool.channel import ClientChannel, NotSent
from workers.telemetry.activity.format import Increment
from workers.telemetry.pipe import PipeWriter

R = TypeVar("R", bound=Reply)

#: A producer answers a batch at its deadline. This is how long that answer may take to arrive.
_ANSWER_S = 0.3
_BLOCKS_INTERVAL_S = 0.25


class PoolClient:
    """Every method that waits raises PoolError if it cannot give its answer in time.

    Threads may share a client. A forked process needs one of its own.
    """

    def __init__(
        self, listeners: Sequence[socket.socket], supervisor: int, activity: PipeWriter
    ) -> None:
        """`supervisor` is a descriptor that hangs up when the supervisor ends."""
        self._listeners = listeners
        self._supervisor = supervisor
        self._activity = activity
        self._channels: dict[int, ClientChannel] = {}
        self._opening = threading.Lock()
        self._closed = threading.Event()
        self._close = weakref.finalize(self, _close_all, self._channels, self._closed)
        self._close.atexit = False

    def produce(
        self, batch: Produce, timeout_s: float, on_sent: Callable[[], None] | None = None
    ) -> Delivered:
        """Return once Kafka has acknowledged every record. Delivery outlives the timeout."""
        batch = replace(batch, reply_by=time.monotonic() + timeout_s)
        return self._call(batch, Delivered, timeout_s + _ANSWER_S, batch.origin, on_sent)

    def look_up(self, origin: bytes, key: IdempotencyKey, timeout_s: float) -> Delivered | None:
        """Return the first outcome of a stored batch, or None if the key is not known.

        If the first attempt is still in flight, this waits and shares its outcome.
        """
        reply = self._call(LookUp(key), (Delivered, NotFound), timeout_s, origin)
        return reply if isinstance(reply, Delivered) else None

    def cluster(self) -> Cluster:
        """List the topics. This also fails while Kafka refuses the producer's own login."""
        return self._call(ListTopics(), Cluster)

    def limits(self, topic: str) -> TopicLimits:
        return self._call(GetLimits(topic), TopicLimits)

    def quarantine(self) -> Quarantine:
        return self._call(GetQuarantine(), Quarantine)

    def watch_blocks(self, update: Callable[[Blocks], None]) -> None:
        """Call this bound method with the block list regularly, for as long as its object lives."""
        listener = weakref.WeakMethod(update)
        threading.Thread(target=self._watch, args=(listener,), name="blocks", daemon=True).start()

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

    def close(self) -> None:
        """Hand over the activity that has been counted, and stop watching the block list."""
        self._activity.flush()
        self._close()

    def _watch(self, listener: weakref.WeakMethod[Callable[[Blocks], None]]) -> None:
        revision = UNKNOWN
        while update := listener():
            try:
                blocks = self._call(GetBlocks(revision), Blocks)
            except PoolError as error:
                blocks = Blocks(revision, None, None, error.failure.detail or str(error))
            update(blocks)
            revision = blocks.revision
            del update, blocks
            if self._closed.wait(_BLOCKS_INTERVAL_S):
                return

    def _call(
        self,
        request: Request,
        expected: type[R] | tuple[type[R], ...],
        timeout_s: float = RECONFIGURE_S,
        origin: bytes = b"",
        on_sent: Callable[[], None] | None = None,
    ) -> R:
        """A resend must reach the producer that remembers the first attempt, so `origin` decides.

        Questions about the cluster and the block list have none, and go to the first producer.
        """
        deadline = time.monotonic() + timeout_s
        try:
            channel = self._channel(zlib.crc32(origin) % len(self._listeners))
            reply = decode_reply(channel.call(encode(request), deadline, on_sent))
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


def _close_all(channels: dict[int, ClientChannel], closed: threading.Event) -> None:
    closed.set()
    for channel in channels.values():
        channel.close()


def _no_reply(request: Request, timed_out: bool) -> Failed:
    if isinstance(request, LookUp):
        cause = Cause.TIMEOUT if timed_out else Cause.INTERRUPTED
        return Failed(cause, f"An earlier attempt may be in flight. {UNKNOWN_OUTCOME}")
    if not isinstance(request, Produce):
        return Failed(Cause.UNAVAILABLE, "The producer pool did not answer. Nothing was written.")
    spans = [(UNKNOWN, UNKNOWN, request.records)]
    if timed_out:
        text = f"Kafka did not answer in time. {UNKNOWN_OUTCOME}"
        return Failed(Cause.TIMEOUT, text, spans=spans)
    return Failed(Cause.INTERRUPTED, f"The producer stopped. {UNKNOWN_OUTCOME}", spans=spans)
