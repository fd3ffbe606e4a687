"""Waits for a partition's leader, for the requests that librdkafka fails at once without one."""

import time
from collections.abc import Callable
from typing import TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

T = TypeVar("T")

#: The first two are what librdkafka says of a partition without a leader.
_LEADER_IS_CHANGING = {
    KafkaError._NOENT,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.UNKNOWN_LEADER_EPOCH,
}
_ELECTION_PAUSE_S = 0.1


def ask_leader(
    client: Consumer | AdminClient,
    target: TopicPartition,
    request: Callable[[TopicPartition], T],
    timeout_s: float,
) -> T:
    """Repeat the client's request until a leader has answered it. Raises KafkaException."""
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        try:
            return request(target)
        except KafkaException as failure:
            if failure.args[0].code() not in _LEADER_IS_CHANGING:
                raise
        time.sleep(_ELECTION_PAUSE_S)
        # This also replaces the leader that the client remembers.
        error = client.list_topics(target.topic, timeout_s).topics[target.topic].error
        if error is not None and error.code() not in _LEADER_IS_CHANGING:
            raise KafkaException(error)
    text = f"partition {target.partition} has no leader"
    raise KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE, text))


def held_offsets(consumer: Consumer, topic: str, partition: int, timeout_s: float) -> range:
    """Raises KafkaException."""

    def measure(target: TopicPartition) -> range:
        return range(*consumer.get_watermark_offsets(target, timeout_s))

    return ask_leader(consumer, TopicPartition(topic, partition), measure, timeout_s)
