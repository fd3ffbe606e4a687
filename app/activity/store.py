"""A local copy of the activity topic: its records in SQLite, and each participant's sum in memory.

The database is SQLite's own temporary file. It is private, and has no name from the moment it is
opened, so the participants' ids are gone however the process ends.
"""

import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

import msgspec

from app.activity.summary import Name, Participant, Rows, add_daily_totals, decode_rows, summarize
from workers.telemetry.activity.format import (
    ALIVE_KEY,
    DAY_MS,
    KEPT_DAYS,
    DailyTotals,
    decode_table,
    encode,
    read_totals,
)
from workers.topics.reader import KafkaRecord
from workers.topics.shared import SharedTopicError

_SCHEMA = """
PRAGMA page_size = 16384;
PRAGMA journal_mode = OFF;
PRAGMA secure_delete = ON;
PRAGMA cache_size = -16384;
CREATE TABLE totals (
    key BLOB NOT NULL UNIQUE, participant INTEGER, day INTEGER, revision INTEGER, counts BLOB
);
CREATE INDEX totals_by_day ON totals (participant, day);
CREATE TABLE earlier_days (participant INTEGER PRIMARY KEY, counts BLOB);
"""
_PUT_TOTALS = """
INSERT INTO totals VALUES (?, ?, ?, ?, ?) ON CONFLICT (key) DO UPDATE SET
    revision = excluded.revision, counts = excluded.counts
WHERE excluded.revision > revision
"""
_TOTALS_OF_DAYS = """
SELECT key, day, counts FROM totals WHERE participant = ? AND day >= ? AND day < ? ORDER BY day
"""
#: Whether it is a rehearsal, the issuer and the user.
_Person: TypeAlias = tuple[bool, str, str]


class ActivityStore:
    """A `Replica` of the topic. One thread fills it, while others read its public attributes."""

    def __init__(self, project: str | None = None) -> None:
        """Give a project to save the work of adding up the other projects' users."""
        self._only_project = project
        self._db = sqlite3.connect("", check_same_thread=False, isolation_level=None)
        self._db.executescript(_SCHEMA)
        #: The id of each person's participant in each project, and the person of each id.
        self._ids: dict[_Person, dict[str, int]] = {}
        self._persons: dict[int, _Person] = {}
        self._last_id = 0
        self._changed: set[_Person] = set()
        #: The participants whose sum of the days before today is up to date. An active one changes
        #: every few seconds, and that sum saves adding up all their days each time.
        self._has_earlier_days: set[int] = set()
        self._today = _today()
        self.participants: dict[Name, Participant] = {}
        #: When a real and a rehearsing gateway last showed that they reach Kafka.
        self.heard_ms = {False: 0, True: 0}
        #: The offsets of the first and the last record that were read.
        self.offsets_read: tuple[int, int] | None = None
        #: When the copy was last known to be complete. None while it is loading.
        self.current_at_epoch_s: float | None = None
        #: The keys of the records that another version wrote.
        self.unreadable: set[bytes | None] = set()

    def close(self) -> None:
        self._db.close()

    @property
    def share_summarized(self) -> float:
        return 1 - len(self._changed) / max(1, len(self._ids))

    def apply(self, records: list[KafkaRecord]) -> None:
        with self._transaction():
            for _, _, key, value in records:
                if value is None:
                    self.unreadable.discard(key)
                    self._delete("key = ?", key)
                elif key is None or (daily := read_totals(value)) is None:
                    self.unreadable.add(key)
                elif key.startswith(ALIVE_KEY):
                    self._hear(daily.activity_key.is_rehearsal, daily.revision)
                else:
                    self._put(key, daily)
        self.offsets_read = (self.offsets_read or [records[0].offset])[0], records[-1].offset

    def reset(self) -> None:
        self.current_at_epoch_s = self.offsets_read = None
        with self._transaction():
            self._delete("day >= ?", 0)

    def caught_up(self, as_of: float) -> None:
        with self._transaction():
            if (today := _today()) > self._today:
                self._today = today
                self._has_earlier_days.clear()
                self._delete("day < ?", today - KEPT_DAYS)
            while self._changed:
                self._summarize(self._changed.pop())
        self.current_at_epoch_s = time.time() - (time.monotonic() - as_of)

    def fell_behind(self, error: SharedTopicError) -> None:
        """Whoever runs the rounds reports the error."""

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN")
        try:
            yield
        finally:
            self._db.commit()

    def _hear(self, is_rehearsal: bool, time_ms: int) -> None:
        self.heard_ms[is_rehearsal] = max(self.heard_ms[is_rehearsal], time_ms)

    def _put(self, key: bytes, daily: DailyTotals) -> None:
        day, is_rehearsal, issuer, project, user = daily.activity_key
        if day < self._today - KEPT_DAYS:
            return
        ids = self._ids.setdefault(person := (is_rehearsal, issuer, user), {})
        if project not in ids:
            ids[project] = self._last_id = self._last_id + 1
            self._persons[self._last_id] = person
        self._changed.add(person)
        if day < self._today:
            self._has_earlier_days.discard(ids[project])
        self._db.execute(_PUT_TOTALS, (key, ids[project], day, daily.revision, bytes(daily.table)))

    def _delete(self, condition: str, value: object) -> None:
        for (id_,) in self._db.execute(
            f"SELECT participant FROM totals WHERE {condition}", [value]
        ):
            self._changed.add(self._persons[id_])
            self._has_earlier_days.discard(id_)
        self._db.execute(f"DELETE FROM totals WHERE {condition}", [value])

    def _summarize(self, person: _Person) -> None:
        is_rehearsal, issuer, user = person
        ids, by_name = self._ids[person], {}
        if self._only_project is not None and self._only_project not in ids:
            return
        for project, id_ in ids.items():
            name = Name(is_rehearsal, issuer, project, user)
            if rows := self._add_days(self._earlier_days(id_), id_, self._today, sys.maxsize):
                by_name[name] = rows
            else:
                self.participants.pop(name, None)
        for participant in summarize(by_name):
            self._hear(is_rehearsal, participant.last_post_ms)
            self.participants[participant.name] = participant
        if not by_name:
            # Nothing of an erased user stays in memory.
            for id_ in self._ids.pop(person).values():
                del self._persons[id_]

    def _earlier_days(self, id_: int) -> Rows:
        if id_ in self._has_earlier_days:
            found = self._db.execute("SELECT counts FROM earlier_days WHERE participant = ?", [id_])
            return decode_rows(found.fetchone()[0])
        rows = self._add_days({}, id_, 0, self._today)
        self._db.execute("REPLACE INTO earlier_days VALUES (?, ?)", (id_, encode(rows)))
        self._has_earlier_days.add(id_)
        return rows

    def _add_days(self, rows: Rows, id_: int, first_day: int, end_day: int) -> Rows:
        for key, day, table in self._db.execute(_TOTALS_OF_DAYS, (id_, first_day, end_day)):
            try:
                add_daily_totals(rows, day, decode_table(table))
            except (msgspec.DecodeError, UnicodeDecodeError):
                self.unreadable.add(key)
        return rows


def _today() -> int:
    return time.time_ns() // 1_000_000 // DAY_MS
