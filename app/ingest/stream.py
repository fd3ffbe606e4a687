"""The records of a v3 stream. Each stands alone: it is converted, authorized and answered."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Raw

from app.codec.encoder import Encoder
from app.codec.errors import InvalidEnvelope, TooLarge
from app.codec.json.envelope import NULL, Int32, decode_request
from app.ingest.json_batch import encode_value, note_dropped
from app.ingest.keys import check_null_key, json_key
from app.ingest.parcel import measure
from app.ingest.publisher import Publisher
from app.ingest.submission import Submission
from workers.messages import UNKNOWN, PoolError, Produce, Rules, Run

_MOST_HEADERS = 1000
#: The broker judges a timestamp later than we do, and by a clock of its own.
_MARGIN_MS = 10_000
_YEAR_10000_MS = 253_402_300_800_000


class _Header(msgspec.Struct):
    name: str
    value: bytes | None = None


class _Side(msgspec.Struct):
    data: Raw = NULL
    type: str | None = None
    subject: str | None = None
    subject_name_strategy: str | None = None
    schema_id: Int32 | None = None
    schema_version: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    schema: str | None = None


class _Request(msgspec.Struct):
    partition_id: Int32 | None = None
    headers: list[_Header] | None = None
    key: _Side | None = None
    value: _Side | None = None
    timestamp: str | None = None


class Stored(NamedTuple):
    """How a key or value is stored."""

    subject: str
    schema_id: int
    schema_version: int | None
    size: int


@dataclass(frozen=True, slots=True)
class StreamRecord:
    run: Run
    size_bytes: int
    limit_bytes: int
    key: Stored | None
    value: Stored


def convert_record(publisher: Publisher, submission: Submission, text: bytes) -> StreamRecord:
    request, topic, catalog = decode_request(text, _Request), submission.topic, publisher.catalog

    def stored(encoder: Encoder, side: str, data: bytes) -> Stored:
        note_dropped(submission, encoder, side, 1)
        subject = f"{topic}-{side}"
        version = catalog.version_of(subject, encoder.schema_id)
        return Stored(subject, encoder.schema_id, version, len(data))

    key = stored_key = None
    if request.key is None or request.key.data == NULL:
        check_null_key(submission, catalog, publisher.topics, "key")
    else:
        encoder = _encoder(publisher, topic, "key", request.key)
        key = json_key(submission, encoder, request.key.data, "key.data")
        stored_key = stored(encoder, "key", key)
    sent = request.value or _Side()
    encoder = _encoder(publisher, topic, "value", sent)
    value = encode_value(encoder, sent.data, "value.data", submission.notes)

    rules = publisher.topics.rules(topic)
    run = Run(
        topic,
        key,
        [value],
        publisher.topics.place(topic, request.partition_id),
        _headers(request.headers or []),
        _timestamp_ms(request.timestamp, rules),
    )
    size_bytes = measure(run, rules.limit_bytes, None)
    stored_value = stored(encoder, "value", value)
    return StreamRecord(run, size_bytes, rules.limit_bytes, stored_key, stored_value)


def deliver_records(
    publisher: Publisher, submission: Submission, records: list[StreamRecord]
) -> list[tuple[int, int] | PoolError]:
    """The partition and offset of each record, or why Kafka has not acknowledged it."""
    if not records:
        return []
    size_bytes = sum(record.size_bytes for record in records)
    runs = [record.run for record in records]
    message = Produce(runs, len(runs), size_bytes, records[0].limit_bytes)
    try:
        spans = publisher.pool().produce(message, submission.deadline).spans
    except PoolError as error:
        if len(error.failure.spans) != len(records):
            return [error] * len(records)
        return [error if span[0] == UNKNOWN else span[:2] for span in error.failure.spans]
    return [span[:2] for span in spans]


def _encoder(publisher: Publisher, topic: str, side: str, sent: _Side) -> Encoder:
    subject, catalog = f"{topic}-{side}", publisher.catalog
    if sent.type is not None and sent.type.upper() != "AVRO":
        raise InvalidEnvelope(f"{side}.type must be AVRO")
    if sent.subject is not None and sent.subject_name_strategy is not None:
        raise InvalidEnvelope(f"{side} may have only one of subject and subject_name_strategy")
    strategy = (sent.subject_name_strategy or "TOPIC_NAME").upper()
    if sent.subject not in (None, subject) or strategy != "TOPIC_NAME":
        raise InvalidEnvelope(f"{side} must use the topic's own subject, {subject}")
    if [sent.schema_id, sent.schema_version, sent.schema].count(None) < 2:
        raise InvalidEnvelope(f"{side} may have only one of schema_id, schema_version and schema")
    named = sent.schema if sent.schema_id is None else sent.schema_id
    if named is None:
        return catalog.mapped(subject, catalog.version(subject, sent.schema_version or 0))
    return catalog.encoder(subject, named)


def _headers(headers: list[_Header]) -> list[tuple[str, bytes | None]] | None:
    if len(headers) > _MOST_HEADERS:
        raise TooLarge(f"The record has more than {_MOST_HEADERS} headers")
    if any("\0" in header.name for header in headers):
        raise InvalidEnvelope("A header's name holds a NUL character")
    return [(header.name, header.value) for header in headers] or None


def _timestamp_ms(text: str | None, rules: Rules) -> int:
    now_ms = time.time_ns() // 1_000_000
    if text is None:
        return now_ms
    try:
        since_epoch = datetime.fromisoformat(text) - datetime.fromtimestamp(0, UTC)
    except (ValueError, TypeError):
        raise InvalidEnvelope("timestamp must be an ISO 8601 time with its zone") from None
    milliseconds = since_epoch // timedelta(milliseconds=1)
    # librdkafka reads 0 as "now".
    if not 0 < milliseconds < _YEAR_10000_MS:
        raise InvalidEnvelope("timestamp must be after the start of 1970 and before the year 10000")
    for off_ms, most_ms, side in (
        (now_ms - milliseconds, rules.most_behind_ms, "past"),
        (milliseconds - now_ms, rules.most_ahead_ms, "future"),
    ):
        if off_ms > (allowed_ms := max(most_ms - _MARGIN_MS, most_ms // 2)):
            raise InvalidEnvelope(f"timestamp may be at most {allowed_ms} ms in the {side} here")
    return milliseconds
