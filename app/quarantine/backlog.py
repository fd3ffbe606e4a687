"""The quarantine entries that are waiting, oldest first.

They are in the quarantine topic, and in the topic of an earlier version for as long as that exists.
Each topic is read twice: to learn what is removed, and then for its entries. Memory holds the ids
of removed entries, and one page for each partition.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain

from msgspec.structs import replace

from app.codec.errors import InvalidRecord
from app.config import Settings
from app.pool import command_config
from app.publish.keys import quarantined_key
from app.publish.model import Owner
from app.quarantine.format import (
    MOVED,
    REMOVED,
    Marker,
    Place,
    Quarantined,
    TokenFacts,
    old_place,
    read_value,
)
from app.registry.catalog import Catalog
from app.registry.errors import UnknownSchema
from workers.topics.reader import KafkaRecord, TopicReader
from workers.topics.shared import QUARANTINE, SharedTopicError

#: A topic, one of its partitions, and the offsets to read.
_Part = tuple[str, int, range]


@dataclass(frozen=True, slots=True)
class QuarantineEntry:
    stored: KafkaRecord
    place: Place
    #: None for a record that is not an entry.
    entry: Quarantined | None
    owner: Owner = field(default_factory=Owner)
    #: Why the entry or its key cannot be read.
    defect: str | None = None

    @property
    def id(self) -> str:
        return self.place.key.removeprefix(MOVED).decode(errors="backslashreplace")


@dataclass(frozen=True, slots=True)
class Selection:
    """Chooses the entries that match every field that is given."""

    topic: str | None = None
    project: str | None = None
    user: str | None = None
    ids: Collection[str] | None = None
    #: Makes `user` the subject of this provider's tokens, and not RADAR's user.
    provider: str | None = None

    def has(self, quarantined: QuarantineEntry) -> bool:
        token = quarantined.entry.token if quarantined.entry else TokenFacts()
        user = token.subject if self.provider else quarantined.owner.user
        return (
            self.topic in (None, quarantined.entry and quarantined.entry.topic)
            and self.project in (None, quarantined.owner.project)
            and self.provider in (None, token.provider)
            and self.user in (None, user)
            and (self.ids is None or quarantined.id in self.ids)
        )

    def may_have(self, quarantined: QuarantineEntry) -> bool:
        """What cannot be read might be anyone's, so it is shown, though it is never deleted."""
        if quarantined.defect is None or self.ids is not None:
            return self.has(quarantined)
        return quarantined.entry is None or self.topic in (None, quarantined.entry.topic)


class Backlog:
    """The entries as they were when it was made. It can be iterated more than once.

    All methods block, and raise SharedTopicError or RegistryUnavailable.
    """

    def __init__(
        self, settings: Settings, progress: Callable[[str], None] = lambda _: None
    ) -> None:
        self.settings = settings
        self._topic = QUARANTINE.name(settings.kafka)
        self._progress = progress
        self._owner_in = lru_cache(maxsize=4096)(self._read_owner)
        with ExitStack() as cleanup:
            config, old_topic = command_config(settings), settings.quarantine.old_topic
            self._readers = {
                topic: cleanup.enter_context(closing(TopicReader(config, topic)))
                for topic in (old_topic, self._topic)
            }
            #: The offsets of each partition, for each topic that exists.
            self.offsets = {topic: found for topic in self._readers if (found := self._look(topic))}
            self.close = cleanup.pop_all().close
        is_old = old_topic in self.offsets and old_topic != self._topic
        self.old_topic = old_topic if is_old else None
        #: Up to where each partition has been searched for what is removed.
        self._scanned: dict[tuple[str, int], int] = {}
        self._removed: set[bytes] = set()
        #: The offsets that markers name, by topic and partition.
        self._marked: defaultdict[tuple[str, int], set[int]] = defaultdict(set)
        #: The keys of the old entries that have a copy with no tombstone.
        self._copies: set[bytes] = set()

    def __iter__(self) -> Iterator[QuarantineEntry]:
        self._scan(self._parts(), self._progress)
        parts = self._parts()
        # A migration appends its copies of old entries to partition 0, behind newer entries. That
        # partition is read a second time for the copies alone, so that they are merged in by age.
        copies = [part for part in parts if part[:2] == (self._topic, 0) and self._copies]
        streams = self._streams([*parts, *copies], "Reading entries", self._progress)
        sources = [
            self._waiting(topic, records, of_copies=False)
            for (topic, _, _), records in zip(parts, streams[: len(parts)], strict=True)
        ]
        for records in streams[len(parts) :]:
            sources.append(self._waiting(self._topic, records, of_copies=True))
        # Each partition keeps its own order whatever the clocks say, and with it each key's.
        return _once_each(heapq.merge(*sources, key=_arrival))

    def not_copied(self) -> Iterator[QuarantineEntry]:
        """Yield the entries that only the old topic has."""
        for held in self:
            if held.place.key.startswith(MOVED) and held.place.key not in self._copies:
                yield held

    def all_in_old_topic(self) -> Iterator[QuarantineEntry]:
        """Yield every entry whose bytes are in the old topic, also those that are removed."""
        parts = [part for part in self._parts() if part[0] == self.old_topic]
        for record in chain(*self._streams(parts, "Reading the old topic", self._progress)):
            if held := self._entry(record, is_old=True):
                yield held

    def stale_copies(self) -> list[Place]:
        """Find the copies that a migration wrote just after their entries were removed."""
        self._scan(self._parts(), self._progress)
        return [Place(key) for key in self._copies & self._removed]

    def removed_by_now(self) -> Collection[bytes]:
        """Ask Kafka again, and return the keys of the entries that any command has removed."""
        now = self._readers[self._topic].refresh()
        self._scan([(self._topic, *each) for each in now.items()], lambda _: None)
        return self._removed

    @cached_property
    def _catalog(self) -> Catalog:
        return Catalog(self.settings.registry)

    def _look(self, topic: str) -> dict[int, range]:
        try:
            return self._readers[topic].refresh()
        except SharedTopicError as error:
            # Kafka refuses an account without rights whether or not the topic exists. An old topic
            # that the settings do not name is only a guess, so it then counts as missing.
            if error.denied and topic not in (self._topic, self.settings.quarantine.topic):
                return {}
            raise

    def _parts(self) -> list[_Part]:
        return [(topic, *each) for topic, own in self.offsets.items() for each in own.items()]

    def _streams(
        self, parts: list[_Part], label: str, progress: Callable[[str], None]
    ) -> list[Iterator[KafkaRecord]]:
        """Return the records of each part. Reading any of them moves the common progress on."""
        total, done = sum(len(offsets) for _, _, offsets in parts), 0

        def read(topic: str, partition: int, offsets: range) -> Iterator[KafkaRecord]:
            nonlocal done
            at = offsets.start
            for page in self._readers[topic].pages(partition, offsets):
                progress(f"{label}: {100 * done // total}%")
                yield from page
                done, at = done + page[-1].offset + 1 - at, page[-1].offset + 1
            progress("")

        return [read(*part) for part in parts]

    def _scan(self, parts: list[_Part], progress: Callable[[str], None]) -> None:
        """Note what these parts say is removed, as far as they have not been scanned before."""
        unread = [
            (topic, number, range(self._scanned.get((topic, number), own.start), own.stop))
            for topic, number, own in parts
        ]
        streams = self._streams(unread, "Looking for removed entries", progress)
        for (topic, number, offsets), records in zip(unread, streams, strict=True):
            for _, offset, key, value in records:
                if key is None:
                    if isinstance(marker := read_value(key, value or b""), Marker):
                        self._marked[topic, number].update(n for n in marker.offsets if n < offset)
                elif topic != self._topic:
                    continue
                elif value is None:
                    self._removed.add(key)
                    self._copies.discard(key)
                elif key.startswith(REMOVED):
                    self._removed.add(MOVED + key.removeprefix(REMOVED))
                elif key.startswith(MOVED):
                    self._copies.add(key)
            self._scanned[topic, number] = max(offsets.start, offsets.stop)

    def _waiting(
        self, topic: str, records: Iterator[KafkaRecord], *, of_copies: bool
    ) -> Iterator[QuarantineEntry]:
        is_old = topic != self._topic
        for record in records:
            key = b"" if is_old else record.key or b""
            if key.startswith(MOVED) != of_copies or key.startswith(REMOVED):
                continue
            if record.offset in self._marked[topic, record.partition]:
                continue
            if (held := self._entry(record, is_old)) and held.place.key not in self._removed:
                yield held

    def _entry(self, record: KafkaRecord, is_old: bool) -> QuarantineEntry | None:
        """Return None for a tombstone or a marker."""
        partition, _, key, value = record
        if value is None or isinstance(entry := read_value(key, value), Marker):
            return None
        if is_old or key is None or (entry and entry.format == 1):
            place = old_place(key, value)
        else:
            place = Place(key, partition)
        if entry is None:
            defect = "The record is not a quarantine entry of this version"
            return QuarantineEntry(record, place, None, defect=defect)
        try:
            owner = self._owner_in(entry.topic, entry.key)
        except (InvalidRecord, UnknownSchema) as error:
            return QuarantineEntry(record, place, entry, defect=f"The key cannot be read: {error}")
        if owner.user is None and entry.token.provider is None:
            owner = replace(owner, user=entry.token.subject)
        return QuarantineEntry(record, place, entry, owner)

    def _read_owner(self, topic: str, key: bytes | None) -> Owner:
        if key is None:
            return Owner()
        is_string = self.settings.topic(topic).string_keys
        return Owner.of(quarantined_key(self._catalog, key, is_string=is_string).fields)


def _once_each(entries: Iterator[QuarantineEntry]) -> Iterator[QuarantineEntry]:
    """An old entry can be in both topics, and more than once in either."""
    seen: set[bytes] = set()
    for held in entries:
        if held.place.key not in seen:
            yield held
        if held.place.key.startswith(MOVED):
            seen.add(held.place.key)


def _arrival(quarantined: QuarantineEntry) -> tuple[int, str, int]:
    entry = quarantined.entry
    return (entry.time_ms, entry.request_id, entry.index) if entry else (0, "", 0)
