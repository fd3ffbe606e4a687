"""The records of the quarantine topic. docs/reference/formats.md describes them.

An entry's Kafka key is its own id, and a tombstone removes it. Versions 0.1 and 0.2 wrote format 1
to another topic, under the record's key, and removed entries with markers that name their offsets.
"""

import hashlib
from typing import NamedTuple

import msgspec

from app.codec.json.envelope import Header

FORMAT = 2
#: The key of an old entry's copy starts with this, and goes on with the entry's id.
MOVED = b"moved:"
#: A record whose key is this and an old entry's id says that the entry was removed. A tombstone
#: alone would not do: Kafka drops it after some days, and the entry, which is still in the old
#: topic, would then appear again.
REMOVED = b"removed:"
REMOVED_VALUE = msgspec.json.encode({"type": "removed", "format": FORMAT})


class Place(NamedTuple):
    """Where an entry is in the quarantine topic, or where an old entry's copy belongs."""

    key: bytes
    partition: int = 0


class TokenFacts(msgspec.Struct, frozen=True, omit_defaults=True):
    """What blocks and erasure need to know of the token with which a record was sent."""

    #: The token's subject. Format 1 omits it for RADAR's tokens if the record's key has a user.
    subject: str | None = None
    #: The issuer, unless the token was RADAR's.
    provider: str | None = None
    client_id: str | None = None
    issued_at_epoch_s: float | None = None
    is_client: bool = False
    sources: frozenset[str] = frozenset()
    projects: tuple[str, ...] = ()


class Quarantined(msgspec.Struct, kw_only=True, omit_defaults=True, tag="quarantined"):
    format: int
    topic: str
    #: The record's authorized key, as it would have been stored.
    key: bytes | None = None
    request_id: str
    #: The record's position in its batch.
    index: int
    time_ms: int
    path: str
    reason: str
    #: The partition that the client chose.
    partition: int | None = None
    headers: list[Header] | None = None
    timestamp_ms: int | None = None
    token: TokenFacts = TokenFacts()
    #: The id or the text of the schema in which the value was sent.
    sent_schema: int | str | None = None
    #: The value as it was sent: JSON text, or else Avro bytes, which JSON holds as base64.
    json: str | None = None
    binary: bytes | None = None


class Marker(msgspec.Struct, kw_only=True, tag="replayed"):
    """In format 1, names the earlier entries of its own partition that are removed."""

    format: int
    offsets: list[int]


_DECODER = msgspec.json.Decoder(Quarantined | Marker)


def read_value(key: bytes | None, value: bytes) -> Quarantined | Marker | None:
    """Return None for anything that no version up to this one has written."""
    try:
        found: Quarantined | Marker = _DECODER.decode(value)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    if isinstance(found, Marker):
        return found if found.format == 1 and key is None else None
    if found.format not in (1, FORMAT) or (found.json is None) == (found.binary is None):
        return None
    if found.format == 1:
        found.key = key
    return found


def old_place(key: bytes | None, value: bytes) -> Place:
    """An old entry keeps the id that its version showed, so that earlier exports still fit."""
    return Place(MOVED + hashlib.sha256((key or b"") + value).hexdigest()[:20].encode())
