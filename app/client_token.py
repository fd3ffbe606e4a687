"""OAuth2's client credentials grant."""

import base64
import re
from typing import NamedTuple
from urllib.parse import urlencode

import msgspec

from app.fetch import FetchError, HttpClient

#: This is assumed of a token whose reply does not say how long it lasts.
DEFAULT_LIFETIME_S = 300.0
FORM_HEADERS = {"Accept": "application/json", "Content-Type": "application/x-www-form-urlencoded"}
_TIMEOUT_S = 5.0
_OAUTH_ERRORS = ("invalid_client", "invalid_request", "invalid_scope", "unauthorized_client")


class _Reply(msgspec.Struct):
    access_token: str = ""
    expires_in: float | None = None
    error: object = None


class Token(NamedTuple):
    header: str
    lifetime_s: float


def basic_header(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def fetch_client_token(
    http: HttpClient, url: str, client_id: str, secret: str, form: dict[str, str]
) -> Token:
    """Raises FetchError."""
    headers = FORM_HEADERS | {"Authorization": basic_header(client_id, secret)}
    body = urlencode({"grant_type": "client_credentials"} | form).encode()
    fetched = http.request("POST", url, headers, body, timeout_s=_TIMEOUT_S)
    try:
        # Some servers send `expires_in` as a string.
        reply = msgspec.json.decode(fetched.body, type=_Reply, strict=False)
    except (msgspec.DecodeError, ValueError, RecursionError):
        reply = _Reply()
    if fetched.status != 200:
        # Clients see this message, so it quotes only the standard's own words.
        cause = f" {reply.error}" if reply.error in _OAUTH_ERRORS else ""
        raise FetchError("broken", f"the issuer answered {fetched.status}{cause}")
    if not re.fullmatch(r"[!-~]+", reply.access_token):
        raise FetchError("broken", "the issuer's reply has no access token")
    lifetime_s = reply.expires_in if reply.expires_in and reply.expires_in > 0 else None
    return Token(f"Bearer {reply.access_token}", lifetime_s or DEFAULT_LIFETIME_S)
