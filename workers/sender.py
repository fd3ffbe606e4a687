"""Hands batches to librdkafka, each one whole or not at all, and takes its reports."""

import logging
import sys
import threading
import time
from contextlib import suppress

from confluent_kafka import KafkaError, KafkaException, Producer

from workers.delivery import Delivery
from workers.messages import Cause, Failed, PoolConfig, Produce, Respond
from workers.metrics import ProducerMetrics, count_restart
from workers.properties import producer_properties
from workers.setbacks import Setbacks

# The queue's bounds are applied here, to whole batches. librdkafka's would cut one in two.
_UNBOUNDED = {"queue.buffering.max.kbytes": 2**31 - 1, "queue.buffering.max.messages": 2**31 - 1}
_READ_HERE = ("log_level", "retry.backoff.ms")
_PAUSE_S = 1.0
_STALE_METADATA = (KafkaError._UNKNOWN_TOPIC, KafkaError._UNKNOWN_PARTITION)


class Sender:
    def __init__(self, config: PoolConfig) -> None:
        self._config = config
        properties = producer_properties(config)
        # librdkafka judges these values of the operator's before they are read or replaced.
        judged = {name: properties[name] for name in properties.keys() & {*_UNBOUNDED, *_READ_HERE}}
        Producer(judged | {"logger": logging.Logger(__name__, logging.CRITICAL)}).close()
        self._most_bytes = 1024 * int(properties["queue.buffering.max.kbytes"])
        self._most_records = int(properties["queue.buffering.max.messages"]) or 2**31
        self._setbacks = Setbacks(properties)
        self._properties = properties | _UNBOUNDED | self._setbacks.properties()
        self._client = Producer(self._properties)
        self._request_bytes = min(
            int(properties["batch.size"]), int(properties["message.max.bytes"])
        )
        self._room = threading.Condition(threading.Lock())
        self._starting = threading.Lock()
        self._bytes = self._records = 0
        self._draining = False
        self._metrics = ProducerMetrics() if config.metrics_address else None

    def deliver(self, batch: Produce, respond: Respond) -> None:
        """`respond` is called once, usually by the thread that takes the reports."""

        def end(delivery: Delivery) -> None:
            if self._metrics:
                for topic, records in delivery.acknowledged().items():
                    self._metrics.records.labels(topic).inc(records)
            respond(delivery.outcome())
            with self._room:
                self._count(batch, -1)
                self._room.notify_all()

        with self._room:
            if not (refusal := self._await_room(batch)):
                self._count(batch, +1)
        if refusal:
            respond(refusal)
            return
        with self._starting:
            if batch.limit_bytes < self._request_bytes:
                self._shrink_requests(batch.limit_bytes)
            error = Delivery(batch, self._setbacks, end).start(self._client)
        if error is not None and error.code() in _STALE_METADATA:
            # The topic or partition is new, and librdkafka would not look again for minutes.
            with suppress(KafkaException):
                self._client.list_topics(batch.runs[0].topic, timeout=1)

    def take_reports(self) -> None:
        """Never returns."""
        while True:
            client = self._client
            try:
                # From 0.2 s on, the call would hold back a fatal error until its time is up.
                client.poll(0.19)
            except KafkaException as fatal:
                self._replace_broken_client(client, fatal.args[0])

    def _replace_broken_client(self, broken: Producer, error: KafkaError) -> None:
        """After a fatal error a client refuses every record, since it cannot keep their order."""
        print(f"Fatal producer error: {error.str()}", file=sys.stderr, flush=True)
        self._setbacks.fatal = error
        if self._metrics:
            count_restart("producer")
        while len(broken):
            broken.purge()
            broken.poll(0.01)
        # A missing right would otherwise have us start clients as fast as they fail.
        time.sleep(_PAUSE_S)
        with self._starting:
            if self._client is broken:
                self._client = Producer(self._properties)
            self._setbacks.fatal = None

    def drain(self) -> None:
        with self._room:
            self._draining = True
            self._room.wait_for(lambda: not self._records, self._config.delivery_timeout_s + 2)

    def _await_room(self, batch: Produce) -> Failed | None:
        # Any batch enters a queue that is not full, so even one larger than the queue goes whole.
        patience_s = min(self._config.max_block_s, batch.start_by - time.monotonic())
        has_room = patience_s >= 0 and self._room.wait_for(
            lambda: self._bytes < self._most_bytes and self._records < self._most_records,
            patience_s,
        )
        if self._draining:
            return Failed(Cause.UNAVAILABLE, "The gateway is stopping. Nothing was written.")
        if not has_room:
            return Failed(Cause.OVERLOADED, "The queue to Kafka is full. Nothing was written.")
        return None

    def _count(self, batch: Produce, sign: int) -> None:
        self._bytes += sign * batch.size_bytes
        self._records += sign * batch.records
        if self._metrics:
            self._metrics.queued_records.set(self._records)
            fill = max(self._bytes / self._most_bytes, self._records / self._most_records)
            self._metrics.queue_fill.set(fill)

    def _shrink_requests(self, limit_bytes: int) -> None:
        """A topic's limit covers a whole request, which librdkafka, unlike Java, never splits."""
        while len(self._client):
            time.sleep(0.01)
        self._request_bytes = limit_bytes
        self._properties["batch.size"] = limit_bytes
        self._client = Producer(self._properties)
