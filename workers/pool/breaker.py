"""Which partitions are known to take no records, so that posts to them fail at once.

A partition is down when Kafka lists it without a leader, or when a delivery to it has just failed
for a reason that is not the batch's own. One batch at a time is still sent there, as a probe. The
first success opens the partition again, so recovery waits for no timer.
"""

import time
from collections.abc import Set
from typing import TypeAlias

from confluent_kafka import murmur2

from workers.client_errors import REFUSALS, SHORTAGES, TIMEOUTS
from workers.messages import ANY_PARTITION, Cause, Cluster, Failed, Run
from workers.pool.delivery import Delivery

#: A topic and a partition, which is ANY_PARTITION where it cannot be told beforehand.
TopicPartition: TypeAlias = tuple[str, int]

#: A failure is forgotten if no probe follows it within this time.
_FAILURE_MEMORY_S = 2.0
_NO_LEADER = Cause.UNAVAILABLE, "LEADER_NOT_AVAILABLE"


class PartitionHealth:
    """It is not thread-safe, except for `targets`."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._leaderless: set[TopicPartition] = set()
        #: When each failure is forgotten, its cause, and Kafka's name for it.
        self._failures: dict[TopicPartition, tuple[float, Cause, str]] = {}
        self._probed: set[TopicPartition] = set()

    def update(self, cluster: Cluster) -> None:
        self._counts = {topic: len(partitions) for topic, partitions in cluster.topics.items()}
        self._leaderless = {
            (topic, number)
            for topic, partitions in cluster.topics.items()
            for number, partition in partitions.items()
            if partition.leader < 0
        }
        self._failures = {at: why for at, why in self._failures.items() if self._is_down(at)}

    def targets(self, runs: list[Run]) -> list[TopicPartition]:
        """Predict where each run goes. librdkafka still makes the real choice."""
        counts = self._counts
        predicted = (
            (run.topic, murmur2(run.key, count))
            if run.partition == ANY_PARTITION and run.key and (count := counts.get(run.topic))
            else (run.topic, run.partition)
            for run in runs
        )
        # A batch can have 200,000 runs, so equal targets share one tuple.
        distinct: dict[TopicPartition, TopicPartition] = {}
        return [distinct.setdefault(target, target) for target in predicted]

    def refusal(self, targets: Set[TopicPartition]) -> Failed | None:
        """Why a batch must not be sent, if one of its partitions is down and has a probe."""
        for target in self._probed & targets:
            topic, number = target
            cause, name = self._failures[target][1:] if target in self._failures else _NO_LEADER
            place = topic if number == ANY_PARTITION else f"partition {number} of {topic}"
            text = f"Kafka takes no records for {place} now ({name}). Nothing was written."
            return Failed(cause, text)
        return None

    def down(self, targets: Set[TopicPartition]) -> set[TopicPartition]:
        return set(filter(self._is_down, targets)) if self._failures or self._leaderless else set()

    def begin_probe(self, down: Set[TopicPartition]) -> None:
        self._probed |= down

    def record(
        self, delivery: Delivery, targets: list[TopicPartition], probed: Set[TopicPartition]
    ) -> None:
        self._probed -= probed
        if self._failures or self._leaderless or self._probed:
            for target, spans in zip(targets, delivery.stored, strict=True):
                if spans:
                    self._failures.pop(target, None)
                    self._leaderless.discard(target)
                    self._probed.discard(target)
        for at, error in delivery.errors.copy().items():
            if error.code() in (*TIMEOUTS, *SHORTAGES, *REFUSALS):
                cause = Cause.REFUSED if error.code() in REFUSALS else Cause.UNAVAILABLE
                until = time.monotonic() + _FAILURE_MEMORY_S
                self._failures[targets[at]] = until, cause, error.name()

    def _is_down(self, target: TopicPartition) -> bool:
        failure = self._failures.get(target)
        has_just_failed = failure is not None and time.monotonic() < failure[0]
        return has_just_failed or target in self._leaderless or target in self._probed
