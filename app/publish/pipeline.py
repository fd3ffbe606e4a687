"""The one way for every record, whether it comes from a post, a stream, a validation or a replay.

    repeat?  ->  decode  ->  authorize, choose the schema, encode  ->  rules  ->  sink  ->  Outcome

`prepare` does everything up to the sink and writes nothing, so a batch that it refuses has left no
trace in Kafka. `deliver` writes. Neither raises: a failure is a refusal in the outcome.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TypeAlias

from msgspec import Struct, msgpack
from msgspec.structs import replace

from app.auth.sender import Sender
from app.codec.stats import NO_STATS
from app.config import Settings
from app.errors import Reason, Refused
from app.overload.deadline import Deadline
from app.publish.kafka import Sink
from app.publish.model import (
    EncodedBatch,
    Outcome,
    QuarantinedRecord,
    Source,
    Submission,
    Tally,
)
from app.publish.preparation import Preparation
from app.publish.refusal import Refusal, log_unexpected
from app.publish.rules import Rule
from app.publish.topics import Topics
from app.registry.catalog import Catalog
from workers.messages import (
    NO_LIMIT,
    UNKNOWN,
    Delivered,
    IdempotencyKey,
    PoolError,
    Produce,
    Run,
    count_records,
    split_spans,
)
from workers.topics.shared import QUARANTINE

#: Told of every outcome, on the request's thread. It must not block.
Observer: TypeAlias = Callable[[Outcome], None]


class Prepared(Struct, frozen=True):
    submission: Submission
    #: What the outcome will be, unless Kafka fails.
    outcome: Outcome
    #: None if there is nothing to write.
    batch: EncodedBatch | None = None


class _FirstReply(Struct, frozen=True, array_like=True):
    """What is remembered with an idempotency key, beside the offsets."""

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
        self.observers = list(observers)

    def admit(self, submission: Submission) -> None:
        """Raise unless this sender may write to this topic at all. It needs no body."""
        for rule in self._rules:
            rule.check_sender(submission)
        self.topics.partitions(submission.topic, submission.deadline)

    def find_repeat(self, submission: Submission) -> Prepared | None:
        """Return the first outcome, if the batch's idempotency key is known. This blocks.

        A repeat gets its first reply even if its records would be refused today. Raises PoolError.
        """
        # Another gateway may have stored this batch, but its 200 must not come from a rehearsal.
        if not submission.idempotency_key or self._settings.server.rehearsal:
            return None
        with submission.deadline.waiting() as timeout_s:
            first = self._sink.look_up(_origin(submission), submission.idempotency_key, timeout_s)
        if first is None:
            return None
        outcome = Outcome(submission.topic, submission.sender, topic_exists=True)
        return Prepared(submission, _as_repeat(outcome, first))

    def prepare(self, submission: Submission, source: Source) -> Prepared:
        """This blocks if a schema, a topic's settings or the block list has to be fetched."""
        work = Preparation(submission, self._settings, self.catalog, self.topics, self._rules)
        try:
            self.admit(submission)
            batch = work.encode(source())
            for rule in self._rules if batch.runs else ():
                rule.check_batch(submission, batch)
            if self._settings.server.rehearsal:
                # A 2xx would make a phone delete what nobody has stored.
                text = "The batch is valid, but this gateway is rehearsing. Nothing was written."
                raise Refused(Reason.REHEARSAL, text)
        except Exception as error:
            return Prepared(submission, work.outcome(Refusal.of(error)))
        is_written = batch.runs and not submission.dry_run
        return Prepared(submission, work.outcome(), batch if is_written else None)

    def withdraw(self, prepared: Prepared, refusal: Refusal) -> Prepared:
        """Refuse a batch after all, before it is delivered."""
        self._undo(prepared)
        return Prepared(prepared.submission, replace(prepared.outcome, refusal=refusal))

    def deliver(self, prepared: Prepared) -> Outcome:
        """Block until Kafka has the whole batch, or its deadline has passed."""
        outcome = prepared.outcome
        if prepared.batch:
            deadline = prepared.submission.deadline
            result, refusal = self._write([prepared], deadline, is_each_own=False)
            if result.cached_reply is not None:
                outcome = _as_repeat(outcome, result)
            else:
                # A failed batch never gets a 200, since the pool keeps its records for the resend.
                spans, repeated = result.spans, result.repeated_records
                outcome = replace(outcome, refusal=refusal, spans=spans, repeated_records=repeated)
        return self._conclude(prepared, outcome)

    def deliver_each(self, batches: Sequence[Prepared], deadline: Deadline) -> list[Outcome]:
        """Hand Kafka these batches together, in which each record has a run of its own. Blocks.

        There is an outcome for each batch. If Kafka fails, there is one for each record instead.
        """
        writes = [each for each in batches if each.batch]
        result, refusal = Delivered([]), None
        if writes:
            result, refusal = self._write(writes, deadline, is_each_own=True)
        if refusal:
            batches = [record for each in batches for record in _each_record(each)]
        sizes = [each.batch.records if each.batch else 0 for each in batches]
        outcomes, times = [], iter(result.timestamps_ms)
        for each, spans in zip(batches, split_spans(result.spans, sizes), strict=True):
            outcome = each.outcome
            if each.batch:
                is_stored = not refusal or (spans and spans[0][0] != UNKNOWN)
                outcome = replace(
                    outcome,
                    refusal=None if is_stored else refusal,
                    spans=spans,
                    runs=each.batch.runs,
                    timestamps_ms=list(islice(times, each.batch.records)),
                )
            outcomes.append(self._conclude(each, outcome))
        return outcomes

    def report(self, outcome: Outcome) -> None:
        """Tell the observers. The routes also call this for what they refuse before `prepare`."""
        for observer in self.observers:
            try:
                observer(outcome)
            except Exception as error:
                # Kafka may have the records by now, so the reply has to go out regardless.
                log_unexpected(error)

    def _conclude(self, prepared: Prepared, outcome: Outcome) -> Outcome:
        if outcome.refusal or outcome.repeated:
            self._undo(prepared)
        self.report(outcome)
        return outcome

    def _undo(self, prepared: Prepared) -> None:
        if prepared.batch:
            for rule in self._rules:
                rule.undo_batch(prepared.submission, prepared.batch)

    def _write(
        self, writes: list[Prepared], deadline: Deadline, is_each_own: bool
    ) -> tuple[Delivered, Refusal | None]:
        """Return what is known to be stored, and the failure if that may not be everything."""
        try:
            message = self._message(writes, deadline, is_each_own)
            # The permit is kept until the pool has the batch. A pool that is behind then lengthens
            # the queue for the CPU, where CoDel sees it, and no batch is prepared in vain.
            with deadline.waiting(keeps_permit=True) as timeout_s:
                return self._sink.produce(message, timeout_s, deadline.stop_working), None
        except PoolError as error:
            stored = Delivered(error.failure.spans, timestamps_ms=error.failure.timestamps_ms)
            return stored, Refusal.of(error)
        except Exception as error:
            return Delivered([]), Refusal.of(error)

    def _message(self, writes: list[Prepared], deadline: Deadline, is_each_own: bool) -> Produce:
        """Batches that go together come from one request or command, and share its terms."""
        runs: list[Run] = []
        records = size_bytes = 0
        for each in writes:
            if batch := each.batch:
                runs += batch.runs
                records += batch.records
                size_bytes += sum(batch.sizes_bytes)
        limit_bytes, is_compacted, partition_counts = NO_LIMIT, False, {}
        for topic in {run.topic for run in runs}:
            limits = self.topics.limits(topic, deadline)
            limit_bytes = min(limit_bytes, limits.limit_bytes)
            # Each quarantine entry has its own key, so none replaces another.
            is_compacted |= limits.needs_key and topic != QUARANTINE.name(self._settings.kafka)
            partition_counts[topic] = len(self.topics.lookup(topic, deadline) or ())
        submission, key = writes[0].submission, writes[0].submission.idempotency_key
        return Produce(
            runs,
            records,
            size_bytes,
            limit_bytes,
            partition_counts,
            _origin(submission),
            submission.may_be_repeated,
            is_compacted,
            key,
            _cached_reply(writes[0].outcome) if key else b"",
            answers_each_run=is_each_own,
            wants_offsets=submission.wants_offsets,
        )


def idempotency_key(
    sender: Sender, topic: str, partition: int | None, body: bytes, given: str | None
) -> IdempotencyKey:
    """Name a batch by the key that its sender gave it, or else by its content."""
    # The default project is part of what is stored, so the same body can mean other records.
    content = _digest(hashlib.sha256(body).digest(), partition, sender.default_project)
    name = _digest(sender.identity, topic, content if given is None else given)
    return IdempotencyKey(name, content)


def _each_record(prepared: Prepared) -> Iterator[Prepared]:
    """Cut a batch whose runs hold one record each into batches of one."""
    if not (batch := prepared.batch):
        yield prepared
        return
    whole = prepared.outcome
    owners = {id(run): tally.owner for tally in whole.tallies for run in tally.runs}
    for run, size_bytes in zip(batch.runs, batch.sizes_bytes, strict=True):
        owner = owners[id(run)]
        own = replace(whole, records=1, tallies=[Tally(owner, 1, runs=[run])], last_owner=owner)
        yield Prepared(prepared.submission, own, EncodedBatch([run], [0], [size_bytes], 1))
        whole = replace(whole, stats=NO_STATS)


def _origin(submission: Submission) -> bytes:
    return msgpack.encode((submission.sender.identity, submission.topic))


def _digest(*parts: object) -> bytes:
    return hashlib.sha256(msgpack.encode(parts)).digest()


def _cached_reply(outcome: Outcome) -> bytes:
    reply = _FirstReply(outcome.key_schema_id, outcome.value_schema_id, outcome.quarantined)
    return msgpack.encode(reply)


def _as_repeat(outcome: Outcome, first: Delivered) -> Outcome:
    reply = msgpack.decode(first.cached_reply or b"", type=_FirstReply)
    return replace(
        outcome,
        repeated=True,
        records=count_records(first.spans),
        key_schema_id=reply.key_schema_id,
        value_schema_id=reply.value_schema_id,
        quarantined=reply.quarantined,
        spans=first.spans,
    )
