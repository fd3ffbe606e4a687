"""Reads who a key belongs to from its stored bytes, so that what is authorized is what is kept."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from app.codec.binary.walker import Walker
from app.codec.binary.wire import FRAME_BYTES, VARINTS, read_sized, read_varint, sized
from app.codec.schema.types import NULL, STRING, Enum, Record, Type, Union

OWNER_FIELDS = frozenset({"projectId", "userId", "sourceId"})
_SMALL_BYTES = 256


class StoredKey(NamedTuple):
    #: Framed Avro.
    data: bytes
    #: Those of the owner's fields that the schema has; None unless the key is a record. A value
    #: that cannot be read as text is given as bytes, which equal no id.
    owner: Mapping[str, object] | None


def stored_key(type_: Type, data: bytes, default_project: str | None) -> StoredKey:
    """`data` is a valid framed key. A null project becomes `default_project` where it can."""
    if not isinstance(type_, Record):
        return StoredKey(data, None)
    return (_remembered if len(data) <= _SMALL_BYTES else _read)(type_, data, default_project)


def _read(type_: Record, data: bytes, default_project: str | None) -> StoredKey:
    owner: dict[str, object] = {}
    wanted = len(OWNER_FIELDS & type_.fields.keys())
    at = FRAME_BYTES
    for name, field in type_.fields.items():
        if len(owner) == wanted:
            break
        if name not in OWNER_FIELDS:
            at = Walker(data, "key", {}).skip(field.type, at)
            continue
        owner[name], end = _identifier(field.type, data, at)
        fills = name == "projectId" and owner[name] is None and isinstance(field.type, Union)
        if fills and default_project is not None:
            assert isinstance(field.type, Union)
            if STRING in field.type.branches:
                project = VARINTS[field.type.branches.index(STRING)]
                project += sized(default_project.encode())
                return _read(type_, data[:at] + project + data[end:], None)
        at = end
    return StoredKey(data, owner)


#: A phone sends the same key with every request.
_remembered = lru_cache(maxsize=4096)(_read)


def _identifier(type_: Type, data: bytes, at: int) -> tuple[object, int]:
    if isinstance(type_, Union):
        index, at = read_varint(data, at)
        type_ = type_.branches[index]
    if type_ == STRING:
        text, end = read_sized(data, at)
        return text.decode(), end
    if type_ == NULL:
        return None, at
    end = Walker(data, "key", {}).skip(type_, at)
    if isinstance(type_, Enum):
        return list(type_.symbols)[read_varint(data, at)[0]], end
    return data[at:end], end
