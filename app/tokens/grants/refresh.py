"""One run of a job, under its locks.

The order is what keeps a grant alive: find its newest copy, prove that the store works, send,
save the new refresh token, save the reply, and only then convert and publish. A run that dies
after either save leaves the next one what it needs.
"""

import time
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NoReturn

from msgspec.structs import replace

from app.tokens.errors import (
    BY_LABEL,
    AuthoriseAgain,
    BadConfiguration,
    TryLater,
    attributed_to,
    one_line,
)
from app.tokens.grants.exchange import RunControl, exchange
from app.tokens.grants.publishing import (
    mark_published_as_refused,
    note_outcome,
    noting_failure,
    publish,
    save_reply,
    token_in,
)
from app.tokens.grants.standing import (
    REMEDY,
    check_usable,
    has_expired_for_good,
    is_from_elsewhere,
    standing_refusal,
)
from app.tokens.grants.state import JobState, locked_state
from app.tokens.grants.throttle import Throttle
from app.tokens.grants.unused import claiming_account, keep_unused, take_spare
from app.tokens.job import load_job
from app.tokens.oauth.access_token import AccessToken
from app.tokens.oauth.reply import TokenReply
from app.tokens.oauth.transport import HttpReply
from app.tokens.store.grant import digest
from app.tokens.store.history import SUCCEEDED, UNFINISHED

Action = Literal["refreshed", "republished", "fresh", "kept"]


@dataclass(frozen=True, slots=True)
class RefreshOptions:
    force: bool = False
    min_valid_s: float | None = None
    # If the provider is unavailable, settle for a token that is due but has not expired.
    tolerate_outage: bool = False
    # This is the digest of a token that an API has refused, and that is therefore not fresh.
    rejected: str | None = None
    # A job that another run finishes after this moment shares that run's outcome.
    started_at_epoch_s: float = field(default_factory=lambda: time.time())


@dataclass(frozen=True, slots=True)
class RefreshResult:
    token: AccessToken
    action: Action
    min_valid_s: float | None
    job_warnings: tuple[str, ...]
    run_warnings: tuple[str, ...]


def refresh_job(
    job_file: Path, options: RefreshOptions, control: RunControl | None = None
) -> RefreshResult:
    """Return once the job's store holds a token that satisfies the options. Raises TokenError."""
    control = control or RunControl(Throttle(ignore_earlier_runs=options.force))
    with attributed_to(job_file):
        job = load_job(job_file, control.defaults_in)
    with locked_state(job, stop=control.stop) as state:
        run = Refresh(state, options)
        return run.without_request() or run.with_request(control)


class Refresh:
    def __init__(self, state: JobState, options: RefreshOptions) -> None:
        state.repair()
        self._state = state
        self._job = job = state.job
        self._options = options
        self._min_valid_s = job.min_valid_s if options.min_valid_s is None else options.min_valid_s
        attempt = state.history.attempt
        # A run that waited for another shares its outcome, good or bad, and sends nothing.
        self._shared = (
            attempt
            if attempt
            and attempt.request_fingerprint == state.fingerprint
            and options.started_at_epoch_s <= attempt.at_epoch_s <= time.time()
            else None
        )

    def without_request(self) -> RefreshResult | None:
        """Do all that needs no request. Return None if one is needed."""
        state = self._state
        if state.is_new:
            self._job.master_keys.refuse_guessable()
        if (refusal := standing_refusal(state)) and not self._options.force:
            mark_published_as_refused(state)
            raise AuthoriseAgain(f"{refusal}; not asked again without --force; {REMEDY}")
        check_usable(state, force=self._options.force)
        published = state.history.published
        for saved in state.history.replies:
            issued = token_in(state, saved)
            if issued is None or not self._suffices(issued):
                continue
            if (
                published
                and saved is published.saved
                and state.is_published_intact
                and published.settings_fingerprint == state.settings_fingerprint
            ):
                return self._result(issued, "fresh")
            state.store.check()
            with noting_failure(state):
                publish(state, saved, issued)
            return self._result(issued, "republished")
        if state.only_reply:
            if has_expired_for_good(state):
                mark_published_as_refused(state)
            raise AuthoriseAgain(
                f"the token must be renewed, but came with no refresh token; {REMEDY}"
            )
        return None

    def published_token(self) -> TokenReply | None:
        published = self._state.history.published
        return token_in(self._state, published.saved if published else None)

    def with_request(self, control: RunControl) -> RefreshResult:
        try:
            if self._shared and self._shared.outcome in BY_LABEL:
                raise BY_LABEL[self._shared.outcome](self._shared.reason)
            with noting_failure(self._state):
                issued = self._refresh(control)
        except TryLater as failure:
            kept = self.published_token()
            if not (kept and self._options.tolerate_outage and self._is_usable(kept)):
                raise
            self._state.warnings.append(
                f"the stored token is still valid, but due: {failure.reason}"
            )
            return self._result(kept, "kept")
        if self._is_too_short(issued.token):
            self._fail_as_too_short()
        if issued.token.has_no_life:
            self._state.warnings.append("the provider says that the new token has already expired")
        return self._result(issued, "refreshed")

    def _fail_as_too_short(self) -> NoReturn:
        reason = f"a new token is published, but even it lasts less than {self._min_valid_s:.0f} s"
        if self._options.min_valid_s is not None:
            # One caller's wish is no fault of the job, so it is not noted for token-status.
            raise BadConfiguration(f"--min-valid: {reason}")
        with noting_failure(self._state):
            raise BadConfiguration(f"sluicegate.min.valid.seconds: {reason}")

    def _suffices(self, issued: TokenReply) -> bool:
        token, now = issued.token, time.time()
        if digest(token.secret) == self._options.rejected:
            return False
        if self._state.only_reply:
            # Nothing can renew this token, so it serves for as long as it lasts.
            return token.expires_at_epoch_s is None or token.is_fresh(now, self._min_valid_s or 0)
        if self._shared and self._shared.outcome == SUCCEEDED:
            return not self._is_too_short(token)
        is_due = token.is_grant_due(now) or not token.is_fresh(now, self._min_valid_s)
        return not (is_due or self._options.force)

    def _is_too_short(self, token: AccessToken) -> bool:
        expires_at, wanted_s = token.expires_at_epoch_s, self._min_valid_s or 0
        return expires_at is not None and expires_at < token.issued_at_epoch_s + wanted_s

    def _is_usable(self, issued: TokenReply) -> bool:
        if digest(issued.token.secret) == self._options.rejected:
            return False
        return issued.token.is_fresh(time.time(), self._options.min_valid_s or 0)

    def _refresh(self, control: RunControl) -> TokenReply:
        state = self._state
        state.search_other_stores(control.stores)
        state.repair()
        check_usable(state, force=self._options.force)
        if is_from_elsewhere(self._job, state.grant):
            # This job sends no stored token, so it may change its provider. The old grant stays.
            if state.grant.holds_token:
                keep_unused(state, state.grant)
            state.save_grant(replace(state.grant.overtaken_by(""), issuer=None))
        if state.grant.refusal and not standing_refusal(state):
            state.save_grant(replace(state.grant, refusal=""))
        control.throttle.wait_s(self._job)
        state.store.check()
        note_outcome(state, UNFINISHED, "a run is in progress, or was killed")
        while True:
            try:
                issued = self._exchange(control)
                break
            except AuthoriseAgain as failure:
                if not (self._turn_to_fallback() or take_spare(state)):
                    state.save_grant(state.grant.refused(one_line(failure.reason)))
                    mark_published_as_refused(state)
                    raise AuthoriseAgain(f"{failure.reason}; {REMEDY}") from None
        assert state.history.pending, "every reply that can be accepted has been saved"
        publish(state, state.history.pending, issued)
        return issued

    def _exchange(self, control: RunControl) -> TokenReply:
        template, grant = self._job.request, self._state.grant
        if template.code and grant.code == digest(template.code):
            if not grant.refresh_token:
                raise AuthoriseAgain("the code has been used, and gave no refresh token")
            template = template.for_refresh()
        if template.needs_grant:
            self._state.grant_file.reserve()
        token = None if template.refresh_token is None else grant.refresh_token
        return exchange(self._job, template, token, self._save_reply, control)

    def _turn_to_fallback(self) -> bool:
        grant = self._state.grant
        if grant.fallback_token is None:
            return False
        code = grant.code if grant.fallback_token else ""
        self._state.save_grant(replace(grant.overtaken_by(grant.fallback_token), code=code))
        return True

    def _save_reply(self, reply: HttpReply) -> None:
        job, grant, code = self._job, self._state.grant, self._job.request.code
        successor = job.reply_rules.refresh_token_in(reply)
        succeeded = job.reply_rules.reports_success(reply)
        if successor or succeeded:
            is_untried, consent = grant.is_untried, job.consent_in(reply)
            grant = grant.followed_by(successor or grant.refresh_token)
            grant = grant.issued_by(job.issuers[0], consent)
            if code:
                only_reply = None if grant.refresh_token else reply
                grant = replace(grant, code=digest(code), only_reply=only_reply)
            with claiming_account(self._state, grant, consent) if is_untried else nullcontext():
                save_reply(self._state, reply, grant)
        elif succeeded is None:
            # A corrected job may be able to read this reply.
            save_reply(self._state, reply, None)

    def _result(self, issued: TokenReply, action: Action) -> RefreshResult:
        warnings = tuple(self._job.warnings), tuple(self._state.warnings)
        return RefreshResult(issued.token, action, self._min_valid_s, *warnings)
