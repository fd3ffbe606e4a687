"""Reads a topic for the operator's commands. It joins no group and commits nothing."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from workers.messages import PoolConfig
from workers.properties import consumer_properties
from workers.topics.leaders import held_offsets

_PAGE_RECORDS = 2000
_PAGE_BYTES = 512 * 1024


class ReadError(Exception):
    """One line that says why the topic cannot be read."""


class KafkaRecord(NamedTuple):
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None


class TopicReader:
    """Sees the topic as it was when the reader was made. Every method raises ReadError."""

    def __init__(self, config: PoolConfig, topic: str) -> None:
        self._topic = topic
        self._timeout_s = config.metadata_timeout_s
        self._last_error: KafkaError | None = None
        #: The partition and offset that the consumer will give next.
        self._position: tuple[int, int] | None = None
        with self._explained():
            self._consumer = Consumer(consumer_properties(config) | {"error_cb": self._note_error})
        try:
            #: The offsets that each partition holds.
            self.offsets = self._measure()
        except ReadError:
            self.close()
            raise

    def close(self) -> None:
        self._consumer.close()

    def read(self, partition: int) -> Iterator[KafkaRecord]:
        """In order, and never cut short without an error. Several partitions may be read in turn.

        Each holds one page in memory.
        """
        start, end = self.offsets[partition].start, self.offsets[partition].stop
        while start < end:
            with self._explained():
                page, start = self._page(partition, start, end)
            yield from page

    def _measure(self) -> dict[int, range]:
        with self._explained():
            try:
                # Asking for the one topic by name could create it.
                found = self._consumer.list_topics(timeout=self._timeout_s).topics.get(self._topic)
            except KafkaException:
                self._consumer.poll(0)  # Hands the connection's own error to the callback.
                raise
            if found is None:
                raise ReadError(f"Kafka has no topic {self._topic}, or hides it from this account")
            return {
                number: held_offsets(self._consumer, self._topic, number, self._timeout_s)
                for number in sorted(found.partitions)
            }

    def _page(self, partition: int, start: int, end: int) -> tuple[list[KafkaRecord], int]:
        """Some records from `start` on, and the offset after them."""
        if self._position != (partition, start):
            self._consumer.assign([TopicPartition(self._topic, partition, start)])
        page: list[KafkaRecord] = []
        size_bytes = 0
        self._position = None
        while len(page) < _PAGE_RECORDS and size_bytes < _PAGE_BYTES:
            record = self._next(partition)
            if record is None or record.offset >= end:
                return page, end
            page.append(record)
            size_bytes += len(record.key or b"") + len(record.value or b"")
        self._position = partition, page[-1].offset + 1
        return page, page[-1].offset + 1

    def _next(self, partition: int) -> KafkaRecord | None:
        """None at the partition's end."""
        deadline = time.monotonic() + self._timeout_s
        while (message := self._consumer.poll(max(0, deadline - time.monotonic()))) is not None:
            error = message.error()
            if error is None:
                return KafkaRecord(partition, message.offset() or 0, message.key(), message.value())
            if error.code() == KafkaError._PARTITION_EOF:
                return None
            # librdkafka looks for the group's coordinator although it has no use for one.
            if error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                self._last_error = None
                raise KafkaException(error)
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT))

    def _note_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as failure:
            error = self._last_error or failure.args[0]
            raise ReadError(f"{self._topic} cannot be read from Kafka: {error.str()}") from None
