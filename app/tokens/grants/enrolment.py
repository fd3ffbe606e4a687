"""Gives a job its first refresh token, from a login or from another system."""

import dataclasses
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from app.tokens.errors import (
    AuthoriseAgain,
    BadConfiguration,
    TokenError,
    as_config_error,
    attributed_to,
)
from app.tokens.files import decode_path
from app.tokens.grants.exchange import RunControl, exchange
from app.tokens.grants.ownership import check_owner
from app.tokens.grants.publishing import noting_failure, publish, save_reply
from app.tokens.grants.standing import has_expired_for_good, is_from_elsewhere, missing_scopes
from app.tokens.grants.state import JobState, locked_state
from app.tokens.grants.throttle import Throttle
from app.tokens.grants.unused import claiming_account, keep_unused
from app.tokens.job import load_job
from app.tokens.oauth.access_token import AccessToken
from app.tokens.oauth.authorization import Login, can_listen_on, listening, query_of, start_login
from app.tokens.oauth.consent import Consent, split_scopes
from app.tokens.oauth.request import RequestTemplate
from app.tokens.oauth.transport import HttpReply
from app.tokens.store.grant import Grant, digest, grant_ids
from app.tokens.store.index import StoreIndex

_NO_ACCOUNT = "the provider names no account, so check with the participant whose it is"
_NO_REFRESH_TOKEN = (
    "the provider gave no refresh token, as many do without the scope offline_access, and Google "
    "without access_type=offline and prompt=consent"
)


class Operator(Protocol):
    """The person who runs the enrolment."""

    def show_login(self, url: str) -> None: ...

    def ask_for_redirect(self) -> str:
        """Return the address that the browser ended at, or "" if no more can be asked for."""

    def tell(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...


def authorize(
    job_file: Path, operator: Operator, *, force: bool, paste: bool, timeout_s: float
) -> AccessToken:
    """Run the authorization code flow, and return the published token."""
    with attributed_to(job_file):
        job = load_job(job_file)
        endpoints = job.endpoints
        if not endpoints.authorization_uri:
            raise BadConfiguration("sluicegate.authorization.uri: is required to log in")
        if not job.request.client_id:
            raise BadConfiguration("ms.parameters: has no client_id, which a login needs")
        # Find every fault that we can before a person is asked to log in.
        with locked_state(job) as state:
            _check_enrollable(state, force)
        job.request.for_code("", "", "").signed().build()

        start = partial(start_login, endpoints.authorization_uri, job.request.client_id, job.scope)
        # No lock is held while we wait for the person, so scheduled runs go on.
        if paste or not can_listen_on(endpoints.redirect_uri):
            login = start(endpoints.redirect_uri)
            operator.show_login(login.url)
            redirected_to = _pasted_redirect(login, operator)
        else:
            with listening(endpoints.redirect_uri, start, timeout_s) as (login, wait):
                operator.show_login(login.url)
                redirected_to = wait()
        code = login.code_in(redirected_to)
    with locked_state(job) as state:
        scopes = split_scopes(query_of(redirected_to).get("scope"))
        template = state.job.request.for_code(code, login.redirect_uri, login.code_verifier)
        return _Enrolment(state, operator, force, scopes_in_redirect=scopes).run(template)


def _pasted_redirect(login: Login, operator: Operator) -> str:
    """Ask again after a slip, because only this process can redeem the participant's code."""
    pasted = operator.ask_for_redirect()
    while True:
        try:
            login.code_in(pasted.strip())
        except BadConfiguration as slip:
            operator.warn(slip.reason)
            if not (pasted := operator.ask_for_redirect()):
                raise
        else:
            return pasted.strip()


def import_token(
    job_file: Path, operator: Operator, read_token: Callable[[], str], *, force: bool
) -> AccessToken:
    """Use a refresh token at once, so that a wrong one shows, and return the published token."""
    with attributed_to(job_file):
        job = load_job(job_file)
        with as_config_error("the refresh token"):
            token = job.master_keys.decrypt_stored(read_token().strip())
            if not (token and token.isascii() and token.isprintable()) or token[0] in "{[\"'":
                raise ValueError("must be the token alone, on one line and without quotes")
    with locked_state(job) as state:
        state.search_other_stores(StoreIndex())
        force = force or (token == state.grant.refresh_token and not state.problem)
        _check_enrollable(state, force)
        _check_unknown(state, token)
        request = state.job.request
        enrolment = _Enrolment(state, operator, force, imported=token)
        try:
            return enrolment.run(request.for_refresh() if request.code else request)
        except TokenError as error:
            if not (enrolment.has_reply or isinstance(error, AuthoriseAgain)):
                state.save_grant(replace(_begin(state, token), is_untried=True))
                state.history.attempt = None
                state.save_history(fed_by_grant=True)
                error.args = (f"the token is saved, but has not been used yet: {error.reason}",)
            raise


@dataclass
class _Enrolment:
    """One request for a new grant. The grant is saved even if the job must not have it."""

    state: JobState
    operator: Operator
    force: bool
    imported: str = field(default="", repr=False)
    scopes_in_redirect: tuple[str, ...] | None = None
    has_reply: bool = False

    def run(self, template: RequestTemplate) -> AccessToken:
        state = self.state
        state.grant_file.reserve()
        control = RunControl(Throttle(ignore_earlier_runs=True))
        try:
            issued = exchange(state.job, template, self.imported or None, self._save, control)
            assert state.history.pending, "every reply that can be accepted has been saved"
            with noting_failure(state):
                publish(state, state.history.pending, issued)
        finally:
            for warning in (*state.job.warnings, *state.warnings):
                self.operator.warn(warning)
        return issued.token

    def _save(self, reply: HttpReply) -> None:
        state, job = self.state, self.state.job
        successor = job.reply_rules.refresh_token_in(reply)
        succeeded = job.reply_rules.reports_success(reply)
        # An unreadable reply may have spent an imported token, and a corrected job may read it.
        if not (successor or succeeded or (succeeded is None and self.imported)):
            return
        self.has_reply = True
        consent, token = self._consent_in(reply), successor or self.imported
        only_reply = None if token else reply

        def granted(grant: Grant) -> Grant:
            grant = replace(grant.followed_by(token), only_reply=only_reply)
            return grant.issued_by(job.issuers[0], consent)

        earlier, new = state.grant, granted(Grant(self.imported))
        with claiming_account(state, new, consent):
            self._check_may_replace(new)
            save_reply(state, reply, granted(_begin(state, self.imported)))
        self._report(consent, earlier)

    def _consent_in(self, reply: HttpReply) -> Consent:
        consent, also_named = self.state.job.consent_in(reply), self.scopes_in_redirect
        if also_named is None:
            return consent
        scopes = also_named if consent.scopes is None else consent.scopes
        return dataclasses.replace(consent, scopes=tuple(s for s in scopes if s in also_named))

    def _check_may_replace(self, grant: Grant) -> None:
        """If the job must keep its present grant, save the new one as unused and raise."""
        state, earlier = self.state, self.state.grant
        if not _is_live(state):
            return
        if not self.force:
            reason = "the job has been given a grant meanwhile"
        elif (
            grant.only_reply and earlier.refresh_token and not is_from_elsewhere(state.job, earlier)
        ):
            reason = _NO_REFRESH_TOKEN
        else:
            return
        raise BadConfiguration(
            f"the job keeps its present grant, because {reason}; "
            f"the login is kept as unused grant {keep_unused(state, grant)}"
        )

    def _report(self, consent: Consent, earlier: Grant) -> None:
        grant, warnings = self.state.grant, self.state.warnings
        scopes = "not named" if grant.scopes is None else " ".join(grant.scopes) or "none"
        account = f"account {consent}" if consent.account else _NO_ACCOUNT
        self.operator.tell(f"{account}; scopes: {scopes}")
        if earlier.account not in ("", grant.account) and grant.account:
            warnings.append(f"the job's earlier grant was for another account, {earlier.account}")
        if missing := missing_scopes(self.state.job, grant):
            warnings.append(
                f"scopes not granted: {' '.join(missing)}; to ask again, add --force and log in"
            )
        if grant.only_reply:
            warnings.append(f"the grant ends when this token expires: {_NO_REFRESH_TOKEN}")


def _is_live(state: JobState) -> bool:
    grant = state.grant
    with suppress(TokenError):
        if has_expired_for_good(state):
            return False
    return bool(grant.serial and grant.holds_token and not grant.refusal)


def _check_enrollable(state: JobState, force: bool) -> None:
    job = state.job
    if not job.request.needs_grant:
        raise BadConfiguration(
            "ms.parameters: this job sends no refresh token; "
            "it needs grant_type refresh_token, and a parameter refresh_token with no value"
        )
    job.master_keys.refuse_guessable()
    check_owner(job, state.history, exclusive=True)
    if not force:
        state.repair()
        if _is_live(state):
            raise BadConfiguration("the job already has a grant; use --force to replace it")
    state.store.check()


def _check_unknown(state: JobState, token: str) -> None:
    """Refuse a token that is spent, or that another job would spend behind this one's back."""
    if state.grant.has_replaced(token):
        raise BadConfiguration("the refresh token has already been used, and replaced by another")
    for grant_id in grant_ids(state.job.layout):
        other = None if grant_id == state.grant_id else state.evidence.peek(grant_id)
        if other and (other.knows(token) or grant_id == digest(token)):
            names = [decode_path(name) for name in other.jobs.values() if name]
            users = [path for path in names if path.exists() and not path.samefile(state.job.path)]
            if users:
                raise BadConfiguration(f"the refresh token belongs to the grant of {users[0]}")
            if other.refresh_token != token:
                raise BadConfiguration("the refresh token has already been used")


def _begin(state: JobState, token: str) -> Grant:
    """Start the job's grant anew. A live token that this replaces is kept as an unused grant."""
    state.set_aside_unreadable()
    earlier, code = state.grant, state.job.request.code
    is_same = token and token == earlier.refresh_token
    if earlier.holds_token and not (is_same or earlier.refusal):
        # The new token has not been saved yet, so a failure here must not stop us.
        with suppress(OSError):
            keep_unused(state, earlier)
    grant = replace(earlier.overtaken_by(token), issuer=state.job.issuers[0])
    if not earlier.refusal:
        grant = replace(grant, spent=earlier.spent)
    return replace(grant, since_epoch_s=time.time(), code=digest(code) if code else grant.code)
