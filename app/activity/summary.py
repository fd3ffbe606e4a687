"""What the counts say about a participant, and the rule for who is stuck."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from msgspec import Struct

from app.terminal import utc_text
from workers.telemetry.activity.format import DAY_MS, NONE, Counts, LastRefusal

#: A sender that goes on succeeding for this long after a refusal has given that batch up.
STUCK_FOR_MS = DAY_MS
DEFAULT_SILENCE = "24h"

State: TypeAlias = Literal["stuck", "silent", "sending"]

_DURATION = re.compile(r"([0-9]{1,6}(?:\.[0-9]{1,6})?) ?([smhdw])")
_UNITS_MS = {"s": 1000, "m": 60_000, "h": 3_600_000, "d": DAY_MS, "w": 7 * DAY_MS}


class Name(NamedTuple):
    is_rehearsal: bool
    issuer: str
    project: str
    user: str


class Day(Struct, frozen=True, array_like=True, gc=False):
    records: int = 0
    quarantined: int = 0
    refusals: int = 0

    def __add__(self, other: "Day") -> "Day":
        return Day(
            self.records + other.records,
            self.quarantined + other.quarantined,
            self.refusals + other.refusals,
        )


class ActivityRow(Struct, array_like=True):
    """One source and topic of a participant."""

    source: str
    topic: str
    counts: Counts
    is_stuck: bool = False
    days: dict[int, Day] = {}

    def plus(self, other: "ActivityRow") -> "ActivityRow":
        counts = Counts()
        counts.add(self.counts)
        counts.add(other.counts)
        days = self.days | {d: self.days.get(d, Day()) + more for d, more in other.days.items()}
        return ActivityRow(self.source, self.topic, counts, self.is_stuck or other.is_stuck, days)


class Stuck(Struct, frozen=True, array_like=True):
    source: str
    topic: str
    refusal: LastRefusal


class Participant(Struct, frozen=True, array_like=True):
    name: Name
    #: When it last got a 200, or 0.
    success_ms: int
    days: dict[int, Day]
    #: The latest refusal comes first.
    stuck: list[Stuck]

    def state(self, silent_before_ms: int) -> State:
        if self.stuck:
            return "stuck"
        is_silent = self.success_ms < silent_before_ms and self.name.user != NONE
        return "silent" if is_silent else "sending"

    @property
    def total(self) -> Day:
        return sum(self.days.values(), Day())


class Project(NamedTuple):
    name: str
    is_rehearsal: bool
    participants: int
    stuck: int
    silent: int
    success_ms: int

    @property
    def sending(self) -> int:
        return self.participants - self.stuck - self.silent


class Selection(Struct, frozen=True, kw_only=True):
    """Which participants are wanted. None and empty values leave nobody out."""

    silent_before_ms: int
    is_rehearsal: bool = False
    #: The projects that the reader may see.
    visible: tuple[str, ...] | None = None
    project: str | None = None
    user: str | None = None
    issuer: str | None = None
    #: A part of the user's id, in any letter case.
    search: str = ""
    #: Any of these. "idle" is silent whether stuck or not.
    states: Sequence[State | Literal["idle"]] = ()


def stuck_rows(by_project: Mapping[str, list[ActivityRow]]) -> dict[str, list[Stuck]]:
    """Find one user's refusals that no success has followed on the same source and topic.

    A refusal that came before the key was read has no source, so any source and project clears it.
    """
    latest: dict[tuple[str | None, str, str], int] = {}
    for project, rows in by_project.items():
        for row in rows:
            for topic in (row.topic, NONE):
                for name in ((project, row.source, topic), (None, NONE, topic)):
                    latest[name] = max(latest.get(name, 0), row.counts.success_ms)
    given_up_ms = latest.get((None, NONE, NONE), 0) - STUCK_FOR_MS
    found: dict[str, list[Stuck]] = {}
    for project, rows in by_project.items():
        stuck = [
            Stuck(row.source, row.topic, refusal)
            for row in rows
            if (refusal := row.counts.last_refusal)
            and refusal.time_ms > given_up_ms
            and refusal.time_ms
            >= latest[None if row.source == NONE else project, row.source, row.topic]
        ]
        found[project] = sorted(stuck, key=lambda each: -each.refusal.time_ms)
    return found


def joined(rows: list[ActivityRow]) -> list[ActivityRow]:
    """Show refusals that have no source beside the source of their topic, if it has just one."""
    by_topic: dict[str, list[ActivityRow]] = {}
    for row in rows:
        if row.source != NONE:
            by_topic.setdefault(row.topic, []).append(row)
    found = {(row.source, row.topic): row for row in rows}
    for row in rows:
        owners = by_topic.get(row.topic, ())
        if row.source == NONE and not row.counts.success_ms and len(owners) == 1:
            found[owners[0].source, row.topic] = owners[0].plus(found.pop((NONE, row.topic)))
    return sorted(found.values(), key=lambda row: (not row.is_stuck, row.source, row.topic))


def row_as_json(name: Name, row: ActivityRow) -> dict[str, Any]:
    """Return the object that `status --json` and the console's JSON route give for a row."""
    counts, refusal = row.counts, row.counts.last_refusal
    last_stored = iso_time(max(counts.stored_ms, counts.replayed_ms))
    fields = {
        "project": name.project or None,
        "user": name.user or None,
        "source": row.source or None,
        "topic": row.topic or None,
        "records": counts.records,
        "last_stored": last_stored,
        "refusals": counts.refused,
        "last_refusal": refusal
        and {
            "time": iso_time(refusal.time_ms),
            "check": refusal.check,
            "path": refusal.path,
            "message": refusal.message,
        },
        "refusals_by_check": counts.refusals or {},
        "quarantined": counts.quarantined,
        "stuck": row.is_stuck,
        "issuer": name.issuer or None,
        "rehearsal": name.is_rehearsal,
    }
    if name.is_rehearsal:
        fields |= {"records": 0, "last_stored": None, "quarantined": 0}
        fields |= {"would_store": counts.records, "would_quarantine": counts.quarantined}
    return fields


def iso_time(time_ms: int) -> str | None:
    return utc_text(time_ms // 1000) if time_ms else None


def ago(time_ms: int, now_ms: int) -> str:
    if not time_ms:
        return "never"
    minutes = (now_ms - time_ms) // 60_000
    if minutes < 1:
        return "just now"
    if minutes < 60:
        return f"{minutes} min ago"
    return f"{minutes // 60} h ago" if minutes < 48 * 60 else f"{minutes // (24 * 60)} days ago"


def duration_ms(text: str) -> int:
    """Raises ValueError."""
    if not (match := _DURATION.fullmatch(text.strip().lower())):
        raise ValueError("must be a number with the unit s, m, h, d or w, such as 24h")
    return int(float(match[1]) * _UNITS_MS[match[2]])
