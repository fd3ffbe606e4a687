"""Replicates the idempotency cache among gateways through Kafka."""

import threading
import time
from collections.abc import Callable

from workers.messages import Cause, Failed, LookUp, NotFound, PoolConfig, Reply
from workers.pool.idempotency import MAX_REPLIES, IdempotencyCache
from workers.topics.creation import warn_of_missing_topics
from workers.topics.follower import Follower
from workers.topics.reader import KafkaRecord
from workers.topics.shared import RETRIES, SharedTopicError, TopicWriter

#: A key that Kafka could not take at once is still worth sharing when it is back.
_KEEP_TRYING_S = 300.0
_FLUSH_S = 1.0


class Replication:
    """Keeps an idempotency cache in step with its topic. No method blocks unless it says so."""

    def __init__(self, config: PoolConfig) -> None:
        self.cache = IdempotencyCache(config.retry_window_s, self._replicate)
        self._lock = threading.Lock()
        #: The lookups that wait for the first reading of the topic. None once that is done.
        self._waiting: list[tuple[LookUp, Callable[[Reply], None]]] | None = []
        self._has_warned = False
        self._writer = TopicWriter(config, RETRIES.name(config), keep_trying_s=_KEEP_TRYING_S)
        self._follower = Follower(config, RETRIES.name(config), self, MAX_REPLIES)

    def reconnect(self, config: PoolConfig) -> None:
        """Change to new credentials. This blocks for a second at most."""
        self._follower.reconnect(config)
        old = self._writer
        self._writer = TopicWriter(config, RETRIES.name(config), keep_trying_s=_KEEP_TRYING_S)
        old.failure(_FLUSH_S)

    def poll(self) -> None:
        """Call this regularly."""
        if (failure := self._writer.failure()) and failure.denied and not self._has_warned:
            self._has_warned = True
            warn_of_missing_topics([failure])

    def flush(self) -> None:
        """Give the last keys a second to reach Kafka."""
        self._writer.failure(_FLUSH_S)

    def look_up(self, request: LookUp, send: Callable[[Reply], None]) -> None:
        """After a start, lookups of unknown idempotency keys wait until the topic has been read."""
        if self.cache.look_up(request.key, send):
            return
        if self._waiting is None:
            send(NotFound())
            return
        with self._lock:
            if self._waiting is not None:
                self._waiting.append((request, send))
                return
        self.look_up(request, send)

    def apply(self, records: list[KafkaRecord]) -> None:
        for _, _, key, value in records:
            if key and value:
                self.cache.learn(key, value)

    def reset(self) -> None:
        """The topic has been replaced, but the batches are still stored and their replies hold."""

    def caught_up(self, as_of: float) -> None:
        with self._lock:
            waiting, self._waiting = self._waiting or [], None
        for request, send in waiting:
            self.look_up(request, send)

    def fell_behind(self, error: SharedTopicError) -> None:
        if error.denied:
            self.caught_up(time.monotonic())
        with self._lock:
            waiting = self._waiting or []
            self._waiting = None if self._waiting is None else []
        text = "The retry keys cannot be read from Kafka. Nothing was written."
        for _, send in waiting:
            send(Failed(Cause.UNAVAILABLE, text, str(error)))

    def _replicate(self, key: bytes, reply: bytes) -> None:
        self._writer.send(key, reply)
