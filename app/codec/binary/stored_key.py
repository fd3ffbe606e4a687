"""Reads a key's fields from its stored bytes, so that what is authorized is what is kept."""

from collections.abc import Mapping
from typing import NamedTuple

from app.codec.binary.walker import Walker
from app.codec.binary.wire import FRAME_BYTES, VARINTS, read_datum, read_varint, sized
from app.codec.errors import InvalidRecord
from app.codec.schema.parse import Schema
from app.codec.schema.types import BYTES, NULL, STRING, Enum, Primitive, Record, Type, Union


class StoredKey(NamedTuple):
    #: Framed Avro.
    data: bytes
    #: The top-level fields, or None if the key is not a record. Strings and enums are text, and
    #: ints, longs, booleans and null are themselves. Any other value is its Avro bytes.
    fields: Mapping[str, object] | None


def key_schema_id(data: bytes) -> int:
    """Return the id in a key's frame. Raises InvalidRecord if it has none."""
    if len(data) < FRAME_BYTES or data[0]:
        raise InvalidRecord.at("key", "framed Avro")
    return int.from_bytes(data[1:FRAME_BYTES])


def read_stored_key(schema: Schema, data: bytes) -> StoredKey:
    """Validate and read a framed key. Raises InvalidRecord."""
    key_schema_id(data)
    # A key whose whole schema is "bytes" has no length, so any content is valid.
    if schema.root != BYTES and Walker(data, "key", {}).skip(schema.root, FRAME_BYTES) != len(data):
        raise InvalidRecord.at("key", "no more bytes after the end of the key")
    return stored_key(schema.root, data, None)


def stored_key(type_: Type, data: bytes, default_project: str | None) -> StoredKey:
    """Read a valid framed key. A null projectId becomes `default_project` if its type allows."""
    if not isinstance(type_, Record):
        return StoredKey(data, None)
    return _read(type_, data, default_project)


def _read(type_: Record, data: bytes, default_project: str | None) -> StoredKey:
    fields: dict[str, object] = {}
    at = FRAME_BYTES
    for name, field in type_.fields.items():
        fields[name], end = _read_field(field.type, data, at)
        if name == "projectId" and fields[name] is None and default_project is not None:
            branches = field.type.branches if isinstance(field.type, Union) else []
            if STRING in branches:
                project = VARINTS[branches.index(STRING)] + sized(default_project.encode())
                return _read(type_, data[:at] + project + data[end:], None)
        at = end
    return StoredKey(data, fields)


def _read_field(type_: Type, data: bytes, at: int) -> tuple[object, int]:
    """Return the valid value at `at`, and the position after it."""
    if isinstance(type_, Union):
        index, at = read_varint(data, at)
        type_ = type_.branches[index]
    if isinstance(type_, Primitive) and type_.name in ("string", "int", "long"):
        return read_datum(type_.name, data, at)
    end = Walker(data, "key", {}).skip(type_, at)
    if isinstance(type_, Enum):
        return list(type_.symbols)[read_varint(data, at)[0]], end
    if type_ == Primitive("boolean"):
        return bool(data[at]), end
    return None if type_ == NULL else data[at:end], end
