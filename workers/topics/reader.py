"""Reads a topic. A reader joins no consumer group, commits nothing and never creates a topic.

A slow broker is not a dead one. While Kafka is silent and no connection has failed, the reader
keeps its connections and asks again, for up to CONNECT_S. After a connection has failed, or
while a partition has no leader, it waits only for the metadata timeout.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    TopicPartition,
)

from workers.messages import CONNECT_S, PoolConfig
from workers.properties import consumer_properties
from workers.telemetry.log import KAFKA_LOGGER
from workers.topics.shared import (
    LEADER_IS_CHANGING,
    NO_ANSWER,
    RETRY_PAUSE_S,
    SharedTopicError,
    check_prefix,
)

_PAGE_RECORDS = 2000
_PAGE_BYTES = 512 * 1024
_PROPERTIES = {
    "allow.auto.create.topics": False,
    "log_level": 0,
    "logger": KAFKA_LOGGER,
    # By default, the first request that times out closes its connection, even in mid-handshake.
    "socket.max.fails": 5,
    "socket.timeout.ms": int(CONNECT_S * 1000),
}


class KafkaRecord(NamedTuple):
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None


class TopicReader:
    """Use it from one thread. Every method but `close` blocks, and raises SharedTopicError."""

    def __init__(self, config: PoolConfig, topic: str) -> None:
        self._config = config
        self._topic = topic
        self._timeout_s = config.metadata_timeout_s
        #: The offsets of each partition at the last `refresh`. A missing topic has no partitions.
        self.offsets: dict[int, range] = {}
        #: The first offset of each partition. It is looked up once, and again after a failure.
        self._starts: dict[int, int] = {}
        #: The partition and offset that the consumer will return next.
        self._position: tuple[int, int] | None = None
        #: Why a connection has failed, if one has since Kafka last answered.
        self._connection_error: KafkaError | None = None
        own: dict[str, Any] = _PROPERTIES | {"error_cb": self._note_error}
        with self._explained():
            self._consumer = Consumer(consumer_properties(config) | own)

    def close(self) -> None:
        self._consumer.close()

    def refresh(self) -> dict[int, range]:
        """Update and return `offsets`. After the first call, this takes one round trip."""
        started_at = time.monotonic()
        with self._explained():
            self._stop_fetching()
            while True:
                try:
                    self._starts = self._starts or self._look_up(self._list(), OFFSET_BEGINNING)
                    ends = self._look_up(list(self._starts), OFFSET_END)
                except KafkaException as failure:
                    # Listing the topic again also finds a new leader, or that the topic is gone.
                    self._starts = {}
                    self._serve_callbacks()
                    if not self._may_retry(failure.args[0], started_at):
                        raise
                    time.sleep(RETRY_PAUSE_S)
                else:
                    self._note_answer()
                    self.offsets = {n: range(start, ends[n]) for n, start in self._starts.items()}
                    return self.offsets

    def read(self, partition: int) -> Iterator[KafkaRecord]:
        """Yield a partition's records in order. Several partitions may be read side by side."""
        return chain.from_iterable(self.pages(partition, self.offsets[partition]))

    def pages(self, partition: int, offsets: range) -> Iterator[list[KafkaRecord]]:
        """Yield the records at these offsets in lists of bounded size, none of them empty."""
        start = offsets.start
        while start < offsets.stop:
            with self._explained():
                page, start = self._page(partition, start, offsets.stop)
            if page:
                yield page

    def _list(self) -> list[int]:
        found = self._consumer.list_topics(self._topic, self._timeout_s).topics[self._topic]
        self._note_answer()
        if found.error is not None and found.error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise KafkaException(found.error)
        prefix = self._config.topic_prefix
        if found.error and self._topic.startswith(prefix) and not self._config.is_gateway:
            topics = self._consumer.list_topics(timeout=self._timeout_s).topics
            check_prefix(prefix, self._topic, topics)
        for number, partition in found.partitions.items():
            if partition.leader < 0:
                raise _no_leader(number)
        return sorted(found.partitions)

    def _look_up(self, partitions: list[int], which: int) -> dict[int, int]:
        """Ask for the first or the end offsets, with one request to each leader."""
        wanted = [TopicPartition(self._topic, number, which) for number in partitions]
        found = self._consumer.offsets_for_times(wanted, self._timeout_s) if wanted else []
        for each in found:
            if each.error or each.offset < 0:
                raise KafkaException(each.error) if each.error else _no_leader(each.partition)
        return {each.partition: each.offset for each in found}

    def _page(self, partition: int, start: int, end: int) -> tuple[list[KafkaRecord], int]:
        """Return some records from `start` on, and the offset after them."""
        if self._position != (partition, start):
            self._consumer.assign([TopicPartition(self._topic, partition, start)])
        self._position = None
        page: list[KafkaRecord] = []
        size_bytes = 0
        while start < end and len(page) < _PAGE_RECORDS and size_bytes < _PAGE_BYTES:
            record = self._next(partition)
            # Compaction may have removed the records just before the end.
            if record is None or record.offset >= end:
                start = end
                break
            page.append(record)
            size_bytes += len(record.key or b"") + len(record.value or b"")
            start = record.offset + 1
        if start < end:
            self._position = partition, start
        else:
            self._stop_fetching()
        return page, start

    def _next(self, partition: int) -> KafkaRecord | None:
        """Return None at the end of the partition."""
        started_at = time.monotonic()
        while True:
            if (message := self._consumer.poll(self._timeout_s)) is None:
                if not self._may_retry(timed_out := KafkaError(KafkaError._TIMED_OUT), started_at):
                    raise KafkaException(timed_out)
            elif (error := message.error()) is None:
                return KafkaRecord(partition, message.offset() or 0, message.key(), message.value())
            elif error.code() == KafkaError._PARTITION_EOF:
                return None
            # librdkafka looks for the group's coordinator although it has no use for one.
            elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                raise KafkaException(error)

    def _may_retry(self, error: KafkaError, started_at: float) -> bool:
        waited_s = time.monotonic() - started_at
        if error.code() in NO_ANSWER and self._connection_error is None:
            return waited_s < CONNECT_S
        return error.code() in NO_ANSWER | LEADER_IS_CHANGING and waited_s < self._timeout_s

    def _stop_fetching(self) -> None:
        """An assigned partition is fetched all the time, whether or not anybody reads it."""
        self._position = None
        self._consumer.unassign()

    def _serve_callbacks(self) -> None:
        """Hand connection errors to `_note_error`, and drop the errors of earlier reads."""
        while self._consumer.poll(0) is not None:
            pass

    def _note_answer(self) -> None:
        self._serve_callbacks()
        self._connection_error = None

    def _note_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._connection_error = error

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as failure:
            error = failure.args[0]
            if error.code() in NO_ANSWER:
                error = self._connection_error or error
            raise SharedTopicError(self._topic, "read from Kafka", error) from None


def _no_leader(partition: int) -> KafkaException:
    text = f"partition {partition} has no leader"
    return KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE, text))
