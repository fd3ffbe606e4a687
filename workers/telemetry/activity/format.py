"""The records of the activity topic. docs/reference/formats.md describes them.

A record holds one gateway's running totals for one user and day of arrival. Only that gateway
writes its key, and always with the whole totals, so a write that is repeated changes nothing. A
reader keeps the last revision of each key, and adds up the records of a user.

Keys are random and name nobody, so a tombstone leaves no trace of the user that it removed.
"""

import hashlib
from collections.abc import Mapping
from typing import Annotated, NamedTuple, TypeAlias, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct, msgpack
from msgspec.structs import replace

K = TypeVar("K")

VERSION = 1
KEPT_DAYS = 90
DAY_MS = 86_400_000
#: Kafka compacts no segment until a later record closes it, so even an idle gateway writes.
HEARTBEAT_S = 600
#: A gateway that records activity says this often that it still reaches Kafka.
ALIVE_S = 30
ALIVE_KEY = b"alive:"
#: A record may be dated this far ahead of its arrival, since some devices give their local time.
MAX_AHEAD_MS = DAY_MS
#: Stands for a project, user, source or topic that is not known.
NONE = ""

_MAX_ID_CHARS = 255
#: A record with a number past these bounds is not one of ours.
Number = Annotated[int, Meta(ge=0, le=2**48)]
DayNumber = Annotated[int, Meta(ge=0, le=10**6)]


def add_counts(totals: dict[K, int], more: dict[K, int]) -> dict[K, int]:
    """Add `more` to `totals` in place, and return those."""
    for key, count in more.items():
        totals[key] = totals.get(key, 0) + count
    return totals


class ActivityKey(NamedTuple):
    """Names the user and the day to which activity belongs."""

    #: Days since 1970, in UTC.
    day: DayNumber
    is_rehearsal: bool
    #: NONE for RADAR's users. Another provider's user of the same name is somebody else.
    issuer: str
    project: str
    user: str


class LastRefusal(Struct, frozen=True, array_like=True, gc=False):
    time_ms: Number
    check: str
    path: str | None
    message: str
    #: If this refusal has come back after a success, the time that it took to come back.
    relapse_ms: Number = 0


class Counts(Struct, array_like=True, omit_defaults=True, gc=False):
    """The activity of one source and topic. Each time is the last such event's, or 0 for never."""

    records: Number = 0
    stored_ms: Number = 0
    #: Refused requests by check.
    refusals: dict[str, Number] | None = None
    last_refusal: LastRefusal | None = None
    quarantined: Number = 0
    quarantined_ms: Number = 0
    replayed_ms: Number = 0
    #: How many of the stored records have a time of their own. The rest are dated by arrival.
    dated: Number = 0
    #: The dated records by day, without those that are in the future or too old to be shown.
    days: dict[DayNumber, Number] | None = None
    #: The newest time of a dated record that is not in the future.
    newest_ms: Number = 0
    #: The newest time in the post of `stored_ms`, however absurd. It shows the sender's clock.
    clock_ms: Number = 0

    @property
    def success_ms(self) -> int:
        """When the sender last got a 200. A replay says nothing about the sender."""
        return max(self.stored_ms, self.quarantined_ms)

    @property
    def last_post_ms(self) -> int:
        return max(self.success_ms, self.last_refusal.time_ms if self.last_refusal else 0)

    @property
    def refused(self) -> int:
        return sum(self.refusals.values()) if self.refusals else 0

    def add(self, other: "Counts") -> None:
        self.records += other.records
        self.dated += other.dated
        if other.stored_ms >= self.stored_ms and other.stored_ms:
            self.stored_ms, self.clock_ms = other.stored_ms, other.clock_ms
        if other.newest_ms > self.newest_ms:
            self.newest_ms = other.newest_ms
        if other.days:
            self.days = add_counts(self.days or {}, other.days)
        if other.quarantined or other.replayed_ms:
            self.quarantined += other.quarantined
            self.quarantined_ms = max(self.quarantined_ms, other.quarantined_ms)
            self.replayed_ms = max(self.replayed_ms, other.replayed_ms)
        if other.refusals and (refusal := other.last_refusal):
            self.refusals = add_counts(self.refusals or {}, other.refusals)
            if not self.last_refusal or refusal.time_ms >= self.last_refusal.time_ms:
                self.last_refusal = refusal


#: By source and then by topic.
Table: TypeAlias = dict[str, dict[str, Counts]]
_AnyTable: TypeAlias = Mapping[str, Mapping[str, Counts]]
#: What a web worker adds to its gateway's totals, with the source and the topic.
Increment: TypeAlias = tuple[ActivityKey, str, str, Counts]


class DailyTotals(Struct, frozen=True, array_like=True, gc=False):
    version: int
    activity_key: ActivityKey
    revision: Number
    #: An encoded Table.
    table: Raw


encode = msgpack.Encoder().encode
decode_table = msgpack.Decoder(Table).decode
_decode_totals = msgpack.Decoder(DailyTotals).decode


def last_success_ms(table: _AnyTable, source: str, topic: str, check: str) -> int:
    """Return when a post last succeeded that could have taken the place of this refused one.

    That is one of the same source and topic, as far as the refusal names them. No post can succeed
    on a topic that does not exist, so there any topic counts.
    """
    sources = table.values() if source == NONE else [table.get(source, {})]
    if topic == NONE or check == "unknown_topic":
        return max((row.success_ms for topics in sources for row in topics.values()), default=0)
    return max((topics[topic].success_ms for topics in sources if topic in topics), default=0)


def note_relapse(table: _AnyTable, source: str, topic: str, more: Counts) -> None:
    """Mark the refusal in `more` if it has come back after a success. Call it before adding."""
    row = table.get(source, {}).get(topic)
    earlier, refusal = row.last_refusal if row else None, more.last_refusal
    if earlier and refusal and earlier.check == refusal.check and not refusal.relapse_ms:
        success_ms = last_success_ms(table, source, topic, refusal.check)
        is_relapse = earlier.time_ms < success_ms <= refusal.time_ms
        relapse_ms = refusal.time_ms - earlier.time_ms if is_relapse else earlier.relapse_ms
        more.last_refusal = replace(refusal, relapse_ms=relapse_ms)


def alive_record(is_rehearsal: bool, now_ms: int) -> tuple[bytes, bytes]:
    """Return the key and the value with which a gateway says that it reaches Kafka.

    The value has the form of daily totals, so that version 0.2 can read it. It has no user and no
    counts, and its revision is the time. All gateways use one key, so compaction keeps the last.
    """
    nobody = ActivityKey(now_ms // DAY_MS, is_rehearsal, NONE, NONE, NONE)
    return ALIVE_KEY + b"%d" % is_rehearsal, totals_value(nobody, now_ms, encode({}))


def totals_value(activity_key: ActivityKey, revision: int, table: bytes) -> bytes:
    return encode(DailyTotals(VERSION, activity_key, revision, Raw(table)))


def read_totals(value: bytes) -> DailyTotals | None:
    """Return None for anything that this version did not write."""
    try:
        totals = _decode_totals(value)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return totals if totals.version == VERSION else None


def first_kept_day(now_ms: int) -> int:
    return now_ms // DAY_MS - KEPT_DAYS


def stored_id(id_: str | None) -> str:
    """Shorten an overlong id, in a way that keeps different ids apart."""
    if id_ is None or len(id_) <= _MAX_ID_CHARS:
        return id_ or NONE
    digest = hashlib.sha256(id_.encode(errors="replace")).hexdigest()[:32]
    return f"{id_[: _MAX_ID_CHARS - 33]}…{digest}"
