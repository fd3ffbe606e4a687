"""Changes the quarantine topic, for the operator's commands."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TypeVar

from msgspec.json import encode
from msgspec.structs import replace

from app.quarantine.format import (
    FORMAT,
    MOVED,
    REMOVED,
    REMOVED_VALUE,
    Place,
    Quarantined,
)
from workers.messages import PoolConfig
from workers.topics.admin import Admin
from workers.topics.shared import QUARANTINE, NewRecord, TopicWriter

T = TypeVar("T")

_ROUND_RECORDS = 500
_ROUND_BYTES = 1024 * 1024


def rounds(items: Iterable[T], size_bytes: Callable[[T], int]) -> Iterator[list[T]]:
    """Group the items, so that memory and the repeats after an interruption are bounded."""
    group: list[T] = []
    total = 0
    for item in items:
        group.append(item)
        total += size_bytes(item)
        if len(group) >= _ROUND_RECORDS or total >= _ROUND_BYTES:
            yield group
            group, total = [], 0
    if group:
        yield group


class QuarantineWriter:
    """Each method returns once Kafka has acknowledged its records, or raises SharedTopicError."""

    def __init__(self, config: PoolConfig) -> None:
        self._config = config

    def remove(self, places: list[Place]) -> None:
        if places:
            self._writer.write(record for place in places for record in _removal(place))

    def copy(self, old_entries: Iterable[tuple[Place, Quarantined]]) -> None:
        self._writer.write(
            (place.key, encode(replace(entry, format=FORMAT)), place.partition)
            for place, entry in old_entries
        )

    @cached_property
    def _writer(self) -> TopicWriter:
        Admin(self._config).ensure_topic(QUARANTINE)
        return TopicWriter(self._config, QUARANTINE.name(self._config))


def _removal(place: Place) -> Iterator[NewRecord]:
    if place.key.startswith(MOVED):
        yield REMOVED + place.key.removeprefix(MOVED), REMOVED_VALUE, place.partition
    yield place.key, None, place.partition
