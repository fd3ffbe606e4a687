"""What web workers, the supervisor and the producers say to each other."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from itertools import repeat
from typing import TypeAlias

import msgspec

ANY_PARTITION = -1
UNKNOWN = -1
NO_LIMIT = 2**63 - 1
ENTRY_KEY_BYTES = 20
UNKNOWN_OUTCOME = "The outcome is unknown: some records may be stored."

#: How long to wait for a broker that is silent but has not failed. A new connection to a distant
#: broker takes many round trips.
CONNECT_S = 30.0
#: How long a reload may take.
RECONFIGURE_S = CONNECT_S + 15
#: How long a stopping producer goes on delivering.
DRAIN_S = 10.0

#: How much of a cap one sender or one topic may fill.
SHARE = 0.75

#: A partition, a first offset and a number of records. Unknown ones are UNKNOWN.
Span: TypeAlias = tuple[int, int, int]


class PoolConfig(msgspec.Struct, frozen=True):
    #: librdkafka properties.
    producer: dict[str, str]
    admin: dict[str, str]
    producers: int
    metadata_timeout_s: float
    retry_window_s: float
    metrics_address: tuple[str, int] | None = None
    #: When the first of the clients' TLS certificates expires, if they have any.
    certificate_expiry_epoch_s: float | None = None
    #: A command's pool creates no topics.
    is_gateway: bool = True
    #: If so, the gateway tells the console regularly that it still reaches Kafka.
    records_activity: bool = False
    is_rehearsal: bool = False
    topic_prefix: str = "_sluicegate_"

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
    #: Set only if the records are quarantine entries. It is the start of the JSON object that they
    #: all share, and each value is the rest of one. Each entry is stored under a new random key.
    entry_head: bytes | None = None

    def stored_records(self) -> tuple[Iterable[bytes | None], Iterable[bytes | None]]:
        """Return the values as Kafka gets them, and at least as many keys."""
        if (head := self.entry_head) is None:
            return self.values, repeat(self.key)
        values = (head + (tail or b"") for tail in self.values)
        return values, (secrets.token_hex(ENTRY_KEY_BYTES // 2).encode() for _ in self.values)


class IdempotencyKey(msgspec.Struct, frozen=True, array_like=True):
    """The digests of what names a batch, and of what it holds."""

    name: bytes
    content: bytes


class Produce(msgspec.Struct, frozen=True, tag=True, array_like=True):
    runs: list[Run]
    records: int
    size_bytes: int
    #: The size limit of the batch's topics, which Kafka applies to whole produce requests.
    limit_bytes: int
    #: The number of partitions of each of those topics.
    partition_counts: dict[str, int] = {}
    #: Names the sender and the topic that it posts to. A batch takes over records only from
    #: earlier ones with the same origin, and one that has none takes over nothing.
    origin: bytes = b""
    #: Whether the next batch may take these records over even if this one gets its 200.
    may_be_repeated: bool = False
    #: Whether the topic is compacted, so that a key's later records replace its earlier ones.
    is_compacted: bool = False
    idempotency_key: IdempotencyKey | None = None
    #: What a repeat with that key needs, beside the offsets, to get the first reply.
    cached_reply: bytes = b""
    #: Whether each run is one record with an answer of its own, which holds the broker's time.
    answers_each_run: bool = False
    #: If not, a run that lies among others' records gets only its first and last offset.
    wants_offsets: bool = True
    #: The `time.monotonic()` reading at which the batch is answered, whatever has become of it.
    reply_by: float = 0.0


class LookUp(msgspec.Struct, frozen=True, tag=True, array_like=True):
    """Asks for the outcome of an earlier batch, and writes nothing."""

    key: IdempotencyKey


class GetBlocks(msgspec.Struct, frozen=True, tag=True, array_like=True):
    #: The revision of the copy that the asker has.
    revision: int


class ListTopics(msgspec.Struct, frozen=True, tag=True, array_like=True):
    pass


class GetLimits(msgspec.Struct, frozen=True, tag=True, array_like=True):
    topic: str


class GetQuarantine(msgspec.Struct, frozen=True, tag=True, array_like=True):
    pass


class Delivered(msgspec.Struct, frozen=True, tag=True, array_like=True):
    """Kafka has acknowledged every record."""

    spans: list[Span]
    #: Set when nothing was written because the batch's idempotency key is known.
    cached_reply: bytes | None = None
    #: One for each run, if the batch asked for them. UNKNOWN where Kafka gave none.
    timestamps_ms: list[int] = []
    #: How many of the records have had a 200 before, in a batch that `may_be_repeated`.
    repeated_records: int = 0


class NotFound(msgspec.Struct, frozen=True, tag=True, array_like=True):
    """No batch with this idempotency key is stored or in flight."""


class Blocks(msgspec.Struct, frozen=True, tag=True, array_like=True):
    """The gateway's copy of the block list."""

    revision: int
    #: The last value of each key in the topic. None if the asker has this revision already.
    records: dict[bytes, bytes] | None
    #: When Kafka last confirmed the copy, by `time.monotonic()`. None if it never has.
    confirmed_at: float | None
    #: Why the last attempt to read the topic failed, if it did.
    error: str | None = None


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


class Quarantine(msgspec.Struct, frozen=True, tag=True, array_like=True):
    """Whether the quarantine topic can hold entries."""

    partitions: int
    #: Why it cannot, if it cannot.
    obstacle: str | None = None
    topic: str = ""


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


def split_spans(spans: Sequence[Span], sizes: Sequence[int]) -> list[list[Span]]:
    """Divide consecutive records' spans into groups of these sizes, as far as they reach."""
    left, groups = list(reversed(spans)), []
    for wanted in sizes:
        group: list[Span] = []
        while wanted and left:
            partition, offset, records = left.pop()
            if records > wanted:
                next_offset = UNKNOWN if offset == UNKNOWN else offset + wanted
                left.append((partition, next_offset, records - wanted))
                records = wanted
            group.append((partition, offset, records))
            wanted -= records
        groups.append(group)
    return groups


def count_records(spans: Sequence[Span]) -> int:
    return sum(records for _, _, records in spans)


class PoolError(Exception):
    def __init__(self, failure: Failed) -> None:
        super().__init__(failure)
        self.failure = failure

    def __str__(self) -> str:
        return self.failure.message


Request: TypeAlias = Produce | LookUp | GetBlocks | ListTopics | GetLimits | GetQuarantine
Reply: TypeAlias = Delivered | NotFound | Blocks | Cluster | TopicLimits | Quarantine | Failed
Respond: TypeAlias = Callable[[Delivered | Failed], None]

encode = msgspec.msgpack.Encoder().encode
decode_request = msgspec.msgpack.Decoder(Request).decode
decode_reply = msgspec.msgpack.Decoder(Reply).decode
