"""The one way for every record, whether it comes from a post, a stream, a validation or a replay.

    repeat?  ->  decode  ->  authorize, choose the schema, encode  ->  rules  ->  sink  ->  Outcome

`prepare` does everything up to the sink and writes nothing, so a batch that it refuses has left no
trace in Kafka. `deliver` writes. Neither raises: a failure is a refusal in the outcome.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import TypeAlias

from msgspec import Struct, msgpack
from msgspec.structs import replace

from app.auth.sender import Sender
from app.config import Settings
from app.overload import cpu as turns
from app.publish.errors import Rehearsed
from app.publish.kafka import Sink
from app.publish.model import (
    EncodedBatch,
    Outcome,
    QuarantinedRecord,
    RetryKey,
    Source,
    Submission,
)
from app.publish.preparation import Preparation
from app.publish.refusal import Refusal, log_unexpected
from app.publish.rules import Rule
from app.publish.topics import Topics
from app.registry.catalog import Catalog
from workers.messages import NO_LIMIT, UNKNOWN, Delivered, PoolError, Produce, Retry, Run, Span

#: Told of every outcome, on the request's thread. It must not block.
Observer: TypeAlias = Callable[[Outcome], None]


class Prepared(Struct, frozen=True):
    submission: Submission
    #: What the outcome will be, unless Kafka fails.
    outcome: Outcome
    #: None if there is nothing to write.
    batch: EncodedBatch | None = None


class _FirstReply(Struct, frozen=True, array_like=True):
    """What is remembered with a retry key, beside the offsets."""

    key_schema_id: int | None
    value_schema_id: int | None
    quarantined: Sequence[QuarantinedRecord]


class Pipeline:
    def __init__(
        self,
        settings: Settings,
        catalog: Catalog,
        topics: Topics,
        sink: Sink,
        rules: Sequence[Rule],
        observers: Sequence[Observer] = (),
    ) -> None:
        self._settings = settings
        self.catalog = catalog
        self.topics = topics
        self._sink = sink
        self._rules = rules
        self._observers = observers

    def admit(self, sender: Sender, topic: str) -> None:
        """Raise unless this sender may write to this topic at all. It needs no body."""
        for rule in self._rules:
            rule.check_sender(sender, topic)
        self.topics.partitions(topic)

    def prepare(self, submission: Submission, source: Source) -> Prepared:
        if self._settings.server.rehearsal:
            # Another gateway may have stored this batch, but its 200 must not come from here.
            submission = replace(submission, retry_key=None)
        work = Preparation(submission, self._settings, self.catalog, self.topics, self._rules)
        try:
            self.admit(submission.sender, submission.topic)
            # A repeat gets its first reply even if its records would be refused today.
            if key := submission.retry_key:
                with turns.released():
                    first = self._sink.recall(key.name, key.content, submission.deadline)
                if first:
                    return Prepared(submission, _as_repeat(work.outcome(), first))
            batch = work.encode(source())
            submission.check_deadline()
            for rule in self._rules if batch.runs else ():
                rule.check_batch(submission, batch)
            if self._settings.server.rehearsal:
                raise Rehearsed
        except Exception as error:
            return Prepared(submission, work.outcome(Refusal.of(error)))
        is_written = batch.runs and not submission.dry_run
        return Prepared(submission, work.outcome(), batch if is_written else None)

    def deliver(
        self, prepared: Sequence[Prepared], deadline: float, *, timestamps: bool = False
    ) -> list[Outcome]:
        """Hand the batches to Kafka together, and return the outcome of each."""
        writes = [each for each in prepared if each.batch]
        written = iter(self._write(writes, deadline, timestamps) if writes else ())
        outcomes = []
        for each in prepared:
            outcomes.append(outcome := next(written) if each.batch else each.outcome)
            if each.batch and (outcome.refusal or outcome.repeated):
                for rule in self._rules:
                    rule.undo_batch(each.submission, each.batch)
            self.report(outcome)
        return outcomes

    def report(self, outcome: Outcome) -> None:
        """Tell the observers. The routes also call this for what they refuse before `prepare`."""
        for observer in self._observers:
            try:
                observer(outcome)
            except Exception as error:
                # Kafka may have the records by now, so the reply has to go out regardless.
                log_unexpected(error)

    def _write(self, writes: list[Prepared], deadline: float, timestamps: bool) -> list[Outcome]:
        batches = [each.batch for each in writes if each.batch]
        refusal, spans, times = None, [], []
        try:
            message = self._message(writes[0], batches, timestamps)
            delivered = self._sink.produce(message, deadline)
        except PoolError as error:
            refusal = Refusal.of(error)
            spans, times = error.failure.spans, error.failure.timestamps_ms
        except Exception as error:
            refusal = Refusal.of(error)
        else:
            if delivered.first_memo is not None:
                return [_as_repeat(writes[0].outcome, delivered)]
            spans, times = delivered.spans, delivered.timestamps_ms
        outcomes, first_run, left = [], 0, spans[::-1]
        for each, batch in zip(writes, batches, strict=True):
            own = _take_spans(left, batch.records)
            is_stored = not refusal or (own and all(span[0] != UNKNOWN for span in own))
            outcome = replace(
                each.outcome,
                refusal=None if is_stored else refusal,
                spans=own,
                timestamp_ms=times[first_run] if times else None,
            )
            outcomes.append(outcome)
            first_run += len(batch.runs)
        return outcomes

    def _message(self, first: Prepared, batches: list[EncodedBatch], timestamps: bool) -> Produce:
        """Batches that go together come from one request or command, and share its terms."""
        runs: list[Run] = []
        records = size_bytes = 0
        for batch in batches:
            runs += batch.runs
            records += batch.records
            size_bytes += sum(batch.sizes_bytes)
        limit_bytes = NO_LIMIT
        for topic in {run.topic for run in runs}:
            limit_bytes = min(limit_bytes, self.topics.limits(topic).limit_bytes)
        return Produce(
            runs,
            records,
            size_bytes,
            limit_bytes,
            _retry(first),
            wants_timestamps=timestamps,
            wants_offsets=first.submission.wants_offsets,
        )


def retry_key(
    sender: Sender, topic: str, partition: int | None, body: bytes, given: str | None
) -> RetryKey:
    """Name a batch by the key that its sender gave it, or else by its content."""
    # The default project is part of what is stored, so the same body can mean other records.
    content = _digest(hashlib.sha256(body).digest(), partition, sender.default_project)
    return RetryKey(_digest(sender.identity, topic, content if given is None else given), content)


def _digest(*parts: object) -> bytes:
    return hashlib.sha256(msgpack.encode(parts)).digest()


def _retry(prepared: Prepared) -> Retry | None:
    key, outcome = prepared.submission.retry_key, prepared.outcome
    if key is None:
        return None
    reply = _FirstReply(outcome.key_schema_id, outcome.value_schema_id, outcome.quarantined)
    return Retry(key.name, key.content, msgpack.encode(reply))


def _as_repeat(outcome: Outcome, first: Delivered) -> Outcome:
    reply = msgpack.decode(first.first_memo or b"", type=_FirstReply)
    return replace(
        outcome,
        repeated=True,
        records=sum(count for _, _, count in first.spans),
        key_schema_id=reply.key_schema_id,
        value_schema_id=reply.value_schema_id,
        quarantined=reply.quarantined,
        spans=first.spans,
    )


def _take_spans(left: list[Span], wanted: int) -> list[Span]:
    """Pop the spans of so many records. Only an unknown span can cover several batches."""
    own = []
    while wanted and left:
        partition, offset, count = left.pop()
        if count > wanted:
            left.append((partition, offset, count - wanted))
            count = wanted
        own.append((partition, offset, count))
        wanted -= count
    return own
