"""The one reader of request bodies: within limits of size and time, and only to a clean end."""

import io
import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from gunicorn.http.errors import ParseException

from app.codec.errors import TooLarge
from app.config import ServerSettings
from app.proxy.codings import decoded, too_large
from app.proxy.errors import BadRequest, BrokenBody, UploadTimeout
from app.proxy.gate import Ticket

PIECE_BYTES = 256 * 1024
#: An upload may keep its thread waiting this long in all before it counts as slow.
_GRACE_S = 0.1
_IDLE_S = 20.0
_STARTED = "sluicegate.upload_started"


class Patience:
    """Decides how long a read waits for the client. See `app.server.connection`."""

    def __init__(
        self,
        ticket: Ticket | None,
        *,
        total_s: float,
        idle_s: float,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        """`check` is called every second of a wait, and raises to end it."""
        self._ticket = ticket
        self._total_s = total_s
        self._idle_s = idle_s
        self._check = check
        self._grace_s = _GRACE_S
        self._deadline = time.monotonic() + total_s

    def check_deadline(self) -> None:
        if time.monotonic() > self._deadline:
            raise UploadTimeout(f"The upload took more than {self._total_s:g} s")

    def __call__(self, readable_within: Callable[[float], bool]) -> None:
        began = time.monotonic()
        if self._grace_s > 0:
            arrived = readable_within(self._grace_s)
            self._grace_s -= time.monotonic() - began
            if arrived:
                return
        if self._ticket is None:
            raise UploadTimeout
        self._ticket.slow_down()
        while not readable_within(min(1.0, max(0.0, self._deadline - time.monotonic()))):
            self.check_deadline()
            self._check()
            if time.monotonic() - began > self._idle_s:
                raise UploadTimeout(f"No part of the upload arrived for {self._idle_s:g} s")


def pieces(environ: dict[str, Any], patience: Patience, most_bytes: float) -> Iterator[bytes]:
    """The body's bytes as they arrive."""
    environ[_STARTED] = True
    declared = _declared_bytes(environ)
    if declared is not None and declared > most_bytes:
        raise too_large(most_bytes)
    if (connection := environ.get("gunicorn.socket")) and hasattr(connection, "patience"):
        connection.patience = patience
    stream, received = environ["wsgi.input"], 0
    while received != declared:
        try:
            piece = stream.read(min(PIECE_BYTES, (declared or PIECE_BYTES + received) - received))
        except (OSError, ParseException):
            raise BrokenBody("The body is cut short, or its chunks are malformed") from None
        if not piece:
            if declared is not None:
                raise BrokenBody("The body is shorter than its Content-Length")
            return
        received += len(piece)
        if received > most_bytes:
            raise too_large(most_bytes)
        patience.check_deadline()
        yield piece


def read_body(
    environ: dict[str, Any], coding: str | None, ticket: Ticket, settings: ServerSettings
) -> bytes:
    """The whole body, decompressed."""
    most_bytes = settings.max_request_bytes
    total_s = settings.upload_timeout_s
    patience = Patience(ticket, total_s=total_s, idle_s=min(_IDLE_S, total_s))
    body = io.BytesIO()
    for piece in decoded(pieces(environ, patience, most_bytes), coding, most_bytes, ticket.charge):
        if body.tell() + len(piece) > most_bytes:
            raise too_large(most_bytes)
        ticket.charge(len(piece))
        if body.tell():
            body.write(piece)
        else:
            # Most bodies are one piece, which this hands on without a copy.
            body = io.BytesIO(piece)
            body.seek(len(piece))
    return body.getvalue()


def discard_body(environ: dict[str, Any], most_bytes: int) -> None:
    """Read what has arrived of an unread body, so that the connection can serve another request.

    The web worker discards any rest without a thread, so a client always gets to read its refusal.
    """
    if _STARTED not in environ:
        patience = Patience(None, total_s=1.0, idle_s=math.inf)
        with suppress(BadRequest, BrokenBody, TooLarge, UploadTimeout):
            for _ in pieces(environ, patience, most_bytes):
                pass


def _declared_bytes(environ: dict[str, Any]) -> int | None:
    if "HTTP_TRANSFER_ENCODING" in environ:
        return None
    text = environ.get("CONTENT_LENGTH") or "0"
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise BadRequest("Content-Length is not a number")
    return int(text)
