"""Deletes the start of a topic's partitions, in such a way that the bytes also leave the disks.

Kafka hides deleted records at once, but removes a segment file only when all of it is deleted. So
the cut has to fall where a segment begins.
"""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
)

from workers.messages import PoolConfig
from workers.topics.admin import Admin
from workers.topics.shared import LEADER_IS_CHANGING, RETRY_PAUSE_S

_SEGMENT_MS = "segment.ms"
_SHORT_SEGMENT_MS = "1000"
#: Each broker applies a topic's new setting a moment after the controller has accepted it.
_SETTLE_S = 2.0


class TrimError(Exception):
    """One line that says why records cannot be deleted."""


class Trimmer:
    """Making one raises SharedTopicError, and every method raises TrimError."""

    def __init__(self, config: PoolConfig, topic: str) -> None:
        self._topic = topic
        self._timeout_s = config.metadata_timeout_s
        self._resource = ConfigResource("topic", topic)
        admin = Admin(config)
        admin.topic_names(topic)
        self._admin = admin.client
        self.is_possible = not admin.is_mock

    def delete_before(self, offsets: Mapping[int, int]) -> None:
        with self._explained():
            for number, offset in offsets.items():
                self._delete(TopicPartition(self._topic, number, offset))

    @contextmanager
    def new_segments(self) -> Iterator[bool]:
        """Within this, a write begins a new segment. Yields False without the right to do so."""
        try:
            asked = self._admin.describe_configs([self._resource], request_timeout=self._timeout_s)
            entry = asked[self._resource].result()[_SEGMENT_MS]
            self._set_segment_ms(_SHORT_SEGMENT_MS)
        except KafkaException as error:
            if error.args[0].code() not in _REFUSALS:
                raise self._error(error.args[0]) from None
            yield False
            return
        is_topics_own = entry.source == ConfigSource.DYNAMIC_TOPIC_CONFIG.value
        # Our own value can only be left from a run that was killed.
        is_restored = is_topics_own and entry.value != _SHORT_SEGMENT_MS
        try:
            time.sleep(_SETTLE_S)
            yield True
        finally:
            with self._explained():
                self._set_segment_ms(entry.value if is_restored else None)

    def _delete(self, cut: TopicPartition) -> None:
        """librdkafka fails this request at once during an election, so it is repeated."""
        deadline = time.monotonic() + self._timeout_s
        while True:
            (done,) = self._admin.delete_records([cut], request_timeout=self._timeout_s).values()
            if (failure := done.exception()) is None:
                return
            if failure.args[0].code() not in LEADER_IS_CHANGING or time.monotonic() > deadline:
                raise failure
            time.sleep(RETRY_PAUSE_S)
            # This replaces the leader that the client remembers.
            self._admin.list_topics(timeout=self._timeout_s)

    def _set_segment_ms(self, value: str | None) -> None:
        operation = AlterConfigOpType["DELETE" if value is None else "SET"]
        change = ConfigEntry(_SEGMENT_MS, value or "", incremental_operation=operation)
        resource = ConfigResource("topic", self._topic, incremental_configs=[change])
        asked = self._admin.incremental_alter_configs([resource], request_timeout=self._timeout_s)
        asked[resource].result()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            raise self._error(error.args[0]) from None

    def _error(self, error: KafkaError) -> TrimError:
        if error.code() in _REFUSALS:
            return TrimError(f"The kafka.admin account needs the Delete right on {self._topic}")
        return TrimError(f"Kafka cannot delete records of {self._topic}: {error.str()}")


_REFUSALS = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.POLICY_VIOLATION)
