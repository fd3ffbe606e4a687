"""Sends one token request, once, and returns whatever came back."""

import ssl
import time
from typing import Annotated

import msgspec
import requests
import urllib3
from authlib.integrations.requests_client import OAuth2Session

from app.tokens.errors import BadConfiguration, Interrupted, TokenError
from app.tokens.oauth.request import Request

MAX_REPLY_BYTES = 1024 * 1024

_Seconds = Annotated[float, msgspec.Meta(gt=0, le=3600)]


class Timeouts(msgspec.Struct, frozen=True):
    connect_s: _Seconds = msgspec.field(name="connectionTimeoutSeconds", default=60)
    reply_s: _Seconds = msgspec.field(name="socketTimeoutSeconds", default=60)


class Reply(msgspec.Struct, frozen=True):
    sent_at_epoch_s: float
    status: int
    reason: str
    content_type: str
    retry_after: str
    body: bytes
    # Why the body is incomplete. What did arrive may still hold a new refresh token.
    defect: str = ""

    def __repr__(self) -> str:
        return f"<Reply {self.status}>"


class _Session(OAuth2Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """Even with redirects off, requests would read a redirect's body without a limit."""


def send(request: Request, timeouts: Timeouts) -> Reply:
    # authlib's fetch_token is passed over: it adds and reorders parameters, and raises on
    # replies that hold a refresh token which we must save.
    sent_at_epoch_s = time.time()
    # Plain HTTP is for loopback, and must not travel through a proxy from the environment.
    with _Session(trust_env=request.url.startswith("https:")) as session:
        try:
            response = session.request(
                request.method,
                request.url,
                data=request.body,
                headers=request.headers,
                # With no auth of ours, requests would put ~/.netrc over the job's header.
                auth=lambda prepared: prepared,
                timeout=(timeouts.connect_s, timeouts.reply_s),
                allow_redirects=False,
                stream=True,
            )
        except (OSError, urllib3.exceptions.HTTPError) as error:
            # Its text quotes the URL with the query.
            raise _failure(error, request.origin) from None
        with response:
            body, defect = _read_body(response, time.monotonic() + timeouts.reply_s)
    return Reply(
        sent_at_epoch_s,
        response.status_code,
        response.reason or "",
        response.headers.get("Content-Type", ""),
        response.headers.get("Retry-After", ""),
        body,
        defect,
    )


def _read_body(response: requests.Response, deadline: float) -> tuple[bytes, str]:
    body = bytearray()
    try:
        while chunk := response.raw.read1(64 * 1024, decode_content=True):
            body += chunk
            if len(body) > MAX_REPLY_BYTES:
                return bytes(body[:MAX_REPLY_BYTES]), f"is larger than {MAX_REPLY_BYTES} bytes"
            if time.monotonic() > deadline:
                return bytes(body), "took too long to arrive"
    except (OSError, urllib3.exceptions.HTTPError):
        return bytes(body), "was cut short"
    return bytes(body), ""


def _failure(error: BaseException, origin: str) -> TokenError:
    cause = _unwrapped(error)
    if isinstance(cause, ssl.SSLCertVerificationError):
        return BadConfiguration(
            f"ms.source.uri: the certificate of {origin} is not trusted: {cause.verify_message}"
        )
    # This includes a refused connection and an unknown host name.
    if isinstance(cause, urllib3.exceptions.ConnectTimeoutError):
        detail = getattr(cause.__cause__, "strerror", None) or "timed out"
        return Interrupted(f"cannot connect to {origin}: {detail}", unspent=True)
    if isinstance(error, requests.Timeout):
        return Interrupted(f"{origin} did not answer in time")
    if isinstance(error, requests.ConnectionError):
        return Interrupted(f"the connection to {origin} failed ({type(cause).__name__})")
    return BadConfiguration(
        f"ms.source.uri: cannot send to {origin} ({type(error).__name__}); "
        "check the proxy and CA bundle named in the environment"
    )


def _unwrapped(error: BaseException) -> BaseException:
    # Not by __context__, which also leads to whatever our caller happens to be handling.
    if isinstance(error, urllib3.exceptions.MaxRetryError) and error.reason:
        return _unwrapped(error.reason)
    inner = [argument for argument in error.args if isinstance(argument, BaseException)]
    return _unwrapped(inner[0]) if inner else error
