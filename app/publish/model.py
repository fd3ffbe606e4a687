"""The frozen values that pass through the pipeline, in the order in which they arise.

A source decodes a request into a `Batch`. With the `Submission` that says who sends it where, the
pipeline turns that into an `EncodedBatch` for Kafka, and reports one `Outcome`.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import Any, Protocol, TypeAlias

from msgspec import Raw, Struct, field

from app.auth.sender import Sender
from app.codec.json.envelope import Header
from app.codec.stats import NO_STATS, ConversionStats
from app.overload.deadline import Deadline
from app.publish.refusal import Refusal
from app.registry.catalog import SchemaName
from app.registry.client import Registered
from workers.messages import IdempotencyKey, Run, Span, split_spans

#: What Python takes to hold one record, beyond its bytes.
RECORD_OVERHEAD_BYTES = 160
#: A stream hands its records to Kafka once it holds this much, and joins no more into one batch.
MAX_DIVISIBLE_BYTES = 1024 * 1024


class Budget(Protocol):
    def charge(self, size_bytes: int) -> None:
        """Account for memory that is about to be taken, or give some back. Raises CapReached."""


class _Unlimited:
    def charge(self, size_bytes: int) -> None:
        """A command that runs alone shares its memory with nobody."""


class Submission(Struct, frozen=True):
    """Who sends a batch where, and on what terms."""

    topic: str
    sender: Sender
    request_id: str = ""
    budget: Budget = _Unlimited()
    #: A `time.monotonic()` reading.
    received_at: float = field(default_factory=time.monotonic)
    deadline: Deadline = field(default_factory=Deadline)
    idempotency_key: IdempotencyKey | None = None
    #: Whether a later batch that begins with these records repeats them, even after their 200.
    may_be_repeated: bool = False
    #: Whether this kind of request can have its invalid values put in quarantine. If so,
    #: `quarantine.enabled` decides for which senders that happens.
    may_quarantine: bool = False
    #: Run every check, and write nothing.
    dry_run: bool = False
    #: How many faults to gather before the batch is refused.
    max_faults: int = 1
    #: Whether the outcome must hold the offset of every record.
    wants_offsets: bool = True
    #: Drop unknown members, whatever the topic's settings say.
    drop_unknown: bool = False
    #: Whether these are records of a stream that were joined only to save work, and that are tried
    #: one by one if the batch is refused. They must get no further together than they would alone,
    #: so the batch has to fit into MAX_DIVISIBLE_BYTES and into what is left of the quota.
    is_divisible: bool = False


class Owner(Struct, frozen=True, gc=False):
    """The ids in a RADAR key, as far as it has them."""

    project: str | None = None
    user: str | None = None
    source: str | None = None

    @classmethod
    def of(cls, key_fields: Mapping[str, object] | None) -> "Owner":
        get = (key_fields or {}).get
        project, user, source = get("projectId"), get("userId"), get("sourceId")
        return cls(
            project if isinstance(project, str) else None,
            user if isinstance(user, str) else None,
            source if isinstance(source, str) else None,
        )


class Group(Struct, frozen=True, gc=False):
    """Consecutive records that differ only in their values."""

    #: JSON, a RecordSet's ids, the stored bytes of a quarantined key, or no key.
    key: Raw | Owner | bytes | None
    count: int
    partition: int | None = None
    headers: Sequence[Header] | None = None
    timestamp_ms: int | None = None


class Form(Enum):
    """The form of a batch's values."""

    JSON = auto()
    BINARY = auto()
    #: The compiled path has already validated them and given them their stored bytes.
    ENCODED = auto()


class Batch(Struct, frozen=True):
    key_schema: SchemaName | None
    value_schema: SchemaName | None
    groups: Sequence[Group]
    values: list[Any]
    form: Form = Form.JSON
    #: For the groups that name none.
    partition: int | None = None
    #: Whether the client says that its keys are plain strings. None if it does not say.
    string_keys: bool | None = None
    #: Whether each record gets an answer of its own, for which it needs a run of its own.
    answers_each_record: bool = False
    #: How errors name a record's key and value; `{}` stands for its position.
    key_path: str = "records[{}].key"
    value_path: str = "records[{}].value"

    def partition_of(self, group: Group) -> int | None:
        return self.partition if group.partition is None else group.partition


class SlicedBatch(Struct, frozen=True):
    """A JSON batch in the usual form, which the compiled path can decode and encode in one pass."""

    key_schema: SchemaName | None
    value_schema: SchemaName | None
    slices: Iterable[bytes]
    partition: int | None
    #: Decodes it in full, for when the compiled path hands it over.
    parse: Callable[[], Batch]


#: A source only decodes. The pipeline calls it once it knows that the batch is not a repeat.
Source: TypeAlias = Callable[[], Batch | SlicedBatch]


class Tally(Struct, gc=False):
    """The records of one authorized key. It changes only while its batch is being prepared."""

    owner: Owner
    records: int = 0
    #: How many of those records are invalid, and so go to quarantine.
    quarantined: int = 0
    #: The valid ones in their stored form, once the batch has been encoded.
    runs: list[Run] = []


class EncodedBatch(Struct, frozen=True):
    """The valid records as Kafka will get them, and after them the quarantine entries."""

    runs: Sequence[Run]
    #: For each run, the position in the request of its first record, and its size. A run of
    #: entries has no position, since its records need not be consecutive.
    positions: Sequence[int | None]
    sizes_bytes: Sequence[int]
    records: int


class QuarantinedRecord(Struct, frozen=True, array_like=True):
    index: int
    path: str
    reason: str


class Outcome(Struct, frozen=True):
    """What became of one batch. The reply, the log, the metrics and the console all read this."""

    #: As the client named it, so it is any text unless `topic_exists`. None for a GET.
    topic: str | None
    sender: Sender | None
    topic_exists: bool = False
    dry_run: bool = False
    #: None if the batch was taken. Only a failure of Kafka's can leave some records stored.
    refusal: Refusal | None = None
    records: int = 0
    #: The keys that were authorized, also if the batch was then refused.
    tallies: Sequence[Tally] = ()
    #: The ids in the key at fault, or else in the last one. A refused key can name anybody.
    last_owner: Owner | None = None
    stats: ConversionStats = NO_STATS
    #: The schemas under which the records are stored.
    key_schema: Registered | None = None
    value_schema: Registered | None = None
    key_schema_id: int | None = None
    value_schema_id: int | None = None
    quarantined: Sequence[QuarantinedRecord] = ()
    #: Where the valid records are, followed by where the quarantined ones are.
    spans: Sequence[Span] = ()
    #: If each record is answered by itself: its run, and the time that Kafka holds for it.
    runs: Sequence[Run] = ()
    timestamps_ms: Sequence[int] = ()
    #: Whether the batch repeats a stored one, so that nothing was written.
    repeated: bool = False
    #: How many of its first records repeat an earlier batch that had its 200.
    repeated_records: int = 0

    @property
    def valid_spans(self) -> Sequence[Span]:
        """The spans without those that are in the quarantine topic."""
        if not self.quarantined:
            return self.spans
        return split_spans(self.spans, [self.records - len(self.quarantined)])[0]
