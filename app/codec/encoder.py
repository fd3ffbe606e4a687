"""JSON keys and values into framed Avro: the compiled path, with the general path behind it.

Both give the same bytes or the same refusal, because the compiled path never refuses. It takes
Avro's standard JSON form and hands everything else to the general path.
"""

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import Any

import msgspec
from msgspec import Raw

from app.codec.binary.wire import frame
from app.codec.errors import InvalidRecord, MalformedJson, TooLarge
from app.codec.json.compile import NEEDS_TOLERANCE, UNUSUAL, compile_writers
from app.codec.json.reader import Reader
from app.codec.json.repairs import unmarked
from app.codec.json.scalars import Number
from app.codec.json.typed import typed, typed_entries
from app.codec.limits import (
    LARGE_BYTES,
    MAX_DEPTH,
    MAX_GROWTH_BYTES,
    MAX_ITEMS,
    PARSING,
    check_shape,
    too_deep,
)
from app.codec.mapping import plan_mapping
from app.codec.notes import Notes
from app.codec.schema.parse import Schema
from app.codec.schema.plan import Plan, write
from app.codec.schema.types import NO_DEFAULT, Type, nesting, null_of

_UNTYPED = msgspec.json.Decoder(float_hook=Number)
_NOT_STANDARD = (msgspec.DecodeError, RecursionError, *UNUSUAL)
_NO_LOCK = nullcontext()


class _Compiled:
    def __init__(self, source: Type, plan: Plan, prefix: bytes) -> None:
        value_type = typed(source, {})
        self.decode_one = msgspec.json.Decoder(value_type).decode
        self.decode_slice = msgspec.json.Decoder(typed_entries(value_type)).decode
        self._quick, self._tolerant = compile_writers(plan, prefix, owner=self)
        #: Whether a value in the standard form can pass the limit on nesting.
        self.deep = nesting(source) > MAX_DEPTH
        #: A null value is a tombstone whatever the schema, so a batch must be searched for one.
        self.takes_null = null_of(source) is not NO_DEFAULT

    def write_one(self, value: object, *, large: bool) -> bytes:
        try:
            return (self._tolerant if large else self._quick).one(value)
        except NEEDS_TOLERANCE:
            return self._tolerant.one(value)

    def write_all(self, entries: list[Any], *, large: bool) -> list[bytes]:
        try:
            return (self._tolerant if large else self._quick).all(entries)
        except NEEDS_TOLERANCE:
            return self._tolerant.all(entries)


class Encoder:
    """Reads JSON in the schema `source` and writes it in `target`, framed with `schema_id`."""

    def __init__(self, source: Schema, target: Schema, schema_id: int, *, compiled: bool) -> None:
        """Raises Unmappable. Only the registry's schemas should be `compiled`."""
        self.source = source
        self.target = target
        self.schema_id = schema_id
        mapping = plan_mapping(source.root, target.root)
        self.dropped = mapping.dropped
        self._plan = mapping.plan
        self._frame = frame(schema_id)
        self._compiled: _Compiled | None = None
        if compiled:
            # msgspec refuses a field name with a quote in it, and Python very deep expressions.
            with suppress(ValueError, RecursionError, SyntaxError, MemoryError):
                self._compiled = _Compiled(source.root, self._plan, self._frame)

    def encode_slice(self, text: bytes) -> tuple[list[Raw], list[bytes]] | None:
        """The keys and encoded values of an array of records, if all have the standard form."""
        compiled = self._compiled
        if compiled is None or compiled.deep or compiled.takes_null or len(text) > MAX_ITEMS:
            return None
        large = len(text) > 2 * LARGE_BYTES
        with PARSING if large else _NO_LOCK:
            try:
                entries = compiled.decode_slice(text)
                values = compiled.write_all(entries, large=large)
            except _NOT_STANDARD:
                return None
            return [entry.key for entry in entries], values

    def encode(
        self, text: Raw, path: str, notes: Notes, fill: Mapping[str, str] | None = None
    ) -> bytes:
        """One well-formed JSON value. `fill` stands in for top-level members that are null."""
        if len(text) <= LARGE_BYTES:
            return self._standard(text, path) or self._general(text, path, notes, fill)
        with PARSING:
            return self._standard(text, path) or self._general(text, path, notes, fill)

    def _standard(self, text: Raw, path: str) -> bytes | None:
        compiled = self._compiled
        if compiled is None:
            return None
        if compiled.deep or len(text) > MAX_ITEMS:
            check_shape(bytes(text), path)
        try:
            return compiled.write_one(compiled.decode_one(text), large=len(text) > LARGE_BYTES)
        except _NOT_STANDARD:
            return None

    def _general(self, text: Raw, path: str, notes: Notes, fill: Mapping[str, str] | None) -> bytes:
        notes.general += 1
        check_shape(bytes(text), path)
        try:
            value: Any = _UNTYPED.decode(text)
        except msgspec.ValidationError:
            raise InvalidRecord.at(path, "numbers of at most 4300 digits") from None
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise _bad_text(text, path) from None
        if fill and isinstance(value, dict):
            value.update({name: text for name, text in fill.items() if value.get(name) is None})
        out = bytearray(self._frame)
        try:
            datum = Reader(path, notes).read(self.source.root, value)
            # A number of two characters in an array can take eight bytes.
            write(self._plan, datum, out, 4 * len(text) + MAX_GROWTH_BYTES)
        except RecursionError:
            raise too_deep(path) from None
        except OverflowError:
            raise TooLarge(f"{path} grows by over 1 MiB when defaults are added", path) from None
        return bytes(out)


def _bad_text(text: Raw, path: str) -> Exception:
    try:
        unmarked(bytes(text)).decode()
    except UnicodeDecodeError:
        return MalformedJson(f"{path} has text that is not UTF-8")
    return InvalidRecord.at(path, "text with no half of a surrogate pair, such as a cut emoji")
