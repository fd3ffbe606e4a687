"""RADAR's binary RecordSet: the fields of one key, and a list of unframed values."""

import struct
from typing import NamedTuple

from app.codec.binary.wire import read_block, read_sized, read_varint
from app.codec.errors import MalformedRecordSet
from app.codec.json.envelope import too_many_records


class RecordSet(NamedTuple):
    key_version: int
    value_version: int
    project: str | None
    user: str | None
    source: str
    values: list[bytes]


def read_record_set(body: bytes, max_records: int) -> RecordSet:
    part = "keySchemaVersion"
    try:
        key_version, at = read_varint(body, 0, 32)
        part = "valueSchemaVersion"
        value_version, at = read_varint(body, at, 32)
        part = "projectId"
        project, at = _optional_text(body, at)
        part = "userId"
        user, at = _optional_text(body, at)
        part = "sourceId"
        source, at = read_sized(body, at)
        header = key_version, value_version, project, user, source.decode()
        part = "data"
        values, at = _values(body, at, max_records)
    except IndexError:
        raise MalformedRecordSet(f"The RecordSet ends inside its {part}") from None
    except ValueError:
        raise MalformedRecordSet(f"The RecordSet's {part} is not valid Avro") from None
    if at != len(body):
        raise MalformedRecordSet("More bytes follow the end of the RecordSet")
    return RecordSet(*header, values)


def _optional_text(body: bytes, at: int) -> tuple[str | None, int]:
    branch, at = read_varint(body, at, 32)
    if branch == 0:
        return None, at
    if branch != 1:
        raise ValueError
    text, at = read_sized(body, at)
    return text.decode(), at


def _values(body: bytes, at: int, max_records: int) -> tuple[list[bytes], int]:
    values: list[bytes] = []
    while True:
        count, at, end = read_block(body, at)
        if not count:
            return values, at
        if count > len(body) - at:
            raise IndexError
        if len(values) + count > max_records:
            raise too_many_records(max_records)
        # A truncated value moves `at` past the end of the body, so the next read fails.
        at = _read_values(body, at, count, values)
        if end is not None and end != at:
            raise ValueError


def _read_values(body: bytes, at: int, count: int, values: list[bytes]) -> int:
    first = body[at]
    stride = 1 + (first >> 1)
    if not first & 0x81 and body[at : at + count * stride : stride].count(first) == count:
        # All values have the same size, as sensor readings do, so one call can split them.
        if at + count * stride > len(body):
            raise IndexError
        values += struct.Struct(f"x{stride - 1}s" * count).unpack_from(body, at)
        return at + count * stride
    for _ in range(count):
        if (low := body[at]) & 1:
            raise ValueError
        if low < 0x80:
            values.append(body[at + 1 : (at := at + 1 + (low >> 1))])
        elif (high := body[at + 1]) < 0x80:
            values.append(body[at + 2 : (at := at + 2 + ((low & 0x7F) >> 1 | high << 6))])
        else:
            value, at = read_sized(body, at)
            values.append(value)
    return at
