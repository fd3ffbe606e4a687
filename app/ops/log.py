"""One line of JSON on standard output for each request. It never holds a token or a value."""

import os
import time
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from app.context import Trace
from app.terminal import printable

#: A line of up to 4096 bytes reaches a pipe whole, whichever processes share it.
_LONGEST_LINE_BYTES = 4095
_CLIENTS_TEXTS = ("topic", "project", "user", "source", "sender", "path", "message", "detail")
_LONGEST_ID = 100
_LONGEST_TEXT = 400


class _Line(msgspec.Struct, omit_defaults=True, gc=False):
    time: datetime
    request_id: str
    method: str
    route: str
    status: int
    ms: float
    topic: str | None = None
    project: str | None = None
    user: str | None = None
    source: str | None = None
    #: The token's subject, where it is not the key's user.
    sender: str | None = None
    records: int = 0
    ignored: int = 0
    defaulted: int = 0
    quarantined: int = 0
    refused: int = 0
    repeated: bool = False
    check: str | None = None
    path: str | None = None
    message: str | None = None
    detail: str | None = None


def _cut(text: object, most: int = _LONGEST_ID) -> str | None:
    return text[:most] if isinstance(text, str) else None


def log_request(trace: Trace, method: str, route: str, topic: str | None, status: int) -> None:
    elapsed_ms = int((time.monotonic() - trace.started_at) * 10_000) / 10
    line = _Line(datetime.now(UTC), trace.request_id, method[:20], route, status, elapsed_ms)
    line.topic = _cut(topic, 249)
    if author := trace.author:
        line.project, line.user = _cut(author.default_project), _cut(author.user)
    if submission := trace.submission:
        if owner := submission.owner:
            subject, line.user = line.user, _cut(owner.get("userId"))
            line.sender = None if subject == line.user else subject
            line.project, line.source = _cut(owner.get("projectId")), _cut(owner.get("sourceId"))
        line.records, line.quarantined = submission.records, submission.quarantined
        line.ignored, line.defaulted = submission.notes.ignored, submission.notes.defaulted
        line.repeated = submission.repeated
    if refusal := trace.refusal:
        line.check, line.refused = refusal.check, sum(trace.stream_refusals.values())
        line.message, line.path, line.detail = (_cut(t, _LONGEST_TEXT) for t in refusal[1:4])
        line.user = line.user or _cut(refusal.user)
    encoded = msgspec.json.encode(line)
    if len(encoded) > _LONGEST_LINE_BYTES or not encoded.isascii():
        encoded = _tamed(line)
    # Kafka has the records by now, so a full disk must not turn the reply into a failure.
    with suppress(OSError):
        os.write(1, encoded + b"\n")


def _tamed(line: _Line) -> bytes:
    """JSON leaves some control characters raw, and escapes others into six bytes each."""
    while True:
        encoded = printable(msgspec.json.encode(line).decode()).encode()
        if len(encoded) <= _LONGEST_LINE_BYTES:
            return encoded
        name = max(_CLIENTS_TEXTS, key=lambda name: len(getattr(line, name) or ""))
        text = getattr(line, name)
        setattr(line, name, text[: len(text) // 2])
