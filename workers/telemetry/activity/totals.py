"""The parts that one gateway is adding to, within a fixed amount of memory.

A part that Kafka has acknowledged can be forgotten at any time. Its user then gets a new part with
a new key, and readers add the two.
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
    part_value,
)

#: About 13,000 users with 20 topics each.
MAX_BYTES = 20 * 1024 * 1024

#: What Python takes to hold a part, beyond its table.
_PART_OVERHEAD_BYTES = 640
#: One sender chooses these names freely under some settings. Further ones are counted as NONE.
_MAX_PROJECTS = 16
_MAX_SOURCES = 32
_MAX_REFUSED_TOPICS = 8
_MAX_LINES = 1000
_EMPTY = encode({})


class _Part(Struct, gc=False):
    key: bytes
    table: bytes = _EMPTY
    revision: int = 0


class Totals:
    """For one thread."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._max_bytes = max_bytes
        self._size_bytes = 0
        #: Those that Kafka has, with the one that has been idle for longest first.
        self._written: collections.OrderedDict[ActivityKey, _Part] = collections.OrderedDict()
        self._unwritten: dict[ActivityKey, _Part] = {}
        self._projects: collections.Counter[ActivityKey] = collections.Counter()
        # Keys that follow each other are cheap for a reader to index.
        self._key_prefix = secrets.token_bytes(10)
        self._parts_begun = 0

    @property
    def has_unwritten(self) -> bool:
        return bool(self._unwritten)

    @property
    def is_full(self) -> bool:
        """Whether only a write can make room."""
        return self._size_bytes >= self._max_bytes and not self._written

    def add(self, increments: Iterable[Increment]) -> None:
        by_part = collections.defaultdict(list)
        for increment in increments:
            by_part[increment[0]].append(increment)
        for whose, own in by_part.items():
            part = self._open(whose)
            table = decode_table(part.table)
            for _, source, topic, counts in own:
                _line(table, source, topic, counts).add(counts)
            self._size_bytes -= len(part.table)
            # The encoder's result keeps spare room, which a copy does not.
            part.table = bytes(memoryview(encode(table)))
            part.revision += 1
            self._size_bytes += len(part.table)
        while self._size_bytes >= self._max_bytes and self._written:
            self._release(*self._written.popitem(last=False))

    def unwritten(self) -> Iterator[tuple[ActivityKey, bytes, bytes]]:
        """Yield the key and the value of each part that Kafka lacks."""
        for whose, part in list(self._unwritten.items()):
            yield whose, part.key, part_value(whose, part.revision, part.table)

    def mark_written(self, written: Iterable[ActivityKey]) -> None:
        for whose in written:
            self._written[whose] = self._unwritten.pop(whose)

    def forget(self, keys: Collection[bytes | None]) -> None:
        for parts in (self._written, self._unwritten):
            for whose in [whose for whose, part in parts.items() if part.key in keys]:
                self._release(whose, parts.pop(whose))

    def forget_days_before(self, day: int) -> None:
        while self._written and next(iter(self._written)).day < day:
            self._release(*self._written.popitem(last=False))

    def _open(self, whose: ActivityKey) -> _Part:
        if part := self._unwritten.get(whose) or self._written.pop(whose, None):
            self._unwritten[whose] = part
            return part
        user = whose._replace(project=NONE)
        if whose != user and whose.user != NONE and self._projects[user] >= _MAX_PROJECTS:
            return self._open(user)
        self._projects[user] += 1
        self._parts_begun += 1
        self._size_bytes += _PART_OVERHEAD_BYTES + len(_EMPTY)
        part = self._unwritten[whose] = _Part(self._key_prefix + self._parts_begun.to_bytes(6))
        return part

    def _release(self, whose: ActivityKey, part: _Part) -> None:
        self._size_bytes -= _PART_OVERHEAD_BYTES + len(part.table)
        user = whose._replace(project=NONE)
        self._projects[user] -= 1
        if not self._projects[user]:
            del self._projects[user]


def _line(table: Table, source: str, topic: str, counts: Counts) -> Counts:
    """Find or make the line to which the counts belong."""
    if (found := table.get(source, {}).get(topic)) is not None:
        return found
    has_room = sum(map(len, table.values())) < _MAX_LINES
    if not has_room or (source not in table and len(table) >= _MAX_SOURCES):
        source = NONE
    topics = table.setdefault(source, {})
    if _names_no_topic(counts) and topic not in topics:
        unknown = sum(map(_names_no_topic, topics.values()))
        topic = NONE if unknown >= _MAX_REFUSED_TOPICS else topic
    return topics.setdefault(topic, Counts())


def _names_no_topic(counts: Counts) -> bool:
    """Only this refusal comes with a topic's name that Kafka does not have."""
    return "unknown_topic" in (counts.refusals or ())
