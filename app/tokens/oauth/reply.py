"""Finds the tokens in a provider's reply. No I/O."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from app.tokens.dil.properties import Properties
from app.tokens.documents import at_path, fold, member, parse_json, text_member, walk
from app.tokens.errors import BadConfiguration, Interrupted
from app.tokens.oauth.access_token import AccessToken
from app.tokens.oauth.refusals import complaint_in, refusal
from app.tokens.oauth.request import FORM, media_type
from app.tokens.transport import Reply

MAX_LIFETIME_S = 10 * 366 * 86400
_REFRESH_TOKEN_IN_JSON = re.compile(r'"refresh[_-]?token"\s*+:\s*+("(?:[^"\\]|\\.)++")', re.I)


class _Statuses(msgspec.Struct):
    success: list[int] = []


class _Reasons(msgspec.Struct):
    error: list[str] = []


@dataclass(frozen=True, slots=True)
class Issued:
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
    # Where the access token may be in the record, likeliest first.
    token_paths: tuple[str, ...]
    refresh_names: tuple[str, ...]
    assumed_lifetime_s: int | None

    def accept(self, reply: Reply, secrets: Iterable[str] = ()) -> Issued:
        """Raises the TokenError that the reply amounts to, with `secrets` removed."""
        document, unreadable = self._parse(reply)
        complaint = complaint_in(document)
        if (
            complaint
            or reply.status not in self.success_statuses
            or reply.reason.lower() in self.error_reasons
        ):
            raise refusal(reply, complaint, [*secrets, *secrets_in(document, "access_token")])
        if unreadable:
            raise Interrupted(f"the provider's HTTP {reply.status} reply {unreadable}")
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
        expires_at = self._expiry(record, document, reply.sent_at_epoch_s)
        return Issued(AccessToken(token, reply.sent_at_epoch_s, expires_at), record, document)

    def refresh_token_in(self, reply: Reply) -> str | None:
        """The successor of the token that was sent, even in a reply that `accept` refuses.

        Missing one loses the grant. So does taking other text for one, such as an error's
        `"refresh_token": "is invalid"`, or the token of a second grant in the same reply.
        """
        document, unreadable = self._parse(reply)
        if unreadable:
            return _salvage(reply) if reply.status < 300 else None
        succeeded = reply.status < 300 and complaint_in(document) is None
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

    def _parse(self, reply: Reply) -> tuple[Any, str]:
        """The document, or why there is none."""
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
        for source in (*beside, record, document):
            if lifetime_s := _positive(member(source, "expires_in")):
                return sent_at + min(lifetime_s, MAX_LIFETIME_S)
            for name in ("expires_on", "expires_at"):
                if moment := _positive(member(source, name)):
                    # As seconds, so large a number would be past the year 5000.
                    moment_s = moment / 1000 if moment > 1e11 else moment
                    if moment_s > sent_at:
                        return min(moment_s, sent_at + MAX_LIFETIME_S)
        return sent_at + self.assumed_lifetime_s if self.assumed_lifetime_s else None


def secrets_in(document: Any, *more_names: str) -> list[str]:
    """Every refresh token and ID token, at any depth."""
    names = {fold(name) for name in ("refresh_token", "id_token", *more_names)}
    return [
        item
        for value in walk(document)
        if isinstance(value, dict)
        for name, item in value.items()
        if isinstance(item, str) and item and fold(name) in names
    ]


def _salvage(reply: Reply) -> str | None:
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


def _positive(value: Any) -> float | None:
    if isinstance(value, bool):
        return None
    with suppress(TypeError, ValueError, OverflowError):
        if float(value) > 0:
            return float(value)
    return None


def load_reply_rules(
    properties: Properties, likely_token_paths: Iterable[str], refresh_parameter: str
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
        ("refresh_token", refresh_parameter),
        properties.number("sluicegate.lifetime.seconds", 1, MAX_LIFETIME_S),
    )
