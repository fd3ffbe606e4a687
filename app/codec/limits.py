"""Bounds on one record, so that a small body cannot ask for much time or memory."""

import threading
from itertools import accumulate

from app.codec.errors import InvalidRecord

MAX_ITEMS = 300_000
MAX_DEPTH = 100
MAX_INLINE_SCHEMA_BYTES = 64 * 1024
#: How much larger than its JSON a record may become. Only an inline schema's defaults reach this.
MAX_GROWTH_BYTES = 1024 * 1024

#: Parsed JSON can take a hundred times the memory of its text. A process parses one large text
#: at a time, which costs no throughput because parsing holds the GIL anyway.
PARSING = threading.Lock()
LARGE_BYTES = 16 * 1024

_NOT_ITEM_MARKS = bytes(set(range(256)) - set(b",[{"))
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def _item_marks(text: bytes) -> int:
    """An upper bound on the members and elements of a JSON text, found without parsing it."""
    return len(text.translate(None, _NOT_ITEM_MARKS))


def check_shape(text: bytes, path: str) -> None:
    """Refuse a well-formed JSON text that holds too many items or nests too deeply."""
    if len(text) <= LARGE_BYTES and _item_marks(text) <= MAX_DEPTH:
        return
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure, items, in_string = bytearray(), 0, 0
    # The text is split a slice at a time, since the pieces take far more memory than the text.
    for at in range(0, len(unescaped), LARGE_BYTES):
        pieces = unescaped[at : at + LARGE_BYTES].split(b'"')
        outside = b"".join(pieces[in_string::2])
        in_string ^= (len(pieces) - 1) % 2
        items += _item_marks(outside)
        if items > MAX_ITEMS:
            raise too_many_items(path)
        structure += outside.translate(_DEPTH_STEPS, _NOT_BRACKETS)
    if max(accumulate(memoryview(structure).cast("b")), default=0) > MAX_DEPTH:
        raise too_deep(path)


def too_many_items(path: str) -> InvalidRecord:
    return InvalidRecord.at(path, f"at most {MAX_ITEMS} items in one record")


def too_deep(path: str) -> InvalidRecord:
    return InvalidRecord.at(path, f"at most {MAX_DEPTH} levels of nesting")
