"""The queue to Kafka. A batch enters it whole or not at all, and no topic can fill it."""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeAlias

from confluent_kafka import KafkaError, KafkaException
from msgspec import Struct

from workers.client_errors import delivery_failure
from workers.messages import Cause, Cluster, Failed, PoolConfig, Produce, Respond
from workers.pool.breaker import PartitionHealth, TopicPartition
from workers.pool.delivery import Delivery
from workers.pool.pacing import Pace
from workers.pool.shards import KafkaClient, KafkaClients
from workers.telemetry import metrics

#: After these, librdkafka would refuse the topic for minutes before it asked Kafka again.
_STALE_METADATA = (
    KafkaError._UNKNOWN_TOPIC,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
)
_FULL = Failed(Cause.OVERLOADED, "The queue to Kafka is full. Nothing was written.")
_SLOW = Failed(Cause.OVERLOADED, "Kafka is too slow to take more now. Nothing was written.")
_STOPPING = Failed(Cause.UNAVAILABLE, "The gateway is stopping. Nothing was written.")
#: Waiting batches are looked at this often, and Kafka is asked for a sign of life after as long.
_TICK_S = 0.05

Action: TypeAlias = Callable[[], None]


class _Usage:
    """How much of the queue each topic holds, in bytes or in records."""

    def __init__(self) -> None:
        self.total = 0
        self._held: dict[str, int] = {}

    def add(self, topic: str, amount: int) -> None:
        self.total += amount
        if held := self._held.pop(topic, 0) + amount:
            self._held[topic] = held

    def has_room(self, topic: str, limit: int) -> bool:
        """A topic may hold four times what is still free.

        One topic alone can then use four fifths of the queue, and those that are stuck always leave
        room for the next. The batch's own size is not counted, so even one that is larger than the
        queue goes in whole. What such a batch takes beyond its topic's share costs others nothing.
        """
        held = self._held.get(topic, 0)
        if held < 4 * (limit - self.total):
            return True
        used = sum(min(amount, limit * 0.8) for amount in self._held.values())
        return held < 4 * (limit - used) or (not held and used < 2 * limit)


class _Offer(Struct, gc=False):
    """A batch that has not been started."""

    batch: Produce
    #: Where each run goes, and the same without repeats.
    targets: list[TopicPartition]
    distinct: set[TopicPartition]
    respond: Respond
    came_at: float


class _InFlight(Struct, gc=False):
    """What is kept of a batch while Kafka has it."""

    targets: list[TopicPartition]
    distinct: set[TopicPartition]
    probed: set[TopicPartition]
    started_at: float
    records: int
    size_bytes: int
    clients: KafkaClients
    client: KafkaClient
    respond: Respond


class BatchWriter:
    """A batch counts against the topic of its first run. Nothing blocks under the lock."""

    def __init__(self, config: PoolConfig, ask_for_listing: Action) -> None:
        """`ask_for_listing` must not block. Its answer is expected by `note_listing`."""
        self._ask_for_listing = ask_for_listing
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self.clients = self.new_clients(config)
        self._health = PartitionHealth()
        self._bytes, self._records = _Usage(), _Usage()
        #: By the partition of each batch's first run.
        self._waiting: dict[TopicPartition, deque[_Offer]] = {}
        self._waiting_bytes: Counter[str] = Counter()
        #: When Kafka last answered, and how long that answer took.
        self._answered_at = self._latency_s = self._asked_at = 0.0
        self._draining = False
        self._refresher = ThreadPoolExecutor(1)
        self._refreshing: set[tuple[KafkaClient, str]] = set()
        self._report_certificate()

    def deliver(self, batch: Produce, respond: Respond) -> None:
        """Never blocks. `respond` is called once, usually by a thread that takes reports."""
        targets, topic = self._health.targets(batch.runs), batch.runs[0].topic
        with self._lock:
            now = time.monotonic()
            offer = _Offer(batch, targets, set(targets), respond, now)
            is_first = targets[0] not in self._waiting
            action = self._decide(offer, now) if is_first else self._refuse_at_once(offer)
            if not action and self._waiting_bytes[topic] > self.clients.max_bytes // 2:
                action = partial(respond, _FULL)
            if not action:
                if not self._waiting:
                    self._changed.notify_all()
                self._waiting.setdefault(targets[0], deque()).append(offer)
                self._waiting_bytes[topic] += batch.size_bytes
                return
        action()

    def serve_waiting(self) -> None:
        """Start the batches that wait, or refuse them when their time is up. Blocks."""
        while True:
            with self._lock:
                while not (actions := self._decide_waiting()):
                    self._ask_if_silent()
                    self._changed.wait(_TICK_S if self._waiting else None)
            while actions:
                actions.popleft()()

    def note_listing(self, cluster: Cluster, took_s: float) -> None:
        with self._lock:
            self._health.update(cluster)
            self._answered_at, self._latency_s = time.monotonic(), took_s
            self._changed.notify_all()

    def new_clients(self, config: PoolConfig) -> KafkaClients:
        return KafkaClients(config, self._lock)

    def settle_clients(self, new: KafkaClients, *, adopt: bool) -> None:
        """Send later batches through the new clients, or close them unused."""
        with self._lock:
            (self.clients if adopt else new).close()
            if adopt:
                self.clients = new
        self._report_certificate()

    def queued_records(self) -> int:
        with self._lock:
            return self._records.total

    def drain(self) -> None:
        with self._lock:
            self._draining = True
            timeout_s = self.clients.config.delivery_timeout_s + 2
            self._changed.wait_for(lambda: not (self._records.total or self._waiting), timeout_s)

    def _report_certificate(self) -> None:
        expiry_s = self.clients.config.certificate_expiry_epoch_s
        metrics.record("kafka_certificate_expiry_timestamp_seconds", expiry_s or math.inf)

    def _has_room(self, topic: str) -> bool:
        limits = self.clients
        return self._bytes.has_room(topic, limits.max_bytes) and self._records.has_room(
            topic, limits.max_records
        )

    def _ask_if_silent(self) -> None:
        """All in flight may be for dead partitions, so only a question can show Kafka's speed."""
        now = time.monotonic()
        came = (line[0].came_at for line in self._waiting.values())
        unanswered_since = min((at for at in came if at >= self._answered_at), default=now)
        if now - max(unanswered_since, self._asked_at) > _TICK_S:
            self._asked_at = now
            self._ask_for_listing()

    def _decide_waiting(self) -> deque[Action]:
        actions: deque[Action] = deque()
        now = time.monotonic()
        for target, line in list(self._waiting.items()):
            while line and (action := self._decide(line[0], now)):
                actions.append(action)
                self._waiting_bytes[target[0]] -= line.popleft().batch.size_bytes
            if not line:
                del self._waiting[target]
        if actions and self._draining:
            self._changed.notify_all()
        return actions

    def _refuse_at_once(self, offer: _Offer) -> Action | None:
        refusal = _STOPPING if self._draining else self._health.refusal(offer.distinct)
        return partial(offer.respond, refusal) if refusal else None

    def _decide(self, offer: _Offer, now: float) -> Action | None:
        """Return the batch's start or its refusal, to call without the lock. None means wait."""
        if refuse := self._refuse_at_once(offer):
            return refuse
        batch, config = offer.batch, self.clients.config
        if not self._has_room(batch.runs[0].topic):
            until = min(offer.came_at + config.max_block_s, batch.start_by)
            return partial(offer.respond, _FULL) if now > until else None
        if now > batch.start_by:
            return partial(offer.respond, _SLOW if batch.start_by > offer.came_at else _FULL)
        probed = self._health.down(offer.distinct)
        # A new producer cannot ask Kafka before it has connected, so it takes Kafka to be quick.
        is_recent = self._answered_at > offer.came_at or not self._answered_at
        pace = Pace(now, now - offer.came_at, self._latency_s, is_recent, config.delivery_timeout_s)
        try:
            client = self.clients.choose(batch, offer.targets[0], pace, is_probe=bool(probed))
        except KafkaException as error:
            is_refusal = delivery_failure(error.args[0]).cause is Cause.REFUSED
            cause = Cause.REFUSED if is_refusal else Cause.UNAVAILABLE
            text = f"The Kafka client has failed ({error.args[0].name()}). Nothing was written."
            return partial(offer.respond, Failed(cause, text, error.args[0].str()))
        if client is None:
            return None
        self._health.begin_probe(probed)
        flight = _InFlight(
            offer.targets,
            offer.distinct,
            probed,
            now,
            batch.records,
            batch.size_bytes,
            self.clients,
            client,
            offer.respond,
        )
        delivery = Delivery(batch, partial(self._end, flight))
        client.add(delivery, offer.distinct, now)
        client.last_used_at = now
        self._count(flight, +1)
        return partial(delivery.start, batch, client.producer)

    def _end(self, flight: _InFlight, delivery: Delivery) -> None:
        with self._lock:
            flight.client.remove(delivery, flight.distinct)
            self._health.record(delivery, flight.targets, flight.probed)
            self._count(flight, -1)
            if delivery.error is None:
                flight.client.is_ready = True
                self._answered_at = time.monotonic()
                self._latency_s = self._answered_at - flight.started_at
            if self._waiting or self._draining:
                self._changed.notify_all()
        if metrics.is_on():
            acknowledged: Counter[str] = Counter()
            runs = zip(flight.targets, delivery.counts, delivery.stored, strict=True)
            for (topic, _), count, spans in runs:
                acknowledged[topic] += count if spans else 0
            for topic, count in acknowledged.items():
                metrics.record("records", count, topic)
        if delivery.error is None:
            flight.respond(delivery.outcome(None))
            return
        flight.respond(delivery.outcome(flight.clients.refusal(flight.client)))
        for at, error in delivery.errors.copy().items():
            stale = flight.client, flight.targets[at][0]
            if error.code() in _STALE_METADATA and stale not in self._refreshing:
                self._refreshing.add(stale)
                self._refresher.submit(self._refresh, *stale)

    def _refresh(self, client: KafkaClient, topic: str) -> None:
        with suppress(KafkaException):
            client.producer.list_topics(topic, timeout=1)
        self._refreshing.discard((client, topic))

    def _count(self, flight: _InFlight, sign: int) -> None:
        topic = flight.targets[0][0]
        self._bytes.add(topic, sign * flight.size_bytes)
        self._records.add(topic, sign * flight.records)
        if metrics.is_on():
            size_bytes, records, limits = self._bytes.total, self._records.total, self.clients
            metrics.record("queue_records", records)
            fill = max(size_bytes / limits.max_bytes, records / limits.max_records)
            metrics.record("queue_fill_ratio", fill)
