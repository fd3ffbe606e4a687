"""Cuts concatenated JSON objects apart as their bytes arrive."""

import re
from collections.abc import Iterator

import msgspec

from app.codec.errors import MalformedJson, TooLarge
from app.codec.json.envelope import BOM
from app.codec.limits import MAX_ITEMS

# Files that were joined into one stream may each start with a byte order mark.
_SPACE = re.compile(rb"(?:\s++|%b)*+" % BOM)
# Matches up to the next brace outside a string, or up to the opening quote of an unfinished string.
_TO_BRACE = re.compile(rb'(?:[^"{}]++|"(?:[^"\\]++|\\.)*+")*+', re.DOTALL)
_STRING_REST = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
# Matches up to the last brace that looks like the end of a whole object.
_TO_LAST_END = re.compile(rb".*\}(?=\s*+(?:\{|\Z))", re.DOTALL)
_decode_objects = msgspec.json.Decoder(msgspec.Raw).decode_lines
#: A record may hold a key and a value with MAX_ITEMS objects each.
_MAX_OBJECTS = 2 * MAX_ITEMS


class Splitter:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        #: The bytes not yet returned, starting with the object that is being read.
        self._buffer = bytearray()
        self._at = self._depth = self._objects = 0
        self._in_string = False

    @property
    def held_bytes(self) -> int:
        return len(self._buffer)

    def feed(self, piece: bytes) -> Iterator[bytes]:
        """Add the next bytes of the stream, and yield the objects that they complete."""
        self._buffer += piece
        if self._depth and (text := self._next()):
            yield text
        if not self._depth:
            yield from self._well_formed()
            while self._begin() and (text := self._next()):
                yield text

    def finish(self) -> None:
        if self._buffer:
            raise MalformedJson("The stream ends inside a record")

    def _well_formed(self) -> list[bytes]:
        """Take all complete objects from the buffer with the JSON parser, which is far quicker.

        If they are not all valid JSON, this takes none. `_next` then finds them by their braces.
        """
        found = _TO_LAST_END.match(self._buffer, 0, self._max_bytes)
        whole = found[0] if found else b""
        try:
            texts = list(map(bytes, _decode_objects(whole)))
        except (msgspec.DecodeError, RecursionError):
            return []
        if not all(text.startswith(b"{") for text in texts):
            return []
        del self._buffer[: len(whole)]
        return texts

    def _next(self) -> bytes | None:
        """Take the object that has begun, if it is complete. It need not be well-formed."""
        ended = self._scan()
        if self._at > self._max_bytes:
            raise TooLarge(f"A record is over {self._max_bytes} bytes (server.maxRequestSize)")
        if not ended:
            return None
        text = bytes(self._buffer[: self._at])
        del self._buffer[: self._at]
        return text

    def _begin(self) -> bool:
        buffer = self._buffer
        del buffer[: _end(_SPACE, buffer, 0)]
        if len(buffer) < len(BOM) and BOM.startswith(buffer):
            return False
        if not buffer.startswith(b"{"):
            raise MalformedJson("A stream is JSON objects one after another, and not an array")
        self._at = self._depth = self._objects = 1
        return True

    def _scan(self) -> bool:
        buffer = self._buffer
        while self._depth:
            self._at = _end(_STRING_REST if self._in_string else _TO_BRACE, buffer, self._at)
            mark = buffer[self._at : self._at + 1]
            if mark == b'"':
                self._in_string = not self._in_string
            elif mark == b"}":
                self._depth -= 1
            elif mark == b"{":
                self._depth += 1
                self._objects += 1
                if self._objects > _MAX_OBJECTS:
                    raise TooLarge(f"A record holds more than {MAX_ITEMS} items")
            else:
                return False
            self._at += 1
        return True


def _end(pattern: re.Pattern[bytes], buffer: bytearray, at: int) -> int:
    found = pattern.match(buffer, at)
    return found.end() if found else at
