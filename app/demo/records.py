"""Turns a stored key or value back into JSON values, for people to read.

Apache's library cannot do this here, since it refuses some schemas that registries and Java take.
"""

import struct
from typing import Any

from app.codec.binary.wire import FRAME_BYTES, read_block, read_datum, read_varint
from app.codec.schema.types import BYTES, STRING, Array, Enum, Fixed, Map, Record, Type, Union

_FORMATS = {"boolean": "?", "float": "<f", "double": "<d"}


def decode(type_: Type, framed: bytes) -> Any:
    """Bytes become Latin-1 text, as they are posted. A union's value gets no wrapper."""
    data = framed[FRAME_BYTES:]
    # Confluent's serializer writes no length when the whole schema is "bytes".
    return data.decode("latin-1") if type_ == BYTES else _read(type_, data, 0)[0]


def _read(type_: Type, data: bytes, at: int) -> tuple[Any, int]:
    match type_:
        case Record():
            members = {}
            for name, field in type_.fields.items():
                members[name], at = _read(field.type, data, at)
            return members, at
        case Array() | Map():
            return _read_items(type_, data, at)
        case Union():
            index, at = read_varint(data, at)
            return _read(type_.branches[index], data, at)
        case Enum():
            index, at = read_varint(data, at)
            return list(type_.symbols)[index], at
        case Fixed():
            return data[at : at + type_.size].decode("latin-1"), at + type_.size
    if type_.name == "null":
        return None, at
    if form := _FORMATS.get(type_.name):
        return struct.unpack_from(form, data, at)[0], at + struct.calcsize(form)
    datum, at = read_datum(type_.name, data, at)
    return datum.decode("latin-1") if isinstance(datum, bytes) else datum, at


def _read_items(type_: Array | Map, data: bytes, at: int) -> tuple[Any, int]:
    items: dict[object, Any] = {}
    while True:
        count, at, _ = read_block(data, at)
        if not count:
            return items if isinstance(type_, Map) else list(items.values()), at
        for _ in range(count):
            name, at = _read(STRING, data, at) if isinstance(type_, Map) else (len(items), at)
            items[name], at = _read(type_.items, data, at)
