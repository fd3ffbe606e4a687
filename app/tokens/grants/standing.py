"""Judges, without asking the provider, whether a job may use its grant and what that allows."""

import time

from app.tokens.errors import AuthoriseAgain, BadConfiguration
from app.tokens.grants.state import JobState
from app.tokens.job import Job
from app.tokens.oauth.consent import split_scopes
from app.tokens.store.grant import Grant

REMEDY = "run token-authorize or token-import, or put new credentials in the job"


def standing_refusal(state: JobState) -> str:
    """Return why the grant is dead. A job that has changed since may ask again."""
    attempt = state.history.attempt
    has_changed = attempt and attempt.request_fingerprint != state.fingerprint
    return "" if has_changed else state.grant.refusal


def is_from_elsewhere(job: Job, grant: Grant) -> bool:
    return grant.issuer is not None and all(
        grant.issuer.origin != own.origin for own in job.issuers
    )


def has_expired_for_good(state: JobState) -> bool:
    """Whether the grant was one access token, and that has expired."""
    if state.only_reply is None:
        return False
    expires_at = state.job.reply_rules.accept(state.only_reply).token.expires_at_epoch_s
    return expires_at is not None and expires_at <= time.time()


def check_usable(state: JobState, *, force: bool = False) -> None:
    """Raise if the job needs a grant, and has none that it may send to its provider."""
    job, grant = state.job, state.grant
    if job.request.refresh_token == "" and not grant.holds_token:
        raise AuthoriseAgain(f"the refresh token is empty, and none is stored; {REMEDY}")
    if not (job.request.needs_grant and grant.holds_token):
        return
    if grant.issuer and is_from_elsewhere(job, grant):
        raise BadConfiguration(
            f"ms.source.uri: the grant is from {grant.issuer.origin}, so it is not sent to "
            f"{job.origin}; enrol again with --force or, if the provider has only moved, put its "
            "old token URL in sluicegate.earlier.source.uri"
        )
    if state.is_issuer_in_doubt and not force:
        raise BadConfiguration(
            "ms.source.uri: the job has changed since an earlier release stored its grant; if "
            f"that is from {job.origin}, run token-refresh --force once"
        )


def missing_scopes(job: Job, grant: Grant) -> list[str]:
    """List the scopes that the job asks for, and that the provider left out of those it named."""
    if grant.scopes is None:
        return []
    # Many providers do not name this scope, whose only effect is a refresh token.
    granted = {*grant.scopes, "offline_access"} if grant.refresh_token else set(grant.scopes)
    return [scope for scope in split_scopes(job.scope) or () if scope not in granted]
