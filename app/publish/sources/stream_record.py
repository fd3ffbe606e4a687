"""One record of Confluent's v3 produce stream, as a batch of its own."""

from msgspec import Raw, Struct

from app.codec.errors import InvalidEnvelope
from app.codec.json.envelope import (
    ABSENT,
    NULL,
    Header,
    Int32,
    IntegerText,
    decode_request,
    integer,
)
from app.publish.model import Batch, Group
from app.publish.sources.timestamps import timestamp_ms
from app.registry.catalog import LATEST, SchemaName, Version


class _Side(Struct, frozen=True, forbid_unknown_fields=True):
    data: Raw = ABSENT
    type: str | None = None
    subject: str | None = None
    subject_name_strategy: str | None = None
    schema_id: Int32 | IntegerText | None = None
    schema_version: Int32 | IntegerText | None = None
    schema: str | None = None


class _Record(Struct, frozen=True, forbid_unknown_fields=True):
    partition_id: Int32 | IntegerText | None = None
    headers: list[Header] | None = None
    key: _Side | None = None
    value: _Side | None = _Side()
    timestamp: float | str | None = None


def decode_stream_record(text: bytes, topic: str) -> Batch:
    record = decode_request(text, _Record)
    key, value = record.key or _Side(), record.value or _Side(NULL)
    has_key = key.data not in (NULL, ABSENT)
    key_type = key.type.upper() if has_key and key.type is not None else None
    if key_type not in (None, "AVRO", "STRING"):
        raise InvalidEnvelope("key.type must be AVRO, or STRING where the topic has string keys")
    if value.type is not None and value.type.upper() != "AVRO":
        raise InvalidEnvelope("value.type must be AVRO")
    partition, time_ms = integer(record.partition_id), timestamp_ms(record.timestamp, unit_ms=1000)
    group = Group(key.data if has_key else None, 1, partition, record.headers, time_ms)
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
    given = integer(sent.schema_id), _version(integer(sent.schema_version)), sent.schema
    names = [name for name in given if name is not None]
    if len(names) > 1:
        raise InvalidEnvelope(f"{side} may have only one of schema_id, schema_version and schema")
    return names[0] if names else LATEST


def _version(number: int | None) -> Version | None:
    if number is None:
        return None
    if number < 1 and number != -1:
        raise InvalidEnvelope("schema_version must be 1 or more, or -1 for the latest")
    return LATEST if number == -1 else Version(number)
