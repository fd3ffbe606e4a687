"""Adds up a participant's daily totals, and draws from them the facts that the console judges."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise, repeat
from typing import NamedTuple, TypeAlias

from msgspec import Struct, field, msgpack
from zlib_ng import zlib_ng

from app.errors import Reason
from workers.telemetry.activity.format import (
    DAY_MS,
    KEPT_DAYS,
    MAX_AHEAD_MS,
    NONE,
    Counts,
    LastRefusal,
    Table,
    add_counts,
    encode,
    last_success_ms,
    note_relapse,
)

#: A fault is over if it has not come back while its sender went on succeeding for this long.
OVER_AFTER_MS = DAY_MS
#: A stream needs this many days of data to have a rhythm.
RHYTHM_DAYS = 3
_GAP_WINDOW_DAYS = 30
#: These refusals stop all of a device's posts for a while, so any success proves that they are
#: over. The others are about one post's content, and other posts can succeed beside that one.
_PASSING_CHECKS = {
    *(reason for reason in Reason if reason.is_outage),
    *(Reason.TOKEN_MISSING, Reason.TOKEN_REJECTED, Reason.BLOCKED, Reason.QUOTA_EXCEEDED),
    *(Reason.BROKEN_BODY, Reason.UPLOAD_TIMEOUT),
}


class Name(NamedTuple):
    is_rehearsal: bool
    issuer: str
    project: str
    user: str


class Row(Counts, array_like=True, omit_defaults=True, gc=False):
    """All that is kept of one source and topic. The members below count by day of arrival."""

    #: The stored records that have no time of their own, and all that version 0.2 counted.
    undated_days: dict[int, int] = field(default_factory=dict)
    quarantined_days: dict[int, int] = field(default_factory=dict)
    refused_days: dict[int, int] = field(default_factory=dict)

    @property
    def last_measured_ms(self) -> int:
        """The newest record's time, but no later than the last post, as a fast clock's could be."""
        return min(self.newest_ms, self.success_ms or self.replayed_ms)


#: By source and then by topic.
Rows: TypeAlias = dict[str, dict[str, Row]]
decode_rows = msgpack.Decoder(Rows).decode
_decode_days = msgpack.Decoder(list[dict[int, int]]).decode


class Days(NamedTuple):
    """Counts by day. Records count on the day on which they were measured."""

    records: dict[int, int]
    #: Those of the records that are dated by their arrival.
    undated: dict[int, int]
    quarantined: dict[int, int]
    refusals: dict[int, int]

    @classmethod
    def of(cls, rows: Iterable[Row]) -> "Days":
        days = cls({}, {}, {}, {})
        for row in rows:
            add_counts(days.records, row.days or {})
            add_counts(days.records, row.undated_days)
            add_counts(days.undated, row.undated_days)
            add_counts(days.quarantined, row.quarantined_days)
            add_counts(days.refusals, row.refused_days)
        return days

    def totals(self, period: range) -> list[int]:
        return [sum(map(counts.get, period, repeat(0))) for counts in self]


class Stream(Struct, frozen=True, gc=False):
    """One participant's stored records on one topic, from any device."""

    topic: str
    #: The device that sent the newest record.
    source: str
    newest_ms: int
    #: The longest gap in the 30 days before the newest record, or None if it has no rhythm yet.
    gap_days: int | None
    quarantined_ms: int


class Refused(Struct, frozen=True, gc=False):
    source: str
    topic: str
    refusal: LastRefusal
    is_over: bool


class OddClock(Struct, frozen=True, gc=False):
    """A device's last post to a topic, whose newest record is outside the days that are kept."""

    source: str
    topic: str
    arrived_ms: int
    dated_ms: int


def _packed(counts: object) -> bytes:
    return zlib_ng.compress(encode(counts), 2)


class Participant(Struct, frozen=True, gc=False):
    """Every participant is kept in memory, so the counts stay packed until they are needed."""

    name: Name
    #: When it last got a 200, or 0.
    success_ms: int = 0
    last_post_ms: int = 0
    last_measured_ms: int = 0
    records: int = 0
    sources: tuple[str, ...] = ()
    streams: tuple[Stream, ...] = ()
    #: Latest first. It has every refusal that goes on, and for each check the last that is over.
    refusals: tuple[Refused, ...] = ()
    odd_clocks: tuple[OddClock, ...] = ()
    packed_rows: bytes = _packed({})
    packed_days: bytes = _packed([{}] * 4)

    def rows(self) -> Rows:
        return decode_rows(zlib_ng.decompress(self.packed_rows))

    def days(self) -> Days:
        return Days(*_decode_days(zlib_ng.decompress(self.packed_days)))


def each_row(rows: Rows) -> Iterator[tuple[str, str, Row]]:
    for source, topics in rows.items():
        for topic, row in topics.items():
            yield source, topic, row


def rows_by_topic(rows: Rows) -> dict[str, dict[str, Row]]:
    found: dict[str, dict[str, Row]] = {}
    for source, topic, row in each_row(rows):
        found.setdefault(topic, {})[source] = row
    return found


def add_daily_totals(rows: Rows, day: int, table: Table) -> None:
    """Add one record of the activity topic. Earlier days must be added first."""
    for source, topics in table.items():
        for topic, counts in topics.items():
            if counts.refusals:
                note_relapse(rows, source, topic, counts)
    for source, topics in table.items():
        own = rows.setdefault(source, {})
        for topic, counts in topics.items():
            row = own.get(topic) or own.setdefault(topic, Row())
            row.add(counts)
            if counts.records > counts.dated:
                add_counts(row.undated_days, {day: counts.records - counts.dated})
                row.newest_ms = max(row.newest_ms, counts.stored_ms)
            if counts.quarantined:
                add_counts(row.quarantined_days, {day: counts.quarantined})
            if counts.refusals:
                add_counts(row.refused_days, {day: counts.refused})


def summarize(by_name: Mapping[Name, Rows]) -> Iterator[Participant]:
    """Summarize one user in each of their projects.

    The projects are taken together because a rejected token is counted under the first of them,
    and a later success in any of them ends that refusal.
    """
    for name, rows in by_name.items():
        listed = [row for _, _, row in each_row(rows)]
        yield Participant(
            name,
            max((row.success_ms for row in listed), default=0),
            max((row.last_post_ms for row in listed), default=0),
            max((row.last_measured_ms for row in listed), default=0),
            sum(row.records for row in listed),
            tuple(rows),
            tuple(_streams(rows)),
            _refusals(rows, list(by_name.values())),
            tuple(_odd_clocks(rows)),
            _packed(rows),
            _packed(Days.of(listed)),
        )


def _streams(rows: Rows) -> Iterator[Stream]:
    for topic, by_source in rows_by_topic(rows).items():
        source, newest = max(
            by_source.items(), key=lambda each: (each[1].last_measured_ms, each[1].records)
        )
        if topic == NONE or not newest.records:
            continue
        newest_day, days = newest.last_measured_ms // DAY_MS, set[int]()
        for row in by_source.values():
            days.update(row.days or (), row.undated_days)
        recent = sorted(day for day in days if day >= newest_day - _GAP_WINDOW_DAYS)
        gaps = [later - earlier for earlier, later in pairwise(recent)]
        gap_days = max(gaps) if len(recent) >= RHYTHM_DAYS else None
        quarantined_ms = max(row.quarantined_ms for row in by_source.values())
        yield Stream(sys.intern(topic), source, newest.last_measured_ms, gap_days, quarantined_ms)


def _refusals(rows: Rows, all_projects: list[Rows]) -> tuple[Refused, ...]:
    found: dict[object, Refused] = {}
    any_ms = max(last_success_ms(each, NONE, NONE, NONE) for each in all_projects)
    refused = [(s, t, row.last_refusal) for s, t, row in each_row(rows) if row.last_refusal]
    for source, topic, refusal in sorted(refused, key=lambda each: -each[2].time_ms):
        # A refusal that came before the key was read has no source, so any project can end it.
        tables = all_projects if source == NONE else [rows]
        own_ms = max(last_success_ms(each, source, topic, refusal.check) for each in tables)
        # If this refusal has come back after a success before, one more success proves nothing.
        # Posts must then go on succeeding for twice the time that it took to come back.
        wait_ms = 0 if refusal.check in _PASSING_CHECKS else 2 * refusal.relapse_ms
        is_over = own_ms > refusal.time_ms + wait_ms or any_ms > refusal.time_ms + OVER_AFTER_MS
        name = refusal.check if is_over else (source, topic)
        found.setdefault(name, Refused(source, topic, refusal, is_over))
    return tuple(found.values())


def _odd_clocks(rows: Rows) -> Iterator[OddClock]:
    for source, topic, row in each_row(rows):
        ahead_ms = row.clock_ms - row.stored_ms
        if row.clock_ms and not -KEPT_DAYS * DAY_MS <= ahead_ms <= MAX_AHEAD_MS:
            yield OddClock(source, topic, row.stored_ms, row.clock_ms)
