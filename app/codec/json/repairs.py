"""Repairs for what real clients write, and the JSON parser would refuse the whole body for."""

import re
from collections.abc import Callable

from app.codec.limits import MAX_ITEMS

# Each pattern passes over all that is in order, and captures the next thing that is not.
_NON_FINITE = re.compile(rb'(?:[^"ni-]++|"(?:[^"\\]++|\\.)*+"|null|-(?![ni]))*+(-?nan|-?inf)')
_HALF_A_PAIR = re.compile(
    rb"(?:[^\\]++|\\[^u]|\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u(?![dD][89a-fA-F]))*+(\\u)"
)
_QUOTED = {b"nan": b'"NaN"', b"-nan": b'"NaN"', b"inf": b'"Infinity"', b"-inf": b'"-Infinity"'}
#: UTF-8 never has this byte. The parser skips it, and then refuses only the record that has it.
_MARK = b"\xff"


def repair(body: bytes) -> bytes:
    """The same object if there is nothing to repair."""
    # The iOS app writes a non-finite float as a bare `nan` or `inf`.
    body = _replace(body, _NON_FINITE, _QUOTED.__getitem__)
    # JavaScript escapes half a surrogate pair where text was cut in the middle of an emoji.
    return body if _MARK in body else _replace(body, _HALF_A_PAIR, lambda _: _MARK + b"u")


def unmarked(text: bytes) -> bytes:
    """A part of a repaired body, with its halves of surrogate pairs as they were sent."""
    return text.replace(_MARK + b"u", b"\\u")


def _replace(body: bytes, pattern: re.Pattern[bytes], by: Callable[[bytes], bytes]) -> bytes:
    out, at = bytearray(), 0
    for _ in range(MAX_ITEMS):
        if not (found := pattern.match(body, at)):
            break
        out += body[at : found.start(1)] + by(found[1])
        at = found.end()
    return b"".join((out, memoryview(body)[at:])) if at else body
