"""One line of JSON on standard output for each request. It never holds a token or a value."""

import time
from datetime import UTC, datetime
from typing import Any

import msgspec

from app.auth.sender import Sender
from app.proxy.context import Trace
from app.terminal import printable
from workers.telemetry.log import log_request_line

#: A line of up to 4096 bytes reaches a pipe whole, whichever processes share it.
_MAX_LINE_BYTES = 4095
_CLIENTS_TEXTS = (
    *("topic", "project", "user", "source", "sender", "client_id", "token_id", "user_agent"),
    *("path", "message", "detail"),
)
_MAX_PARTITIONS = 24
_MAX_ID_CHARS = 100
_MAX_TEXT_CHARS = 400


class _Line(msgspec.Struct, omit_defaults=True, gc=False):
    time: datetime
    request_id: str
    method: str
    route: str
    status: int
    ms: float
    queued_ms: int = 0
    kafka_ms: int = 0
    topic: str | None = None
    project: str | None = None
    user: str | None = None
    source: str | None = None
    #: The token's subject, where it is not the key's user.
    sender: str | None = None
    client_id: str | None = None
    token_id: str | None = None
    user_agent: str | None = None
    records: int = 0
    #: A partition, the first and last offset that were written to it, and the number of records.
    offsets: list[tuple[int, ...]] | None = None
    more_partitions: int = 0
    ignored: int = 0
    defaulted: int = 0
    replaced: int = 0
    quarantined: int = 0
    refused: int = 0
    repeated: bool = False
    check: str | None = None
    path: str | None = None
    message: str | None = None
    detail: str | None = None


def _cut(text: object, max_chars: int = _MAX_ID_CHARS) -> str | None:
    return text[:max_chars] if isinstance(text, str) else None


def log_request(
    trace: Trace,
    sender: Sender | None,
    environ: dict[str, Any],
    route: str,
    topic: str | None,
    status: int,
) -> None:
    elapsed_ms = int((time.monotonic() - trace.started_at) * 10_000) / 10
    method = environ["REQUEST_METHOD"][:20]
    line = _Line(datetime.now(UTC), trace.request_id, method, route, status, elapsed_ms)
    line.queued_ms, line.kafka_ms = int(trace.queued_s * 1000), int(trace.kafka_s * 1000)
    line.topic, line.user_agent = _cut(topic, 249), _cut(environ.get("HTTP_USER_AGENT"), 200)
    # The outcome also knows the holder of a genuine token that was rejected.
    owner = trace.outcome.last_owner if trace.outcome else None
    if sender := sender or (trace.outcome.sender if trace.outcome else None):
        line.client_id, line.token_id = _cut(sender.client_id), _cut(sender.token_id)
        if owner is None:
            line.project, line.user = _cut(sender.default_project), _cut(sender.user)
        elif sender.user != owner.user:
            line.sender = _cut(sender.user)
    if owner:
        line.project, line.user = _cut(owner.project), _cut(owner.user)
        line.source = _cut(owner.source)
    if trace.offsets:
        written = sorted(trace.offsets.items())[:_MAX_PARTITIONS]
        line.offsets = [(partition, *numbers) for partition, numbers in written]
        line.more_partitions = len(trace.offsets) - len(written)
    if outcome := trace.outcome:
        line.records, line.repeated = outcome.records, outcome.repeated
        line.refused, stats = trace.refused, outcome.stats
        line.ignored, line.defaulted, line.replaced = stats.ignored, stats.defaulted, stats.replaced
        if refusal := outcome.refusal:
            line.check = refusal.check
            texts = refusal.message, refusal.path, refusal.detail
            line.message, line.path, line.detail = (_cut(t, _MAX_TEXT_CHARS) for t in texts)
        elif not outcome.repeated:
            line.quarantined = len(outcome.quarantined)
    encoded = msgspec.json.encode(line)
    is_tame = len(encoded) <= _MAX_LINE_BYTES and encoded.isascii()
    log_request_line(encoded if is_tame else _tamed(line))


def _tamed(line: _Line) -> bytes:
    """JSON leaves some control characters raw, and escapes others into six bytes each."""
    while True:
        encoded = printable(msgspec.json.encode(line).decode()).encode()
        if len(encoded) <= _MAX_LINE_BYTES:
            return encoded
        name = max(_CLIENTS_TEXTS, key=lambda name: len(getattr(line, name) or ""))
        text = getattr(line, name)
        setattr(line, name, text[: len(text) // 2])
