"""The librdkafka producers of one process, and which of them takes a batch.

Two clients are usually enough. One sends at once, and the other lingers, so that many records leave
in one request. Others are opened on demand and closed when idle, because within a client all topics
share three things:

- The size of a request. A topic's limit covers a whole request, which librdkafka never splits.
- The few requests that can be in flight. See `workers.pool.pacing`.
- The producer epoch. After a failed delivery nothing is sent until all in flight has ended.

A batch stays within one client, so its records keep their order.
"""

import logging
import math
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, Producer

from workers.client_errors import REFUSALS, ConnectionErrors
from workers.messages import Failed, PoolConfig, Produce
from workers.pool.breaker import TopicPartition
from workers.pool.pacing import Load, Pace, least_busy, not_busy
from workers.properties import producer_properties
from workers.telemetry import metrics
from workers.telemetry.log import KAFKA_LOGGER

logger = logging.getLogger(__name__)

# The queue's bounds are applied to whole batches by the writer. librdkafka's would cut one in two.
_UNBOUNDED = {"queue.buffering.max.kbytes": 2**31 - 1, "queue.buffering.max.messages": 2**31 - 1}
_MAX_CLIENTS = 16
#: It takes about 1 ms to hand this many records to a client, so one that sends at once would split
#: them. The rest would then wait for a whole round trip.
_MANY_RECORDS = 400
_LINGER_MS = "5"
_MAX_CONNECTING = 8
_CONNECT_S = 30.0
_LISTINGS_UNTIL_READY = 4
_IDLE_S = 60.0
#: A missing right would otherwise have us open clients as fast as they fail.
_PAUSE_AFTER_FATAL_S = 1.0


class _Kind(NamedTuple):
    request_bytes: int
    #: Whether the client is for partitions that are down.
    for_probes: bool
    lingers: bool


class KafkaClient(Load):
    def __init__(self, producer: Producer, kind: _Kind, is_ready: bool) -> None:
        super().__init__(is_ready)
        self.producer = producer
        self.kind = kind
        self.fatal: KafkaError | None = None
        self.last_used_at = time.monotonic()

    def connect_soon(self) -> None:
        threading.Thread(target=self._connect, daemon=True).start()

    def _connect(self) -> None:
        """librdkafka does not say when it has connected, so wait for enough round trips."""
        answers, deadline = 0, time.monotonic() + _CONNECT_S
        while not (answers and self.is_ready) and time.monotonic() < deadline:
            try:
                self.producer.list_topics(timeout=_CONNECT_S)
            except KafkaException:
                time.sleep(0.1)
            else:
                answers += 1
                self.is_ready |= answers == _LISTINGS_UNTIL_READY


class KafkaClients:
    def __init__(self, config: PoolConfig, lock: threading.Lock) -> None:
        """`lock` guards every client's load. Raises KafkaException for a bad property."""
        self.config = config
        self.errors = ConnectionErrors()
        self._lock = lock
        properties = producer_properties(config)
        # Let librdkafka check the operator's bounds, before they are read and replaced.
        Producer({name: properties[name] for name in _UNBOUNDED} | {"log_level": 0})
        self.max_bytes = 1024 * int(properties["queue.buffering.max.kbytes"])
        self.max_records = int(properties["queue.buffering.max.messages"]) or 2**31
        own = {"logger": KAFKA_LOGGER, "error_cb": self.errors.note}
        self._properties = properties | _UNBOUNDED | own
        sizes = int(properties["batch.size"]), int(properties["message.max.bytes"])
        self._prompt = _Kind(min(sizes), for_probes=False, lingers=False)
        # The operator's own `linger.ms` holds for every client.
        self._lingering = self._prompt._replace(lingers="linger.ms" not in config.producer)
        self._clients: list[KafkaClient] = []
        self._fatal: KafkaError | None = None
        self._fatal_at = -math.inf
        with lock:
            self._open(self._prompt)
            if self._lingering != self._prompt:
                self._open(self._lingering).connect_soon()

    def choose(
        self, batch: Produce, first: TopicPartition, pace: Pace, is_probe: bool
    ) -> KafkaClient | None:
        """Return None if the batch should wait. Raises KafkaException if no client can be had.

        Call with the lock held.
        """
        # Batches that have waited are started together.
        kind = self._lingering if pace.waited_s or batch.records > _MANY_RECORDS else self._prompt
        if batch.limit_bytes < kind.request_bytes or is_probe:
            # Rounding down to a power of two keeps the kinds few, however the limits differ.
            small_bytes = 1 << max(1, batch.limit_bytes).bit_length() - 1
            kind = _Kind(min(small_bytes, kind.request_bytes), is_probe, self._lingering.lingers)
        suitable = []
        for client in self._clients:
            # Batches for one partition share their requests.
            if first in client.partitions and client.kind[:2] == kind[:2]:
                return client if is_probe or client.may_join(first, pace) else None
            if client.kind == kind:
                suitable.append(client)
        if is_probe or not suitable:
            return suitable[0] if suitable else self._open(kind)
        if free := not_busy(suitable, pace):
            return free
        if not pace.is_recent:
            return None
        is_growing = sum(not client.is_ready for client in suitable) >= _MAX_CONNECTING
        if len(self._clients) < _MAX_CLIENTS and not is_growing:
            with suppress(KafkaException):
                suitable.append(new := self._open(kind, is_ready=False))
                new.connect_soon()
        return least_busy(suitable, pace)

    def refusal(self, client: KafkaClient) -> KafkaError | None:
        """The refused login or right that explains this client's failures, if there is one."""
        if client.fatal is not None and client.fatal.code() in REFUSALS:
            return client.fatal
        return self.errors.refused_login()

    def check_login(self, timeout_s: float) -> Failed | None:
        """Blocks only if Kafka has not answered a producer since the start or the last refusal."""
        if self.errors.is_confirmed:
            return None
        try:
            with self._lock:
                prompt = (client for client in self._clients if client.kind == self._prompt)
                client = next(prompt, None) or self._open(self._prompt)
        except KafkaException:
            # Only a delivery can tell what has become of a fatal error.
            return None
        listing = self.errors.list_topics(client.producer, timeout_s)
        return listing if isinstance(listing, Failed) else None

    def close(self) -> None:
        """Call with the lock held. Each client still delivers what it has."""
        self._clients = []

    def _open(self, kind: _Kind, *, is_ready: bool = True) -> KafkaClient:
        if time.monotonic() - self._fatal_at < _PAUSE_AFTER_FATAL_S:
            raise KafkaException(self._fatal)
        properties = self._properties | {"batch.size": kind.request_bytes}
        if kind.lingers:
            properties["linger.ms"] = _LINGER_MS
        if not is_ready:
            # It would otherwise connect to a partition's leader only once it has records for it.
            properties["enable.sparse.connections"] = False
        client = KafkaClient(Producer(properties), kind, is_ready)
        self._clients.append(client)
        threading.Thread(target=self._take_reports, args=(client,), daemon=True).start()
        return client

    def _take_reports(self, client: KafkaClient) -> None:
        """librdkafka's client is destroyed with its last reference, after this has returned."""
        while client.batches or self._is_wanted(client):
            try:
                # From 0.2 s on, the call would hold back a fatal error until its time is up.
                client.producer.poll(0.19)
            except KafkaException as fatal:
                self._retire_broken(client, fatal.args[0])
            if client.fatal is not None and len(client.producer):
                client.producer.purge(blocking=False)

    def _is_wanted(self, client: KafkaClient) -> bool:
        with self._lock:
            is_idle = not client.batches and time.monotonic() - client.last_used_at > _IDLE_S
            if is_idle and client in self._clients and not self._is_kept(client):
                self._clients.remove(client)
            return client in self._clients or bool(client.batches)

    def _is_kept(self, client: KafkaClient) -> bool:
        first = next(other for other in self._clients if other.kind == client.kind)
        return client is first and client.kind in (self._prompt, self._lingering)

    def _retire_broken(self, client: KafkaClient, error: KafkaError) -> None:
        """After a fatal error a client refuses every record, since it cannot keep their order."""
        logger.error("Fatal producer error: %s", error.str())
        with self._lock:
            client.fatal = error
            self._fatal = error if error.code() in REFUSALS else KafkaError(KafkaError._FATAL)
            self._fatal_at = time.monotonic()
            self._clients = [other for other in self._clients if other is not client]
        metrics.record("restarts", 1, "producer")
