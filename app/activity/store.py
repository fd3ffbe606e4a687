"""A local copy of the activity topic, in SQLite.

The database is SQLite's own temporary file. It is private, and has no name from the moment it is
opened, so the participants' ids are gone however the process ends.
"""

import sqlite3
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from app.activity.summary import (
    STUCK_FOR_MS,
    ActivityRow,
    Day,
    Name,
    Participant,
    Project,
    Selection,
    stuck_rows,
)
from workers.telemetry.activity.format import (
    DAY_MS,
    Counts,
    DailyTotals,
    Table,
    decode_table,
    encode,
    first_kept_day,
    read_totals,
)
from workers.topics.reader import KafkaRecord
from workers.topics.shared import SharedTopicError

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA secure_delete = ON;
PRAGMA cache_size = -65536;
CREATE TABLE daily_totals (
    key BLOB NOT NULL UNIQUE, participant INTEGER, day INTEGER, revision INTEGER,
    records INTEGER, quarantined INTEGER, refusals INTEGER, success_ms INTEGER, counts BLOB
);
CREATE INDEX totals_by_day
    ON daily_totals (participant, day, records, quarantined, refusals, success_ms);
CREATE TABLE participant (
    id INTEGER PRIMARY KEY, is_rehearsal INTEGER, issuer TEXT, project TEXT, user TEXT,
    folded TEXT, success_ms INTEGER, is_stuck INTEGER, summary BLOB
);
CREATE INDEX participant_by_project ON participant (is_rehearsal, project, is_stuck, success_ms);
CREATE INDEX participant_by_user ON participant (user);
"""
_PUT_TOTALS = """
INSERT INTO daily_totals VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (key) DO UPDATE SET
    revision = excluded.revision, records = excluded.records, quarantined = excluded.quarantined,
    refusals = excluded.refusals, success_ms = excluded.success_ms, counts = excluded.counts
WHERE excluded.revision > revision
"""
_DAYS = """
SELECT day, sum(records), sum(quarantined), sum(refusals), max(success_ms) FROM daily_totals
WHERE participant = ? GROUP BY day
"""
#: Activity with no user belongs to no phone, so it is never silent.
_IS_SILENT = "(success_ms < :silent_before_ms AND user != '')"
_MAX_COUNT = 2**53
_decode_participant = msgspec.msgpack.Decoder(Participant).decode


class ActivityStore:
    """A `Replica` of the topic. One thread fills it while others read."""

    def __init__(self, *, project: str | None = None, user: str | None = None) -> None:
        """Give a project or a user to keep nothing else."""
        self._only_project, self._only_user = project, user
        self._db = sqlite3.connect("", check_same_thread=False, isolation_level=None)
        self._db.executescript(_SCHEMA)
        self._lock = threading.Lock()
        #: The id of each user's participant in each project.
        self._ids: dict[tuple[bool, str, str], dict[str, int]] = {}
        self._last_id = 0
        self._changed: set[tuple[bool, str, str]] = set()
        self._first_day = first_kept_day(_now_ms())
        #: The offsets of the first and the last record that were read.
        self.offsets_read: tuple[int, int] | None = None
        #: When the copy was last known to be complete. None while it is loading.
        self.current_at_epoch_s: float | None = None
        self.error: str | None = None
        #: How many records another version wrote.
        self.unreadable = 0

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def apply(self, records: list[KafkaRecord]) -> None:
        with self._transaction():
            for _, _, key, value in records:
                if key is None:
                    self.unreadable += 1
                elif value is None:
                    self._delete("key = ?", key)
                elif (daily := read_totals(value)) is None:
                    self.unreadable += 1
                else:
                    self._put(key, daily)
        self.offsets_read = (self.offsets_read or [records[0].offset])[0], records[-1].offset

    def reset(self) -> None:
        self.current_at_epoch_s = self.offsets_read = None
        with self._transaction():
            self._delete("day >= ?", 0)

    def caught_up(self, as_of: float) -> None:
        if (first_day := first_kept_day(_now_ms())) > self._first_day:
            self._first_day = first_day
            with self._transaction():
                self._delete("day < ?", first_day)
        while self._changed:
            with self._transaction():
                for _ in range(min(100, len(self._changed))):
                    self._summarize(self._changed.pop())
        self.current_at_epoch_s, self.error = time.time() - (time.monotonic() - as_of), None

    def fell_behind(self, error: SharedTopicError) -> None:
        self.error = str(error)

    def projects(self, visible: Collection[str] | None, silent_before_ms: int) -> list[Project]:
        """List the `visible` projects, or all if that is None. Rehearsals come last."""
        selected = self._query(
            f"""SELECT project, is_rehearsal, count(*), sum(is_stuck),
                sum({_IS_SILENT} AND NOT is_stuck), max(success_ms)
            FROM participant GROUP BY is_rehearsal, project
            ORDER BY is_rehearsal, project = '', project""",
            {"silent_before_ms": silent_before_ms},
        )
        found = [Project(name, bool(rehearsal), *counts) for name, rehearsal, *counts in selected]
        return [each for each in found if visible is None or each.name in visible]

    def count(self, selection: Selection) -> int:
        where, values = _where(selection)
        return int(self._query(f"SELECT count(*) FROM participant WHERE {where}", values)[0][0])

    def participants(
        self, selection: Selection, limit: int = -1, offset: int = 0
    ) -> Iterator[Participant]:
        """List stuck participants first, then silent ones, each group in the order of its ids."""
        where, values = _where(selection)
        selected = self._query(
            f"""SELECT summary FROM participant WHERE {where}
            ORDER BY is_stuck DESC, {_IS_SILENT} AND NOT is_stuck DESC, project, user, issuer
            LIMIT :limit OFFSET :offset""",
            values | {"limit": limit, "offset": offset},
        )
        return (_decode_participant(summary) for (summary,) in selected)

    def rows(self, participant: Participant, *, by_day: bool = False) -> list[ActivityRow]:
        """Return the totals of each source and topic. Stuck rows come first."""
        with self._lock:
            name = participant.name
            id_ = self._ids.get((name.is_rehearsal, name.issuer, name.user), {}).get(name.project)
            rows = self._activity_rows(id_, 0, by_day)
        stuck = {(row.source, row.topic) for row in participant.stuck}
        for row in rows:
            row.is_stuck = (row.source, row.topic) in stuck
        return sorted(rows, key=lambda row: (not row.is_stuck, row.source, row.topic))

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._lock:
            self._db.execute("BEGIN")
            try:
                yield
            finally:
                self._db.commit()

    def _query(self, query: str, values: dict[str, Any]) -> list[Any]:
        with self._lock:
            return self._db.execute(query, values).fetchall()

    def _put(self, key: bytes, daily: DailyTotals) -> None:
        day, is_rehearsal, issuer, project, user = daily.activity_key
        if self._only_project not in (None, project) or self._only_user not in (None, user):
            return
        try:
            totals = _totals(decode_table(daily.table))
            is_sound = max(day, daily.revision, *totals) < _MAX_COUNT and min(totals) >= 0
        except (msgspec.DecodeError, UnicodeDecodeError):
            is_sound = False
        if not is_sound:
            self.unreadable += 1
        elif day >= self._first_day:
            person = is_rehearsal, issuer, user
            ids = self._ids.setdefault(person, {})
            if project not in ids:
                ids[project] = self._last_id = self._last_id + 1
            self._changed.add(person)
            columns = key, ids[project], day, daily.revision, *totals, bytes(daily.table)
            self._db.execute(_PUT_TOTALS, columns)

    def _delete(self, condition: str, value: object) -> None:
        affected = self._db.execute(
            f"""SELECT is_rehearsal, issuer, user FROM participant
            WHERE id IN (SELECT participant FROM daily_totals WHERE {condition})""",
            [value],
        )
        self._changed.update((bool(flag), issuer, user) for flag, issuer, user in affected)
        self._db.execute(f"DELETE FROM daily_totals WHERE {condition}", [value])

    def _activity_rows(
        self, id_: int | None, first_day: int, by_day: bool = False
    ) -> list[ActivityRow]:
        rows: dict[tuple[str, str], ActivityRow] = {}
        query = "SELECT day, counts FROM daily_totals WHERE participant = ? AND day >= ?"
        for day, table in self._db.execute(query, (id_, first_day)):
            for source, topics in decode_table(table).items():
                for topic, counts in topics.items():
                    if (row := rows.get((source, topic))) is None:
                        row = rows[source, topic] = ActivityRow(source, topic, Counts())
                    row.counts.add(counts)
                    if by_day:
                        more = Day(counts.records, counts.quarantined, counts.refused)
                        row.days[day] = row.days.get(day, Day()) + more
        return list(rows.values())

    def _summarize(self, person: tuple[bool, str, str]) -> None:
        """A user's projects are taken together, since a rejected token names only the first."""
        is_rehearsal, issuer, user = person
        ids, days, success_ms = self._ids[person], {}, {}
        for project, id_ in list(ids.items()):
            if totals := self._db.execute(_DAYS, [id_]).fetchall():
                days[project] = {day: Day(*counts) for day, *counts, _ in totals}
                success_ms[project] = max(time_ms for *_, time_ms in totals)
            else:
                self._db.execute("DELETE FROM participant WHERE id = ?", [ids.pop(project)])
        if not ids:
            del self._ids[person]
            return
        first_day = (max(success_ms.values()) - STUCK_FOR_MS) // DAY_MS
        recent: dict[str, list[ActivityRow]] = {}
        if any(own[day].refusals for own in days.values() for day in own if day >= first_day):
            recent = {project: self._activity_rows(id_, first_day) for project, id_ in ids.items()}
        stuck = stuck_rows(recent)
        for project in ids:
            name = Name(is_rehearsal, issuer, project, user)
            summary = Participant(name, success_ms[project], days[project], stuck.get(project, []))
            facts = user.casefold(), summary.success_ms, bool(summary.stuck), encode(summary)
            self._db.execute(
                "REPLACE INTO participant VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (ids[project], *summary.name, *facts),
            )


def _totals(table: Table) -> tuple[int, int, int, int]:
    """This runs for every record of the topic, so it does the least that it can."""
    records = quarantined = refusals = success_ms = 0
    for topics in table.values():
        for counts in topics.values():
            records += counts.records
            if counts.stored_ms > success_ms:
                success_ms = counts.stored_ms
            if counts.refusals or counts.quarantined:
                refusals += counts.refused
                quarantined += counts.quarantined
                success_ms = max(success_ms, counts.quarantined_ms)
    return records, quarantined, refusals, success_ms


def _where(selection: Selection) -> tuple[str, dict[str, Any]]:
    values = msgspec.structs.asdict(selection)
    values["search"] = selection.search.casefold()
    values["visible"] = msgspec.json.encode(selection.visible).decode()
    terms = ["is_rehearsal = :is_rehearsal"]
    terms += [
        f"{name} = :{name}" for name in ("project", "user", "issuer") if values[name] is not None
    ]
    if selection.visible is not None:
        terms.append("project IN (SELECT value FROM json_each(:visible))")
    if selection.search:
        terms.append("instr(folded, :search)")
    states = {
        "stuck": "is_stuck",
        "silent": f"({_IS_SILENT} AND NOT is_stuck)",
        "sending": f"NOT (is_stuck OR {_IS_SILENT})",
        "idle": _IS_SILENT,
    }
    if selection.states:
        terms.append(f"({' OR '.join(states[state] for state in selection.states)})")
    return " AND ".join(terms), values


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
