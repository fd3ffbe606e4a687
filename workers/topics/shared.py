"""Creates the `_sluicegate_*` topics that gateways share, and writes to them."""

import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException, Producer, TopicCollection
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AclOperation,
    AdminClient,
    ConfigResource,
    NewTopic,
)

from workers.messages import PoolConfig
from workers.properties import admin_properties, producer_properties
from workers.telemetry.activity.format import DAY_MS, KEPT_DAYS

_MAX_REPLICAS = 3
_MIB = 1024 * 1024
_HOUR_MS = 3_600_000
_QUIET = {"log_level": "0"}
_DENIALS = {
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.POLICY_VIOLATION,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
}
RIGHTS = (
    "The gateway's Kafka accounts need Create, Describe, DescribeConfigs, Read and Write on topics "
    "with the prefix _sluicegate_"
)


class SharedTopic(NamedTuple):
    """It is created with one partition, so that every gateway sees its records in one order."""

    name: str
    settings: Mapping[str, str]


BLOCKS = SharedTopic("_sluicegate_blocks", {"cleanup.policy": "compact"})
RETRIES = SharedTopic(
    "_sluicegate_retries",
    {
        "cleanup.policy": "delete",
        # The longest `retries.window`.
        "retention.ms": str(7 * 86_400_000),
        "retention.bytes": str(256 * _MIB),
        "segment.bytes": str(64 * _MIB),
        "max.message.bytes": str(8 * _MIB),
    },
)
#: A gateway creates these when it starts.
ACTIVITY = SharedTopic(
    "_sluicegate_activity",
    {
        "cleanup.policy": "compact,delete",
        "retention.ms": str((KEPT_DAYS + 1) * DAY_MS),
        "segment.ms": str(_HOUR_MS),
        "segment.bytes": str(64 * _MIB),
        "min.cleanable.dirty.ratio": "0.2",
        "max.compaction.lag.ms": str(6 * _HOUR_MS),
        # A console that is cut off for longer than this would miss an erasure.
        "delete.retention.ms": str(7 * DAY_MS),
        "max.message.bytes": str(8 * _MIB),
    },
)
#: Holds the keys of erased parts, which a gateway would otherwise write again from its memory.
ERASURES = SharedTopic(
    "_sluicegate_erasures", {"cleanup.policy": "delete", "retention.ms": str(2 * DAY_MS)}
)
GATEWAY_TOPICS = (BLOCKS, RETRIES, ACTIVITY, ERASURES)


class SharedTopicError(Exception):
    """One line that says why a shared topic cannot be used."""

    def __init__(self, topic: str, action: str, error: KafkaError) -> None:
        super().__init__(f"{topic} cannot be {action}: {error.str().rstrip('.')}")
        #: Whether Kafka has refused the account. Otherwise a later attempt may succeed.
        self.denied = error.code() in _DENIALS
        #: Whether Kafka has answered at all. The client's own errors have negative codes.
        self.is_from_broker = error.code() > 0


def ensure_topic(config: PoolConfig, topic: SharedTopic) -> bool:
    """Return once the topic exists and `kafka.admin` may read it. Raises SharedTopicError.

    The result says whether the topic was there already, and so may have other settings than ours.
    """
    timeout_s, action = config.metadata_timeout_s, "looked up"
    try:
        admin = AdminClient(admin_properties(config) | _QUIET)
        listing = admin.list_topics(timeout=timeout_s)
        if listing.controller_id not in listing.brokers:
            _create_on_mock_cluster(config, topic, listing)
            return False
        if topic.name not in listing.topics:
            action = "created"
            _create(admin, topic, _replicas(listing), timeout_s)
        action = "read"
        _check_readable(admin, topic.name, timeout_s)
    except KafkaException as failure:
        raise SharedTopicError(topic.name, action, failure.args[0]) from None
    return topic.name in listing.topics


def topic_settings(config: PoolConfig, name: str) -> dict[str, str]:
    """Ask a real cluster for a topic's configuration. Raises SharedTopicError."""
    resource = ConfigResource("topic", name)
    try:
        admin = AdminClient(admin_properties(config) | _QUIET)
        asked = admin.describe_configs([resource], request_timeout=config.metadata_timeout_s)
        return {setting: entry.value for setting, entry in asked[resource].result().items()}
    except KafkaException as failure:
        raise SharedTopicError(name, "described", failure.args[0]) from None


def _replicas(listing: Any) -> int:
    """Other topics' replicas show the cluster's size even while some brokers are down."""
    partitions = (each for topic in listing.topics.values() for each in topic.partitions.values())
    brokers = set(listing.brokers).union(*(each.replicas for each in partitions))
    return min(_MAX_REPLICAS, len(brokers))


def _create(admin: AdminClient, topic: SharedTopic, replicas: int, timeout_s: float) -> None:
    settings = {"min.insync.replicas": str(max(1, replicas - 1)), **topic.settings}
    wanted = NewTopic(topic.name, 1, replicas, config=settings)
    try:
        admin.create_topics([wanted], request_timeout=timeout_s)[topic.name].result()
    except KafkaException as failure:
        if failure.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
            raise


def _check_readable(admin: AdminClient, name: str, timeout_s: float) -> None:
    deadline = time.monotonic() + timeout_s
    while True:
        asked = admin.describe_topics(
            TopicCollection([name]), include_authorized_operations=True, request_timeout=timeout_s
        )
        try:
            allowed = asked[name].result().authorized_operations
            break
        except KafkaException as failure:
            # Brokers learn of a new topic a moment after the controller has answered.
            is_new = failure.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART
            if not is_new or time.monotonic() > deadline:
                raise
            time.sleep(0.05)
    if allowed and not {AclOperation.READ, AclOperation.ALL} & set(allowed):
        raise KafkaException(KafkaError(KafkaError.TOPIC_AUTHORIZATION_FAILED))


def _create_on_mock_cluster(config: PoolConfig, topic: SharedTopic, listing: Any) -> None:
    """The mock has no controller, but creates a topic when a producer asks about it."""
    # A real cluster that did the same would give the topic its default retention.
    if not listing.cluster_id.startswith("mockCluster"):
        raise KafkaException(KafkaError(KafkaError.NOT_CONTROLLER))
    creating = Producer(admin_properties(config) | _QUIET | {"allow.auto.create.topics": "true"})
    creating.list_topics(topic.name, timeout=config.metadata_timeout_s)


class TopicWriter:
    """Has a client of its own, so that no failure here can touch the senders' records."""

    def __init__(self, config: PoolConfig, topic: str, *, keep_trying_s: float) -> None:
        self._topic = topic
        self._keep_trying_s = keep_trying_s
        self._error: KafkaError | None = None
        own: dict[str, Any] = {
            # A record may be written twice, and a refusal must not be fatal to the client.
            "enable.idempotence": False,
            "enable.gapless.guarantee": False,
            "max.in.flight.requests.per.connection": 1,
            "compression.type": "zstd",
            "linger.ms": 10,
            "delivery.timeout.ms": int(keep_trying_s * 1000),
            "message.max.bytes": 16 * _MIB,
            "queue.buffering.max.kbytes": 16 * 1024,
            "queue.buffering.max.messages": 20_000,
            "topic.metadata.refresh.interval.ms": 5000,
            "delivery.report.only.error": True,
            "on_delivery": self._note_failure,
        }
        self._producer = Producer(producer_properties(config) | _QUIET | own)

    def send(self, key: bytes, value: bytes | None) -> None:
        """Queue a record, or drop it if that fails. It never blocks or raises."""
        try:
            self._producer.produce(self._topic, value, key, partition=0)
        except BufferError:
            self._error = KafkaError(KafkaError._QUEUE_FULL)
        except KafkaException as failure:
            self._error = failure.args[0]

    def failure(self, wait_s: float = 0) -> SharedTopicError | None:
        """Say why a record was dropped since the last call, if one was. Call it regularly."""
        self._producer.poll(0)
        if wait_s and self._producer.flush(wait_s):
            self._error = KafkaError(KafkaError._MSG_TIMED_OUT)
        error, self._error = self._error, None
        return None if error is None else SharedTopicError(self._topic, "written", error)

    def write(self, records: Iterable[tuple[bytes, bytes | None]]) -> None:
        """Return once Kafka has acknowledged the records. Raises SharedTopicError."""
        for key, value in records:
            self.send(key, value)
        if failure := self.failure(self._keep_trying_s + 1):
            raise failure

    def _note_failure(self, error: KafkaError, _: object) -> None:
        self._error = error
