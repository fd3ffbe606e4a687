"""The entries of the quarantine topic that are still waiting, oldest first.

The topic is read twice: for its markers, and then for its entries. Memory holds one bit for each
record and one page for each partition.
"""

import hashlib
import heapq
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from app.codec.errors import InvalidRecord
from app.config import Settings
from app.publish.keys import quarantined_key
from app.publish.model import Owner
from app.quarantine.format import Quarantined, Replayed, TokenFacts, read_value
from app.registry.catalog import Catalog
from app.registry.errors import UnknownSchema
from workers.topics.reader import KafkaRecord, TopicReader


@dataclass(frozen=True, slots=True)
class QuarantineEntry:
    stored: KafkaRecord
    #: None for a record that is not an entry.
    entry: Quarantined | None
    owner: Owner = field(default_factory=Owner)
    #: Why the entry or its key cannot be read.
    defect: str | None = None

    @property
    def id(self) -> str:
        """A name that, unlike the offset, stays the same when a purge moves the entry."""
        content = (self.stored.key or b"") + (self.stored.value or b"")
        return hashlib.sha256(content).hexdigest()[:20]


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
    """Iterating raises SharedTopicError or RegistryUnavailable."""

    def __init__(self, reader: TopicReader, catalog: Catalog, settings: Settings) -> None:
        self._reader = reader
        self._catalog = catalog
        self._settings = settings

    def __iter__(self) -> Iterator[QuarantineEntry]:
        # Each partition keeps its own order whatever the clocks say, and with it each key's.
        partitions = (map(self._read, unmarked(self._reader, at)) for at in self._reader.offsets)
        return heapq.merge(*partitions, key=_arrival)

    def _read(self, stored: KafkaRecord) -> QuarantineEntry:
        entry = read_value(stored.value)
        if not isinstance(entry, Quarantined):
            return QuarantineEntry(
                stored, None, defect="The record is not a quarantine entry of this version"
            )
        owner = Owner()
        if stored.key is not None:
            is_string = self._settings.topic(entry.topic).string_keys
            try:
                key = quarantined_key(self._catalog, stored.key, is_string=is_string)
            except (InvalidRecord, UnknownSchema) as error:
                return QuarantineEntry(stored, entry, defect=f"The key cannot be read: {error}")
            owner = Owner.of(key.fields)
        if owner.user is None and entry.token.provider is None:
            owner = replace(owner, user=entry.token.subject)
        return QuarantineEntry(stored, entry, owner)


def unmarked(reader: TopicReader, partition: int) -> Iterator[KafkaRecord]:
    """Yield the records of a partition that are not markers, and that no marker names."""
    first, bits = reader.offsets[partition].start, marked(reader, partition)
    for stored in reader.read(partition):
        byte, bit = divmod(stored.offset - first, 8)
        if not (bits[byte] >> bit & 1 or _marker(stored)):
            yield stored


def marked(reader: TopicReader, partition: int) -> bytearray:
    """Return a bit for each record of the partition, which is set if a marker names it."""
    offsets = reader.offsets[partition]
    bits = bytearray(len(offsets) // 8 + 1)
    for stored in reader.read(partition):
        for offset in marker.offsets if (marker := _marker(stored)) else ():
            if offsets.start <= offset < stored.offset:
                byte, bit = divmod(offset - offsets.start, 8)
                bits[byte] |= 1 << bit
    return bits


def _marker(stored: KafkaRecord) -> Replayed | None:
    found = read_value(stored.value) if stored.key is None else None
    return found if isinstance(found, Replayed) else None


def _arrival(quarantined: QuarantineEntry) -> tuple[int, str, int]:
    entry = quarantined.entry
    return (entry.time_ms, entry.request_id, entry.index) if entry else (0, "", 0)
