"""Replicates the idempotency cache among gateways through Kafka, and creates the shared topics."""

import logging
import threading
import time
from collections.abc import Callable

from workers.messages import Cause, Failed, LookUp, NotFound, PoolConfig, Reply
from workers.pool.idempotency import MAX_REPLIES, IdempotencyCache
from workers.topics.admin import Admin
from workers.topics.follower import Follower
from workers.topics.reader import KafkaRecord
from workers.topics.shared import (
    GATEWAY_TOPICS,
    RETRIES,
    RIGHTS,
    SharedTopicError,
    TopicWriter,
)

logger = logging.getLogger(__name__)

#: A key that Kafka could not take at once is still worth sharing when it is back.
_KEEP_TRYING_S = 300.0
_FLUSH_S = 1.0
_CREATE_AGAIN_S = 1.0


class Replication:
    """Keeps an idempotency cache in step with its topic. No method blocks unless it says so."""

    def __init__(self, config: PoolConfig, number: int) -> None:
        """`number` is this producer's place in its pool."""
        self.cache = IdempotencyCache(config.retry_window_s, self._replicate)
        self._lock = threading.Lock()
        #: The lookups that wait for the first reading of the topic. None once that is done.
        self._waiting: list[tuple[LookUp, Callable[[Reply], None]]] | None = []
        # Only the first producer creates topics and warns, so that each is done once.
        self._may_warn = is_first = number == 0 and config.is_gateway
        self._connect(config)
        if is_first:
            threading.Thread(target=self._create_topics, daemon=True).start()

    def reconnect(self, config: PoolConfig) -> None:
        """Change to new credentials. This blocks for a second at most."""
        writer, follower = self._writer, self._follower
        self._connect(config)
        follower.stop()
        writer.failure(_FLUSH_S)

    def poll(self) -> None:
        """Call this regularly."""
        if (failure := self._writer.failure()) and failure.denied:
            self._warn([failure])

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

    def _connect(self, config: PoolConfig) -> None:
        self._config = config
        self._writer = TopicWriter(config, RETRIES.name, keep_trying_s=_KEEP_TRYING_S)
        self._follower = Follower(config, RETRIES.name, self, MAX_REPLIES)

    def _replicate(self, key: bytes, reply: bytes) -> None:
        self._writer.send(key, reply)

    def _create_topics(self) -> None:
        """Keep trying while Kafka is away, or has too few brokers."""
        missing = list(GATEWAY_TOPICS)
        while missing:
            refusals = []
            for topic in list(missing):
                try:
                    Admin(self._config).ensure_topic(topic)
                except SharedTopicError as error:
                    if not error.is_from_broker:
                        break
                    refusals.append(error)
                    if not error.denied:
                        continue
                missing.remove(topic)
            if refusals:
                self._warn(refusals)
            time.sleep(_CREATE_AGAIN_S)

    def _warn(self, errors: list[SharedTopicError]) -> None:
        if self._may_warn:
            self._may_warn = False
            advice = f" {RIGHTS}." if any(error.denied for error in errors) else ""
            causes = "; ".join(map(str, errors))
            logger.warning("Serving without some of what gateways share. %s.%s", causes, advice)
