"""Kafka as a few lists, for tests of the routes. It stands in for the pool and for the broker."""

import math
import threading
import time
import zlib
from dataclasses import dataclass

from workers.messages import (
    ANY_PARTITION,
    Cause,
    Cluster,
    Delivered,
    Failed,
    Partition,
    PoolError,
    TopicLimits,
)
from workers.topics.reader import KafkaRecord

_PARTITIONS = 4


@dataclass(frozen=True)
class Record:
    """Has the methods of confluent_kafka's Message that tests use."""

    fields: dict

    def __getattr__(self, name):
        return lambda: self.fields[name]


class MemoryKafka:
    #: Settings need an address, but nothing connects to it.
    bootstrap = "127.0.0.1:1"

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._topics = {}
        self._limits = {}
        self._first = {}
        #: Those that follow the block list.
        self.replicas = []
        self._shared = []
        self.activity = []

    def create_topic(self, name, **limits):
        self._topics.setdefault(name, [[] for _ in range(_PARTITIONS)])
        self._limits[name] = TopicLimits(**{"limit_bytes": 1024 * 1024} | limits)

    def read(self, topic):
        return [record for partition in self._topics[topic] for record in partition]

    def wait_until_free(self):
        pass

    def is_alive(self):
        return True

    def follow(self, topic, replica):
        self.replicas.append(replica)
        replica.apply(self._shared)
        replica.caught_up(math.inf)

    def share(self, key, value):
        """Write a record to the block list. Every follower has it at once."""
        self._shared.append(KafkaRecord(0, len(self._shared), key, value))
        for replica in self.replicas:
            replica.apply(self._shared[-1:])

    def count_activity(self, increments):
        self.activity += increments

    def cluster(self):
        partitions = {number: Partition(1, [1], [1]) for number in range(_PARTITIONS)}
        return Cluster([1], dict.fromkeys(list(self._topics), partitions), "memory")

    def limits(self, topic):
        return self._limits[topic]

    def recall(self, retry_key, digest, deadline):
        first_digest, first = self._first.get(retry_key, (digest, None))
        if first_digest != digest:
            raise PoolError(Failed(Cause.KEY_REUSED, "This key was used with another body."))
        return first

    def produce(self, batch, deadline):
        with self._lock:
            if batch.retry and (first := self.recall(batch.retry.key, batch.retry.digest, 0)):
                return first
            spans, times = zip(*map(self._append, batch.runs), strict=True)
            if batch.retry:
                repeat = Delivered(list(spans), batch.retry.memo)
                self._first[batch.retry.key] = batch.retry.digest, repeat
        return Delivered(list(spans), timestamps_ms=list(times) if batch.wants_timestamps else [])

    def _append(self, run):
        number = run.partition
        if number == ANY_PARTITION:
            number = zlib.crc32(run.key or b"") % _PARTITIONS
        partition = self._topics[run.topic][number]
        first, time_ms = len(partition), run.timestamp_ms or time.time_ns() // 1_000_000
        shared = {"key": run.key, "headers": run.headers, "timestamp": (1, time_ms)}
        for offset, value in enumerate(run.values, first):
            partition.append(
                Record(shared | {"value": value, "partition": number, "offset": offset})
            )
        return (number, first, len(run.values)), time_ms
