"""The daily totals that one gateway is adding to, within a fixed amount of memory.

Totals that Kafka has acknowledged can be forgotten at any time. The user then gets new totals with
a new record key, and readers add the two.
"""

import collections
import secrets
from collections.abc import Collection, Iterable, Iterator

from msgspec import Struct

from workers.telemetry.activity.format import (
    NONE,
    ActivityKey,
    Counts,
    Increment,
    Table,
    decode_table,
    encode,
    note_relapse,
    totals_value,
)

#: About 10,000 users with 20 topics each.
MAX_BYTES = 20 * 1024 * 1024

#: The memory that Python needs for one user's daily totals, beyond their table.
_OVERHEAD_BYTES = 640
#: Under some settings a sender can invent these names. Those past a limit are counted as NONE.
_MAX_PROJECTS = 16
_MAX_SOURCES = 32
_MAX_REFUSED_TOPICS = 8
_MAX_ROWS = 1000
_EMPTY = encode({})


class _Daily(Struct, gc=False):
    key: bytes
    table: bytes = _EMPTY
    revision: int = 0


class Totals:
    """For one thread."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._max_bytes = max_bytes
        self._size_bytes = 0
        #: The totals that Kafka has acknowledged, least recently used first.
        self._written: collections.OrderedDict[ActivityKey, _Daily] = collections.OrderedDict()
        self._unwritten: dict[ActivityKey, _Daily] = {}
        self._projects: collections.Counter[ActivityKey] = collections.Counter()
        # Keys that follow each other are cheap for a reader to index.
        self._key_prefix = secrets.token_bytes(10)
        self._keys_made = 0

    @property
    def has_unwritten(self) -> bool:
        return bool(self._unwritten)

    @property
    def is_full(self) -> bool:
        """Whether no memory can be freed until more has been written to Kafka."""
        return self._size_bytes >= self._max_bytes and not self._written

    def add(self, increments: Iterable[Increment]) -> None:
        by_key = collections.defaultdict(list)
        for increment in increments:
            by_key[increment[0]].append(increment)
        for activity_key, own in by_key.items():
            daily = self._open(activity_key)
            table = decode_table(daily.table)
            for _, source, topic, counts in sorted(own, key=lambda each: each[3].last_post_ms):
                if counts.refusals:
                    note_relapse(table, source, topic, counts)
                _row(table, source, topic, counts).add(counts)
            self._size_bytes -= len(daily.table)
            # The encoder's result has spare capacity, which a copy does not.
            daily.table = bytes(memoryview(encode(table)))
            daily.revision += 1
            self._size_bytes += len(daily.table)
        while self._size_bytes >= self._max_bytes and self._written:
            self._release(*self._written.popitem(last=False))

    def unwritten(self) -> Iterator[tuple[ActivityKey, bytes, bytes]]:
        """Yield the activity key, the record key and the value of the totals that Kafka lacks."""
        for activity_key, daily in list(self._unwritten.items()):
            yield activity_key, daily.key, totals_value(activity_key, daily.revision, daily.table)

    def mark_written(self, written: Iterable[ActivityKey]) -> None:
        for activity_key in written:
            self._written[activity_key] = self._unwritten.pop(activity_key)

    def forget(self, keys: Collection[bytes | None]) -> None:
        for group in (self._written, self._unwritten):
            erased = [activity_key for activity_key, daily in group.items() if daily.key in keys]
            for activity_key in erased:
                self._release(activity_key, group.pop(activity_key))

    def forget_days_before(self, day: int) -> None:
        while self._written and next(iter(self._written)).day < day:
            self._release(*self._written.popitem(last=False))

    def _open(self, activity_key: ActivityKey) -> _Daily:
        if daily := self._unwritten.get(activity_key) or self._written.pop(activity_key, None):
            self._unwritten[activity_key] = daily
            return daily
        user = activity_key._replace(project=NONE)
        has_project_and_user = NONE not in (activity_key.project, activity_key.user)
        if has_project_and_user and self._projects[user] >= _MAX_PROJECTS:
            return self._open(user)
        self._projects[user] += 1
        self._keys_made += 1
        self._size_bytes += _OVERHEAD_BYTES + len(_EMPTY)
        daily = self._unwritten[activity_key] = _Daily(
            self._key_prefix + self._keys_made.to_bytes(6)
        )
        return daily

    def _release(self, activity_key: ActivityKey, daily: _Daily) -> None:
        self._size_bytes -= _OVERHEAD_BYTES + len(daily.table)
        user = activity_key._replace(project=NONE)
        self._projects[user] -= 1
        if not self._projects[user]:
            del self._projects[user]


def _row(table: Table, source: str, topic: str, counts: Counts) -> Counts:
    """Find or make the row to which the counts belong."""
    if (found := table.get(source, {}).get(topic)) is not None:
        return found
    if sum(map(len, table.values())) >= _MAX_ROWS:
        source = topic = NONE
    elif source not in table and len(table) >= _MAX_SOURCES:
        source = NONE
    topics = table.setdefault(source, {})
    if _is_only_refused(counts) and topic not in topics:
        refused = sum(map(_is_only_refused, topics.values()))
        topic = NONE if refused >= _MAX_REFUSED_TOPICS else topic
    return topics.setdefault(topic, Counts())


def _is_only_refused(counts: Counts) -> bool:
    """Whether no post to the topic has succeeded, so that the sender may have made its name up."""
    return not (counts.success_ms or counts.replayed_ms)
