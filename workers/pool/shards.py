"""The librdkafka producers of one process. A partition always uses the same one.

librdkafka sends one partition in a request, and five requests to a broker at a time. With a broker
300 ms away that is 16 requests a second, so one client is too few.

A topic's size limit covers a whole request, which librdkafka never splits. So topics with a small
limit have shards of their own, whose requests are as small.
"""

import logging
import math
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from confluent_kafka import KafkaError, KafkaException, Producer

from workers.client_errors import REFUSALS, ConnectionErrors
from workers.messages import Failed, PoolConfig
from workers.properties import producer_properties
from workers.telemetry import metrics
from workers.telemetry.log import KAFKA_LOGGER
from workers.topics.shared import MAX_RECORD_BYTES

logger = logging.getLogger(__name__)

SHARDS = 8
#: A missing right would otherwise have us open clients as fast as they fail.
_PAUSE_AFTER_FATAL_S = 1.0
# The queue's bounds are applied to whole batches by the writer. librdkafka's would cut one in two.
_UNBOUNDED = {"queue.buffering.max.kbytes": 2**31 - 1, "queue.buffering.max.messages": 2**31 - 1}
#: After these, librdkafka would refuse the topic for minutes before it asked Kafka again.
_STALE_METADATA = (
    KafkaError._UNKNOWN_TOPIC,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
)


class Shard:
    """One librdkafka client."""

    def __init__(self, producer: Producer) -> None:
        self.producer = producer
        #: The deliveries that still need their reports. Each must remove itself.
        self.deliveries: set[object] = set()
        self.fatal: KafkaError | None = None
        self._refresher = ThreadPoolExecutor(1)
        self._refreshing: set[str] = set()

    def explain(self, topic: str, error: KafkaError) -> KafkaError:
        """Return the true cause of a failed delivery, and refresh metadata that may be stale."""
        if error.code() in _STALE_METADATA and topic not in self._refreshing:
            self._refreshing.add(topic)
            self._refresher.submit(self._refresh, topic)
        return self.fatal if self.fatal is not None and self.fatal.code() in REFUSALS else error

    def _refresh(self, topic: str) -> None:
        with suppress(KafkaException):
            self.producer.list_topics(topic, timeout=1)
        self._refreshing.discard(topic)


class Shards:
    def __init__(self, config: PoolConfig) -> None:
        """Raises KafkaException for a bad property."""
        self.config = config
        self.errors = ConnectionErrors()
        properties = producer_properties(config)
        # Let librdkafka check the operator's bounds, before they are read and replaced.
        Producer({name: properties[name] for name in _UNBOUNDED} | {"log_level": 0})
        self.max_bytes = 1024 * int(properties["queue.buffering.max.kbytes"])
        self.max_records = int(properties["queue.buffering.max.messages"]) or 2**31
        own = {
            "logger": KAFKA_LOGGER,
            "error_cb": self.errors.note,
            # Quarantine entries may be larger than the operator's `message.max.bytes`. That limit
            # still applies to all other records, since the web workers check it before they send.
            "message.max.bytes": max(int(properties["message.max.bytes"]), MAX_RECORD_BYTES),
        }
        self._properties = properties | _UNBOUNDED | own
        self._request_bytes = min(int(properties[n]) for n in ("batch.size", "message.max.bytes"))
        self._lock = threading.Lock()
        #: By number and by the size of their requests.
        self._shards: dict[tuple[int, int], Shard] = {}
        self._is_closed = False
        self._fatal: KafkaError | None = None
        self._fatal_at = -math.inf
        # A gateway connects at once, so that its first posts need not wait for that.
        for number in range(SHARDS if config.is_gateway else 1):
            self._open(number, self._request_bytes)

    def assign(self, delivery: object, topic: str, partition: int, limit_bytes: int) -> Shard:
        """Add the delivery to the partition's shard. Raises KafkaException if there is none now."""
        number = (zlib.crc32(topic.encode()) + partition) % SHARDS
        request_bytes = self._request_bytes
        if limit_bytes < request_bytes:
            # Rounding down to a power of two keeps the sizes few, however the limits differ.
            request_bytes = 1 << max(1, limit_bytes).bit_length() - 1
        with self._lock:
            shard = self._shards.get((number, request_bytes)) or self._open(number, request_bytes)
            shard.deliveries.add(delivery)
        return shard

    def check_login(self) -> Failed | None:
        """Blocks only if Kafka has not answered a producer since the start or the last refusal."""
        with self._lock:
            shard = next(iter(self._shards.values()), None)
        if self.errors.is_confirmed or shard is None:
            return None
        listing = self.errors.list_topics(shard.producer, self.config.metadata_timeout_s)
        return listing if isinstance(listing, Failed) else None

    def close(self) -> None:
        """Each client still delivers what it has, and then ends."""
        self._is_closed = True

    def _open(self, number: int, request_bytes: int) -> Shard:
        if time.monotonic() - self._fatal_at < _PAUSE_AFTER_FATAL_S:
            raise KafkaException(self._fatal)
        shard = Shard(Producer(self._properties | {"batch.size": request_bytes}))
        place = number, request_bytes
        self._shards[place] = shard
        threading.Thread(target=self._take_reports, args=(shard, place), daemon=True).start()
        return shard

    def _take_reports(self, shard: Shard, place: tuple[int, int]) -> None:
        """librdkafka's client is destroyed with its last reference, after this has returned."""
        while not self._is_finished(shard, place):
            try:
                # From 0.2 s on, the call would hold back a fatal error until its time is up.
                shard.producer.poll(0.19)
            except KafkaException as fatal:
                self._retire(shard, place, fatal.args[0])
            if shard.fatal is not None and len(shard.producer):
                shard.producer.purge(blocking=False)

    def _is_finished(self, shard: Shard, place: tuple[int, int]) -> bool:
        if self._is_closed:
            with self._lock:
                if not shard.deliveries and self._shards.get(place) is shard:
                    del self._shards[place]
        return self._shards.get(place) is not shard and not shard.deliveries

    def _retire(self, shard: Shard, place: tuple[int, int], error: KafkaError) -> None:
        """After a fatal error a client refuses every record, since it cannot keep their order."""
        logger.error("Fatal producer error: %s", error.str())
        with self._lock:
            shard.fatal = error
            self._fatal = error if error.code() in REFUSALS else KafkaError(KafkaError._FATAL)
            self._fatal_at = time.monotonic()
            if self._shards.get(place) is shard:
                del self._shards[place]
        metrics.record("restarts", 1, "producer")
