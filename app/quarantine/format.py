"""The records of the quarantine topic.

An entry has the authorized key as it would have been stored, and a JSON value. A marker has no
key, and names earlier entries of its own partition that were replayed, discarded or moved.
"""

import time

import msgspec

from app.codec.json.envelope import Header

FORMAT = 1


class TokenFacts(msgspec.Struct, frozen=True, omit_defaults=True):
    """What blocks and erasure need to know of the token with which a record was sent."""

    #: The token's subject. It is omitted if it equals the user in the record's key.
    subject: str | None = None
    #: The issuer, unless the token was RADAR's.
    provider: str | None = None
    client_id: str | None = None
    issued_at_epoch_s: float | None = None


class Quarantined(msgspec.Struct, kw_only=True, omit_defaults=True, tag="quarantined"):
    format: int
    topic: str
    request_id: str
    #: The record's position in its batch.
    index: int
    time_ms: int
    path: str
    reason: str
    #: The partition that the client chose.
    partition: int | None = None
    headers: list[Header] | None = None
    token: TokenFacts = TokenFacts()
    #: The id or the text of the schema in which the value was sent.
    sent_schema: int | str | None = None
    #: The value as it was sent: JSON text, or else Avro bytes, which JSON holds as base64.
    json: str | None = None
    binary: bytes | None = None


class Replayed(msgspec.Struct, kw_only=True, tag="replayed"):
    format: int
    time_ms: int
    offsets: list[int]


_DECODER = msgspec.json.Decoder(Quarantined | Replayed)


def read_value(value: bytes | None) -> Quarantined | Replayed | None:
    """None for anything that this version did not write."""
    try:
        found: Quarantined | Replayed = _DECODER.decode(value or b"")
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    if isinstance(found, Quarantined) and (found.json is None) == (found.binary is None):
        return None
    return found if found.format == FORMAT else None


def marker_value(offsets: list[int]) -> bytes:
    marker = Replayed(format=FORMAT, time_ms=int(time.time() * 1000), offsets=offsets)
    return msgspec.json.encode(marker)


def entry_value(entry: Quarantined) -> bytes:
    return msgspec.json.encode(entry)
