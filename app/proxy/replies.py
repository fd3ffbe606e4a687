"""The bodies of replies, and the handler that gives every failure the same shape."""

import math
import traceback
from collections.abc import Callable, Sequence
from typing import Any
from wsgiref.types import WSGIEnvironment

from flask import Response, g, request
from msgspec import Raw
from msgspec.json import encode
from werkzeug.datastructures import Headers
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from app.auth.errors import TokenRejected
from app.auth.sender import Sender
from app.context import services, trace_outcome
from app.proxy.failures import Status, challenge, status_of
from app.proxy.media import JSON
from app.proxy.upload import discard_body
from app.publish.model import Outcome, Owner, QuarantinedRecord
from app.publish.refusal import Refusal
from workers.messages import UNKNOWN, Span

_STORED_TAIL = b',"error_code":null,"error":null}'
#: Flask's own texts for these speak to a browser's user.
_HTTP_TEXTS = {404: "No such path", 405: "This path does not take that method"}


class WholeReply(Response):
    """A body that is at hand, which Werkzeug need not encode, measure or redirect."""

    def __init__(self, content: bytes, content_type: str, status: int) -> None:
        super().__init__([content], status, direct_passthrough=True, content_type=content_type)
        self.size_bytes = len(content)
        self.headers.add("Content-Length", str(len(content)))

    def call_on_close(self, func: Callable[[], Any]) -> Callable[[], Any]:
        """A body that is passed through is never closed."""
        self.direct_passthrough = False
        return super().call_on_close(func)

    def get_wsgi_headers(self, environ: WSGIEnvironment) -> Headers:
        return self.headers


def json_reply(body: object, content_type: str, status: int = 200) -> WholeReply:
    return WholeReply(encode(body), content_type, status)


def refusal_reply(
    refusal: Refusal, more: dict[str, Any] | None = None, status: Status | None = None
) -> Response:
    status = status or status_of(refusal)
    body = {
        "error": status.error,
        "error_description": refusal.message,
        "error_code": status.error_code,
        "message": refusal.message,
    }
    reply = json_reply(body | (more or {}), JSON, status.http)
    if header := challenge(status, refusal.message):
        reply.headers["WWW-Authenticate"] = header
    if status.http in (503, 504) or refusal.retry_after_s:
        reply.headers["Retry-After"] = str(math.ceil(refusal.retry_after_s or 1))
    return reply


def refused_early(refusal: Refusal, rejected: Sender | None = None) -> Outcome:
    """Report a refusal from before the pipeline. `rejected` holds a genuine but invalid token."""
    pipeline = services().pipeline
    topic = (request.view_args or {}).get("topic") if request.method == "POST" else None
    outcome = Outcome(
        topic,
        g.get("sender", rejected),
        topic_exists=topic is not None and pipeline.topics.is_known(topic),
        dry_run=request.endpoint == "proxy.validate",
        refusal=refusal,
        last_owner=Owner(rejected.default_project, rejected.user) if rejected else None,
    )
    pipeline.report(outcome)
    return outcome


def failure_reply(error: Exception) -> Response:
    rejected = None
    if isinstance(error, HTTPException):
        code, name = error.code or 500, error.name.lower().replace(" ", "_")
        refusal = Refusal(name, _HTTP_TEXTS.get(code, str(error.description)))
        status = Status(code, name, code)
    else:
        refusal = Refusal.of(error)
        status = status_of(refusal)
    if isinstance(error, TokenRejected):
        status, rejected = status._replace(error=error.code), error.sender
    if refusal.check == "unknown_topic" and request.method != "POST":
        status = status._replace(error="topic_not_found")
    trace_outcome(refused_early(refusal, rejected))
    reply = refusal_reply(refusal, status=status)
    if isinstance(error, MethodNotAllowed):
        reply.headers["Allow"] = ",".join(sorted(error.valid_methods or ()))
    discard_body(request.environ)
    # The traceback's frames hold the body, and would until the next garbage collection.
    traceback.clear_frames(error.__traceback__)
    return reply


def offsets(
    spans: Sequence[Span], quarantined: Sequence[QuarantinedRecord], failed: Status | None = None
) -> Raw:
    """One entry for each record, in the request's order."""
    parts = []
    for partition, offset, count in spans[: len(spans) - len(quarantined)]:
        if failed and partition == UNKNOWN:
            parts += [_not_stored(failed.error_code, failed.error)] * count
            continue
        head = b'{"partition":%d,"offset":' % partition
        numbers = [offset] * count if offset == UNKNOWN else list(range(offset, offset + count))
        # Three passes in C take a tenth of the time of building an object for each record.
        listed = encode(numbers)[1:-1].replace(b",", _STORED_TAIL + b"," + head)
        parts.append(b"".join((head, listed, _STORED_TAIL)))
    if quarantined:
        valid = iter(b",".join(parts).replace(b"},{", b"}\n{").splitlines())
        reasons = {record.index: record.reason for record in quarantined}
        total = sum(count for _, _, count in spans)
        parts = [
            _not_stored(42203, f"Quarantined: {reasons[at]}") if at in reasons else next(valid)
            for at in range(total)
        ]
    return Raw(b"[%b]" % b",".join(parts))


def _not_stored(error_code: int, error: str) -> bytes:
    return encode({"partition": None, "offset": None, "error_code": error_code, "error": error})
