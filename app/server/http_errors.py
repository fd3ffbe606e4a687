"""Replies to requests that never reach the application, in the shape of all its other errors."""

import time
from http import HTTPStatus

import msgspec
from gunicorn.http.errors import LimitRequestHeaders, LimitRequestLine, ParseException

from app.context import Trace, new_request_id
from app.errors import Reason, error_body
from app.overload.caps import FLOODED
from app.proxy.metrics import count_outcome
from app.proxy.request_log import log_request
from app.publish.model import Outcome
from app.publish.refusal import Refusal
from workers.telemetry import metrics


def error_reply(error: BaseException) -> tuple[str, bytes]:
    """Return a line to log and the whole reply. Neither quotes the request."""
    if isinstance(error, LimitRequestHeaders | LimitRequestLine):
        status, text = HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "The headers are too long"
    elif isinstance(error, ParseException):
        status, text = HTTPStatus.BAD_REQUEST, "The request is not valid HTTP"
    else:
        status, text = HTTPStatus.INTERNAL_SERVER_ERROR, "The gateway failed unexpectedly"
    text += f" ({type(error).__name__})"
    return f"{status}: {text}", _reply(
        status, status.name.lower(), status, text, "Connection: close\r\n"
    )


def shed_reply(arrived_at: float, *, keep_alive: bool) -> bytes:
    """Log and count a post that is refused unread, and return its reply."""
    waited_s, request_id = time.monotonic() - arrived_at, new_request_id()
    refusal = Refusal(Reason.OVERLOADED, FLOODED)
    outcome, status = Outcome(None, None, refusal=refusal), refusal.check
    trace = Trace(request_id, arrived_at, waited_s, outcome=outcome)
    log_request(trace, None, {"REQUEST_METHOD": "POST"}, "publish", None, status.status)
    count_outcome(outcome)
    metrics.record("requests", 1, "publish", str(status.status))
    connection = "keep-alive" if keep_alive else "close"
    headers = f"Connection: {connection}\r\nRetry-After: 1\r\nX-Request-Id: {request_id}\r\n"
    return _reply(HTTPStatus(status.status), status.error, status.error_code, FLOODED, headers)


def _reply(status: HTTPStatus, error: str, error_code: int, text: str, headers: str) -> bytes:
    body = msgspec.json.encode(error_body(error, error_code, text))
    head = (
        f"HTTP/1.1 {status} {status.phrase}\r\n{headers}"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body
