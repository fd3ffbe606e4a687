"""The one reader of request bodies: within limits of size and time, and only to a clean end."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from gunicorn.http.errors import ParseException

from app.config import ServerSettings
from app.errors import CheckFailed, Reason, Refused
from app.overload.caps import Slot
from app.proxy.codings import decoded, too_large
from app.proxy.context import connection

_PIECE_BYTES = 256 * 1024
_MIN_HELD_PIECE_BYTES = 1024
#: An upload is taken for as long as some of it arrives within this time.
IDLE_S = 20.0
#: The body of a refused request is read if it comes this quickly.
_DISCARD_S = 0.1
_STARTED = "sluicegate.upload_started"


class UploadLimit:
    """Decides how long a read waits for the client. It is a connection's `read_timeout`."""

    def __init__(
        self, *, total_s: float, idle_s: float, check: Callable[[], None] | None = None
    ) -> None:
        """`check` is called every second of a wait, and raises to end it."""
        self._total_s = total_s
        self._idle_s = idle_s
        self._check = check
        self._ends_at = time.monotonic() + total_s

    def left_s(self) -> float:
        if (left_s := self._ends_at - time.monotonic()) <= 0:
            raise Refused(Reason.UPLOAD_TIMEOUT, f"The upload took more than {self._total_s:g} s")
        return left_s

    def __call__(self, waited_s: float) -> float:
        timeout_s = min(self.left_s(), self._idle_s - waited_s)
        if timeout_s <= 0:
            raise Refused(
                Reason.UPLOAD_TIMEOUT, f"No part of the upload arrived for {self._idle_s:g} s"
            )
        if self._check is None:
            return timeout_s
        self._check()
        return min(1.0, timeout_s)


def pieces(environ: dict[str, Any], limit: UploadLimit, max_bytes: float) -> Iterator[bytes]:
    """Yield the body's bytes as they arrive."""
    environ[_STARTED] = True
    declared = _declared_bytes(environ)
    if declared is not None and declared > max_bytes:
        raise too_large(max_bytes)
    if client := connection(environ):
        client.read_timeout = limit
    stream, received = environ["wsgi.input"], 0
    while received != declared:
        try:
            piece = stream.read(min(_PIECE_BYTES, (declared or _PIECE_BYTES + received) - received))
        except (OSError, ParseException):
            raise Refused(
                Reason.BROKEN_BODY, "The body is cut short, or its chunks are malformed"
            ) from None
        if not piece:
            if declared is not None:
                raise Refused(Reason.BROKEN_BODY, "The body is shorter than its Content-Length")
            return
        received += len(piece)
        if received > max_bytes:
            raise too_large(max_bytes)
        limit.left_s()
        yield piece


def read_body(environ: dict[str, Any], slot: Slot, settings: ServerSettings) -> list[bytes]:
    """Return the body as it was sent. A slow upload is held compressed, which takes less room.

    It stays in pieces, since hundreds of growing buffers would leave the heap full of holes.
    """
    limit = UploadLimit(total_s=settings.upload_timeout_s or math.inf, idle_s=IDLE_S)
    sent: list[bytes] = []
    for piece in pieces(environ, limit, settings.max_request_bytes):
        slot.charge(len(piece))
        is_last_small = sent and len(sent[-1]) < _MIN_HELD_PIECE_BYTES
        sent.append(sent.pop() + piece if is_last_small else piece)
    return sent


def decompress(sent: list[bytes], coding: str | None, slot: Slot, max_bytes: int) -> bytes:
    """Return the plain body. The slot is no longer charged for `sent`, so let go of it."""
    if coding is None:
        return b"".join(sent)
    plain, size_bytes = [], 0
    for piece in decoded(iter(sent), coding, max_bytes, slot.charge):
        if (size_bytes := size_bytes + len(piece)) > max_bytes:
            raise too_large(max_bytes)
        slot.charge(len(piece))
        plain.append(piece)
    slot.charge(-sum(map(len, sent)))
    return b"".join(plain)


def discard_body(environ: dict[str, Any]) -> None:
    """Read an unread body if that is quick, so that the connection can serve another request.

    The web worker discards any rest without a thread, so a client always gets to read its refusal.
    gunicorn's own draining would let anybody, even with no token, hold a thread for 5 s.
    """
    if _STARTED not in environ:
        limit = UploadLimit(total_s=_DISCARD_S, idle_s=_DISCARD_S)
        with suppress(CheckFailed):
            deque(pieces(environ, limit, math.inf), maxlen=0)


def _declared_bytes(environ: dict[str, Any]) -> int | None:
    if "HTTP_TRANSFER_ENCODING" in environ:
        return None
    text = environ.get("CONTENT_LENGTH") or "0"
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise Refused(Reason.BAD_REQUEST, "Content-Length is not a number")
    return int(text)
