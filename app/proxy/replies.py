"""The bodies of replies, and the handler that gives every failure the same shape."""

import math
import re
import traceback
from collections.abc import Sequence
from typing import Any

from flask import Response, g, request
from msgspec import Raw
from msgspec.json import encode
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from app.auth.errors import TokenRejected
from app.auth.sender import Sender
from app.errors import Reason, error_body
from app.proxy.context import services, trace_outcome
from app.proxy.media import JSON
from app.proxy.upload import discard_body
from app.publish.model import Outcome, Owner, QuarantinedRecord
from app.publish.refusal import Refusal
from workers.messages import UNKNOWN, Span, count_records

_STORED_TAIL = b',"error_code":null,"error":null}'
#: The failures that Werkzeug raises. Its own texts for the first two speak to a browser's user.
_HTTP_FAILURES = {
    404: (Reason.NOT_FOUND, "No such path"),
    405: (Reason.METHOD_NOT_ALLOWED, "This path does not take that method"),
    406: (Reason.NOT_ACCEPTABLE, None),
    415: (Reason.UNSUPPORTED_MEDIA_TYPE, None),
}


def json_reply(body: object, content_type: str, status: int = 200) -> Response:
    """Werkzeug does less work for a reply that is passed through, but never closes it."""
    return Response(encode(body), status, content_type=content_type, direct_passthrough=True)


def refusal_reply(refusal: Refusal, more: dict[str, Any] | None = None) -> Response:
    """The members of `more` are added to the body, or replace its own."""
    reason = refusal.check
    # Confluent has one number for a key schema that is not named, and another for a value schema.
    error_code = 42201 if refusal.path == "key_schema_id" else reason.error_code
    body = error_body(reason.error, error_code, refusal.message) | (more or {})
    reply = json_reply(body, JSON, reason.status)
    if reason.status in (401, 403):
        reply.headers["WWW-Authenticate"] = _challenge(refusal)
    if reason.status in (503, 504) or refusal.retry_after_s:
        reply.headers["Retry-After"] = str(math.ceil(refusal.retry_after_s or 1))
    return reply


def _challenge(refusal: Refusal) -> str:
    realm = 'Bearer realm="RADAR-base"'
    description = re.sub(r'[^ -~]|["\\]', "?", refusal.message)
    if refusal.check.status == 403:
        scope = 'scope="MEASUREMENT.CREATE"'
        return f'{realm}, error="insufficient_scope", error_description="{description}", {scope}'
    if refusal.check is Reason.TOKEN_MISSING:
        return realm
    return f'{realm}, error="invalid_token", error_description="{description}"'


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
    rejected, more = None, {}
    if isinstance(error, HTTPException):
        reason, text = _HTTP_FAILURES.get(error.code or 400, (Reason.BAD_REQUEST, None))
        refusal = Refusal(reason, text or str(error.description))
    else:
        refusal = Refusal.of(error)
    # RADAR-Gateway has a second name for these two reasons.
    if isinstance(error, TokenRejected):
        rejected, more = error.sender, {"error": str(error.code)}
    if refusal.check is Reason.UNKNOWN_TOPIC and request.method != "POST":
        more = {"error": "topic_not_found"}
    trace_outcome(refused_early(refusal, rejected))
    reply = refusal_reply(refusal, more)
    if isinstance(error, MethodNotAllowed):
        reply.headers["Allow"] = ",".join(sorted(error.valid_methods or ()))
    discard_body(request.environ)
    # The traceback's frames hold the body, and would until the next garbage collection.
    traceback.clear_frames(error.__traceback__)
    return reply


def offsets(
    spans: Sequence[Span], quarantined: Sequence[QuarantinedRecord], failed: Reason | None = None
) -> Raw:
    """One entry for each record, in the request's order. `spans` are those of the valid records."""
    parts = []
    for partition, offset, count in spans:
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
        total = count_records(spans) + len(quarantined)
        parts = [
            _not_stored(42203, f"Quarantined: {reasons[at]}") if at in reasons else next(valid)
            for at in range(total)
        ]
    return Raw(b"[%b]" % b",".join(parts))


def _not_stored(error_code: int, error: str) -> bytes:
    return encode({"partition": None, "offset": None, "error_code": error_code, "error": error})
