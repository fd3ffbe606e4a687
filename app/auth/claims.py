"""The claims that mean the same in every issuer's tokens."""

import hashlib
import json
from collections.abc import Collection, Mapping

from app.auth.errors import TokenRejected

Claims = Mapping[str, object]

_MAX_EPOCH_S = 2.0**63
#: Keycloak says in `typ` what a token is for. Others use `token_use` or `token_type`.
_PURPOSE_CLAIMS = ("typ", "token_use", "token_type")
_REFRESH_PURPOSES = ("refresh", "refresh_token", "offline")
_ID_PURPOSES = ("id", "id_token", "logout")


def check_times(claims: Claims, leeway_s: float, now_epoch_s: float) -> None:
    if now_epoch_s >= accepted_until(claims, leeway_s):
        raise TokenRejected("The token has expired")
    for name in ("nbf", "iat"):
        start = time_claim(claims, name)
        if start is not None and start > now_epoch_s + leeway_s:
            raise TokenRejected(f"The token is not valid yet: its {name} claim is in the future")


def accepted_until(claims: Claims, leeway_s: float) -> float:
    expiry = time_claim(claims, "exp")
    if expiry is None:
        raise TokenRejected("The token has no exp claim")
    return expiry + leeway_s


def time_claim(claims: Claims, name: str) -> float | None:
    value = claims.get(name)
    if value is None:
        return None
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < _MAX_EPOCH_S:
        return float(value)
    raise TokenRejected(f"The token's {name} claim is not a time")


def audiences(claims: Claims) -> list[object]:
    audience = claims.get("aud")
    return audience if isinstance(audience, list) else [audience]


def check_audience(claims: Claims, accepted: Collection[str]) -> None:
    if not any(name in audiences(claims) for name in accepted):
        raise TokenRejected(f"The token's audience does not include {' or '.join(accepted)}")


def check_purpose(claims: Claims) -> None:
    """Refuse a token that says that it is not an access token."""
    purposes = [(text(claims.get(name)) or "").lower() for name in _PURPOSE_CLAIMS]
    # ManagementPortal's refresh tokens differ from its access tokens only in `ati` and their life.
    if "ati" in claims or any(purpose in _REFRESH_PURPOSES for purpose in purposes):
        raise TokenRejected("A refresh token cannot be used as an access token")
    if any(purpose in _ID_PURPOSES for purpose in purposes):
        raise TokenRejected("An ID token cannot be used as an access token")


def text(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def identity(claims: Claims, name: str | None, *, is_client: bool) -> str:
    """Return a text that is the same for all tokens of one user or client from one issuer."""
    kind = "client" if is_client else "user"
    if name is None:
        # Tokens that name nobody must not share retry keys, so each gets its own identity.
        kind, name = "token", hashlib.sha256(ascii(claims).encode()).hexdigest()
    return json.dumps([text(claims.get("iss")), kind, name], separators=(",", ":"))
