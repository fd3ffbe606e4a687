"""Downloads a key set, from a given URL or from the one that OpenID discovery names."""

import time
from urllib.parse import urlsplit

import msgspec

from app.auth.signing_keys import KeySetError, SigningKey, parse_key_set
from app.fetch import HttpClient

#: RADAR-Gateway waits this long too, and a portal that has just started can need it.
TIMEOUT_S = 10.0
_MAX_BYTES = 256 * 1024


class NotServed(KeySetError):
    """The server has no keys at this address. ManagementPortal says 401 of any unknown path."""


class Discovery(msgspec.Struct):
    issuer: str
    jwks_uri: str
    #: An issuer that only signs tokens for workloads has neither of these.
    authorization_endpoint: str | None = None
    token_endpoint: str | None = None


def fetch_keys(url: str, timeout_s: float = TIMEOUT_S) -> frozenset[SigningKey]:
    """Raises KeySetError or FetchError."""
    return parse_key_set(_get(url, timeout_s))


def discovery_url(issuer: str) -> str:
    return issuer.rstrip("/") + "/.well-known/openid-configuration"


def discover_keys(issuer: str) -> frozenset[SigningKey]:
    """Raises KeySetError or FetchError. Discovery is repeated each time, so the keys may move."""
    deadline = time.monotonic() + TIMEOUT_S
    return fetch_keys(discover(issuer).jwks_uri, deadline - time.monotonic())


def discover(issuer: str) -> Discovery:
    """Raises KeySetError or FetchError."""
    try:
        found = msgspec.json.decode(_get(discovery_url(issuer), TIMEOUT_S), type=Discovery)
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise KeySetError("the reply is not an OpenID configuration with a jwks_uri") from None
    if found.issuer != issuer:
        raise KeySetError(f"the server calls its issuer {found.issuer[:200]!r}, not {issuer!r}")
    if not found.jwks_uri.startswith(("https://", f"{urlsplit(issuer).scheme}://")):
        raise KeySetError("its jwks_uri is not an https URL")
    return found


def _get(url: str, timeout_s: float) -> bytes:
    client = HttpClient(max_bytes=_MAX_BYTES)
    reply = client.get(url, {"Accept": "application/json"}, timeout_s=timeout_s)
    if reply.status != 200:
        failure = NotServed if reply.status in (401, 404) else KeySetError
        raise failure(f"the server answered {reply.status}")
    return reply.body
