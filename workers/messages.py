"""What web workers, the supervisor and the producers say to each other."""

from collections.abc import Callable
from enum import StrEnum
from typing import TypeAlias

import msgspec

ANY_PARTITION = -1
UNKNOWN = -1
NO_LIMIT = 2**63 - 1
UNKNOWN_OUTCOME = "The outcome is unknown: some records may be stored."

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

    def __repr__(self) -> str:
        return f"PoolConfig(producers={self.producers})"


class Run(msgspec.Struct, array_like=True, gc=False):
    """Consecutive records that go to one partition, since they share their key."""

    topic: str
    key: bytes | None
    values: list[bytes]
    partition: int = ANY_PARTITION
    #: Headers and a timestamp are for runs of one record.
    headers: list[tuple[str, bytes | None]] | None = None
    #: Zero means now.
    timestamp_ms: int = 0


class Retry(msgspec.Struct, array_like=True):
    """Makes a batch safe to send again."""

    key: bytes
    digest: bytes
    #: Handed back with the first outcome, so that a repeat gets the first reply.
    memo: bytes


class Produce(msgspec.Struct, tag=True, array_like=True):
    runs: list[Run]
    records: int
    size_bytes: int
    #: The size limit of the batch's topics, which Kafka applies to whole produce requests.
    limit_bytes: int
    retry: Retry | None = None
    #: A `time.monotonic()` reading after which the batch is dropped rather than started.
    start_by: float = 0.0


class ListTopics(msgspec.Struct, tag=True, array_like=True):
    pass


class GetRules(msgspec.Struct, tag=True, array_like=True):
    topic: str


class Delivered(msgspec.Struct, tag=True, array_like=True):
    """Kafka has acknowledged every record."""

    spans: list[Span]
    #: Set when nothing was written because the batch repeats an earlier one.
    first_memo: bytes | None = None


class Partition(msgspec.Struct, array_like=True, gc=False):
    leader: int
    replicas: list[int]
    in_sync: list[int]


class Cluster(msgspec.Struct, tag=True, array_like=True):
    brokers: list[int]
    topics: dict[str, dict[int, Partition]]


class Rules(msgspec.Struct, tag=True, array_like=True):
    """What a topic demands of its records.

    Kafka refuses a whole produce request for one that breaks a rule, other senders' records too.
    """

    #: The most that one produce request may hold.
    limit_bytes: int
    needs_key: bool = False
    #: How far a timestamp may be from the broker's clock.
    most_behind_ms: int = NO_LIMIT
    most_ahead_ms: int = NO_LIMIT


class Cause(StrEnum):
    # Nothing was written:
    OVERLOADED = "overloaded"
    UNAVAILABLE = "unavailable"
    KEY_REUSED = "key_reused"
    # Some records may have been written:
    TIMEOUT = "timeout"
    INTERRUPTED = "interrupted"
    REFUSED = "refused"
    FAILED = "failed"


class Failed(msgspec.Struct, tag=True, array_like=True):
    cause: Cause
    #: For the client. It names no broker.
    message: str
    #: For the operator.
    detail: str = ""
    spans: list[Span] = []


class PoolError(Exception):
    def __init__(self, failure: Failed) -> None:
        super().__init__(failure)
        self.failure = failure

    def __str__(self) -> str:
        return self.failure.message


Request: TypeAlias = Produce | ListTopics | GetRules
Reply: TypeAlias = Delivered | Cluster | Rules | Failed
Respond: TypeAlias = Callable[[Delivered | Failed], None]

encode = msgspec.msgpack.Encoder().encode
decode_request = msgspec.msgpack.Decoder(Request).decode
decode_reply = msgspec.msgpack.Decoder(Reply).decode
