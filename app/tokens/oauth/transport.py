"""Sends one token request, once, and returns whatever came back."""

import time
from contextlib import closing
from typing import Annotated

import msgspec

from app.fetch import FetchError, HttpClient
from app.tokens.errors import BadConfiguration, TokenError, TransientFailure
from app.tokens.oauth.request import Request

MAX_REPLY_BYTES = 1024 * 1024

_Seconds = Annotated[float, msgspec.Meta(gt=0, le=3600)]


class Timeouts(msgspec.Struct, frozen=True):
    connect_s: _Seconds = msgspec.field(name="connectionTimeoutSeconds", default=60)
    reply_s: _Seconds = msgspec.field(name="socketTimeoutSeconds", default=60)


class HttpReply(msgspec.Struct, frozen=True):
    """This is saved in the state, so its fields are part of the stored format."""

    sent_at_epoch_s: float
    status: int
    reason: str
    content_type: str
    retry_after: str
    body: bytes
    # Why the body is incomplete. What did arrive may still hold a new refresh token.
    defect: str = ""

    def __repr__(self) -> str:
        return f"<HttpReply {self.status}>"


def send(request: Request, timeouts: Timeouts) -> HttpReply:
    # We do not use authlib's fetch_token. It adds and reorders parameters, and it raises on
    # replies that hold a refresh token which we must save.
    sent_at_epoch_s = time.time()
    # Each request gets a new connection. If the server had just closed a reused one, we could
    # not tell whether it had spent the token.
    with closing(HttpClient(max_bytes=MAX_REPLY_BYTES)) as client:
        try:
            reply = client.request(
                request.method,
                request.url,
                request.headers,
                request.body,
                timeout_s=timeouts.connect_s + timeouts.reply_s,
                socket_timeouts_s=(timeouts.connect_s, timeouts.reply_s),
            )
        except FetchError as error:
            raise _as_token_error(error, request.origin) from None
    return HttpReply(
        sent_at_epoch_s,
        reply.status,
        reply.reason,
        reply.headers.get("Content-Type", ""),
        reply.headers.get("Retry-After", ""),
        reply.body,
        reply.defect,
    )


def _as_token_error(error: FetchError, origin: str) -> TokenError:
    if error.failure in ("untrusted", "unusable"):
        return BadConfiguration(f"ms.source.uri: {origin}: {error}")
    return TransientFailure(
        f"{origin}: {error}", unspent=error.failure == "unreachable", unanswered=True
    )
