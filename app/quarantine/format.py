"""The records of the quarantine topic.

An entry has the authorized key as it would have been stored, and a JSON value. A marker has no
key, and says which earlier entries of its own partition have been replayed.
"""

import time

import msgspec

from app.codec.errors import MalformedJson
from app.codec.json.repairs import unmarked
from app.ingest.batch import Batch, Rejected
from app.ingest.submission import Submission

FORMAT = 1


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


def quarantine_value(
    submission: Submission, batch: Batch, rejected: Rejected, partition: int | None
) -> bytes:
    fault = rejected.faults[0]
    entry = Quarantined(
        format=FORMAT,
        topic=submission.topic,
        request_id=submission.request_id,
        index=rejected.position,
        time_ms=int(time.time() * 1000),
        path=fault.path,
        reason=str(fault),
        partition=partition,
        sent_schema=batch.sent_schema,
    )
    try:
        entry.json = None if batch.binary else unmarked(rejected.content).decode()
    except UnicodeDecodeError:
        raise MalformedJson(f"records[{rejected.position}] has text that is not UTF-8") from None
    entry.binary = rejected.content if batch.binary else None
    return msgspec.json.encode(entry)
