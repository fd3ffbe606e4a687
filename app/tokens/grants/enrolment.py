"""Gives a job its first refresh token, from a login or from another system."""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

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
from app.tokens.grants.ownership import check_owner, job_name
from app.tokens.grants.publishing import publish, save_reply
from app.tokens.grants.refresh import RefreshOptions, refresh_job
from app.tokens.grants.state import JobState, locked_state
from app.tokens.grants.throttle import Throttle
from app.tokens.job import Job, load_job
from app.tokens.oauth.access_token import AccessToken
from app.tokens.oauth.authorization import Login, can_listen_on, listening, start_login
from app.tokens.oauth.transport import HttpReply
from app.tokens.store.grant import Grant, digest, grant_file, grant_ids


def authorize(
    job_file: Path,
    *,
    force: bool,
    paste: bool,
    timeout_s: float,
    show: Callable[[str], None],
    ask: Callable[[], str],
) -> tuple[AccessToken, list[str]]:
    """Run the authorization code flow, and return the published token with any warnings.

    `show` is given the address to open, and `ask` returns the one that the browser ended at.
    """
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

        scope = endpoints.scope or job.request.field("scope")
        start = partial(start_login, endpoints.authorization_uri, job.request.client_id, scope)
        # No lock is held while we wait for the person, so scheduled runs go on.
        if paste or not can_listen_on(endpoints.redirect_uri):
            login = start(endpoints.redirect_uri)
            show(login.url)
            redirected_to = ask().strip()
        else:
            with listening(endpoints.redirect_uri, start, timeout_s) as (login, wait):
                show(login.url)
                redirected_to = wait()
        return _redeem(job, login, login.code_in(redirected_to), force)


def _redeem(job: Job, login: Login, code: str, force: bool) -> tuple[AccessToken, list[str]]:
    with locked_state(job) as state:
        _check_enrollable(state, force)
        job, saved = state.job, []

        def save(reply: HttpReply) -> None:
            if token := job.reply_rules.refresh_token_in(reply):
                save_reply(state, reply, _begin(state, token))
                saved.append(state.history.pending)

        state.grant_file.reserve()
        template = job.request.for_code(code, login.redirect_uri, login.code_verifier)
        issued = exchange(job, template, None, save, RunControl(Throttle(ignore_earlier_runs=True)))
        if not (saved and saved[-1]):
            raise BadConfiguration(
                "sluicegate.authorization.scope: the provider gave no refresh token; many give "
                "one only for the scope offline_access, and Google for access_type=offline"
            )
        publish(state, saved[-1], issued)
        return issued.token, [*job.warnings, *state.warnings]


def import_token(
    job_file: Path, read_token: Callable[[], str], *, force: bool
) -> tuple[AccessToken, list[str]]:
    """Save a refresh token, and then use it, so that a wrong one shows at once."""
    with attributed_to(job_file):
        job = load_job(job_file)
        with as_config_error("the refresh token"):
            token = job.master_keys.decrypt_stored(read_token().strip())
            if not (token and token.isascii() and token.isprintable()) or token[0] in "{[\"'":
                raise ValueError("must be the token alone, on one line and without quotes")
    with locked_state(job) as state:
        is_current = token == state.grant.refresh_token and not state.problem
        _check_enrollable(state, force or is_current)
        _check_unknown(state, token)
        if not is_current:
            state.save_grant(_begin(state, token))
            state.history.attempt = None
            state.save_history(fed_by_grant=True)
        warnings = state.warnings
    try:
        result = refresh_job(job_file, RefreshOptions())
    except TokenError as error:
        if not isinstance(error, AuthoriseAgain):
            error.args = (f"the token is saved, but has not been used yet: {error.reason}",)
        raise
    return result.token, [*result.job_warnings, *warnings, *result.run_warnings]


def _check_enrollable(state: JobState, force: bool) -> None:
    job, grant = state.job, state.grant
    if not job.request.needs_grant:
        raise BadConfiguration(
            "ms.parameters: this job sends no refresh token; "
            "it needs grant_type refresh_token, and a parameter refresh_token with no value"
        )
    job.master_keys.refuse_guessable()
    check_owner(job, state.history, exclusive=True)
    if not force:
        state.repair()
        if grant.serial and grant.refresh_token and not grant.refusal:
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
    if earlier.refresh_token not in ("", token) and not earlier.refusal:
        # The new token has not been saved yet, so a failure here must not stop us.
        with suppress(OSError):
            kept = grant_file(state.job.layout, secrets.token_hex(16), state.keys)
            kept.save(
                replace(earlier, jobs={state.job.layout.store_name: job_name(state.job.path)})
            )
    grant = earlier.overtaken_by(token)
    if not earlier.refusal:
        grant = replace(grant, spent=earlier.spent)
    return replace(grant, since_epoch_s=time.time(), code=digest(code) if code else grant.code)
