"""Reads the claims of RADAR's tokens, which ManagementPortal or Ory Hydra issues."""

from dataclasses import replace

from app.auth.claims import (
    Claims,
    accepted_until,
    check_audience,
    check_purpose,
    check_times,
    identity,
    text,
    time_claim,
)
from app.auth.errors import TokenRejected
from app.auth.permissions import WRITE_SCOPE, Grants
from app.auth.rules import RuleSet
from app.auth.sender import Sender
from app.config import AuthSettings

_WRITING_STAFF = {"PROJECT_ADMIN", "PROJECT_OWNER", "PROJECT_AFFILIATE"}
_ALL_STAFF = {*_WRITING_STAFF, "PROJECT_ANALYST"}
_ROLE_CLAIMS = ("roles", "authorities", "sources")


class RadarTokens:
    def __init__(self, settings: AuthSettings) -> None:
        self._settings = settings
        self._rule_set = RuleSet(settings.rules)

    def check(self, claims: Claims, now_epoch_s: float) -> None:
        check_times(claims, self._settings.leeway_s, now_epoch_s)
        check_audience(claims, [self._settings.resource_name])
        check_purpose(claims)
        if _scope(claims) is None:
            raise TokenRejected("The token has no scope claim")

    def holder(self, claims: Claims) -> Sender:
        lists = _list_claims(claims)
        roles = [_role(item) for item in lists["roles"]]
        is_system_admin = ("", "SYS_ADMIN") in [*roles, *map(_role, lists["authorities"])]
        is_client, sources = _is_client(claims), frozenset(lists["sources"])
        subject, client_id = text(claims.get("sub")), text(claims.get("client_id"))
        name = (client_id or subject) if is_client else (subject or text(claims.get("user_name")))
        return Sender(
            identity(claims, name, is_client=is_client),
            accepted_until(claims, self._settings.leeway_s),
            Grants(
                user=subject,
                has_write_scope=WRITE_SCOPE in lists["scope"],
                unrestricted=is_client or is_system_admin,
                staff_projects=_projects(roles, _WRITING_STAFF),
                participant_projects=_projects(roles, {"PARTICIPANT"}),
                sources=sources if self._settings.check_source_id else None,
            ),
            issuer=text(claims.get("iss")),
            client_id=client_id,
            token_id=text(claims.get("jti")),
            issued_at_epoch_s=time_claim(claims, "iat"),
            is_client=is_client,
            is_system_admin=is_system_admin,
            staff_projects=_projects(roles, _ALL_STAFF),
            may_read_subjects="SUBJECT.READ" in lists["scope"],
            organizations=_projects(roles, {"ORGANIZATION_ADMIN"}),
            former_projects=_projects(roles, {"INACTIVE_PARTICIPANT"}),
            sources=sources,
        )

    def sender(self, claims: Claims) -> Sender:
        holder = self.holder(claims)
        if not self._settings.rules:
            return holder
        # A rule sees the list claims as RADAR's checks do, wherever the issuer has put them.
        matched = self._rule_set.match({**claims, **_list_claims(claims)})
        if self._settings.report_only:
            return replace(holder, reported_rules=matched)
        return replace(holder, rules=matched)


def _scope(claims: Claims) -> object:
    """A stock Ory Hydra calls this claim `scp`."""
    return claims.get("scp") if claims.get("scope") is None else claims["scope"]


def _extra(claims: Claims) -> Claims:
    """A stock Ory Hydra puts custom claims under `ext`."""
    extra = claims.get("ext")
    return extra if isinstance(extra, dict) else {}


def _list_claims(claims: Claims) -> dict[str, list[str]]:
    # An issuer that writes roles at the top level may let others fill `ext`, so the two never mix.
    is_top_level = any(claims.get(name) is not None for name in _ROLE_CLAIMS)
    place = claims if is_top_level else _extra(claims)
    return {"scope": _items(_scope(claims))} | {n: _items(place.get(n)) for n in _ROLE_CLAIMS}


def _items(value: object) -> list[str]:
    if isinstance(value, str):
        value = value.split(" ")
    # RADAR-Gateway ignores the whole of a list that has an object or a list in it.
    if not isinstance(value, list) or any(isinstance(item, dict | list) for item in value):
        return []
    return [item.strip() for item in value if isinstance(item, str) and item.strip()]


def _role(item: str) -> tuple[str, str]:
    """Return the project, which is empty for a global role, and the role's plain name."""
    project, _, role = item.rpartition(":")
    # Unicode's case rules would turn look-alike letters into a role's name.
    is_valid = role.isascii() and ":" not in project
    return project, role.upper().removeprefix("ROLE_") if is_valid else ""


def _projects(roles: list[tuple[str, str]], wanted: set[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(project for project, role in roles if project and role in wanted))


def _is_client(claims: Claims) -> bool:
    if (grant_type := claims.get("grant_type")) is not None:
        return grant_type == "client_credentials"
    # Hydra's client tokens show only in that `sub` equals `client_id`. A user can have a client's
    # name, so any sign of a user counts against the token, also one in `ext`.
    extra, subject = _extra(claims), text(claims.get("sub"))
    is_user = (
        claims.get("user_name") is not None
        or extra.get("user_name") is not None
        or extra.get("grant_type") not in (None, "client_credentials")
    )
    if is_user or subject is None:
        return False
    return subject == subject.strip() == claims.get("client_id")
