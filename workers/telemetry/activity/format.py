"""The records of the activity topic. docs/console.md describes them.

A record holds one gateway's running totals for one user and day. Only that gateway writes its key,
and always with the whole totals, so a write that is repeated changes nothing. A reader keeps the
last revision of each key, and adds up the records of a user.

Keys are random and name nobody, so a tombstone leaves no trace of the user that it removed.
"""

import hashlib
from typing import NamedTuple, TypeAlias

import msgspec
from msgspec import Raw, Struct, msgpack

VERSION = 1
KEPT_DAYS = 90
DAY_MS = 86_400_000
#: Kafka compacts no segment until a later record closes it, so even an idle gateway writes.
HEARTBEAT_S = 600
#: Stands for a project, user, source or topic that is not known.
NONE = ""

_MAX_ID_CHARS = 255


class ActivityKey(NamedTuple):
    """Names the user and the day to which activity belongs."""

    #: Days since 1970, in UTC.
    day: int
    is_rehearsal: bool
    #: NONE for RADAR's users. Another provider's user of the same name is somebody else.
    issuer: str
    project: str
    user: str


class LastRefusal(Struct, frozen=True, array_like=True, gc=False):
    time_ms: int
    check: str
    path: str | None
    message: str


class Counts(Struct, array_like=True, omit_defaults=True, gc=False):
    """The activity of one source and topic. Each time is the last such event's, or 0 for never."""

    records: int = 0
    stored_ms: int = 0
    #: Refused requests by check.
    refusals: dict[str, int] | None = None
    last_refusal: LastRefusal | None = None
    quarantined: int = 0
    quarantined_ms: int = 0
    replayed_ms: int = 0

    @property
    def success_ms(self) -> int:
        """When the sender last got a 200. A replay says nothing about the sender."""
        return max(self.stored_ms, self.quarantined_ms)

    @property
    def refused(self) -> int:
        return sum(self.refusals.values()) if self.refusals else 0

    def add(self, other: "Counts") -> None:
        self.records += other.records
        self.stored_ms = max(self.stored_ms, other.stored_ms)
        if other.quarantined or other.replayed_ms:
            self.quarantined += other.quarantined
            self.quarantined_ms = max(self.quarantined_ms, other.quarantined_ms)
            self.replayed_ms = max(self.replayed_ms, other.replayed_ms)
        if other.refusals and (refusal := other.last_refusal):
            mine = self.refusals = self.refusals or {}
            for check, count in other.refusals.items():
                mine[check] = mine.get(check, 0) + count
            if not self.last_refusal or refusal.time_ms >= self.last_refusal.time_ms:
                self.last_refusal = refusal


#: By source and then by topic.
Table: TypeAlias = dict[str, dict[str, Counts]]
#: What a web worker adds to its gateway's totals, with the source and the topic.
Increment: TypeAlias = tuple[ActivityKey, str, str, Counts]


class DailyTotals(Struct, frozen=True, array_like=True, gc=False):
    version: int
    activity_key: ActivityKey
    revision: int
    #: An encoded Table.
    table: Raw


encode = msgpack.Encoder().encode
decode_table = msgpack.Decoder(Table).decode
_decode_totals = msgpack.Decoder(DailyTotals).decode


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
