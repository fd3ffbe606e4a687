"""Repairs invalid JSON that real clients send, for which the parser would refuse a whole body."""

import re
from collections.abc import Callable

from app.codec.limits import MAX_ITEMS

# Each pattern skips valid text, and captures the next token that needs a repair.
_NON_FINITE = re.compile(rb'(?:[^"ni-]++|"(?:[^"\\]++|\\.)*+"|null|-(?![ni]))*+(-?nan|-?inf)')
_HALF_A_PAIR = re.compile(
    rb"(?:[^\\]++|\\[^u]|\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u(?![dD][89a-fA-F]))*+"
    rb"(\\u[0-9a-fA-F]{4})"
)
_QUOTED = {b"nan": b'"NaN"', b"-nan": b'"NaN"', b"inf": b'"Infinity"', b"-inf": b'"-Infinity"'}
#: This byte replaces the backslash of an unpaired surrogate's escape until its key or value is
#: read. It never occurs in UTF-8, and the parser does not look at it inside a raw key or value.
_MARK = b"\xff"
_MARKED = re.compile(_MARK + rb"(?=u[dD][89a-fA-F][0-9a-fA-F]{2})")


def repair(body: bytes) -> bytes:
    """Return the repaired body, or the same object if there is nothing to repair."""
    # The iOS app writes a non-finite float as a bare `nan` or `inf`.
    body, _ = _replace(body, _NON_FINITE, _QUOTED.__getitem__)
    # Clients escape half a surrogate pair where text was cut in the middle of an emoji.
    return body if _MARK in body else _replace(body, _HALF_A_PAIR, lambda u: _MARK + u[1:])[0]


def unmarked(text: bytes) -> bytes:
    """Restore the unpaired surrogates in a part of a repaired body to how they were sent."""
    return _MARKED.sub(rb"\\", text)


def replace_halves(text: bytes) -> tuple[bytes, int]:
    """Replace each unpaired surrogate with U+FFFD. Returns the JSON and the number replaced."""
    return _replace(unmarked(text), _HALF_A_PAIR, lambda _: rb"\ufffd")


def _replace(
    body: bytes, pattern: re.Pattern[bytes], by: Callable[[bytes], bytes]
) -> tuple[bytes, int]:
    out, at, count = bytearray(), 0, 0
    while count < MAX_ITEMS and (found := pattern.match(body, at)):
        out += body[at : found.start(1)] + by(found[1])
        at, count = found.end(), count + 1
    return b"".join((out, memoryview(body)[at:])) if count else body, count
