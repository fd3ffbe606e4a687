"""One record of Confluent's v3 produce stream, as a batch of its own."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from msgspec import Meta, Raw, Struct

from app.codec.errors import InvalidEnvelope
from app.codec.json.envelope import NULL, Header, Int32, decode_request
from app.publish.model import Batch, Group
from app.registry.catalog import LATEST, SchemaName, Version

EPOCH = datetime.fromtimestamp(0, UTC)
_YEAR_10000_MS = 253_402_300_800_000


class _Side(Struct, frozen=True):
    data: Raw = NULL
    type: str | None = None
    subject: str | None = None
    subject_name_strategy: str | None = None
    schema_id: Int32 | None = None
    schema_version: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    schema: str | None = None


class _Record(Struct, frozen=True):
    partition_id: Int32 | None = None
    headers: list[Header] | None = None
    key: _Side | None = None
    value: _Side | None = None
    timestamp: str | None = None


def decode_stream_record(text: bytes, topic: str) -> Batch:
    record = decode_request(text, _Record)
    key, value = record.key or _Side(), record.value or _Side()
    has_key = key.data != NULL
    key_type = key.type.upper() if has_key and key.type is not None else None
    if key_type not in (None, "AVRO", "STRING"):
        raise InvalidEnvelope("key.type must be AVRO, or STRING where the topic has string keys")
    if value.type is not None and value.type.upper() != "AVRO":
        raise InvalidEnvelope("value.type must be AVRO")
    timestamp_ms = None if record.timestamp is None else _timestamp_ms(record.timestamp)
    group = Group(
        key.data if has_key else None, 1, record.partition_id, record.headers, timestamp_ms
    )
    return Batch(
        key_schema=_schema_name(key, "key", topic) if has_key else None,
        value_schema=_schema_name(value, "value", topic),
        groups=[group],
        values=[value.data],
        string_keys=None if key_type is None else key_type == "STRING",
        key_path="key.data" if has_key else "key",
        value_path="value.data",
    )


def _schema_name(sent: _Side, side: str, topic: str) -> SchemaName:
    subject = f"{topic}-{side}"
    if sent.subject is not None and sent.subject_name_strategy is not None:
        raise InvalidEnvelope(f"{side} may have only one of subject and subject_name_strategy")
    strategy = (sent.subject_name_strategy or "TOPIC_NAME").upper()
    if sent.subject not in (None, subject) or strategy != "TOPIC_NAME":
        raise InvalidEnvelope(f"{side} must use the topic's own subject, {subject}")
    version = None if sent.schema_version is None else Version(sent.schema_version)
    names = [name for name in (sent.schema_id, version, sent.schema) if name is not None]
    if len(names) > 1:
        raise InvalidEnvelope(f"{side} may have only one of schema_id, schema_version and schema")
    return names[0] if names else LATEST


def _timestamp_ms(text: str) -> int:
    try:
        milliseconds = (datetime.fromisoformat(text) - EPOCH) // timedelta(milliseconds=1)
    except (ValueError, TypeError):
        raise InvalidEnvelope("timestamp must be an ISO 8601 time with its zone") from None
    # librdkafka reads 0 as "now".
    if not 0 < milliseconds < _YEAR_10000_MS:
        raise InvalidEnvelope("timestamp must be after the start of 1970 and before the year 10000")
    return milliseconds
