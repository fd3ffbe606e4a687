"""The topics that gateways share, their errors, and writing to them."""

from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple, Protocol, TypeAlias

from confluent_kafka import KafkaError, KafkaException, Producer

from workers.client_errors import TIMEOUTS
from workers.messages import CONNECT_S, PoolConfig
from workers.properties import producer_properties
from workers.telemetry.activity.format import DAY_MS, KEPT_DAYS
from workers.telemetry.log import KAFKA_LOGGER

RETRY_PAUSE_S = 0.1
NO_ANSWER = {
    *TIMEOUTS,
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError._DESTROY_BROKER,
    KafkaError._TIMED_OUT_QUEUE,
    KafkaError._TRANSPORT,
}
#: The first two are what librdkafka says of a partition without a leader.
LEADER_IS_CHANGING = {
    KafkaError._NOENT,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
}

_MIB = 1024 * 1024
_HOUR_MS = 3_600_000
_DENIALS = {KafkaError.CLUSTER_AUTHORIZATION_FAILED, KafkaError.TOPIC_AUTHORIZATION_FAILED}
#: A hosted cluster may allow only some names and settings, whoever asks.
_OBJECTIONS = {KafkaError.INVALID_CONFIG, KafkaError.POLICY_VIOLATION, KafkaError.TOPIC_EXCEPTION}
_OBJECTION_ADVICE = (
    "If Kafka objects to the name, choose another kafka.topicPrefix. If it objects to a setting, "
    "leave that out of the command that `sluicegate check` prints, and create the topic with it."
)

#: The largest record that a shared topic takes. Some hosted clusters allow no more.
MAX_RECORD_BYTES = 8 * _MIB
#: With these, Kafka takes a record off its disks some hours after the record's tombstone.
_ERASABLE = {
    "segment.ms": str(_HOUR_MS),
    "segment.bytes": str(64 * _MIB),
    "max.compaction.lag.ms": str(6 * _HOUR_MS),
    # A reader that is cut off for longer than this would miss an erasure.
    "delete.retention.ms": str(7 * DAY_MS),
    "max.message.bytes": str(MAX_RECORD_BYTES),
}
_WRITE_RECORDS = 5000

#: A key and a value, and the partition if that is not the first.
NewRecord: TypeAlias = tuple[bytes, bytes | None] | tuple[bytes, bytes | None, int]


class _HasPrefix(Protocol):
    @property
    def topic_prefix(self) -> str: ...


class SharedTopic(NamedTuple):
    suffix: str
    settings: Mapping[str, str]
    #: With one, every gateway sees the records in the same order. -1 is the cluster's default.
    partitions: int = 1

    def name(self, config: _HasPrefix) -> str:
        return config.topic_prefix + self.suffix


BLOCKS = SharedTopic("blocks", {"cleanup.policy": "compact"})
RETRIES = SharedTopic(
    "retries",
    {
        "cleanup.policy": "delete",
        # The longest `retries.window`.
        "retention.ms": str(7 * 86_400_000),
        "retention.bytes": str(256 * _MIB),
        "segment.bytes": str(64 * _MIB),
        "max.message.bytes": str(MAX_RECORD_BYTES),
    },
)
ACTIVITY = SharedTopic(
    "activity",
    {
        "cleanup.policy": "compact,delete",
        "retention.ms": str((KEPT_DAYS + 1) * DAY_MS),
        "min.cleanable.dirty.ratio": "0.2",
        **_ERASABLE,
    },
)
#: The keys of erased activity, which a gateway would otherwise write again from its memory.
ERASURES = SharedTopic("erasures", {"cleanup.policy": "delete", "retention.ms": str(2 * DAY_MS)})
QUARANTINE = SharedTopic("quarantine", {"cleanup.policy": "compact", **_ERASABLE}, partitions=-1)
#: Each record has a key of its own, so compaction keeps them all for ever.
AUDIT = SharedTopic("audit", {"cleanup.policy": "compact"})
#: The last roster that was read from ManagementPortal.
ROSTER = SharedTopic("roster", {"cleanup.policy": "compact", **_ERASABLE})
#: A gateway creates these when it starts.
SHARED_TOPICS = (BLOCKS, RETRIES, ACTIVITY, ERASURES, QUARANTINE, AUDIT, ROSTER)


def rights_advice(prefix: str) -> str:
    return (
        "The gateway's Kafka accounts need Create, Describe, DescribeConfigs, Read and Write on "
        f"topics with the prefix {prefix}."
    )


class SharedTopicError(Exception):
    """One line that says why a topic cannot be used."""

    def __init__(self, topic: str, action: str, error: KafkaError | str) -> None:
        error = KafkaError(KafkaError._FAIL, error) if isinstance(error, str) else error
        self.reason = error.str().rstrip(".")
        super().__init__(f"{topic} cannot be {action}: {self.reason}")
        self.lacks_rights = error.code() in _DENIALS
        #: Whether Kafka has refused the account or the topic. If not, a later attempt may succeed.
        self.denied = self.lacks_rights or error.code() in _OBJECTIONS
        self.advice = ""
        for shared in SHARED_TOPICS:
            if self.lacks_rights and topic.endswith(shared.suffix):
                self.advice = rights_advice(topic.removesuffix(shared.suffix))
            elif self.denied and topic.endswith(shared.suffix):
                self.advice = _OBJECTION_ADVICE
        self.with_advice = f"{self}. {self.advice}".strip()
        #: Whether Kafka has answered at all. The client's own errors have negative codes.
        self.is_from_broker = error.code() > 0
        #: Whether a record is too large for the topic, so that no later attempt can succeed.
        self.is_too_large = error.code() == KafkaError.MSG_SIZE_TOO_LARGE


def check_prefix(prefix: str, wanted: str, topics: Collection[str]) -> None:
    """Raise SharedTopicError if gateways have used only other prefixes on this cluster.

    A command with the wrong prefix would add a block that no gateway reads, or find nothing to
    erase. Only a gateway creates the topic of the retry keys, so that shows which are in use.
    """
    found = {name.removesuffix(RETRIES.suffix) for name in topics if name.endswith(RETRIES.suffix)}
    in_use = sorted(each for each in found if each + BLOCKS.suffix in topics)
    if in_use and prefix not in found:
        text = f"the gateways on this cluster have kafka.topicPrefix {' or '.join(in_use)}"
        raise SharedTopicError(wanted, "used", f"{text}. Give this command the same settings")


class TopicWriter:
    """Has a client of its own, so that no failure here can touch the senders' records."""

    def __init__(self, config: PoolConfig, topic: str, *, keep_trying_s: float = CONNECT_S) -> None:
        self._topic = topic
        self._keep_trying_s = keep_trying_s
        self._error: KafkaError | None = None
        own: dict[str, Any] = {
            # A record may be written twice, and a refusal must not be fatal to the client.
            "enable.idempotence": False,
            "enable.gapless.guarantee": False,
            "max.in.flight.requests.per.connection": 1,
            "linger.ms": 10,
            "delivery.timeout.ms": int(keep_trying_s * 1000),
            "message.max.bytes": 16 * _MIB,
            "queue.buffering.max.kbytes": 16 * 1024,
            "queue.buffering.max.messages": 20_000,
            "topic.metadata.refresh.interval.ms": 5000,
            "delivery.report.only.error": True,
            "on_delivery": self._note_failure,
            "log_level": 0,
            "logger": KAFKA_LOGGER,
        }
        self._producer = Producer(producer_properties(config) | own)

    def close(self) -> None:
        """Without this, the client and its threads last until the next garbage collection."""
        del self._producer

    def send(self, key: bytes, value: bytes | None, partition: int = 0) -> None:
        """Queue a record, or drop it if that fails. It never blocks or raises."""
        try:
            self._producer.produce(self._topic, value, key, partition)
        except BufferError:
            self._error = KafkaError(KafkaError._QUEUE_FULL)
        except KafkaException as failure:
            self._note_failure(failure.args[0], None)

    def failure(self, wait_s: float = 0) -> SharedTopicError | None:
        """Say why a record was dropped since the last call, if one was. Call it regularly."""
        self._producer.poll(0)
        if wait_s and self._producer.flush(wait_s):
            self._error = KafkaError(KafkaError._MSG_TIMED_OUT)
        error, self._error = self._error, None
        return None if error is None else SharedTopicError(self._topic, "written", error)

    def write(self, records: Iterable[NewRecord]) -> None:
        """Return once Kafka has acknowledged the records. Raises SharedTopicError."""
        left = iter(records)
        while page := list(islice(left, _WRITE_RECORDS)):
            for record in page:
                self.send(*record)
            if failure := self.failure(self._keep_trying_s + 1):
                raise failure

    def _note_failure(self, error: KafkaError, _: object) -> None:
        # A caller may give up a record that is too large, so that must not hide another failure.
        if self._error is None or error.code() != KafkaError.MSG_SIZE_TOO_LARGE:
            self._error = error
