"""Reads a stored key or value with Apache's own library, as any consumer would."""

import io
import json
from functools import cache
from typing import Any

import avro.io
import avro.schema

from app.codec.binary.wire import FRAME_BYTES


def decode(schema_text: str, framed: bytes) -> Any:
    data, reader = framed[FRAME_BYTES:], _reader(schema_text)
    # Confluent's serializer writes no length when the whole schema is "bytes".
    is_raw = getattr(reader.writers_schema, "type", None) == "bytes"
    return data if is_raw else reader.read(avro.io.BinaryDecoder(io.BytesIO(data)))


@cache
def _reader(schema_text: str) -> avro.io.DatumReader:
    """Logical types are left out, so that each value is shown in the form in which it is posted."""
    plain = json.loads(schema_text, object_hook=lambda members: members | {"logicalType": None})
    schema = avro.schema.make_avsc_object(plain, validate_enum_symbols=False, validate_names=False)
    return avro.io.DatumReader(schema)
