"""The queue to Kafka, which has a line of waiting batches for each partition.

librdkafka sends nothing for a partition until its last request is answered, and spins on the CPU
while further records wait inside it. So batches wait here, and all that wait for a partition start
together once nothing is in flight for it. Three things follow from that rule:

- A batch that is still waiting at its deadline is dropped, with nothing written.
- A batch that is in flight at its deadline goes on. Its resend waits behind it, and so knows
  exactly which records it can take over when it starts.
- A partition whose batches have outlived their replies is taken to be down. Its circuit breaker is
  then open, and other senders' batches are refused at once until that delivery has ended.
"""

import math
import threading
import time
from collections.abc import Sequence

from confluent_kafka import KafkaError, KafkaException

from workers.messages import (
    ANY_PARTITION,
    DRAIN_S,
    SHARE,
    Cause,
    Failed,
    Produce,
    Respond,
    count_records,
)
from workers.pool.attempt import Attempt, Part, Target
from workers.pool.delivery import Delivery
from workers.pool.resends import Resends, Stored
from workers.pool.shards import Shard, Shards
from workers.telemetry import metrics

#: How often the deadlines are looked at.
_TICK_S = 0.05

_FULL = Failed(Cause.OVERLOADED, "The queue to Kafka is full (cap: queue). Nothing was written.")
_SLOW = Failed(Cause.OVERLOADED, "Kafka is too slow to take more now. Nothing was written.")
_STOPPING = Failed(Cause.UNAVAILABLE, "The gateway is stopping. Nothing was written.")
_TIMED_OUT = KafkaError(KafkaError._MSG_TIMED_OUT)


class _Cap:
    """Limits the bytes or the records in flight, past which new batches wait outside the queue.

    Batches that wait for their partition do not count, or one slow broker would soon shut out the
    others. The web workers' caps bound those.

    A batch's own size is not held against it, so even one that is larger than the cap goes in
    whole. What it takes beyond its topic's share is not held against other topics either.
    """

    def __init__(self) -> None:
        self.total = 0
        self._by_topic: dict[str, int] = {}

    def add(self, topic: str, amount: int) -> None:
        self.total += amount
        if held := self._by_topic.pop(topic, 0) + amount:
            self._by_topic[topic] = held

    def has_room(self, topic: str, limit: int) -> bool:
        share = SHARE * limit
        if self._by_topic.get(topic, 0) >= share:
            return False
        return self.total < limit or sum(min(n, share) for n in self._by_topic.values()) < limit


class _Partition:
    """The batches of one partition. The writer forgets it when it has none left."""

    def __init__(self) -> None:
        #: These dictionaries are sets that keep their order.
        self.waiting: dict[Attempt, None] = {}
        self.in_flight: dict[Attempt, None] = {}
        #: Whether a thread has taken on starting the batches that wait. Only one does at a time.
        self.is_starting = False

    def take_startable(self) -> dict[Attempt, None]:
        """Put all waiting batches in flight and return them, unless a request is on its way."""
        if self.in_flight:
            return {}
        attempts, self.waiting = self.waiting, {}
        self.in_flight |= attempts
        return attempts

    def claim_start(self) -> bool:
        """Return whether the caller must now start the batches that wait."""
        is_claimed = not (self.in_flight or self.is_starting)
        self.is_starting |= is_claimed
        return is_claimed

    def is_closed_to(self, origin: bytes) -> bool:
        """Whether the circuit breaker refuses a batch from this origin.

        The breaker is open once the newest batch in flight is past its deadline. An origin that has
        a batch in flight is still let in, since its new batch may be the resend.
        """
        newest = next(reversed(self.in_flight), None)
        is_overdue = newest is not None and newest.batch.reply_by < time.monotonic()
        return is_overdue and all(each.batch.origin != origin for each in self.in_flight)


class BatchWriter:
    """Nothing blocks under the lock, and only `keep_deadlines` and `drain` block at all."""

    def __init__(self, shards: Shards) -> None:
        self._lock = threading.Lock()
        self._resends = Resends(shards.config.retry_window_s)
        self._bytes, self._records = _Cap(), _Cap()
        self._partitions: dict[Target, _Partition] = {}
        self._unanswered: dict[Attempt, None] = {}
        #: For each topic, the attempts that wait for room in the queue.
        self._outside: dict[str, dict[Attempt, None]] = {}
        self._is_draining = False
        self.use(shards)

    def use(self, shards: Shards) -> None:
        """Send later batches through these clients."""
        self.shards = shards
        expiry_s = shards.config.certificate_expiry_epoch_s
        metrics.record("kafka_certificate_expiry_timestamp_seconds", expiry_s or math.inf)

    def deliver(self, batch: Produce, respond: Respond) -> None:
        """`respond` is called once, by `batch.reply_by` at the latest."""
        attempt, free = Attempt(batch, respond), []
        with self._lock:
            if not (refusal := self._refusal(attempt)):
                self._unanswered[attempt] = None
                self._outside.setdefault(attempt.topic, {})[attempt] = None
                free = self._admit([attempt.topic])
        if refusal:
            respond(refusal)
        self._start(free)

    def keep_deadlines(self) -> None:
        """This never returns."""
        while True:
            time.sleep(_TICK_S)
            self.answer_late()

    def answer_late(self) -> None:
        """Answer each batch whose time is up."""
        now = time.monotonic()
        with self._lock:
            late = [each for each in self._unanswered if each.batch.reply_by < now]
        while late:
            self._answer(late.pop())
        self._start_next([])

    def queued_records(self) -> int:
        with self._lock:
            return self._records.total

    def drain(self) -> None:
        """Refuse new batches, and wait a while for the others to be delivered."""
        self._is_draining, deadline = True, time.monotonic() + DRAIN_S
        while (self._partitions or self._unanswered) and time.monotonic() < deadline:
            time.sleep(_TICK_S)

    def _refusal(self, attempt: Attempt) -> Failed | None:
        if self._is_draining:
            return _STOPPING
        if time.monotonic() > attempt.batch.reply_by:
            return _SLOW
        for topic, number in attempt.parts:
            partition = self._partitions.get((topic, number))
            if partition and partition.is_closed_to(attempt.batch.origin):
                place = topic if number == ANY_PARTITION else f"partition {number} of {topic}"
                text = f"Kafka takes no records for {place} now. Nothing was written."
                return self._unwritten(Failed(Cause.UNAVAILABLE, text))
        return None

    def _unwritten(self, failure: Failed) -> Failed:
        """A refused login is the better explanation of any wait for Kafka."""
        return self.shards.errors.login_failure() or failure

    def _admit(self, topics: Sequence[str]) -> list[Target]:
        """Queue each batch that has room. Return the partitions that the caller must start."""
        free = []
        for topic in topics:
            outside = self._outside[topic]
            while outside and self._has_room(topic):
                del outside[attempt := next(iter(outside))]
                attempt.is_admitted = True
                for target in attempt.parts:
                    if (partition := self._partitions.get(target)) is None:
                        partition = self._partitions[target] = _Partition()
                    partition.waiting[attempt] = None
                    if partition.claim_start():
                        free.append(target)
            if not outside:
                del self._outside[topic]
        return free

    def _has_room(self, topic: str) -> bool:
        has_bytes = self._bytes.has_room(topic, self.shards.max_bytes)
        return has_bytes and self._records.has_room(topic, self.shards.max_records)

    def _start_next(self, free: list[Target]) -> None:
        """Also let in the batches for which there is room by now."""
        if self._outside:
            with self._lock:
                free = free + self._admit(list(self._outside))
        self._start(free)

    def _start(self, claimed: list[Target]) -> None:
        for target in claimed:
            while attempts := self._take_startable(target):
                for attempt in attempts:
                    self._send(attempt, target)

    def _take_startable(self, target: Target) -> dict[Attempt, None]:
        """If this returns none, the caller's claim on the partition has ended."""
        with self._lock:
            partition = self._partitions[target]
            attempts = partition.take_startable()
            for attempt in attempts:
                attempt.parts[target].is_started = True
                if not attempt.is_started:
                    attempt.is_started = True
                    self._count(attempt, +1)
            partition.is_starting = bool(attempts)
            if not partition.in_flight:
                del self._partitions[target]
        return attempts

    def _send(self, attempt: Attempt, target: Target) -> None:
        batch, part, shard = attempt.batch, attempt.parts[target], None
        taken_over = self._resends.take_over(batch, part.runs)
        runs = part.runs_to_write(taken_over)

        def on_end(delivery: Delivery) -> None:
            self._finish(attempt, target, shard, taken_over, delivery)

        delivery = Delivery(runs, on_end, wants_offsets=batch.wants_offsets)
        if not runs:
            on_end(delivery)
            return
        try:
            shard = self.shards.assign(delivery, *target, batch.limit_bytes)
        except KafkaException as error:
            delivery.abandon(error.args[0])
        else:
            delivery.start(shard.producer)

    def _finish(
        self,
        attempt: Attempt,
        target: Target,
        shard: Shard | None,
        taken_over: dict[int, Stored],
        delivery: Delivery,
    ) -> None:
        """End one part. Its records are remembered before the partition's next batch starts."""
        part, error = attempt.parts[target], delivery.error
        stored = part.joined(taken_over, delivery)
        if shard:
            shard.deliveries.discard(delivery)
            error = None if error is None else shard.explain(target[0], error)
        if metrics.is_on():
            metrics.record("records", sum(map(count_records, delivery.stored)), target[0])
            records = sum(count_records(each.spans) for each in taken_over.values())
            metrics.record("taken_over_records", records, target[0])
        with self._lock:
            part.stored, part.error, was_answered = stored, error, attempt.is_answered
            is_last = self._note_part_ended(attempt)
        if was_answered:
            self._resends.remember(attempt.batch, part.runs, stored)
        elif is_last:
            self._answer(attempt)
        with self._lock:
            partition = self._partitions[target]
            del partition.in_flight[attempt]
            is_free = partition.claim_start()
        if is_free:
            self._start_next([target])

    def _answer(self, attempt: Attempt) -> None:
        """Answer a batch that has finished or whose time is up, unless it has its answer."""
        batch, parts = attempt.batch, attempt.parts.values()
        with self._lock:
            if attempt.is_answered:
                return
            attempt.is_answered = True
            del self._unanswered[attempt]
            self._drop_waiting(attempt)
            finished = [part for part in parts if part.stored is not None]
        if not attempt.is_started:
            if not attempt.is_admitted:
                metrics.record("cap_refusals", 1, "queue")
            attempt.respond(self._unwritten(_SLOW if attempt.is_admitted else _FULL))
            return
        error = next((part.error for part in finished if part.error is not None), None)
        # After the deadline the web worker may have given up, and its phone then sends again.
        if error is None and time.monotonic() > batch.reply_by:
            error = _TIMED_OUT
        if error is not None:
            error = self.shards.errors.refused_login() or error
        outcome = attempt.outcome(finished, error)
        # Where each run has an answer of its own, those that are stored are getting their 200.
        if batch.may_be_repeated or (error is not None and not batch.answers_each_run):
            self._remember(batch, finished, got_200=error is None)
        attempt.respond(outcome)

    def _remember(self, batch: Produce, parts: list[Part], *, got_200: bool) -> None:
        for part in parts:
            for stored in (part.stored or ()) if got_200 else ():
                stored.answered = count_records(stored.spans)
            self._resends.remember(batch, part.runs, part.stored or ())

    def _drop_waiting(self, attempt: Attempt) -> None:
        if not attempt.is_admitted:
            del self._outside[attempt.topic][attempt]
            return
        for target, part in attempt.parts.items():
            if not part.is_started:
                del self._partitions[target].waiting[attempt]
                self._note_part_ended(attempt)

    def _note_part_ended(self, attempt: Attempt) -> bool:
        """Return whether it was the last one, with which the batch leaves the queue."""
        attempt.unfinished_parts -= 1
        if attempt.is_started and not attempt.unfinished_parts:
            self._count(attempt, -1)
        return not attempt.unfinished_parts

    def _count(self, attempt: Attempt, sign: int) -> None:
        self._bytes.add(attempt.topic, sign * attempt.batch.size_bytes)
        self._records.add(attempt.topic, sign * attempt.batch.records)
        if metrics.is_on():
            size_bytes, records, shards = self._bytes.total, self._records.total, self.shards
            metrics.record("queue_records", records)
            fill = max(size_bytes / shards.max_bytes, records / shards.max_records)
            metrics.record("queue_fill_ratio", fill)
