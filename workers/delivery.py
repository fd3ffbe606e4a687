"""One batch on its way through librdkafka. It succeeds only if every record is reported stored."""

import time
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from itertools import chain, repeat
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from workers.messages import UNKNOWN, UNKNOWN_OUTCOME, Cause, Delivered, Failed, Produce, Span
from workers.setbacks import Setbacks

_TIMEOUTS = (KafkaError._MSG_TIMED_OUT, KafkaError._TIMED_OUT, KafkaError.REQUEST_TIMED_OUT)
_REFUSALS = (
    KafkaError._AUTHENTICATION,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
)
#: Kafka lacks a leader or replicas for now.
_SHORTAGES = (
    KafkaError.NOT_ENOUGH_REPLICAS,
    KafkaError.NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._TRANSPORT,
    KafkaError._FATAL,
    KafkaError._PURGE_QUEUE,
    KafkaError._PURGE_INFLIGHT,
)


class Delivery:
    def __init__(
        self, batch: Produce, setbacks: Setbacks, on_end: Callable[["Delivery"], None]
    ) -> None:
        """`on_end` is called once, within librdkafka's delivery timeout of `start`."""
        self._on_end = on_end
        self._setbacks = setbacks
        self._started_at = time.monotonic()
        self._runs = batch.runs
        #: The first failure.
        self.error: KafkaError | None = None
        #: Where each run is stored, once Kafka has acknowledged all of it.
        self._stored: list[tuple[Span, ...] | None] = [None] * len(batch.runs)
        self._unreported_runs = len(batch.runs)

    def start(self, client: Producer) -> Any:
        """Returns the KafkaError with which the client refused a record, if it did."""
        produce: Any = client.produce
        report_one = self._report_one
        try:
            for at, run in enumerate(self._runs):
                if len(run.values) > 1:
                    fixed = run.key, run.partition, self._reporter(at, len(run.values))
                    # The loop runs in C, with no keywords to parse.
                    deque(map(produce, repeat(run.topic), run.values, *map(repeat, fixed)), 0)
                    continue
                record = run.topic, run.values[0], run.key, run.partition, partial(report_one, at)
                produce(*record, timestamp=run.timestamp_ms, headers=run.headers)
        except KafkaException as error:
            # Waiting for the records that did go out could not make this a success.
            self.error = self.error or error.args[0]
            self._on_end(self)
            return error.args[0]
        return None

    def _report_one(self, at: int, error: KafkaError | None, message: Any) -> None:
        if error is None:
            self._finish(at, _spans([message.partition()], [message.offset()]))
        else:
            self.error = self.error or error
            self._finish(at, None)

    def _reporter(self, at: int, count: int) -> Callable[[KafkaError | None, Any], None]:
        partitions: list[int] = []
        offsets: list[int | None] = []

        def report(error: KafkaError | None, message: Any) -> None:
            if error is None:
                partitions.append(message.partition())
                offsets.append(message.offset())
            else:
                self.error = self.error or error
                offsets.append(None)
            if len(offsets) == count:
                # Failures are reported out of order, so one leaves the whole run in doubt.
                self._finish(at, _spans(partitions, offsets) if len(partitions) == count else None)

        return report

    def _finish(self, at: int, spans: tuple[Span, ...] | None) -> None:
        self._stored[at] = spans
        self._unreported_runs -= 1
        if not self._unreported_runs:
            self._on_end(self)

    def outcome(self) -> Delivered | Failed:
        pairs = zip(self._runs, self._stored, strict=True)
        each = (spans or [(UNKNOWN, UNKNOWN, len(run.values))] for run, spans in pairs)
        spans = list(chain.from_iterable(each))
        if self.error is None:
            if not self._setbacks.may_have_repeated(self._started_at):
                return Delivered(spans)
            text = "Kafka was failing while it took the records. They may be stored more than once."
            return Failed(Cause.INTERRUPTED, text, spans=spans)
        fatal = self._setbacks.fatal
        if fatal is not None and fatal.code() in _REFUSALS:
            return _failure(fatal, spans)
        return _failure(self.error, spans)

    def acknowledged(self) -> Counter[str]:
        by_topic: Counter[str] = Counter()
        for run, spans in zip(self._runs, self._stored, strict=True):
            by_topic[run.topic] += len(run.values) if spans else 0
        return by_topic


def _spans(partitions: list[int], offsets: list[int | None]) -> tuple[Span, ...]:
    count, first = len(offsets), offsets[0]
    in_one_partition = partitions.count(partitions[0]) == count
    if in_one_partition and first is not None and offsets[-1] == first + count - 1:
        return ((partitions[0], first, count),)
    spans: list[Span] = []
    for partition, offset in zip(partitions, offsets, strict=True):
        # Kafka gives no offset when it recognises a record as one that it already has.
        offset = UNKNOWN if offset is None else offset
        if spans and (span := spans[-1])[0] == partition and 0 <= span[1] == offset - span[2]:
            spans[-1] = partition, span[1], span[2] + 1
        else:
            spans.append((partition, offset, 1))
    return tuple(spans)


def _failure(error: KafkaError, spans: list[Span]) -> Failed:
    if error.code() in _TIMEOUTS:
        cause, text = Cause.TIMEOUT, "Kafka did not acknowledge the records in time"
    elif error.code() in _REFUSALS:
        cause, text = Cause.REFUSED, "Kafka refuses the gateway's own login or rights"
    elif error.code() in _SHORTAGES:
        cause, text = Cause.INTERRUPTED, "Kafka cannot take the records now"
    else:
        cause, text = Cause.FAILED, "Kafka did not take the records"
    message = f"{text} ({error.name()}). {UNKNOWN_OUTCOME}"
    return Failed(cause, message, error.str(), spans)
