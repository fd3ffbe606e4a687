"""librdkafka's mock cluster: one broker that speaks Kafka's protocol and keeps records in memory.

It keeps about 5 MiB for each partition and silently drops older records.
"""

import logging
import time
from typing import Any, Self

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

_TIMEOUT_S = 10.0
_SILENT = logging.Logger(__name__, logging.CRITICAL + 1)


class Broker:
    bootstrap: str

    def __enter__(self) -> Self:
        # The cluster lives as long as the client that asked for it.
        self._owner = Producer({"test.mock.num.brokers": 1, "log_level": 0, "logger": _SILENT})
        (broker,) = self._owner.list_topics(timeout=_TIMEOUT_S).brokers.values()
        self.bootstrap = f"{broker.host}:{broker.port}"
        return self

    def __exit__(self, *_: object) -> None:
        del self._owner

    def create_topic(self, name: str) -> None:
        """Create a topic, always with four partitions. An existing one is left as it is."""
        # The mock has no controller, but creates a topic when a producer asks about it.
        error = self._owner.list_topics(name, timeout=_TIMEOUT_S).topics[name].error
        if error:
            raise KafkaException(error)

    def read(self, topic: str) -> list[Message]:
        """Every record that the topic holds now, by partition and then offset."""
        settings: dict[str, Any] = {
            "bootstrap.servers": self.bootstrap,
            # The client requires a group id, but joins no group when its partitions are assigned.
            "group.id": "unused",
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": 10,
            "fetch.queue.backoff.ms": 10,
            "log_level": 0,
            "logger": _SILENT,
        }
        with Consumer(settings) as consumer:
            return _read_to_end(consumer, topic)


def _read_to_end(consumer: Consumer, topic: str) -> list[Message]:
    metadata = consumer.list_topics(topic, timeout=_TIMEOUT_S).topics[topic]
    if metadata.error:
        raise KafkaException(metadata.error)
    starts, ends = [], {}
    for partition in metadata.partitions:
        low, high = consumer.get_watermark_offsets(TopicPartition(topic, partition), _TIMEOUT_S)
        if high > low:
            starts.append(TopicPartition(topic, partition, low))
            ends[partition] = high
    consumer.assign(starts)
    found: dict[tuple[int, int], Message] = {}
    deadline = time.monotonic() + _TIMEOUT_S
    while ends:
        message = consumer.poll(max(0, deadline - time.monotonic()))
        if message is None:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
        if message.error():
            raise KafkaException(message.error())
        partition, offset = message.partition() or 0, message.offset() or 0
        if partition in ends:
            found[partition, offset] = message
            if offset + 1 >= ends[partition]:
                del ends[partition]
    return [found[position] for position in sorted(found)]
