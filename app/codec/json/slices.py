"""Cuts a body in the usual form into small arrays of records, without parsing it.

Decoding a slice at a time keeps the work in the processor's cache, and its memory small whatever
the body's size. A pattern finds the cuts, so a cut may fall inside a record. The slice then fails
to parse as an array, so a wrong cut is always noticed.
"""

import re
from collections.abc import Iterator

from app.codec.json.envelope import Envelope, decode_request
from app.errors import CheckFailed

SLICE_BYTES = 20 * 1024
#: A member that holds no array or object, such as a schema's id or its text.
_SIMPLE = rb'\s*+"\w++"\s*+:\s*+(?:"(?:[^"\\]++|\\.)*+"|[\w.+-]++)\s*+'
#: Matches from the start of the body to the bracket that opens its records. It also captures the
#: name of the first record's first member, by which the starts of the other records are found.
_HEAD = re.compile(
    rb'\s*+\{(?:%b,){0,8}\s*+"records"\s*+:\s*+\[(?=\s*+\{\s*+"(key|value)")' % _SIMPLE
)
#: This searches backwards for the end of the records, since a schema's text may hold brackets too.
_TAIL = re.compile(rb"(?s:.*)(\])\s*+(?:,%b){0,8}\}\s*+\Z" % _SIMPLE)
_BETWEEN = {name: re.compile(rb',\s*\{\s*"%b"' % name) for name in (b"key", b"value")}


def sliced(body: bytes) -> tuple[Envelope, Iterator[bytes]] | None:
    """Return the envelope without its records, and their slices. None if the form is unusual."""
    head = _HEAD.match(body)
    if not (head and (tail := _TAIL.match(body, head.end()))):
        return None
    start, end = head.end(), tail.start(1)
    try:
        envelope = decode_request(body[:start] + body[end:], Envelope)
    except CheckFailed:
        return None
    return envelope, _slices(body, start, end, _BETWEEN[head[1]])


def _slices(body: bytes, start: int, end: int, between: re.Pattern[bytes]) -> Iterator[bytes]:
    view = memoryview(body)
    while start < end:
        found = between.search(body, start + SLICE_BYTES, end)
        stop = found.start() if found else end
        yield b"".join((b"[", view[start:stop], b"]"))
        start = stop + 1
