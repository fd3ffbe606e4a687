"""Decompression that is bounded while it works, and that insists on a complete stream."""

import ctypes
from collections.abc import Callable, Iterator
from itertools import chain

import lzfse
from zlib_ng import zlib_ng

from app.codec.errors import TooLarge
from app.errors import Reason, Refused

_STEP_BYTES = 1024 * 1024
_GZIP, _ZLIB, _RAW_DEFLATE = 31, 15, -15
#: Starting a member takes longer than decoding it, and real clients send one.
_MAX_GZIP_MEMBERS = 10_000

# `lzfse.decompress` has no limit on its output, but the library behind it decodes into a buffer.
_lzfse_decode = ctypes.CDLL(lzfse.__file__).lzfse_decode_buffer
_BUFFER = ctypes.c_char_p, ctypes.c_size_t
_lzfse_decode.argtypes = (*_BUFFER, *_BUFFER, ctypes.c_void_p)
_lzfse_decode.restype = ctypes.c_size_t
_LZFSE_END = b"bvx$"


def too_large(max_bytes: float) -> TooLarge:
    return TooLarge(f"The body is over {max_bytes:.0f} bytes (server.maxRequestSize)")


def decoded(
    pieces: Iterator[bytes], coding: str | None, max_bytes: int, charge: Callable[[int], None]
) -> Iterator[bytes]:
    """Pieces of at most 1 MiB. Only LZFSE, which cannot be streamed, is held to `max_bytes`."""
    if coding is None or not (first := next(pieces, b"")):
        return pieces
    pieces = chain([first], pieces)
    if coding == "lzfse":
        return _unlzfse(pieces, max_bytes, charge)
    if coding == "gzip":
        return _inflate(pieces, coding, _GZIP)
    return _inflate(pieces, coding, _ZLIB if first[0] & 0x0F == 8 else _RAW_DEFLATE)


def _inflate(pieces: Iterator[bytes], coding: str, window: int) -> Iterator[bytes]:
    inflater, members = zlib_ng.decompressobj(window), 1
    for piece in pieces:
        more = True
        while more:
            if inflater.eof:
                members += 1
                if window != _GZIP or members > _MAX_GZIP_MEMBERS:
                    raise Refused(
                        Reason.BROKEN_BODY, f"More bytes follow the end of the {coding} stream"
                    )
                inflater = zlib_ng.decompressobj(window)
            try:
                out = inflater.decompress(piece, _STEP_BYTES)
            except zlib_ng.error:  # type: ignore[misc]  # Its stub calls the class an instance.
                raise Refused(Reason.BROKEN_BODY, f"The body is not valid {coding}") from None
            piece = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            more = bool(piece) or (len(out) == _STEP_BYTES and not inflater.eof)
            yield out
    if not inflater.eof:
        raise Refused(Reason.BROKEN_BODY, f"The {coding} stream is cut short")


def _unlzfse(
    pieces: Iterator[bytes], max_bytes: int, charge: Callable[[int], None]
) -> Iterator[bytes]:
    packed = bytearray()
    for piece in pieces:
        charge(2 * len(piece))
        packed += piece
        if len(packed) > max_bytes:
            raise too_large(max_bytes)
    source = bytes(packed)
    # Block headers can lie about sizes, so the buffer grows until the output leaves room in it.
    room = min(16 * len(source) + 4096, max_bytes + 1)
    while True:
        charge(room)
        buffer = ctypes.create_string_buffer(room)
        size = _lzfse_decode(buffer, room, source, len(source), None)
        if size < room:
            break
        if room > max_bytes:
            raise too_large(max_bytes)
        del buffer
        charge(-room)
        room = min(4 * room, max_bytes + 1)
    if not size or not source.endswith(_LZFSE_END):
        raise Refused(Reason.BROKEN_BODY, "The body is not valid lzfse")
    # The decoder stops at the first end mark. If it can do without the last byte, that mark was
    # not the body's last, and whatever follows it would be lost.
    has_inner_mark = source.find(_LZFSE_END) < len(source) - len(_LZFSE_END)
    if has_inner_mark and _lzfse_decode(buffer, room, source, len(source) - 1, None):
        raise Refused(Reason.BROKEN_BODY, "More bytes follow the end of the lzfse stream")
    view = memoryview(buffer)
    for at in range(0, size, _STEP_BYTES):
        yield bytes(view[at : min(size, at + _STEP_BYTES)])
    charge(-room - 2 * len(source))
