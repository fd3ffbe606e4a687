"""Finds the tokens in a provider's reply. No I/O."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from app.tokens.dil.properties import Properties
from app.tokens.documents import at_path, fold, member, parse_json, text_member, walk
from app.tokens.errors import BadConfiguration, TransientFailure
from app.tokens.oauth.access_token import AccessToken
from app.tokens.oauth.refusals import provider_error_in, refusal
from app.tokens.oauth.request import FORM, RequestTemplate, media_type
from app.tokens.oauth.transport import HttpReply

MAX_LIFETIME_S = 10 * 366 * 86400
_YEAR_S = 366 * 86400
_REFRESH_TOKEN_IN_JSON = re.compile(r'"refresh[_-]?token"\s*+:\s*+("(?:[^"\\]|\\.)++")', re.I)
# This matches folded names such as Keycloak's refresh_expires_in, GitHub's
# refresh_token_expires_in and Intuit's x_refresh_token_expires_in.
_REFRESH_EXPIRY = re.compile("x?refresh(?:token)?expires(in|at|on)")


class _Statuses(msgspec.Struct):
    success: list[int] = []


class _Reasons(msgspec.Struct):
    error: list[str] = []


@dataclass(frozen=True, slots=True)
class TokenReply:
    """A reply that holds an access token."""

    token: AccessToken
    record: dict[str, Any] = field(repr=False)
    document: Any = field(repr=False)


@dataclass(frozen=True, slots=True)
class ReplyRules:
    success_statuses: frozenset[int]
    error_reasons: frozenset[str]
    media_types: frozenset[str]
    charset: str
    data_field: str
    # These are the places in the record where the access token may be, likeliest first.
    token_paths: tuple[str, ...]
    refresh_names: tuple[str, ...]
    # This caps the life that a reply gives, and stands in if it gives none.
    max_lifetime_s: int | None
    # A refresh token that the job will never send may expire without harm.
    sends_refresh_token: bool

    def accept(self, reply: HttpReply, secrets: Iterable[str] = ()) -> TokenReply:
        """Raises the TokenError that the reply amounts to, with `secrets` removed."""
        document, unreadable = self.parse(reply)
        reported = provider_error_in(document)
        if (
            reported
            or reply.status not in self.success_statuses
            or reply.reason.lower() in self.error_reasons
        ):
            raise refusal(reply, reported, [*secrets, *secrets_in(document, "access_token")])
        if unreadable:
            raise TransientFailure(f"the provider's HTTP {reply.status} reply {unreadable}")
        kind = media_type(reply.content_type)
        if kind not in self.media_types and not kind.endswith("+json"):
            raise BadConfiguration(
                "ms.http.response.type: the reply is JSON under a Content-Type not named here"
            )
        record = self._record(document)
        if record is None:
            raise BadConfiguration("ms.data.field: must select exactly one object in the reply")
        token = self._access_token(record)
        if token is None:
            raise BadConfiguration(
                f"the reply has no {self.token_paths[0]}; "
                "check ms.data.field and sluicegate.access.token.field"
            )
        if not (token.isascii() and token.isprintable()):
            raise BadConfiguration("the reply's access token is not printable ASCII on one line")
        sent_at = reply.sent_at_epoch_s
        expires_at = self._expiry(record, document, sent_at)
        grant_expires_at = _refresh_expiry(document, sent_at) if self.sends_refresh_token else None
        return TokenReply(
            AccessToken(token, sent_at, expires_at, grant_expires_at), record, document
        )

    def reports_success(self, reply: HttpReply) -> bool | None:
        """Whether the provider granted the request. None for a 2xx body that cannot be read."""
        if reply.status >= 300 and reply.status not in self.success_statuses:
            return False
        document, unreadable = self.parse(reply)
        return None if unreadable else provider_error_in(document) is None

    def refresh_token_in(self, reply: HttpReply) -> str | None:
        """Find the successor of the token that was sent, even in a reply that is unusable.

        Missing one loses the grant. So does taking other text for one, such as an error's
        `"refresh_token": "is invalid"`, or the token of a second grant in the same reply.
        """
        document, unreadable = self.parse(reply)
        if unreadable:
            return _salvage(reply) if reply.status < 300 else None
        succeeded = reply.status < 300 and provider_error_in(document) is None
        record = self._record(document)
        ours = self._access_token(record) if record else None
        for candidate in (record, *walk(document)):
            tokens = (text_member(candidate, name) for name in self.refresh_names)
            token = next(filter(None, tokens), None)
            if token is None:
                continue
            if beside := text_member(candidate, "access_token"):
                if ours in (None, beside):
                    return token
            elif succeeded and " " not in token:
                is_outermost = candidate is record or candidate is document
                if ours or is_outermost or member(candidate, "expires_in"):
                    return token
        return None

    def parse(self, reply: HttpReply) -> tuple[Any, str]:
        """Return the document, or None and the reason why there is none."""
        if reply.defect:
            return None, reply.defect
        try:
            text = reply.body.decode(self.charset).removeprefix("\ufeff")
            if media_type(reply.content_type) == FORM and not text.lstrip().startswith("{"):
                return dict(parse_qsl(text.strip(), keep_blank_values=True)), ""
            return parse_json(text), ""
        except UnicodeError:
            return None, "is not in the encoding of ms.source.data.character.set"
        except ValueError as error:
            return None, f"is unreadable: {error}"

    def _record(self, document: Any) -> dict[str, Any] | None:
        selected = at_path(document, self.data_field) if self.data_field else document
        if isinstance(selected, list) and len(selected) == 1:
            selected = selected[0]
        return selected if isinstance(selected, dict) else None

    def _access_token(self, record: dict[str, Any]) -> str | None:
        for path in self.token_paths:
            parent, _, name = path.rpartition(".")
            if token := text_member(at_path(record, parent) if parent else record, name):
                return token
        return None

    def _expiry(self, record: dict[str, Any], document: Any, sent_at: float) -> float | None:
        # What stands beside the token comes first: Slack nests a second token with its own life.
        token = self._access_token(record)
        beside = [
            item for item in walk(record) if isinstance(item, dict) and token in item.values()
        ]
        stated = (_stated_expiry(source, sent_at) for source in (*beside, record, document))
        expires_at = next((moment for moment in stated if moment is not None), None)
        if expires_at is None:
            return sent_at + self.max_lifetime_s if self.max_lifetime_s else None
        return max(sent_at, min(expires_at, sent_at + (self.max_lifetime_s or MAX_LIFETIME_S)))


def _refresh_expiry(document: Any, sent_at: float) -> float | None:
    stated = {
        f"expires_{match[1]}": value
        for source in walk(document)
        if isinstance(source, dict)
        for name, value in source.items()
        if (match := _REFRESH_EXPIRY.fullmatch(fold(name)))
    }
    expires_at = _stated_expiry(stated, sent_at) if stated else None
    # Keycloak gives a life of 0 to a refresh token that never expires.
    return (
        min(expires_at, sent_at + MAX_LIFETIME_S) if expires_at and expires_at > sent_at else None
    )


def _stated_expiry(source: Any, sent_at: float) -> float | None:
    # Zoho gives `expires_in_sec` where its `expires_in` is in milliseconds.
    for name in ("expires_in_sec", "expires_in"):
        if (number := _number(member(source, name))) is not None:
            # No lifetime is as long as the time since 1970, so such a number is a moment.
            is_moment = _epoch_s(number) > sent_at - _YEAR_S
            return _epoch_s(number) if is_moment else sent_at + number
    for name in ("expires_on", "expires_at"):
        value = member(source, name)
        # Here 0 is how providers say that there is no expiry.
        if number := _number(value):
            return _epoch_s(number) if number > _YEAR_S else None
        with suppress(TypeError, ValueError, OverflowError):
            moment = datetime.fromisoformat(value)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


def _epoch_s(moment: float) -> float:
    # As seconds, so large a number would be past the year 5000, so it must be milliseconds.
    return moment / 1000 if moment > 1e11 else moment


def secrets_in(document: Any, *more_names: str) -> list[str]:
    """List every refresh token and ID token, at any depth."""
    return values_named(document, "refresh_token", "id_token", *more_names)


def values_named(document: Any, *names: str) -> list[str]:
    wanted = set(map(fold, names))
    return [
        item
        for value in walk(document)
        if isinstance(value, dict)
        for name, item in value.items()
        if isinstance(item, str) and item and fold(name) in wanted
    ]


def _salvage(reply: HttpReply) -> str | None:
    """Read a damaged or mislabelled token reply, but never a web page that mentions tokens."""
    text = reply.body.decode("utf-8-sig", errors="replace").strip()
    if text.startswith("{") and (match := _REFRESH_TOKEN_IN_JSON.search(text)):
        with suppress(ValueError):
            return str(parse_json(match[1]))
    if re.fullmatch(r"[\w%+.~=&/*:,-]+", text):
        # The last field of an incomplete form may be cut.
        whole = text.rpartition("&")[0] if reply.defect else text
        return dict(parse_qsl(whole)).get("refresh_token")
    return None


def _number(value: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool) and math.isfinite(float(value)):
            return float(value)
    return None


def load_reply_rules(
    properties: Properties, likely_token_paths: Iterable[str], request: RequestTemplate
) -> ReplyRules:
    statuses = properties.json("ms.http.statuses", _Statuses, '{"success": [200, 201, 202]}')
    if not statuses.success:
        raise BadConfiguration("ms.http.statuses: lists no success status")
    reasons = properties.json("ms.http.status.reasons", _Reasons, "{}")
    accepted = properties.json("ms.http.response.type", dict[str, str], "{}")
    charset = properties.text("ms.source.data.character.set", "utf-8")
    try:
        "{}".encode(charset)
    except (LookupError, ValueError):
        raise BadConfiguration("ms.source.data.character.set: is not a known encoding") from None
    named = properties.text("sluicegate.access.token.field")
    return ReplyRules(
        frozenset(statuses.success),
        frozenset(reason.lower() for reason in reasons.error),
        frozenset(["", "application/json", FORM, *map(media_type, accepted.values())]),
        charset,
        properties.text("ms.data.field"),
        (named,) if named else ("access_token", "token", *likely_token_paths),
        ("refresh_token", request.refresh_parameter),
        properties.number("sluicegate.lifetime.seconds", 1, MAX_LIFETIME_S),
        request.needs_grant,
    )
