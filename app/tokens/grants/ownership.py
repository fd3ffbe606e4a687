"""Keeps each store to one job's grant, and each account to one job."""

import os
from pathlib import Path

from app.tokens.errors import BadConfiguration, TokenError
from app.tokens.files import decode_path, encode_path
from app.tokens.job import Job, load_job
from app.tokens.store.grant import Grant, digest
from app.tokens.store.history import History
from app.tokens.store.index import grants_in_histories
from app.tokens.store.statefile import StateKeys


def job_name(job_file: Path) -> str:
    """Name the job file as the state refers to it."""
    return encode_path(os.path.abspath(job_file))


def may_share(one: Job, other: Job) -> bool:
    """Whether two job files with the same store stand for the same grant."""
    first, second = one.request, other.request
    followers = [job for job in (one, other) if job.request.refresh_token == ""]
    if followers:
        # One job with an empty token goes on with the grant that the other started. If both are
        # empty, or it has a login of its own, it may be meant for a different person.
        return len(followers) == 1 and not followers[0].endpoints.authorization_uri
    credentials = [request.refresh_token or request.code for request in (first, second)]
    return credentials[0] == credentials[1] and bool(
        credentials[0] or first.identity == second.identity
    )


def conflict(job: Job, other_file: Path) -> BadConfiguration:
    return BadConfiguration(
        f"extract.table.name: {other_file} also publishes to {job.layout.leaf}, so consumers "
        "could get the wrong token; give each job its own table, or delete the other job"
    )


def check_owner(job: Job, history: History, *, exclusive: bool = False) -> None:
    """Raise if the store belongs to another job file that still exists and still publishes there.

    With `exclusive`, the other job is not allowed even if it stands for the same grant.
    """
    if history.owner in ("", job_name(job.path)):
        return
    owner_file = decode_path(history.owner)
    if not os.path.exists(owner_file) or os.path.samefile(owner_file, job.path):
        return
    try:
        owner = load_job(owner_file)
    except TokenError:
        raise conflict(job, owner_file) from None
    if owner.layout.leaf != job.layout.leaf:
        return
    own_token = job.request.refresh_token or job.request.code
    takes_over = (
        owner.request.refresh_token == ""
        and history.grant is not None
        and (digest(own_token) if own_token else job.layout.store_id)
        not in (history.grant_id, history.grant.code)
    )
    if exclusive or takes_over or not may_share(job, owner):
        raise conflict(job, owner_file)


def other_job_with_account(
    job: Job, keys: StateKeys, grant_id: str, account: str
) -> tuple[Path, Grant] | None:
    """Find another job whose store is fed by this account at this job's provider."""
    origins = {issuer.origin for issuer in job.issuers}
    for history, grant in grants_in_histories(job.layout, keys) if account else ():
        is_own = history.grant_id == grant_id or history.owner == job_name(job.path)
        if is_own or (grant.issuer and grant.issuer.origin not in origins):
            continue
        # An earlier release saved the reply that names the account, but not the account itself.
        named = (job.consent_in(saved.reply).account for saved in history.replies)
        if account == (grant.account or next(named, "")):
            return decode_path(history.owner), grant
    return None
