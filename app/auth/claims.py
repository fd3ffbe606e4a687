"""A token's claims into a sender. The signature is checked elsewhere."""

import hashlib
import json
from collections.abc import Mapping

from app.auth.errors import TokenRejected
from app.auth.permissions import WRITE_SCOPE, Grants
from app.auth.sender import Sender
from app.config import AuthSettings

Claims = Mapping[str, object]

_STAFF_ROLES = {"PROJECT_ADMIN", "PROJECT_OWNER", "PROJECT_AFFILIATE"}
_MAX_EPOCH_S = 2.0**63


def read_sender(claims: Claims, settings: AuthSettings, now_epoch_s: float) -> Sender:
    """Raises `TokenRejected` unless this is an access token for this gateway, valid now."""
    expires_at_epoch_s = _check_times(claims, settings.leeway_s, now_epoch_s)
    audience = claims.get("aud")
    if settings.resource_name not in (audience if isinstance(audience, list) else [audience]):
        raise TokenRejected(f"The token's audience does not include {settings.resource_name}")
    if settings.issuers and claims.get("iss") not in settings.issuers:
        raise TokenRejected("The token's issuer is not accepted")
    # ManagementPortal signs refresh tokens with the same key and claims, and they last months.
    if "ati" in claims:
        raise TokenRejected("A refresh token cannot be used as an access token")
    scope = _claim(claims, "scope", "scp")
    if scope is None:
        raise TokenRejected("The token has no scope claim")

    is_client = _is_client(claims)
    roles = [_role(item) for item in _items(_claim(claims, "roles"))]
    authorities = [_role(item) for item in _items(_claim(claims, "authorities"))]
    sources = frozenset(_items(_claim(claims, "sources")))
    grants = Grants(
        user=_text(claims.get("sub")),
        has_write_scope=WRITE_SCOPE in _items(scope),
        unrestricted=is_client or ("", "SYS_ADMIN") in roles + authorities,
        staff_projects=_projects(roles, _STAFF_ROLES),
        participant_projects=_projects(roles, {"PARTICIPANT"}),
        sources=sources if settings.check_source_id else None,
    )
    return Sender(_identity(claims, is_client), expires_at_epoch_s, grants)


def _check_times(claims: Claims, leeway_s: float, now_epoch_s: float) -> float:
    expiry = _time(claims, "exp")
    if expiry is None:
        raise TokenRejected("The token has no exp claim")
    if now_epoch_s >= expiry + leeway_s:
        raise TokenRejected("The token has expired")
    for name in ("nbf", "iat"):
        start = _time(claims, name)
        if start is not None and start > now_epoch_s + leeway_s:
            raise TokenRejected(f"The token is not valid yet: its {name} claim is in the future")
    return expiry + leeway_s


def _time(claims: Claims, name: str) -> float | None:
    value = claims.get(name)
    if value is None:
        return None
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < _MAX_EPOCH_S:
        return float(value)
    raise TokenRejected(f"The token's {name} claim is not a time")


def _claim(claims: Claims, name: str, synonym: str | None = None) -> object:
    """A stock Ory Hydra calls the scope `scp`, and puts custom claims under `ext`."""
    value = claims.get(name)
    if value is None and synonym:
        value = claims.get(synonym)
    if value is None and isinstance(extra := claims.get("ext"), dict):
        value = extra.get(name)
    return value


def _text(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def _items(value: object) -> list[str]:
    if isinstance(value, str):
        value = value.split(" ")
    if not isinstance(value, list):
        return []
    return [item.strip() for item in value if isinstance(item, str) and item.strip()]


def _role(item: str) -> tuple[str, str]:
    project, _, role = item.rpartition(":")
    # Unicode's case rules would turn look-alike letters into a role's name.
    return project, role.upper().removeprefix("ROLE_") if role.isascii() else ""


def _projects(roles: list[tuple[str, str]], wanted: set[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(project for project, role in roles if project and role in wanted))


def _is_client(claims: Claims) -> bool:
    grant_type = _claim(claims, "grant_type")
    if grant_type is not None:
        return grant_type == "client_credentials"
    # Hydra's client tokens show only as sub == client_id. A user named like a client must not.
    subject = _text(claims.get("sub"))
    is_user = _claim(claims, "user_name") is not None
    return not is_user and subject is not None and subject == claims.get("client_id")


def _identity(claims: Claims, is_client: bool) -> str:
    subject, client = _text(claims.get("sub")), _text(claims.get("client_id"))
    if is_client:
        kind, name = "client", client or subject
    else:
        kind, name = "user", subject or _text(_claim(claims, "user_name"))
    if name is None:
        # Tokens that name nobody must not share idempotency keys, so each stands alone.
        kind, name = "token", hashlib.sha256(ascii(claims).encode()).hexdigest()
    return json.dumps([_text(claims.get("iss")), kind, name], separators=(",", ":"))
