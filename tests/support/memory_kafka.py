"""Kafka as a few lists, for tests of the routes. It stands in for the pool and for the broker."""

import threading
import time
import zlib
from dataclasses import dataclass

from workers.messages import (
    ANY_PARTITION,
    Blocks,
    Cause,
    Cluster,
    Delivered,
    Failed,
    Partition,
    PoolError,
    Quarantine,
    TopicLimits,
)
from workers.topics.shared import MAX_RECORD_BYTES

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
        #: Those that watch the block list.
        self.watchers = []
        self._blocks = {}
        self.activity = []

    def create_topic(self, name, **limits):
        self._topics.setdefault(name, [[] for _ in range(_PARTITIONS)])
        self._limits[name] = TopicLimits(**{"limit_bytes": 1024 * 1024} | limits)

    def create_quarantine(self):
        """Until this is called, there is none, as for an account that may not create it."""
        self.create_topic("_sluicegate_quarantine", limit_bytes=MAX_RECORD_BYTES, needs_key=True)

    def quarantine(self):
        exists = "_sluicegate_quarantine" in self._topics
        if not exists:
            return Quarantine(0, "It cannot be created.")
        return Quarantine(_PARTITIONS, topic="_sluicegate_quarantine")

    def read(self, topic):
        return [record for partition in self._topics[topic] for record in partition]

    def close(self):
        pass

    def is_alive(self):
        return True

    def watch_blocks(self, update):
        self.watchers.append(update)
        update(Blocks(0, self._blocks, time.monotonic()))

    def share(self, key, value):
        """Write a record to the block list. Every watcher has it at once."""
        self._blocks = {k: v for k, v in (self._blocks | {key: value}).items() if v is not None}
        for update in self.watchers:
            update(Blocks(0, self._blocks, time.monotonic()))

    def count_activity(self, increments):
        self.activity += increments

    def cluster(self):
        partitions = {number: Partition(1, [1], [1]) for number in range(_PARTITIONS)}
        return Cluster([1], dict.fromkeys(list(self._topics), partitions), "memory")

    def limits(self, topic):
        return self._limits[topic]

    def look_up(self, origin, key, timeout_s):
        content, first = self._first.get(key.name, (key.content, None))
        if content != key.content:
            raise PoolError(Failed(Cause.KEY_REUSED, "This key was used with another body."))
        return first

    def produce(self, batch, timeout_s, on_sent=None):
        with self._lock:
            if (key := batch.idempotency_key) and (first := self.look_up(batch.origin, key, 0)):
                return first
            spans, times = zip(*map(self._append, batch.runs), strict=True)
            if key:
                self._first[key.name] = key.content, Delivered(list(spans), batch.cached_reply)
        return Delivered(list(spans), timestamps_ms=list(times) if batch.answers_each_run else [])

    def _append(self, run):
        number = run.partition
        if number == ANY_PARTITION:
            number = zlib.crc32(run.key or b"") % _PARTITIONS
        partition = self._topics[run.topic][number]
        first, time_ms = len(partition), run.timestamp_ms or time.time_ns() // 1_000_000
        shared = {"partition": number, "headers": run.headers, "timestamp": (1, time_ms)}
        for offset, (value, key) in enumerate(zip(*run.stored_records(), strict=False), first):
            partition.append(Record(shared | {"key": key, "value": value, "offset": offset}))
        return (number, first, len(run.values)), time_ms
