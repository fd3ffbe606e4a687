"""Ends a grant: revokes it at the provider (RFC 7009), and then erases it here."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from app.tokens.errors import (
    AuthoriseAgain,
    BadConfiguration,
    TokenError,
    as_storage_error,
    attributed_to,
)
from app.tokens.files import locked
from app.tokens.grants.ownership import job_name
from app.tokens.grants.state import JobState, locked_state
from app.tokens.grants.status import Survey
from app.tokens.job import Job, load_job
from app.tokens.oauth.refusals import provider_error_in, refusal
from app.tokens.oauth.transport import send
from app.tokens.store.grant import Grant, grant_file, grant_ids
from app.tokens.store.history import history_file
from app.tokens.store.index import StoreIndex
from app.tokens.store.layout import Layout
from app.tokens.store.published import (
    PublishedStore,
    UnreadableRecord,
    prepare_directories,
    read_newest_record,
)
from app.tokens.store.statefile import StateKeys, UnreadableState, state_keys


@dataclass(frozen=True, slots=True)
class Revoked:
    # This is how many tokens the provider was told to revoke.
    tokens: int
    stores: list[Path]
    job_holds_token: bool = False


def revoke(job_file: Path, *, local: bool) -> Revoked:
    """Nothing is erased unless the provider has confirmed, or `local` is set.

    An interrupted run can be repeated, because the job's own history is erased last.
    """
    with attributed_to(job_file):
        job = load_job(job_file)
        _check_endpoint(job, local)
    with locked_state(job) as state:
        state.search_other_stores(StoreIndex())
        if state.problem and not local:
            raise state.problem
        count = 0 if local else _revoke_current(state)
        if not state.problem:
            # From here on, no run may use the grant, even if we are interrupted.
            state.save_grant(state.grant.refused("the grant was revoked with token-revoke"))
        grant_id, keys = state.grant_id, state.keys
        others = sorted({*state.grant.jobs, *state.evidence.more_stores} - {job.layout.store_name})

    with attributed_to(job_file), as_storage_error():
        for earlier_id in _earlier_grants(job, grant_id, keys):
            count += _revoke_stored(job, earlier_id, keys, local)
        layouts = [job.layout.of_store(name) for name in others]
        stores = [each.leaf for each in layouts if _erase_other_store(job, each, grant_id, keys)]
    with locked_state(job, rescues=False) as state:
        state.store.erase()
        state.grant_file.erase()
        state.history_file.erase()
        state.grant_file.lock_path.unlink()
        state.history_file.lock_path.unlink()
    holds_token = bool(job.request.refresh_token or job.request.code)
    return Revoked(count, [job.layout.leaf, *stores], holds_token)


def revoke_unused(job_file: Path, grant_id: str, *, local: bool) -> Revoked:
    """Revoke a grant that `token-status` lists as unused, with this job's client and key."""
    with attributed_to(job_file), as_storage_error():
        job = load_job(job_file)
        _check_endpoint(job, local)
        unused = {grant.grant_id: grant for grant in Survey([job_file]).unused_grants()}
        if grant_id not in unused:
            raise BadConfiguration("--grant: is not among the unused grants of token-status")
        prepare_directories(job.layout)
        keys = state_keys(job.layout.state_directory, job.master_keys.keys, create=False)
        layouts = [job.layout.of_store(name) for name in unused[grant_id].store_names]
        count = _revoke_stored(job, grant_id, keys, local)
        stores = [each.leaf for each in layouts if _erase_other_store(job, each, grant_id, keys)]
        return Revoked(count, stores)


def _check_endpoint(job: Job, local: bool) -> None:
    if not (local or job.endpoints.revocation_uri):
        raise BadConfiguration(
            "sluicegate.revocation.uri: is required; if the provider has no such endpoint, "
            "revoke the grant in its own way, and erase it here with --local"
        )


def _revoke_current(state: JobState) -> int:
    if count := _revoke_grant(state.job, state.grant):
        return count
    # With no refresh token, the access token is all there is to revoke.
    for saved in state.history.replies:
        with suppress(TokenError):
            token = state.job.reply_rules.accept(saved.reply).token.secret
            break
    else:
        return 0
    _revoke_token(state.job, token, "access_token")
    return 1


def _revoke_grant(job: Job, grant: Grant) -> int:
    tokens = [token for token in (grant.refresh_token, grant.fallback_token) if token]
    for token in tokens:
        _revoke_token(job, token, "refresh_token")
    return len(tokens)


def _revoke_token(job: Job, token: str, kind: str) -> None:
    request = job.request.revocation(job.endpoints.revocation_uri, token, kind)
    reply = send(request, job.timeouts)
    reported = provider_error_in(job.reply_rules.parse(reply)[0])
    if reply.status < 300 and reported is None:
        return
    failure = refusal(reply, reported, request.secrets)
    # RFC 7009 asks for 200 if the token is already dead, but some providers say invalid_token.
    is_dead = isinstance(failure, AuthoriseAgain) and reported and reported.code != "access_denied"
    if not is_dead:
        reason = failure.reason.replace("ms.source.uri", "sluicegate.revocation.uri")
        failure.args = (f"not revoked: {reason}",)
        raise failure


def _earlier_grants(job: Job, current_id: str, keys: StateKeys) -> list[str]:
    """List the grants that only this job has used, before it was given its present one."""
    only_this_job, found = {job.layout.store_name: job_name(job.path)}, []
    for grant_id in grant_ids(job.layout):
        with suppress(UnreadableState):
            grant = grant_file(job.layout, grant_id, keys).load()
            if grant and grant_id != current_id and grant.jobs == only_this_job:
                found.append(grant_id)
    return found


def _revoke_stored(job: Job, grant_id: str, keys: StateKeys, local: bool) -> int:
    file, count = grant_file(job.layout, grant_id, keys), 0
    with locked(file.lock_path, job.lock_timeout_s):
        file.recover()
        if not local and (grant := file.load()):
            count = _revoke_grant(job, grant)
        file.erase()
        file.lock_path.unlink()
    return count


def _erase_other_store(job: Job, layout: Layout, grant_id: str, keys: StateKeys) -> bool:
    """Erase a store only if this grant is the one that last fed it."""
    file = history_file(layout, keys)
    with locked(file.lock_path, job.lock_timeout_s):
        fed_by = set()
        with suppress(UnreadableState):
            if history := file.load():
                fed_by.add(history.grant_id)
        with suppress(UnreadableRecord):
            if record := read_newest_record(layout.leaf):
                fed_by.add(record.provenance.grant_id)
        if is_ours := fed_by - {""} == {grant_id}:
            PublishedStore(layout).erase()
            file.erase()
        if not file.path.exists():
            file.lock_path.unlink()
    return is_ours
