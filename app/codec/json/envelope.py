"""The JSON body of a produce request, around its keys and values."""

from contextvars import ContextVar
from itertools import count
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Raw

from app.codec.errors import InvalidEnvelope, MalformedJson, TooLarge
from app.codec.json.repairs import repair
from app.codec.limits import MAX_DEPTH, PARSING

T = TypeVar("T")

BOM = b"\xef\xbb\xbf"
NULL = Raw(b"null")
Int32 = Annotated[int, Meta(ge=-(2**31), lt=2**31)]

_most_records: ContextVar[tuple["count[int]", int]] = ContextVar("most_records")


class Entry(msgspec.Struct, gc=False):
    key: Raw = NULL
    value: Raw = NULL
    partition: Int32 | None = None

    def __post_init__(self) -> None:
        # Counted while decoding: millions of entries would fill memory before a later check.
        seen, most = _most_records.get()
        if next(seen) >= most:
            raise too_many_records(most)


class Envelope(msgspec.Struct):
    records: list[Entry]
    key_schema_id: Int32 | float | str | None = None
    value_schema_id: Int32 | float | str | None = None
    key_schema: Raw = NULL
    value_schema: Raw = NULL

    def schema_of(self, side: str) -> int | str | None:
        """The id or else the text of the "key" or "value" schema. Only a number is an id."""
        schema_id = getattr(self, f"{side}_schema_id")
        if isinstance(schema_id, int | float):
            if schema_id != int(schema_id):
                raise InvalidEnvelope(f"{side}_schema_id is not a whole number")
            return int(schema_id)
        try:
            return msgspec.json.Decoder(str | None).decode(getattr(self, f"{side}_schema"))
        except msgspec.DecodeError:
            raise InvalidEnvelope(f"{side}_schema must be the schema as a JSON string") from None


def too_many_records(most: int) -> TooLarge:
    return TooLarge(f"The batch has more than {most} records (server.maxRecords)")


def read_envelope(body: bytes, most_records: int) -> Envelope:
    with PARSING:
        envelope = decode_request(body, Envelope, most_records)
    seen, _ = _most_records.get()
    if next(seen) != len(envelope.records):
        # The parser keeps only the last, and the others would be lost behind a 200.
        raise InvalidEnvelope("The body has more than one member named records")
    return envelope


def decode_request(body: bytes, type_: type[T], most_records: int = 0) -> T:
    """Decode a request, with errors in words that quote nothing from it."""
    try:
        return _decode(body, type_, most_records)
    except MalformedJson:
        if (repaired := repair(body)) is body:
            raise
    return _decode(repaired, type_, most_records)


def _decode(body: bytes, type_: type[T], most_records: int) -> T:
    _most_records.set((count(), most_records))
    try:
        return msgspec.json.decode(body, type=type_)
    except msgspec.ValidationError as error:
        # These name types and our own members only, since keys and values stay raw.
        raise InvalidEnvelope(f"The body is not a produce request: {error}") from None
    except RecursionError:
        raise InvalidEnvelope(f"The body has more than {MAX_DEPTH} levels of nesting") from None
    except UnicodeDecodeError:
        raise MalformedJson("The body is not UTF-8") from None
    except msgspec.DecodeError as error:
        if not body or body.isspace():
            raise MalformedJson("The body is empty") from None
        if b"\0" in body[:4]:
            raise MalformedJson("The body is not JSON in UTF-8: is it UTF-16 or binary?") from None
        raise MalformedJson(f"The body is not valid JSON in UTF-8: {error}") from None
