"""Keeps the tokens that no job uses, so that they can still be revoked or come into use."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from app.tokens.errors import AuthoriseAgain
from app.tokens.files import locked
from app.tokens.grants.ownership import job_name, other_job_with_account
from app.tokens.grants.state import JobState
from app.tokens.oauth.consent import Consent
from app.tokens.store.grant import Grant, digest, grant_file
from app.tokens.store.statefile import StateFile, UnreadableState


def keep_unused(state: JobState, grant: Grant) -> str:
    """Save a grant of this job's under a new id, and return the id."""
    grant_id, job = secrets.token_hex(16), state.job
    jobs = {job.layout.store_name: job_name(job.path)}
    grant_file(job.layout, grant_id, state.keys).save(replace(grant, jobs=jobs))
    return grant_id


@contextmanager
def claiming_account(state: JobState, grant: Grant, consent: Consent) -> Iterator[None]:
    """Let the block give a new grant to the job, unless another job has its account.

    In that case the grant is saved as the other job's spare, because at some providers a login
    ends the account's earlier grant.
    """
    job = state.job
    # Without this lock, two enrolments of one account at once would not see each other.
    with locked(job.layout.state_directory / "enrolment.lock", job.lock_timeout_s):
        try:
            other = other_job_with_account(job, state.keys, state.grant_id, grant.account)
        except OSError:
            keep_unused(state, grant)
            raise
        if other is None:
            yield
            return
    file = _spare_file(state, grant.account)
    with locked(file.lock_path, job.lock_timeout_s):
        with suppress(UnreadableState):
            if earlier := file.load():
                grant_file(job.layout, secrets.token_hex(16), state.keys).save(earlier)
        file.save(replace(grant, jobs=other[1].jobs))
    raise AuthoriseAgain(
        f"not enrolled: account {consent} belongs to {other[0]}; a browser may still be logged in "
        f"to it, so use a private window; the new token is kept as unused grant {file.path.stem}"
    )


def take_spare(state: JobState) -> bool:
    """Replace a refused token by that of a later login to the same account, if there is one."""
    file = _spare_file(state, state.grant.account)
    if not file.path.exists():
        return False
    with locked(file.lock_path, state.job.lock_timeout_s), suppress(UnreadableState):
        if (spare := file.load()) and spare.refresh_token:
            grant = state.grant.overtaken_by(spare.refresh_token)
            state.save_grant(replace(grant, account=spare.account, scopes=spare.scopes))
            file.erase()
            file.lock_path.unlink()
            return True
    return False


def _spare_file(state: JobState, account: str) -> StateFile[Grant]:
    issuer = state.job.issuers[0]
    spare_id = digest(f"spare {issuer.origin} {issuer.client} {account}")
    return grant_file(state.job.layout, spare_id, state.keys)
