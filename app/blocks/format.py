"""A block, and its record in the topic `_sluicegate_blocks`, whose format is in the manual."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import suppress

import msgspec
from msgspec import Struct

KINDS = ("user", "source", "project", "client")
_VERSION = 1
ERASED_VALUE = msgspec.json.encode({"version": _VERSION})
ERASED_PREFIX = b"erased:"


class Block(Struct, frozen=True):
    kind: str
    id: str
    reason: str
    added_at_epoch_s: int = 0
    #: None stops every token, and every record with this id in its key.
    issued_before_epoch_s: int | None = None
    added_by: str | None = None

    @property
    def cutoff(self) -> float:
        """A token is stopped if it was issued before this time."""
        return math.inf if self.issued_before_epoch_s is None else self.issued_before_epoch_s


class _Value(Struct, rename="camel", gc=False):
    version: int
    reason: str
    added_at: int
    issued_before: int | None = None
    added_by: str | None = None


_decode_value = msgspec.json.Decoder(_Value).decode


def block_key(kind: str, id_: str) -> bytes:
    return f"{kind}:{id_}".encode()


def block_value(block: Block) -> bytes:
    times = block.added_at_epoch_s, block.issued_before_epoch_s
    return msgspec.json.encode(_Value(_VERSION, block.reason, *times, block.added_by))


def digest_of(id_: str) -> str:
    """Stands for a participant's id where we must recognise it, but may not keep it."""
    return hashlib.sha256(id_.encode(errors="replace")).hexdigest()[:32]


def erased_key(user: str, issuer: str) -> bytes:
    """The key of the record which says that a user was erased. RADAR's issuer is empty."""
    return ERASED_PREFIX + f"{digest_of(user)}:{issuer}".encode()


def blocks_in(records: dict[bytes, bytes]) -> Iterator[Block]:
    """Yield the records that are blocks, and skip the others."""
    for key, value in records.items():
        with suppress(UnicodeDecodeError):
            kind, _, id_ = (key or b"").decode().partition(":")
            if kind in KINDS:
                yield _read_block(kind, id_, value)


def _read_block(kind: str, id_: str, data: bytes) -> Block:
    """A value that this version cannot read blocks the id entirely, which is the safe side."""
    try:
        value = _decode_value(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        value = None
    if value is None or value.version != _VERSION:
        return Block(kind, id_, "(stored in a format that this version cannot read)")
    return Block(kind, id_, value.reason, value.added_at, value.issued_before, value.added_by)
