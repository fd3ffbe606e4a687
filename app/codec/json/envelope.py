"""Parses the JSON body of a produce request, but leaves its keys and values as raw text."""

import re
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
#: Stands for a value that the record does not have at all.
ABSENT = Raw()
Int32 = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
#: Confluent's proxy also takes ids and partitions as text.
_INTEGER_TEXT = r"\A[+-]?[0-9]{1,10}\Z"
IntegerText = Annotated[str, Meta(pattern=_INTEGER_TEXT)]

_max_records: ContextVar[tuple["count[int]", int]] = ContextVar("max_records")
_members_seen: ContextVar["count[int]"] = ContextVar("members_seen")
_MAX_MEMBERS = 1000
_ESCAPED_COLON = re.compile(rb"\\u003[aA]")


class Header(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    name: str
    #: JSON holds this as base64.
    value: bytes | None = None


class SentRecord(msgspec.Struct, omit_defaults=True, gc=False):
    key: Raw = NULL
    value: Raw = ABSENT
    partition: Int32 | IntegerText | None = None
    timestamp: int | str | None = None
    headers: list[Header] | None = None

    def __post_init__(self) -> None:
        # Entries are counted here, since millions of them would fill memory before a later check.
        seen, max_records = _max_records.get()
        if next(seen) >= max_records:
            raise too_many_records(max_records)


class Envelope(msgspec.Struct, omit_defaults=True):
    records: list[SentRecord]
    key_schema_id: Int32 | float | str | None = None
    value_schema_id: Int32 | float | str | None = None
    key_schema: Raw = NULL
    value_schema: Raw = NULL

    def schema_of(self, side: str) -> int | str | None:
        """Return the id of the "key" or "value" schema if that is a number, or else its text."""
        schema_id = getattr(self, f"{side}_schema_id")
        if isinstance(schema_id, str) and re.match(_INTEGER_TEXT, schema_id):
            return int(schema_id)
        if isinstance(schema_id, int | float):
            if schema_id != int(schema_id):
                raise InvalidEnvelope(f"{side}_schema_id is not a whole number")
            return int(schema_id)
        try:
            return msgspec.json.Decoder(str | None).decode(getattr(self, f"{side}_schema"))
        except msgspec.DecodeError:
            raise InvalidEnvelope(f"{side}_schema must be the schema as a JSON string") from None


def integer(sent: int | str | None) -> int | None:
    """Convert a member of the type `Int32 | IntegerText | None`."""
    return None if sent is None else int(sent)


def too_many_records(max_records: int) -> TooLarge:
    return TooLarge(f"The batch has more than {max_records} records (server.maxRecords)")


def read_envelope(body: bytes, max_records: int) -> Envelope:
    with PARSING:
        return decode_request(body, Envelope, max_records)


def decode_request(body: bytes, type_: type[T], max_records: int = 0) -> T:
    """Decode a request. No error message quotes anything from the body."""
    try:
        return _decode(body, type_, max_records)
    except MalformedJson:
        if (repaired := repair(body)) is body:
            raise
    return _decode(repaired, type_, max_records)


def _decode(body: bytes, type_: type[T], max_records: int) -> T:
    _max_records.set((count(), max_records))
    try:
        request = msgspec.json.decode(body, type=type_)
        _refuse_losses(body, request)
    except msgspec.ValidationError as error:
        # msgspec's message is safe to show. Keys and values are not decoded, so it names only types
        # and the members around them.
        raise InvalidEnvelope(f"The body is not a produce request: {error!s:.200}") from None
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
    return request


class _Name:
    """The name of a member. It equals no other, so a dict keeps both of two repeated members."""

    def __init__(self, _: type, text: str) -> None:
        self.text = text
        if next(_members_seen.get()) >= _MAX_MEMBERS:
            raise InvalidEnvelope(f"An object of the body has more than {_MAX_MEMBERS} members")


_decode_members = msgspec.json.Decoder(dict[_Name, Raw], dec_hook=_Name).decode
_decode_elements = msgspec.json.Decoder(list[Raw]).decode


def keeps_every_member(text: bytes, decoded: object) -> bool:
    """Return True if decoding certainly dropped no member of the text.

    A dropped member would leave the re-encoded JSON with fewer colons than the original.
    """
    kept = msgspec.json.encode(decoded).count(b":")
    return kept == text.count(b":") and not _ESCAPED_COLON.search(text)


def _refuse_losses(text: bytes | Raw, decoded: object) -> None:
    """Refuse a body from which the decoder may have silently dropped data.

    The decoder keeps only the last of repeated members, and skips unknown ones. An unknown member
    is allowed if the object also has its value. Otherwise it may be the value under a wrong name.
    """
    # Re-encoding adds no member, so one count of colons can check everything. This nearly always
    # succeeds, and saves looking at each object.
    if not isinstance(decoded, list | msgspec.Struct) or keeps_every_member(bytes(text), decoded):
        return
    if isinstance(decoded, list):
        for element, item in zip(_decode_elements(text), decoded, strict=True):
            _refuse_losses(element, item)
    else:
        _members_seen.set(count())
        known: dict[str, Raw] = {}
        members = _decode_members(text)
        for name, member in members.items():
            is_field = name.text in decoded.__struct_fields__
            if is_field and known.setdefault(name.text, member) is not member:
                raise InvalidEnvelope(f"The body has more than one member named {name.text}")
        if isinstance(decoded, SentRecord) and len(members) > len(known) and "value" not in known:
            raise InvalidEnvelope("An object of the body has an unknown member and no value")
        for field, member in known.items():
            _refuse_losses(member, getattr(decoded, field))
