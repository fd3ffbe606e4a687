"""The records of Confluent's v3 produce stream, each of which names its own schemas."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

from msgspec import Raw, Struct
from msgspec.structs import astuple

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


class _Side(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    data: Raw = ABSENT
    type: str | None = None
    subject: str | None = None
    subject_name_strategy: str | None = None
    schema_id: Int32 | IntegerText | None = None
    schema_version: Int32 | IntegerText | None = None
    schema: str | None = None


_NO_KEY, _TOMBSTONE = _Side(), _Side(NULL)


class _Record(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    partition_id: Int32 | IntegerText | None = None
    headers: list[Header] | None = None
    key: _Side | None = None
    value: _Side | None = _Side()
    timestamp: float | str | None = None


def decode_stream_record(text: bytes, topic: str) -> Batch:
    return _batch([decode_request(text, _Record)], topic)


def alike_records(texts: Sequence[bytes], topic: str) -> list[tuple[int, Callable[[], Batch]]]:
    """Join consecutive records that name the same schemas. Return each count with its source.

    Raises CheckFailed if any of the texts is not a record.
    """
    records = decode_request(b"[%b]" % b",".join(texts), list[_Record])
    batches = [list(alike) for _, alike in groupby(records, _terms)]
    return [(len(batch), partial(_batch, batch, topic)) for batch in batches]


def _terms(record: _Record) -> object:
    """Return all that a record says about its key and value, apart from their `data`.

    Records can share a batch if this is equal, since they then name the same types and schemas.
    """
    key = record.key or _NO_KEY
    return _has_key(key), astuple(key)[1:], astuple(record.value or _TOMBSTONE)[1:]


def _has_key(key: _Side) -> bool:
    return key.data not in (NULL, ABSENT)


def _batch(records: Sequence[_Record], topic: str) -> Batch:
    key, value = records[0].key or _NO_KEY, records[0].value or _TOMBSTONE
    has_key = _has_key(key)
    key_type = key.type.upper() if has_key and key.type is not None else None
    if key_type not in (None, "AVRO", "STRING"):
        raise InvalidEnvelope("key.type must be AVRO, or STRING where the topic has string keys")
    if value.type is not None and value.type.upper() != "AVRO":
        raise InvalidEnvelope("value.type must be AVRO")
    groups = [
        Group(data, len(list(same)), integer(partition), headers, timestamp_ms(time, unit_ms=1000))
        for (data, partition, headers, time), same in groupby(
            ((r.key or _NO_KEY).data if has_key else None, r.partition_id, r.headers, r.timestamp)
            for r in records
        )
    ]
    return Batch(
        key_schema=_schema_name(key, "key", topic) if has_key else None,
        value_schema=_schema_name(value, "value", topic),
        groups=groups,
        values=[(record.value or _TOMBSTONE).data for record in records],
        string_keys=None if key_type is None else key_type == "STRING",
        answers_each_record=True,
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
