"""One batch on its way through librdkafka. It succeeds only if every record is reported stored."""

from collections import deque
from collections.abc import Callable
from itertools import chain, repeat
from queue import SimpleQueue
from types import MethodType
from typing import Any, TypeAlias

from confluent_kafka import KafkaError, KafkaException, Producer
from msgspec.structs import replace

from workers.client_errors import delivery_failure
from workers.messages import UNKNOWN, Delivered, Failed, Produce, Span

#: A delivery callback, which takes the error and the message.
Reporter: TypeAlias = Callable[[KafkaError | None, Any], None]


class Delivery:
    def __init__(self, batch: Produce, on_end: Callable[["Delivery"], None]) -> None:
        """`on_end` is called once, within librdkafka's delivery timeout of `start`."""
        self._on_end = on_end
        self.counts = [len(run.values) for run in batch.runs]
        #: The first failure.
        self.error: KafkaError | None = None
        #: Where each run is stored, once Kafka has acknowledged all of it.
        self.stored: list[tuple[Span, ...] | None] = [None] * len(batch.runs)
        #: The first failure of each run that has had one.
        self.errors: dict[int, KafkaError] = {}
        self._unreported_runs = len(batch.runs)
        self._timestamps_ms = [UNKNOWN] * len(batch.runs) if batch.wants_timestamps else []

    def start(self, batch: Produce, client: Producer) -> None:
        """librdkafka copies the records, so the batch is not kept."""
        produce: Any = client.produce
        report_one = self._report_one
        make_reporters = self._reporters if batch.wants_offsets else self._cheap_reporters
        try:
            for at, run in enumerate(batch.runs):
                if len(run.values) > 1:
                    places = repeat(run.key), repeat(run.partition)
                    reporters = make_reporters(at, len(run.values))
                    # The loop runs in C, with no keywords to parse.
                    deque(map(produce, repeat(run.topic), run.values, *places, reporters), 0)
                    continue
                # This binds `at` as `partial` would, in a third of the memory.
                reporter = MethodType(report_one, at)
                record = run.topic, run.values[0], run.key, run.partition, reporter
                if run.timestamp_ms or run.headers:
                    produce(*record, timestamp=run.timestamp_ms, headers=run.headers)
                else:
                    produce(*record)
        except KafkaException as error:
            # Waiting for the records that did go out could not make this a success.
            self._fail(at, error.args[0])
            self._on_end(self)

    def _report_one(self, at: int, error: KafkaError | None, message: Any) -> None:
        if error is None:
            if self._timestamps_ms:
                self._timestamps_ms[at] = message.timestamp()[1]
            offset = message.offset()
            self._finish(at, ((message.partition(), UNKNOWN if offset is None else offset, 1),))
        else:
            self._fail(at, error)
            self._finish(at, None)

    def _reporters(self, at: int, count: int) -> list[Reporter]:
        """One callback for each record of a run. Every record's outcome is seen."""
        offsets: list[int | None] = []
        partitions: set[int] = set()

        def report(error: KafkaError | None, message: Any) -> None:
            if error is not None:
                self._fail(at, error)
            offsets.append(message.offset())
            if len(offsets) == count:
                # Failures are reported out of order, so one leaves the whole run in doubt.
                self._finish(at, None if at in self.errors else _spans(partitions, offsets))

        def report_with_partition(error: KafkaError | None, message: Any) -> None:
            partitions.add(message.partition())
            report(error, message)

        # If the first and the last record share a partition, so do all between them.
        return [report_with_partition, *[report] * (count - 2), report_with_partition]

    def _cheap_reporters(self, at: int, count: int) -> list[Reporter]:
        """Like `_reporters`, but only the first and the last record's callbacks run Python.

        The others' is `SimpleQueue.put`, which keeps the error and ignores its second argument.
        """
        reports: SimpleQueue[KafkaError | None] = SimpleQueue()
        places: list[tuple[int, int | None]] = []

        def report_end(error: KafkaError | None, message: Any) -> None:
            reports.put(error)
            places.append((message.partition(), message.offset()))
            if len(places) < 2:
                return
            reported = reports.qsize()
            for error in map(SimpleQueue.get, repeat(reports, reported)):
                if error is not None:
                    self._fail(at, error)
            # Successes are reported in order, so a report that is still missing is no success.
            if reported < count:
                self._fail(at, KafkaError(KafkaError._MSG_TIMED_OUT))
            self._finish(at, None if at in self.errors else _outer_spans(*places, count=count))

        return [report_end, *[reports.put] * (count - 2), report_end]

    def _fail(self, at: int, error: KafkaError) -> None:
        self.errors.setdefault(at, error)
        if self.error is None:
            self.error = error

    def _finish(self, at: int, spans: tuple[Span, ...] | None) -> None:
        self.stored[at] = spans
        self._unreported_runs -= 1
        if not self._unreported_runs:
            self._on_end(self)

    def outcome(self, refusal: KafkaError | None) -> Delivered | Failed:
        """`refusal` is a refused login or right, which explains any failure better."""
        pairs = zip(self.counts, self.stored, strict=True)
        each = (spans or [(UNKNOWN, UNKNOWN, count)] for count, spans in pairs)
        spans = list(chain.from_iterable(each))
        if self.error is None:
            return Delivered(spans, timestamps_ms=self._timestamps_ms)
        failure = delivery_failure(refusal or self.error)
        return replace(failure, spans=spans, timestamps_ms=self._timestamps_ms)


def _spans(partitions: set[int], offsets: list[int | None]) -> tuple[Span, ...]:
    count, first = len(offsets), offsets[0]
    if len(partitions) > 1:
        # The topic gained partitions while the run was being queued.
        return ((UNKNOWN, UNKNOWN, count),)
    (partition,) = partitions
    if first is not None and offsets[-1] == first + count - 1:
        return ((partition, first, count),)
    spans: list[Span] = []
    for offset in offsets:
        # Kafka gives no offset when it recognises a record as one that it already has.
        offset = UNKNOWN if offset is None else offset
        if spans and 0 <= (span := spans[-1])[1] == offset - span[2]:
            spans[-1] = partition, span[1], span[2] + 1
        else:
            spans.append((partition, offset, 1))
    return tuple(spans)


def _outer_spans(*places: tuple[int, int | None], count: int) -> tuple[Span, ...]:
    """Describe a run by the partition and offset of its first and its last record."""
    (partition, first), (last_partition, last) = places
    if partition != last_partition:
        return ((UNKNOWN, UNKNOWN, count),)
    if first is None or last is None:
        return ((partition, UNKNOWN, count),)
    if last == first + count - 1:
        return ((partition, first, count),)
    between = [(partition, UNKNOWN, count - 2)] if count > 2 else []
    return (partition, first, 1), *between, (partition, last, 1)
