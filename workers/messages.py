"""What web workers, the supervisor and the producers say to each other."""

from collections.abc import Callable
from enum import StrEnum
from typing import TypeAlias

import msgspec

ANY_PARTITION = -1
UNKNOWN = -1
NO_LIMIT = 2**63 - 1
UNKNOWN_OUTCOME = "The outcome is unknown: some records may be stored."

#: How long Kafka has to let a new client in on a reload, and how long the whole reload may take.
LOGIN_CHECK_S = 4.0
RECONFIGURE_S = 2 * LOGIN_CHECK_S + 2

#: A partition, a first offset and a number of records. Unknown ones are UNKNOWN.
Span: TypeAlias = tuple[int, int, int]


class PoolConfig(msgspec.Struct, frozen=True):
    #: librdkafka properties.
    producer: dict[str, str]
    admin: dict[str, str]
    producers: int
    max_block_s: float
    delivery_timeout_s: float
    metadata_timeout_s: float
    retry_window_s: float
    metrics_address: tuple[str, int] | None = None
    #: When the first of the clients' TLS certificates expires, if they have any.
    certificate_expiry_epoch_s: float | None = None
    #: A command's pool creates no topics.
    is_gateway: bool = True

    def __repr__(self) -> str:
        return f"PoolConfig(producers={self.producers})"


class Run(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Consecutive records that go to one partition, since they share their key."""

    topic: str
    key: bytes | None
    #: None is a tombstone.
    values: list[bytes | None]
    partition: int = ANY_PARTITION
    #: Headers and a timestamp are for runs of one record.
    headers: list[tuple[str, bytes | None]] | None = None
    #: Zero means now.
    timestamp_ms: int = 0


class Retry(msgspec.Struct, frozen=True, array_like=True):
    """Makes a batch safe to send again."""

    key: bytes
    digest: bytes
    #: Handed back with the first outcome, so that a repeat gets the first reply.
    memo: bytes


class Produce(msgspec.Struct, frozen=True, tag=True, array_like=True):
    runs: list[Run]
    records: int
    size_bytes: int
    #: The size limit of the batch's topics, which Kafka applies to whole produce requests.
    limit_bytes: int
    retry: Retry | None = None
    #: A `time.monotonic()` reading after which the batch is dropped rather than started.
    start_by: float = 0.0
    #: Whether the outcome should hold the broker's time for each run of one record.
    wants_timestamps: bool = False
    #: If not, a run that lies among others' records gets only its first and last offset.
    wants_offsets: bool = True


class Recall(msgspec.Struct, frozen=True, tag=True, array_like=True):
    """Asks for the outcome of an earlier batch, and writes nothing."""

    retry_key: bytes
    digest: bytes


class ListTopics(msgspec.Struct, frozen=True, tag=True, array_like=True):
    pass


class GetLimits(msgspec.Struct, frozen=True, tag=True, array_like=True):
    topic: str


class Delivered(msgspec.Struct, frozen=True, tag=True, array_like=True):
    """Kafka has acknowledged every record."""

    spans: list[Span]
    #: Set when nothing was written because the batch repeats an earlier one.
    first_memo: bytes | None = None
    #: One for each run, if the batch asked for them. UNKNOWN where Kafka gave none.
    timestamps_ms: list[int] = []


class NotFound(msgspec.Struct, frozen=True, tag=True, array_like=True):
    """No batch with this retry key is stored or in flight."""


class Partition(msgspec.Struct, frozen=True, array_like=True, gc=False):
    leader: int
    replicas: list[int]
    in_sync: list[int]


class Cluster(msgspec.Struct, frozen=True, tag=True, array_like=True):
    brokers: list[int]
    topics: dict[str, dict[int, Partition]]
    id: str = ""


class TopicLimits(msgspec.Struct, frozen=True, tag=True, array_like=True):
    """What a topic demands of its records.

    Kafka refuses a whole produce request for one that breaks a rule, other senders' records too.
    """

    #: The most that one produce request may hold.
    limit_bytes: int
    #: Whether the topic is compacted.
    needs_key: bool = False
    #: How far a timestamp may be from the broker's clock.
    max_behind_ms: int = NO_LIMIT
    max_ahead_ms: int = NO_LIMIT
    #: When Kafka deletes old records. -1 means never.
    retention_ms: int = -1
    retention_bytes: int = -1
    #: False if the cluster will not show the topic's settings, so that the above are guesses.
    known: bool = True


class Cause(StrEnum):
    """Each value is the name of a reason in `app.errors`."""

    # Nothing was written:
    OVERLOADED = "overloaded"
    UNAVAILABLE = "kafka_unavailable"
    KEY_REUSED = "idempotency_key_reused"
    # Some records may have been written:
    TIMEOUT = "kafka_timeout"
    INTERRUPTED = "kafka_interrupted"
    REFUSED = "kafka_refused"
    FAILED = "kafka_failed"


class Failed(msgspec.Struct, frozen=True, tag=True, array_like=True):
    cause: Cause
    #: For the client. It names no broker.
    message: str
    #: For the operator.
    detail: str = ""
    spans: list[Span] = []
    timestamps_ms: list[int] = []


class PoolStartError(Exception):
    """One line that says which setting the pool could not honour."""


def producer_for(retry_key: bytes, producers: int) -> int:
    """A repeat must reach the producer that remembers the first attempt."""
    return int.from_bytes(retry_key[:4]) % producers


class PoolError(Exception):
    def __init__(self, failure: Failed) -> None:
        super().__init__(failure)
        self.failure = failure

    def __str__(self) -> str:
        return self.failure.message


Request: TypeAlias = Produce | Recall | ListTopics | GetLimits
Reply: TypeAlias = Delivered | NotFound | Cluster | TopicLimits | Failed
Respond: TypeAlias = Callable[[Delivered | Failed], None]

encode = msgspec.msgpack.Encoder().encode
decode_request = msgspec.msgpack.Decoder(Request).decode
decode_reply = msgspec.msgpack.Decoder(Reply).decode
