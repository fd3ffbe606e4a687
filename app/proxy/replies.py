"""The bodies of replies, and the handler that gives every failure the same shape."""

import traceback
from collections.abc import Sequence
from typing import Any

from flask import Response, request
from msgspec import Raw
from msgspec.json import encode
from werkzeug.exceptions import MethodNotAllowed

from app.codec.errors import Fault, InvalidRecord
from app.context import services, trace_of
from app.ingest.publisher import Receipt
from app.ingest.submission import Submission
from app.proxy.failures import challenge, classify
from app.proxy.lean import Reply
from app.proxy.media import JSON
from app.proxy.upload import discard_body
from app.publish.errors import UnknownTopic
from workers.messages import UNKNOWN, PoolError, Span

_RETRY_AFTER_S = "1"
_STORED_TAIL = b',"error_code":null,"error":null}'


def json_reply(body: object, content_type: str, status: int = 200) -> Response:
    return Reply(encode(body), status, content_type=content_type)


def receipt_body(receipt: Receipt, *, with_offsets: bool) -> dict[str, Any]:
    summary = receipt.summary
    body: dict[str, Any] = {
        "key_schema_id": summary.key_schema_id,
        "value_schema_id": summary.value_schema_id,
    }
    if with_offsets:
        body["offsets"] = _offsets(receipt.spans, b"", summary.quarantined)
    if summary.quarantined:
        body["quarantined"] = [
            {"index": index, "path": path, "reason": reason}
            for index, path, reason in summary.quarantined
        ]
    return body


def _not_stored(error_code: int, error: str) -> bytes:
    return encode({"partition": None, "offset": None, "error_code": error_code, "error": error})


def _offsets(spans: list[Span], failed: bytes, quarantined: list[tuple[int, str, str]]) -> Raw:
    """One entry for each record, in the request's order."""
    parts = []
    for partition, offset, count in spans[: len(spans) - len(quarantined)]:
        if partition == UNKNOWN:
            parts += [failed] * count
            continue
        head = b'{"partition":%d,"offset":' % partition
        numbers = [offset] * count if offset == UNKNOWN else list(range(offset, offset + count))
        # Three passes in C take a tenth of the time of building an object for each record.
        listed = encode(numbers)[1:-1].replace(b",", _STORED_TAIL + b"," + head)
        parts.append(b"".join((head, listed, _STORED_TAIL)))
    if quarantined:
        valid = iter(b",".join(parts).replace(b"},{", b"}\n{").splitlines())
        reasons = {index: reason for index, _, reason in quarantined}
        total = sum(count for _, _, count in spans)
        parts = [
            _not_stored(42203, f"Quarantined: {reasons[at]}") if at in reasons else next(valid)
            for at in range(total)
        ]
    return Raw(b"[%b]" % b",".join(parts))


def failure_reply(error: Exception) -> Response:
    environ = request.environ
    kind, refusal = classify(error)
    trace = trace_of(environ)
    trace.refusal = refusal
    if isinstance(error, UnknownTopic) and request.method != "POST":
        kind = kind._replace(error="topic_not_found")
    body: dict[str, Any] = {
        "error": kind.error,
        "error_description": refusal.message,
        "error_code": kind.error_code,
        "message": refusal.message,
    }
    submission = trace.submission
    if isinstance(error, PoolError) and error.failure.spans and submission and submission.itemized:
        failed = _not_stored(kind.error_code, kind.error)
        body["offsets"] = _offsets(error.failure.spans, failed, [])
    if submission and submission.notes.most_faults > 1:
        faults = error.faults if isinstance(error, InvalidRecord) else []
        body |= findings(submission, faults)
    reply = json_reply(body, JSON, kind.status)
    if header := challenge(kind, refusal.message):
        reply.headers["WWW-Authenticate"] = header
    if kind.status == 503:
        reply.headers["Retry-After"] = _RETRY_AFTER_S
    if isinstance(error, MethodNotAllowed):
        reply.headers["Allow"] = ",".join(sorted(error.valid_methods or ()))
    discard_body(environ, services().settings.server.max_request_bytes)
    # The traceback's frames hold the body, and would until the next garbage collection.
    traceback.clear_frames(error.__traceback__)
    return reply


def findings(submission: Submission, faults: Sequence[Fault]) -> dict[str, Any]:
    """What the validate route adds to its reply, whether it accepts or refuses."""
    notes = submission.notes
    return {
        "records": submission.records,
        "faults": [fault._asdict() for fault in faults],
        "ignored": notes.ignored_paths,
        "ignored_count": notes.ignored,
        "defaulted_count": notes.defaulted,
        "truncated": max(len(faults), len(notes.ignored_paths)) >= notes.most_faults,
    }
