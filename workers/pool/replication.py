"""A producer's part in what gateways share: it creates the topics, and exchanges retry keys."""

import logging
import threading
import time
from collections.abc import Callable

from workers.messages import Cause, Failed, NotFound, PoolConfig, Recall, Reply, producer_for
from workers.pool.idempotency import MAX_ENTRIES, Ledger
from workers.topics.follower import Follower
from workers.topics.reader import KafkaRecord
from workers.topics.shared import (
    GATEWAY_TOPICS,
    RETRIES,
    RIGHTS,
    SharedTopicError,
    TopicWriter,
    ensure_topic,
)

logger = logging.getLogger(__name__)

#: A key that Kafka could not take at once is still worth sharing when it is back.
_KEEP_TRYING_S = 300.0
_FLUSH_S = 1.0
_CREATE_AGAIN_S = 1.0


class Sharing:
    """Keeps a ledger in step with the topic of retry keys. No method blocks unless it says so."""

    def __init__(self, config: PoolConfig, number: int) -> None:
        """`number` is this producer's place in its pool."""
        self.ledger = Ledger(config.retry_window_s, self._share)
        self._number = number
        self._producers = config.producers
        self._lock = threading.Lock()
        #: The questions that wait for the first reading of the topic. None once that is done.
        self._waiting: list[tuple[Recall, Callable[[Reply], None]]] | None = []
        # One producer speaks for the gateway.
        self._may_warn = speaks = number == 0 and config.is_gateway
        self._connect(config)
        if speaks:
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

    def recall(self, request: Recall, send: Callable[[Reply], None]) -> None:
        """A producer that has just started calls no key new before it has read the shared ones."""
        if self.ledger.recall(request.retry_key, request.digest, send):
            return
        if self._waiting is None:
            send(NotFound())
            return
        with self._lock:
            if self._waiting is not None:
                self._waiting.append((request, send))
                return
        self.recall(request, send)

    def apply(self, records: list[KafkaRecord]) -> None:
        for _, _, key, value in records:
            if key and value and producer_for(key, self._producers) == self._number:
                self.ledger.learn(key, value)

    def reset(self) -> None:
        """The batches are still stored, so their keys still hold."""

    def caught_up(self, as_of: float) -> None:
        with self._lock:
            waiting, self._waiting = self._waiting or [], None
        for request, send in waiting:
            self.recall(request, send)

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
        self._follower = Follower(config, RETRIES.name, self, MAX_ENTRIES * self._producers)

    def _share(self, key: bytes, entry: bytes) -> None:
        self._writer.send(key, entry)

    def _create_topics(self) -> None:
        """Keep trying while Kafka is away, or has too few brokers."""
        missing = list(GATEWAY_TOPICS)
        while missing:
            refusals = []
            for topic in list(missing):
                try:
                    ensure_topic(self._config, topic)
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
