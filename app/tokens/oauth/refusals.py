"""Recognises each provider's way of saying no, and sorts it by what the operator must do."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

from app.tokens.documents import as_text, at_path, is_scalar
from app.tokens.errors import AuthoriseAgain, BadConfiguration, Interrupted, TokenError
from app.tokens.redaction import redact
from app.tokens.transport import Reply

_GRANT_ENDED = {
    "access_denied",
    "bad_refresh_token",
    "consent_required",
    "expired_token",
    "interaction_required",
    "invalid_grant",
    "invalid_refresh_token",
    "invalid_token",
    "login_required",
    "token_expired",
    "token_revoked",
}
_JOB_AT_FAULT = {
    "invalid_client",
    "invalid_request",
    "invalid_scope",
    "unauthorized_client",
    "unsupported_grant_type",
}
_RATE_LIMITED = {"ratelimited", "slow_down", "status 601"}
_PROVIDER_AT_FAULT = {
    "internal_error",
    "server_error",
    "service_unavailable",
    "temporarily_unavailable",
}
_KNOWN_CODES = _GRANT_ENDED | _JOB_AT_FAULT | _RATE_LIMITED | _PROVIDER_AT_FAULT
# Withings says 0. Other APIs put 1 or the HTTP status in a member of the same name.
_SUCCESS_IN_BODY = {"0", "1", "200", "201", "202"}
_BAD_REFRESH_TOKEN = re.compile("(invalid|expired|revoked) refresh.token", re.IGNORECASE)


@dataclass(frozen=True, slots=True, repr=False)
class Complaint:
    code: str
    description: str


def complaint_in(document: Any) -> Complaint | None:
    """The error that a body reports, whatever the HTTP status was."""
    if not isinstance(document, dict):
        return None
    description = _first(
        document, "error_description", "errors.0.message", "error.message", "message", "reason"
    )
    code = _first(document, "error", "errors.0.errorType", "errorType", "error.type", "error.code")
    status = _first(document, "status")
    failed = re.fullmatch("[0-9]{1,5}", status) and status not in _SUCCESS_IN_BODY
    if failed and code not in _KNOWN_CODES:
        return Complaint(f"status {status}", description or code)
    if code or document.get("error") or document.get("errors") or document.get("ok") is False:
        return Complaint(code, description)
    return None


def refusal(reply: Reply, complaint: Complaint | None, secrets: Iterable[str]) -> TokenError:
    code, description = (complaint.code, complaint.description) if complaint else ("", "")
    secrets = list(secrets)
    shown = [code if code in _KNOWN_CODES else redact(code, secrets), redact(description, secrets)]
    said = ": ".join(filter(None, [f"the provider answered HTTP {reply.status}", *shown]))
    wait_s = _retry_after_s(reply)

    if code in _GRANT_ENDED:
        return AuthoriseAgain(f"{said}; put a new grant's credentials in ms.parameters")
    if code not in _JOB_AT_FAULT:
        if reply.status in (429, 503) or code in _RATE_LIMITED:
            return Interrupted(said, unspent=True, wait_s=wait_s)
        if reply.status >= 500 or reply.status == 408 or code in _PROVIDER_AT_FAULT:
            return Interrupted(said, wait_s=wait_s)
        if _BAD_REFRESH_TOKEN.search(f"{code} {description}"):
            return AuthoriseAgain(f"{said}; put a new refresh token in ms.parameters")
    if 300 <= reply.status < 400:
        return BadConfiguration(f"ms.source.uri: {said}; redirects are not followed")
    if reply.status < 300 and complaint is None:
        return BadConfiguration(
            f"ms.http.statuses: {said}, which this property or ms.http.status.reasons excludes"
        )
    return BadConfiguration(f"{said}; check ms.source.uri, ms.parameters and ms.authentication")


def _first(document: Any, *paths: str) -> str:
    values = (at_path(document, path) for path in paths)
    return next((as_text(value) for value in values if value and is_scalar(value)), "")


def _retry_after_s(reply: Reply) -> float | None:
    value = reply.retry_after.strip()
    if re.fullmatch("[0-9]{1,12}", value):
        return float(value)
    try:
        moment = parsedate_to_datetime(value)
    except (ValueError, OverflowError):
        return None
    moment = moment.replace(tzinfo=moment.tzinfo or UTC)
    return max(0.0, moment.timestamp() - reply.sent_at_epoch_s)
