"""The entries of the quarantine topic that have not been replayed, oldest first.

The topic is read twice: for its markers, and then for its entries. Memory holds one bit for each
record and one page for each partition.
"""

import heapq
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from app.codec.binary.walker import Walker
from app.codec.binary.wire import FRAME_BYTES
from app.codec.errors import InvalidRecord
from app.codec.keys import stored_key
from app.codec.schema.parse import Schema
from app.publish.errors import UnknownSchema
from app.quarantine.format import Quarantined, Replayed, read_value
from app.registry.client import RegistryClient
from workers.reader import Stored, TopicReader


@dataclass(frozen=True, slots=True)
class Held:
    stored: Stored
    #: None for a record that is not an entry.
    entry: Quarantined | None
    #: The key's projectId, userId and sourceId, where they are text.
    owner: Mapping[str, str]
    #: Why the entry or its key cannot be read.
    defect: str | None = None

    def may_match(self, topic: str | None, user: str | None) -> bool:
        """What cannot be read might be anyone's, so no filter hides it."""
        if self.entry and topic not in (None, self.entry.topic):
            return False
        return self.defect is not None or user in (None, self.owner.get("userId"))


class Backlog:
    """Iterating raises ReadError or RegistryUnavailable."""

    def __init__(self, reader: TopicReader, registry: RegistryClient) -> None:
        self._reader = reader
        self._registry = registry
        self._key_schema = lru_cache(maxsize=1024)(self._fetch_schema)

    def __iter__(self) -> Iterator[Held]:
        # Each partition keeps its own order whatever the clocks say, and with it each key's.
        return heapq.merge(*map(self._pending, self._reader.offsets), key=_arrival)

    def _pending(self, partition: int) -> Iterator[Held]:
        first = self._reader.offsets[partition].start
        replayed = self._replayed(partition)
        for stored in self._reader.read(partition):
            byte, bit = divmod(stored.offset - first, 8)
            if replayed[byte] >> bit & 1:
                continue
            found = read_value(stored.value)
            if found is None:
                yield Held(stored, None, {}, "The record is not a quarantine entry of this version")
            elif isinstance(found, Quarantined):
                yield self._with_owner(stored, found)

    def _replayed(self, partition: int) -> bytearray:
        offsets = self._reader.offsets[partition]
        bits = bytearray(len(offsets) // 8 + 1)
        for stored in self._reader.read(partition):
            if stored.key is None and isinstance(marker := read_value(stored.value), Replayed):
                for offset in marker.offsets:
                    if offsets.start <= offset < stored.offset:
                        byte, bit = divmod(offset - offsets.start, 8)
                        bits[byte] |= 1 << bit
        return bits

    def _with_owner(self, stored: Stored, entry: Quarantined) -> Held:
        key = stored.key
        if key is None:
            return Held(stored, entry, {})
        if len(key) < FRAME_BYTES or key[0]:
            return Held(stored, entry, {}, "The key is not framed Avro")
        schema_id = int.from_bytes(key[1:FRAME_BYTES])
        if (schema := self._key_schema(schema_id)) is None:
            return Held(stored, entry, {}, f"The registry has no key schema with id {schema_id}")
        try:
            fits = Walker(key, "key", {}).skip(schema.root, FRAME_BYTES) == len(key)
        except InvalidRecord:
            fits = False
        if not fits:
            return Held(stored, entry, {}, f"The key does not fit the schema with id {schema_id}")
        owner = stored_key(schema.root, key, None).owner or {}
        return Held(stored, entry, {name: v for name, v in owner.items() if isinstance(v, str)})

    def _fetch_schema(self, schema_id: int) -> Schema | None:
        try:
            return self._registry.by_id(schema_id).schema
        except UnknownSchema:
            return None


def _arrival(held: Held) -> tuple[int, str, int]:
    entry = held.entry
    return (entry.time_ms, entry.request_id, entry.index) if entry else (0, "", 0)
