"""Encodes JSON keys and values as framed Avro, on a compiled path or else on a general one.

Both give the same bytes or the same refusal, because the compiled path never refuses. It takes
Avro's standard JSON form, in which most union values may lack their wrapper, and hands everything
else to the general path.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from itertools import groupby
from typing import Any, TypeAlias

import msgspec
from msgspec import Raw

from app.codec.binary.wire import FRAME_BYTES, frame, without_length
from app.codec.errors import InvalidRecord, MalformedJson, TooLarge
from app.codec.json.compile import NEEDS_TOLERANCE, UNUSUAL, compile_writers
from app.codec.json.envelope import keeps_every_member
from app.codec.json.reader import Reader, json_object
from app.codec.json.repairs import replace_halves
from app.codec.json.scalars import Number
from app.codec.json.typed import typed_entries
from app.codec.limits import (
    LARGE_BYTES,
    MAX_DEPTH,
    MAX_GROWTH_BYTES,
    MAX_ITEMS,
    PARSING,
    check_shape,
    too_deep,
    too_many_items,
)
from app.codec.schema.mapping import plan_mapping
from app.codec.schema.parse import Schema
from app.codec.schema.plan import Plan, write
from app.codec.schema.types import BYTES, NO_DEFAULT, Type, nesting, null_of
from app.codec.stats import NO_STATS, ConversionStats, ReadOptions

_GENERAL_PARSER = json.JSONDecoder(parse_float=Number, object_pairs_hook=json_object)
_NOT_STANDARD = (msgspec.DecodeError, RecursionError, *UNUSUAL)
_NO_LOCK = nullcontext()

#: Each key with the number of consecutive records that have it, and all the encoded values.
Encoded: TypeAlias = tuple[list[tuple[Raw, int]], list[bytes]]


class _CompiledPath:
    def __init__(self, source: Type, plan: Plan, prefix: bytes) -> None:
        self._decode_full = msgspec.json.Decoder(typed_entries(source, sparse=False)).decode
        self._decode_sparse = msgspec.json.Decoder(typed_entries(source, sparse=True)).decode
        self._quick, self._tolerant = compile_writers(plan, prefix, source.name, owner=self)
        #: Whether the schema allows values that are nested more deeply than MAX_DEPTH.
        self.deep = nesting(source) > MAX_DEPTH
        #: Whether the schema accepts null. A null value must be stored as a tombstone, so such a
        #: schema's batches are encoded one record at a time.
        self.takes_null = null_of(source) is not NO_DEFAULT

    def encode(self, text: bytes) -> Encoded | None:
        """Encode an array of records, if all have the standard form."""
        try:
            try:
                entries, full = self._decode_full(text), True
            except msgspec.ValidationError:
                entries, full = self._decode_sparse(text), False
            try:
                values, commas = (self._tolerant if _is_large(text) else self._quick)(entries)
            except NEEDS_TOLERANCE:
                values, commas = self._tolerant(entries)
            keys = [entry.key for entry in entries]
            if keys and keys.count(keys[0]) == len(keys):
                groups = [(keys[0], len(keys))]
                commas += bytes(keys[0]).count(b",") * len(keys)
            else:
                groups = [(key, len(list(same))) for key, same in groupby(keys)]
                commas += b"".join(keys).count(b",")
            # The decoder keeps only the last of repeated members. Each repeat brings a comma,
            # so there is none if the decoded records account for all the commas of the text.
            if full and text.count(b",") == commas + 2 * len(keys) - 1:
                return groups, values
            # Absent members and commas inside strings spoil that count, so use a slower check.
            return (groups, values) if keeps_every_member(text, msgspec.json.decode(text)) else None
        except _NOT_STANDARD:
            return None


def _as_records(values: Sequence[Raw]) -> bytes:
    """Give each value a dummy key, since the compiled path reads only arrays of whole records."""
    return b'[{"key":0,"value":%b}]' % b'},{"key":0,"value":'.join(values)


def _is_large(text: bytes | Raw) -> bool:
    return len(text) > 2 * LARGE_BYTES


class Encoder:
    """Reads JSON in the schema `source` and writes it in `target`, framed with `schema_id`."""

    def __init__(
        self,
        source: Schema,
        target: Schema,
        schema_id: int,
        *,
        compiled: bool,
        foreign: bool = False,
    ) -> None:
        """Raises Unmappable. Only the registry's schemas should be `compiled`.

        `foreign` says that `source` is not a version of the subject that `target` belongs to.
        """
        self.source = source
        self.target = target
        self.schema_id = schema_id
        self._plan = plan_mapping(source, target, foreign=foreign)
        self._frame = frame(schema_id)
        self._compiled: _CompiledPath | None = None
        if compiled and target.root != BYTES:
            # msgspec refuses a field name with a quote, and Python refuses very deep expressions.
            with suppress(ValueError, RecursionError, SyntaxError, MemoryError):
                self._compiled = _CompiledPath(source.root, self._plan, self._frame)
        self.is_compiled = self._compiled is not None

    def encode_slice(self, text: bytes) -> Encoded | None:
        """Encode an array of records, if all have the standard form."""
        compiled = self._compiled
        if compiled is None or compiled.deep or compiled.takes_null or len(text) > MAX_ITEMS:
            return None
        if not _is_large(text):
            return compiled.encode(text)
        with PARSING:
            return compiled.encode(text)

    def encode_all(self, texts: Sequence[Raw]) -> list[bytes] | None:
        """Encode several JSON values, if all have the standard form."""
        encoded = self.encode_slice(_as_records(texts))
        return encoded[1] if encoded and len(encoded[1]) == len(texts) else None

    def encode(
        self, text: Raw, path: str, options: ReadOptions, fill: Mapping[str, str] | None = None
    ) -> tuple[bytes, ConversionStats]:
        """Encode one JSON value. `fill` gives values for null or missing top-level members."""
        with PARSING if len(text) > LARGE_BYTES else _NO_LOCK:
            if compiled := self._compiled:
                if compiled.deep or len(text) > MAX_ITEMS:
                    check_shape(bytes(text), path)
                encoded = compiled.encode(_as_records([text]))
                if encoded and len(encoded[1]) == 1:
                    return encoded[1][0], NO_STATS
            return self._encode_general(text, path, options, fill)

    def _encode_general(
        self, text: Raw, path: str, options: ReadOptions, fill: Mapping[str, str] | None
    ) -> tuple[bytes, ConversionStats]:
        value, replaced = _parse(text, path)
        if fill and isinstance(value, dict):
            value.update({name: part for name, part in fill.items() if value.get(name) is None})
        reader, out = Reader(path, options), bytearray(self._frame)
        try:
            datum = reader.read(self.source.root, value)
            # In an array, the two characters "1," can become an 8-byte double: four times as much.
            write(self._plan, datum, out, 4 * len(text) + MAX_GROWTH_BYTES)
        except RecursionError:
            raise too_deep(path) from None
        except OverflowError:
            raise TooLarge(f"{path} grows by over 1 MiB when defaults are added", path) from None
        if self.target.root == BYTES:
            out[FRAME_BYTES:] = without_length(bytes(out[FRAME_BYTES:]))
        return bytes(out), reader.stats(replaced)


def decode_text(text: Raw, path: str) -> tuple[str, ConversionStats]:
    """Read a JSON string, for a key that is stored as plain text. Raises InvalidRecord."""
    if not bytes(text).startswith(b'"'):
        raise InvalidRecord.at(path, "a string")
    value, replaced = _parse(text, path)
    return value, ConversionStats(replaced=replaced) if replaced else NO_STATS


def _parse(text: Raw, path: str) -> tuple[Any, int]:
    """Parse a JSON text, and return its value and the number of unpaired surrogates replaced."""
    check_shape(sent := bytes(text), path)
    mended, replaced = replace_halves(sent)
    if replaced >= MAX_ITEMS:
        raise too_many_items(path)
    try:
        return _GENERAL_PARSER.decode(mended.decode()), replaced
    except UnicodeDecodeError:
        raise MalformedJson(f"{path} has text that is not UTF-8") from None
    except json.JSONDecodeError:
        raise MalformedJson(f"{path} is not valid JSON") from None
    except ValueError:
        raise InvalidRecord.at(path, "numbers of at most 4300 digits") from None
