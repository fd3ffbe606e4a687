"""Reads from a provider's reply whose account a token is for, and what it may do. No I/O."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from joserfc.errors import JoseError
from joserfc.jws import extract_compact

from app.tokens.documents import first_text, member, parse_json, strings_in, walk
from app.tokens.oauth.reply import values_named

# These are where Fitbit and Withings, Polar, Strava and Slack name the account.
_ACCOUNT_PATHS = ("user_id", "userid", "userId", "x_user_id", "athlete.id", "authed_user.id")


@dataclass(frozen=True, slots=True)
class Consent:
    # This is the provider's id for the account. It is empty if the reply names none.
    account: str
    # This is the account's user name or mail address, by which a person can recognise it.
    name: str
    # This is None if the reply names no scopes, which means that they are as they were asked for.
    scopes: tuple[str, ...] | None

    def __str__(self) -> str:
        return f"{self.account} ({self.name})" if self.name else self.account


def consent_in(document: Any, account_field: str) -> Consent:
    objects = [item for item in walk(document) if isinstance(item, dict)]
    tokens = [*values_named(document, "id_token"), *values_named(document, "access_token")]
    claims = list(map(_claims_in, tokens))
    if account_field:
        account = _first([*objects, *claims], account_field)
    else:
        account = _first(objects, *_ACCOUNT_PATHS) or _first(claims, "sub")
    name = _first([*claims, *objects], "preferred_username", "email", "athlete.username")
    named = (member(item, "scope") for item in objects)
    return Consent(account, name, split_scopes(next((s for s in named if s is not None), None)))


def split_scopes(named: Any) -> tuple[str, ...] | None:
    """Providers separate scopes with spaces or with commas, or give them as an array."""
    return None if named is None else tuple(re.findall(r"[^\s,]+", " ".join(strings_in(named))))


def _first(objects: list[Any], *paths: str) -> str:
    return next(filter(None, (first_text(item, *paths) for item in objects)), "")


def _claims_in(token: str) -> Any:
    """The signature needs no check, because the token came straight from the provider."""
    with suppress(JoseError, ValueError):
        return parse_json(extract_compact(token.encode()).payload.decode())
    return None
