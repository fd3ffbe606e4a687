"""Keeps a local copy of a shared topic. It joins no group and commits nothing.

Each round asks Kafka where the topic ends, and reads up to there. A round that succeeds therefore
proves that the copy holds everything that was written before the round began.
"""

import logging
import threading
import time
import weakref
from contextlib import closing
from functools import partial
from typing import Any, Protocol

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from workers.messages import NO_LIMIT, PoolConfig
from workers.properties import consumer_properties
from workers.topics.leaders import held_offsets
from workers.topics.reader import KafkaRecord
from workers.topics.shared import SharedTopicError

logger = logging.getLogger(__name__)

_INTERVAL_S = 0.25
#: Kafka writes each refusal to its own log.
_INTERVAL_WHEN_DENIED_S = 1.0
#: A follower soon tries again, which is how it finds a partition's new leader.
_TIMEOUT_S = 2.0
_PARTITIONS_MAX_AGE_S = 30.0
#: librdkafka can hold on to what it knew of a deleted topic, and then never reads the new one.
_NEW_CLIENT_AFTER_S = 4.0
#: In a long gap, compaction may have dropped a tombstone that the copy has not seen.
_READ_AGAIN_AFTER_S = 3600.0
_PAGE_RECORDS = 1000
_CONSUMER = {"max.partition.fetch.bytes": 128 * 1024, "log_level": 0}


class Replica(Protocol):
    """The local copy. One thread calls all of these."""

    def apply(self, records: list[KafkaRecord]) -> None:
        """Take the next records of a partition."""

    def reset(self) -> None:
        """Forget everything, because the topic will be read again from its start."""

    def caught_up(self, as_of: float) -> None:
        """All that was written before this `time.monotonic()` reading has been applied."""

    def fell_behind(self, error: SharedTopicError) -> None:
        """A round has failed. Another follows."""


class TopicCursor:
    """A position in a topic. It starts at most `last_records` before the end of each partition."""

    def __init__(
        self, config: PoolConfig, topic: str, timeout_s: float, last_records: int = NO_LIMIT
    ) -> None:
        self._topic = topic
        self._timeout_s = timeout_s
        self._last_records = last_records
        self._positions: dict[int, int] = {}
        self._partitions: list[int] = []
        self._listed_at = 0.0
        self._is_outdated = False
        self._opened_at = self._succeeded_at = time.monotonic()
        #: Whether Kafka has ever shown this cursor a record's offset.
        self.has_seen_records = False
        self._properties: dict[str, Any] = consumer_properties(config) | _CONSUMER
        try:
            self._consumer = Consumer(self._properties)
        except KafkaException as failure:
            raise SharedTopicError(topic, "read", failure.args[0]) from None

    def close(self) -> None:
        self._consumer.close()

    def catch_up(self, replica: Replica) -> None:
        """Apply what is new. A topic that does not exist has nothing. Raises SharedTopicError."""
        started_at = time.monotonic()
        try:
            while self._consumer.poll(0) is not None:
                pass  # These are errors from before this round.
            if not self._partitions or started_at - self._listed_at > _PARTITIONS_MAX_AGE_S:
                self._partitions, self._listed_at = self._list_partitions(), started_at
            held = {number: self._offsets(number) for number in self._partitions}
            is_shorter = any(held[n].stop < self._positions.get(n, 0) for n in held)
            self._is_outdated |= is_shorter or started_at - self._succeeded_at > _READ_AGAIN_AFTER_S
            if held and self._is_outdated:
                self._positions, self._is_outdated = {}, False
                self._succeeded_at = started_at
                self._renew_client()
                replica.reset()
            for number, offsets in held.items():
                first = max(offsets.start, offsets.stop - self._last_records)
                if (start := max(first, self._positions.get(number, 0))) < offsets.stop:
                    self.has_seen_records = True
                    self._read(number, start, offsets.stop, replica)
        except KafkaException as failure:
            self._partitions = []
            error = SharedTopicError(self._topic, "read", failure.args[0])
            failing_s = time.monotonic() - max(self._opened_at, self._succeeded_at)
            if failing_s > _NEW_CLIENT_AFTER_S and not error.denied:
                self._renew_client()
            raise error from None
        self._succeeded_at = time.monotonic()
        replica.caught_up(started_at)

    def _renew_client(self) -> None:
        old, self._consumer = self._consumer, Consumer(self._properties)
        self._opened_at = time.monotonic()
        old.close()

    def _list_partitions(self) -> list[int]:
        found = self._consumer.list_topics(self._topic, self._timeout_s).topics[self._topic]
        if found.error is None:
            return list(found.partitions)
        if found.error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise KafkaException(found.error)
        self._is_outdated = bool(self._positions)
        return []

    def _offsets(self, number: int) -> range:
        return held_offsets(self._consumer, self._topic, number, self._timeout_s)

    def _read(self, number: int, start: int, end: int, replica: Replica) -> None:
        self._consumer.assign([TopicPartition(self._topic, number, start)])
        try:
            deadline = time.monotonic() + self._timeout_s
            while start < end:
                page, is_at_end = self._page(number, min(_PAGE_RECORDS, end - start))
                if page:
                    replica.apply(page)
                    start, deadline = page[-1].offset + 1, time.monotonic() + self._timeout_s
                # Compaction may have removed the records just before the end.
                start = self._positions[number] = max(start, end) if is_at_end else start
                if start < end and time.monotonic() > deadline:
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
        finally:
            self._consumer.unassign()

    def _page(self, number: int, count: int) -> tuple[list[KafkaRecord], bool]:
        page, is_at_end = [], False
        for message in self._consumer.consume(count, 0.05):
            if (error := message.error()) is None:
                page.append(
                    KafkaRecord(number, message.offset() or 0, message.key(), message.value())
                )
            elif error.code() == KafkaError._PARTITION_EOF:
                is_at_end = True
            # librdkafka looks for the group's coordinator although it has no use for one.
            elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                raise KafkaException(error)
        return page, is_at_end


def read_topic(config: PoolConfig, topic: str, replica: Replica) -> None:
    """Read the topic once, as a command does. Raises SharedTopicError."""
    with closing(TopicCursor(config, topic, config.metadata_timeout_s)) as cursor:
        cursor.catch_up(replica)


class Follower:
    """Follows a topic on a thread of its own, until it is stopped or nobody uses the replica.

    A topic that Kafka has always hidden from this account counts as one that does not exist,
    because Kafka gives the same answer whether or not it does.
    """

    def __init__(
        self, config: PoolConfig, topic: str, replica: Replica, last_records: int = NO_LIMIT
    ) -> None:
        self._open = partial(TopicCursor, config, topic, _TIMEOUT_S, last_records)
        self._cursor: TopicCursor | None = None
        self._stopped = threading.Event()
        self._replica = weakref.ref(replica)
        threading.Thread(target=self._run, name=f"follow {topic}", daemon=True).start()

    def reconnect(self, config: PoolConfig) -> None:
        pass

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        while (pause_s := self._round()) and not self._stopped.wait(pause_s):
            pass
        if self._cursor:
            self._cursor.close()

    def _round(self) -> float | None:
        """Return how long to wait before the next one, if there is to be one."""
        if (replica := self._replica()) is None:
            return None
        started_at = time.monotonic()
        try:
            self._cursor = self._cursor or self._open()
            self._cursor.catch_up(replica)
        except SharedTopicError as error:
            if error.denied and self._cursor and not self._cursor.has_seen_records:
                replica.caught_up(started_at)
            else:
                replica.fell_behind(error)
            return _INTERVAL_WHEN_DENIED_S if error.denied else _INTERVAL_S
        except Exception:
            logger.exception("A shared topic cannot be followed")
            return _INTERVAL_WHEN_DENIED_S
        return _INTERVAL_S
