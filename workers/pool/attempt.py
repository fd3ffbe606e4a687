"""One attempt to store a batch, cut into a part for each partition, and the answer that it gets."""

from collections.abc import Sequence
from typing import TypeAlias

from confluent_kafka import KafkaError, murmur2
from msgspec import Struct
from msgspec.structs import replace

from workers.client_errors import delivery_failure
from workers.messages import (
    ANY_PARTITION,
    UNKNOWN,
    Delivered,
    Failed,
    Produce,
    Respond,
    Run,
    Span,
    count_records,
)
from workers.pool.delivery import Delivery
from workers.pool.resends import Stored

#: A topic and a partition, which is ANY_PARTITION for records that have no key.
Target: TypeAlias = tuple[str, int]


class Attempt:
    """The writer's lock guards the members that change."""

    def __init__(self, batch: Produce, respond: Respond) -> None:
        self.batch = batch
        self.respond = respond
        #: The parts do not refer back to the attempt, so no cycle keeps a large batch in memory.
        self.parts: dict[Target, Part] = {}
        for at, run in enumerate(batch.runs):
            target = _target(run, batch.partition_counts)
            part = self.parts.get(target) or self.parts.setdefault(target, Part([], []))
            part.positions.append(at)
            part.runs.append(run)
        self.unfinished_parts = len(self.parts)
        #: Whether the batch has entered the queue, and whether any part has been in flight.
        self.is_admitted = self.is_started = False
        self.is_answered = False

    @property
    def topic(self) -> str:
        """The topic against whose share of the queue the batch counts."""
        return self.batch.runs[0].topic

    def outcome(self, finished: Sequence["Part"], error: KafkaError | None) -> Delivered | Failed:
        """Describe every record, in the batch's order. Without `error`, all parts are stored."""
        runs = self.batch.runs
        stored: list[Stored | None] = [None] * len(runs)
        for part in finished:
            for at, own in zip(part.positions, part.stored or (), strict=True):
                stored[at] = own
        spans: list[Span] = []
        for run, each in zip(runs, stored, strict=True):
            known = each.spans if each else ()
            spans += known
            if error is not None and (unknown := len(run.values) - count_records(known)):
                spans.append((UNKNOWN, UNKNOWN, unknown))
        wanted = stored if self.batch.answers_each_run else ()
        times = [each.timestamp_ms if each else UNKNOWN for each in wanted]
        if error is not None:
            return replace(delivery_failure(error), spans=spans, timestamps_ms=times)
        repeated = (
            sum(each.answered for each in stored if each) if self.batch.may_be_repeated else 0
        )
        return Delivered(spans, None, times, repeated)


class Part(Struct, gc=False):
    """The runs of a batch that go to one partition."""

    #: Their positions in the batch.
    positions: list[int]
    runs: list[Run]
    is_started: bool = False
    #: What Kafka has of each run, once the part has finished.
    stored: list[Stored] | None = None
    error: KafkaError | None = None

    def runs_to_write(self, taken_over: dict[int, Stored]) -> list[Run]:
        """Return the runs without the records that an earlier attempt has stored."""
        runs = list(self.runs)
        for at, stored in taken_over.items():
            runs[at] = replace(runs[at], values=runs[at].values[count_records(stored.spans) :])
        return [run for run in runs if run.values] if taken_over else runs

    def joined(self, taken_over: dict[int, Stored], delivery: Delivery) -> list[Stored]:
        """Return what is stored of each run, by an earlier attempt and by this delivery."""
        written, each_run = map(Stored, delivery.stored, delivery.timestamps_ms), []
        if not taken_over:
            return list(written)
        for at, run in enumerate(self.runs):
            stored = taken_over.get(at) or next(written)
            if at in taken_over and count_records(stored.spans) < len(run.values):
                stored.spans = [*stored.spans, *next(written).spans]
            each_run.append(stored)
        return each_run


def _target(run: Run, partition_counts: dict[str, int]) -> Target:
    """Say where a run will go. librdkafka makes the real choice, in the same way."""
    if run.partition == ANY_PARTITION and run.key and (count := partition_counts.get(run.topic)):
        return run.topic, murmur2(run.key, count)
    return run.topic, run.partition
