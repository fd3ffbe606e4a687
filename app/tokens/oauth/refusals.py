"""Recognises each provider's way of saying no, and sorts it by what the operator must do."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

from app.tokens.documents import first_text
from app.tokens.errors import AuthoriseAgain, BadConfiguration, TokenError, TransientFailure
from app.tokens.oauth.transport import HttpReply
from app.tokens.redaction import redact

# Withings reports errors as a number in the body's `status`. Those appear here as "status N".
_GRANT_ENDED = {
    "access_denied",
    "bad_refresh_token",
    "bad_verification_code",
    "consent_required",
    "expired_token",
    "interaction_required",
    "invalid_code",
    "invalid_grant",
    "invalid_refresh_token",
    "invalid_token",
    "login_required",
    "token_expired",
    "token_inactive",
    "token_revoked",
}
_CLIENT_REFUSED = {"invalid_client", "unauthorized_client"}
_JOB_AT_FAULT = {"invalid_request", "invalid_scope", "unsupported_grant_type"} | _CLIENT_REFUSED
_RATE_LIMITED = {
    "rate_limit_exceeded",
    "ratelimited",
    "slow_down",
    "status 601",
    "too_many_requests",
}
_PROVIDER_AT_FAULT = {
    "internal_error",
    "server_error",
    "service_unavailable",
    "status 522",
    "status 2555",
    "temporarily_unavailable",
}
_KNOWN_CODES = _GRANT_ENDED | _JOB_AT_FAULT | _RATE_LIMITED | _PROVIDER_AT_FAULT
# Withings says 0. Other APIs put 1 or the HTTP status in a member of the same name.
_SUCCESS_IN_BODY = {"0", "1", "200", "201", "202"}

# Many providers report a dead grant under `invalid_request` or with no code, and only the
# description tells. The wordings are those of Withings, HubSpot, Twitch, Strava, PHP's League
# server, X, Zoom and Facebook.
_GRANT_ENDED_WORDS = re.compile(
    r"(invalid|expired|revoked|unknown) \W?refresh.?token"
    r"|refresh.?token\W? (is |was |has |has been )?(invalid|expired|revoked)"
    r"|value passed for the token was invalid|^invalid token!|error validating access token",
    re.IGNORECASE,
)
# Salesforce reports these passing faults as `invalid_grant`.
_BUSY_WORDS = re.compile("already being processed|login rate exceeded", re.IGNORECASE)


class ClientRefused(BadConfiguration):
    """The provider does not accept the client's own credentials."""


@dataclass(frozen=True, slots=True, repr=False)
class ProviderError:
    code: str
    description: str
    wait_s: float | None = None


def provider_error_in(document: Any) -> ProviderError | None:
    """Find the error that a body reports, whatever the HTTP status was."""
    if not isinstance(document, dict):
        return None
    description = first_text(
        document, "error_description", "errors.0.message", "error.message", "message", "reason"
    )
    # Strava's message is only "Bad Request". The cause is in these two members.
    if field := first_text(document, "errors.0.field"):
        description = f"{description}: {field} {first_text(document, 'errors.0.code')}"
    code = first_text(
        document, "error", "errors.0.errorType", "errorType", "error.type", "error.code"
    )
    wait = first_text(document, "body.wait_seconds", "retry_after")
    wait_s = float(wait) if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", wait) else None
    status = first_text(document, "status")
    failed = re.fullmatch("[0-9]{1,5}", status) and status not in _SUCCESS_IN_BODY
    if failed and code not in _KNOWN_CODES:
        return ProviderError(f"status {status}", description or code, wait_s)
    if status.lower() in _GRANT_ENDED:
        return ProviderError(status.lower(), description)
    if code or document.get("error") or document.get("errors") or document.get("ok") is False:
        return ProviderError(code, description, wait_s)
    return None


def refusal(reply: HttpReply, reported: ProviderError | None, secrets: Iterable[str]) -> TokenError:
    error = reported or ProviderError("", "")
    code, description = error.code, error.description
    secrets = list(secrets)
    shown = [code if code in _KNOWN_CODES else redact(code, secrets), redact(description, secrets)]
    said = ": ".join(filter(None, [f"the provider answered HTTP {reply.status}", *shown]))
    wait_s = _retry_after_s(reply) if error.wait_s is None else error.wait_s

    if _BUSY_WORDS.search(description):
        return TransientFailure(said, wait_s=wait_s)
    # Auth0 answers a wrong client secret with HTTP 401 and access_denied.
    if code in _GRANT_ENDED and (reply.status, code) != (401, "access_denied"):
        return AuthoriseAgain(said)
    if code not in _JOB_AT_FAULT:
        if reply.status in (429, 503) or code in _RATE_LIMITED:
            rate_limited = reply.status != 503 or wait_s is not None
            return TransientFailure(said, unspent=True, wait_s=wait_s, rate_limited=rate_limited)
        # Fitbit answers 409 while it is handling another request with the same token.
        if reply.status >= 500 or reply.status in (408, 409) or code in _PROVIDER_AT_FAULT:
            return TransientFailure(said, wait_s=wait_s)
    if code not in _CLIENT_REFUSED and (
        _GRANT_ENDED_WORDS.search(description)
        or _GRANT_ENDED_WORDS.search(code)
        # An HTTP 401 with the same number in its body is about the client, not the grant.
        or (code == "status 401" and reply.status < 300)
    ):
        return AuthoriseAgain(said)
    if 300 <= reply.status < 400:
        return BadConfiguration(f"ms.source.uri: {said}; redirects are not followed")
    if reply.status < 300 and reported is None:
        return BadConfiguration(
            f"ms.http.statuses: {said}, which this property or ms.http.status.reasons excludes"
        )
    kind = ClientRefused if code in _CLIENT_REFUSED or reply.status == 401 else BadConfiguration
    return kind(f"{said}; check ms.source.uri, ms.parameters and ms.authentication")


def _retry_after_s(reply: HttpReply) -> float | None:
    value = reply.retry_after.strip()
    if re.fullmatch("[0-9]{1,12}", value):
        return float(value)
    try:
        moment = parsedate_to_datetime(value)
    except (ValueError, OverflowError):
        return None
    moment = moment.replace(tzinfo=moment.tzinfo or UTC)
    return max(0.0, moment.timestamp() - reply.sent_at_epoch_s)
