"""The smallest pieces of Avro's binary encoding and of Confluent's framing."""

import struct

FRAME_BYTES = 5
_CONTINUATION_BYTES = bytes(range(0x80, 0x100))


def frame(schema_id: int) -> bytes:
    return struct.pack(">bI", 0, schema_id)


class _Varints(dict[int, bytes]):
    """Maps integers to zigzag varints. Small ones, such as lengths, are computed in advance."""

    def __missing__(self, value: int) -> bytes:
        rest = (value << 1) ^ (value >> 63)
        if 0x3FFF < rest <= 0x1FFFFF:
            return bytes((rest & 0x7F | 0x80, rest >> 7 & 0x7F | 0x80, rest >> 14))
        out = []
        while rest > 0x7F:
            out.append(rest & 0x7F | 0x80)
            rest >>= 7
        out.append(rest)
        return bytes(out)


VARINTS = _Varints()
VARINTS.update({value: VARINTS[value] for value in range(-1024, 8192)})


def sized(data: bytes) -> bytes:
    return VARINTS[len(data)] + data


def without_length(data: bytes) -> bytes:
    """Undo `sized`. Confluent's serializer writes no length when the whole schema is "bytes"."""
    return data.lstrip(_CONTINUATION_BYTES)[1:]


def read_varint(data: bytes, at: int, bits: int = 64) -> tuple[int, int]:
    """The number at `at` and the position after it.

    Raises IndexError at the end of the data and ValueError for a number wider than `bits`.
    """
    zigzag = shift = 0
    while (byte := data[at]) > 0x7F:
        zigzag |= (byte & 0x7F) << shift
        shift += 7
        at += 1
        if shift >= bits:
            raise ValueError
    zigzag |= byte << shift
    if zigzag >> bits:
        raise ValueError
    return (zigzag >> 1) ^ -(zigzag & 1), at + 1


def read_sized(data: bytes, at: int) -> tuple[bytes, int]:
    """The length-prefixed bytes at `at` and the position after them."""
    size, at = read_varint(data, at)
    if size < 0:
        raise ValueError
    if at + size > len(data):
        raise IndexError
    return data[at : at + size], at + size


def read_datum(type_name: str, data: bytes, at: int) -> tuple[int | str | bytes, int]:
    """The int, long, string or bytes at `at` and the position after it."""
    if type_name in ("int", "long"):
        return read_varint(data, at, 32 if type_name == "int" else 64)
    content, at = read_sized(data, at)
    return content.decode() if type_name == "string" else content, at


def read_block(data: bytes, at: int) -> tuple[int, int, int | None]:
    """Return an array or map block's item count, its start, and its end if it gives a size."""
    count, at = read_varint(data, at)
    if count >= 0:
        return count, at, None
    size, at = read_varint(data, at)
    return -count, at, at + size
