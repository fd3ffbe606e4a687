"""Runs of records on their way through librdkafka, and which of the records Kafka has stored."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import count, repeat, takewhile
from operator import not_
from queue import SimpleQueue
from types import MethodType
from typing import Any, TypeAlias

from confluent_kafka import KafkaError, KafkaException, Producer

from workers.messages import UNKNOWN, Run, Span

#: A delivery callback, which takes the error and the message.
Reporter: TypeAlias = Callable[[KafkaError | None, Any], None]
#: The partition and offset of one record. Kafka gives no offset for a retry that it recognises.
Place: TypeAlias = tuple[int, int | None]


class Delivery:
    """Gathers librdkafka's report on each record.

    The stored records are reported in their order, and none before the failure of an earlier one.
    So the reports up to a run's first failure are those of its first records.
    """

    def __init__(
        self, runs: Sequence[Run], on_end: Callable[["Delivery"], None], *, wants_offsets: bool
    ) -> None:
        """`on_end` is called once, within librdkafka's delivery timeout of `start`."""
        self._runs = runs
        self._on_end = on_end
        self._wants_offsets = wants_offsets
        self._finished_runs = count(1)
        #: The first failure.
        self.error: KafkaError | None = None
        #: For each run, where its records are stored, up to the first that is not known to be.
        self.stored: list[Sequence[Span]] = [()] * len(runs)
        #: The broker's time for each run of one record.
        self.timestamps_ms = [UNKNOWN] * len(runs)

    def start(self, client: Producer) -> None:
        produce: Any = client.produce
        report_one = self._report_one
        make_reporters = self._reporters if self._wants_offsets else self._cheap_reporters
        try:
            for at, run in enumerate(self._runs):
                if len(run.values) > 1:
                    records = *run.stored_records(), repeat(run.partition)
                    reporters = make_reporters(at, len(run.values))
                    # The loop runs in C, with no keywords to parse.
                    deque(map(produce, repeat(run.topic), *records, reporters), 0)
                    continue
                # This binds `at` as `partial` would, in a third of the memory.
                reporter = MethodType(report_one, at)
                value, key = run.values[0], run.key
                if run.entry_head:
                    (value,), (key,) = run.stored_records()
                record = run.topic, value, key, run.partition, reporter
                if run.timestamp_ms or run.headers:
                    produce(*record, timestamp=run.timestamp_ms, headers=run.headers)
                else:
                    produce(*record)
        except KafkaException as error:
            self.abandon(error.args[0], first_run=at)

    def abandon(self, error: KafkaError, first_run: int = 0) -> None:
        """Fail the runs that cannot be handed to the client. Earlier ones get their reports."""
        for at in range(first_run, len(self._runs)):
            self._finish(at, (), error)

    def _report_one(self, at: int, error: KafkaError | None, message: Any) -> None:
        if error is not None:
            self._finish(at, (), error)
            return
        self.timestamps_ms[at] = message.timestamp()[1]
        offset = message.offset()
        self._finish(at, ((message.partition(), UNKNOWN if offset is None else offset, 1),), None)

    def _reporters(self, at: int, records: int) -> list[Reporter]:
        """One callback for each record of a run. Every record's offset is seen."""
        offsets: list[int | None] = []
        partitions: set[int] = set()
        #: Each failure, after the number of reports that came before it.
        failures: list[tuple[int, KafkaError]] = []

        def report(error: KafkaError | None, message: Any) -> None:
            if error is not None:
                failures.append((len(offsets), error))
            offsets.append(message.offset())
            if len(offsets) == records:
                stored, error = failures[0] if failures else (records, None)
                self._finish(at, _spans(partitions, offsets[:stored]), error)

        def report_with_partition(error: KafkaError | None, message: Any) -> None:
            if error is None:
                partitions.add(message.partition())
            report(error, message)

        # If the first and the last record share a partition, so do all between them.
        return [report_with_partition, *[report] * (records - 2), report_with_partition]

    def _cheap_reporters(self, at: int, records: int) -> list[Reporter]:
        """Like `_reporters`, but only the first and the last record's callbacks run Python.

        The others' is `SimpleQueue.put`, which keeps the error and ignores its second argument.
        """
        reports: SimpleQueue[KafkaError | None] = SimpleQueue()
        places: list[Place] = []

        def report_end(error: KafkaError | None, message: Any) -> None:
            reports.put(error)
            places.append((message.partition(), message.offset()))
            if len(places) < 2:
                return
            errors = list(map(SimpleQueue.get, repeat(reports, reports.qsize())))
            stored = len(list(takewhile(not_, errors)))
            if stored == records:
                self._finish(at, _outer_spans(*places, records=records), None)
                return
            # A record that has no report yet, although the last one has, is not known to be stored.
            error = next(filter(None, errors), KafkaError(KafkaError._MSG_TIMED_OUT))
            self._finish(at, [(places[0][0], UNKNOWN, stored)] if stored else (), error)

        return [report_end, *[reports.put] * (records - 2), report_end]

    def _finish(self, at: int, spans: Sequence[Span], error: KafkaError | None) -> None:
        self.stored[at] = spans
        if self.error is None and error is not None:
            self.error = error
        # Two threads can finish runs, and taking the next number is atomic.
        if next(self._finished_runs) == len(self._runs):
            self._on_end(self)


def _spans(partitions: set[int], offsets: list[int | None]) -> Sequence[Span]:
    if not offsets:
        return ()
    records, first = len(offsets), offsets[0]
    if len(partitions) != 1:
        # The topic gained partitions while the run was being queued.
        return ((UNKNOWN, UNKNOWN, records),)
    (partition,) = partitions
    if first is not None and offsets[-1] == first + records - 1:
        return ((partition, first, records),)
    spans: list[Span] = []
    for offset in offsets:
        offset = UNKNOWN if offset is None else offset
        if spans and 0 <= (span := spans[-1])[1] == offset - span[2]:
            spans[-1] = partition, span[1], span[2] + 1
        else:
            spans.append((partition, offset, 1))
    return spans


def _outer_spans(*places: Place, records: int) -> Sequence[Span]:
    """Describe a run by the partition and offset of its first and its last record."""
    (partition, first), (last_partition, last) = places
    if partition != last_partition:
        return ((UNKNOWN, UNKNOWN, records),)
    if first is None or last is None:
        return ((partition, UNKNOWN, records),)
    if last == first + records - 1:
        return ((partition, first, records),)
    between = [(partition, UNKNOWN, records - 2)] if records > 2 else []
    return (partition, first, 1), *between, (partition, last, 1)
