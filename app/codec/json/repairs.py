"""Repairs for what real clients write, and the JSON parser would refuse the whole body for."""

import re
from collections.abc import Callable

from app.codec.limits import MAX_ITEMS

# Each pattern passes over all that is in order, and captures the next thing that is not.
_NON_FINITE = re.compile(rb'(?:[^"ni-]++|"(?:[^"\\]++|\\.)*+"|null|-(?![ni]))*+(-?nan|-?inf)')
_HALF_A_PAIR = re.compile(
    rb"(?:[^\\]++|\\[^u]|\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u(?![dD][89a-fA-F]))*+"
    rb"(\\u[0-9a-fA-F]{4})"
)
_QUOTED = {b"nan": b'"NaN"', b"-nan": b'"NaN"', b"inf": b'"Infinity"', b"-inf": b'"-Infinity"'}
#: UTF-8 never has this byte, and the parser passes over it inside a key or value. It takes the
#: place of the backslash of half a surrogate pair until that key or value is read.
_MARK = b"\xff"
_MARKED = re.compile(_MARK + rb"(?=u[dD][89a-fA-F][0-9a-fA-F]{2})")


def repair(body: bytes) -> bytes:
    """Return the repaired body, or the same object if there is nothing to repair."""
    # The iOS app writes a non-finite float as a bare `nan` or `inf`.
    body, _ = _replace(body, _NON_FINITE, _QUOTED.__getitem__)
    # Clients escape half a surrogate pair where text was cut in the middle of an emoji.
    return body if _MARK in body else _replace(body, _HALF_A_PAIR, lambda u: _MARK + u[1:])[0]


def unmarked(text: bytes) -> bytes:
    """A part of a repaired body, with its halves of surrogate pairs as they were sent."""
    return _MARKED.sub(rb"\\", text)


def replace_halves(text: bytes) -> tuple[bytes, int]:
    """The JSON with U+FFFD for each half of a surrogate pair, marked or not, and their number."""
    return _replace(unmarked(text), _HALF_A_PAIR, lambda _: rb"\ufffd")


def _replace(
    body: bytes, pattern: re.Pattern[bytes], by: Callable[[bytes], bytes]
) -> tuple[bytes, int]:
    out, at, count = bytearray(), 0, 0
    while count < MAX_ITEMS and (found := pattern.match(body, at)):
        out += body[at : found.start(1)] + by(found[1])
        at, count = found.end(), count + 1
    return b"".join((out, memoryview(body)[at:])) if count else body, count
