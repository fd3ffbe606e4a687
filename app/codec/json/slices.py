"""Cuts a body in the usual form into small arrays of records, without parsing it.

Decoding a slice at a time keeps the work in the processor's cache, and its memory small whatever
the body's size. A pattern finds the cuts, so a cut may fall inside a record. The slice then fails
to parse as an array, so a wrong cut is always noticed.
"""

import re
from collections.abc import Iterator

import msgspec

from app.codec.json.envelope import Int32

_SLICE_BYTES = 20 * 1024
_MAX_FRAME_BYTES = 1024
_FIRST_MEMBER = re.compile(rb'\s*\{\s*"(key|value)"')
_BETWEEN = {name: re.compile(rb',\s*\{\s*"%b"' % name) for name in (b"key", b"value")}


class _Frame(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    key_schema_id: Int32
    value_schema_id: Int32
    records: tuple[()]


_decode_frame = msgspec.json.Decoder(_Frame).decode


class Sliced(msgspec.Struct, frozen=True):
    key_schema_id: int
    value_schema_id: int
    slices: Iterator[bytes]


def sliced(body: bytes) -> Sliced | None:
    """Return None unless the body has exactly two schema ids and a list of records."""
    start, end = body.find(b"[", 0, _MAX_FRAME_BYTES) + 1, body.rfind(b"]")
    first = _FIRST_MEMBER.match(body, start)
    if not (start and first and start < end > len(body) - _MAX_FRAME_BYTES):
        return None
    around = body[:start] + body[end:]
    # A third comma means that a member is repeated, which the decoder would not report.
    if around.count(b",") != 2:
        return None
    try:
        frame = _decode_frame(around)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    slices = _slices(body, start, end, _BETWEEN[first[1]])
    return Sliced(frame.key_schema_id, frame.value_schema_id, slices)


def _slices(body: bytes, start: int, end: int, between: re.Pattern[bytes]) -> Iterator[bytes]:
    view = memoryview(body)
    while start < end:
        found = between.search(body, start + _SLICE_BYTES, end)
        stop = found.start() if found else end
        yield b"".join((b"[", view[start:stop], b"]"))
        start = stop + 1
