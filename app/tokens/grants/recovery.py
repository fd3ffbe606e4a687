"""Works out which grant a job uses, and which copy of it on disk is the newest. It only reads.

A grant has up to three kinds of copy: its own file, the history of each store that it feeds,
and each published record. A restored backup, a deleted file or a run of DIL can leave any one of
them behind the others. Our copies carry a serial, and the highest wins. Files from DIL and from
version 0.1 have none, so they are judged by what is known to be spent and then by their age.
"""

from contextlib import suppress

from msgspec.structs import replace

from app.tokens.documents import strings_in
from app.tokens.errors import BadConfiguration
from app.tokens.grants import migration
from app.tokens.grants.evidence import Evidence, token_in_record
from app.tokens.job import Job
from app.tokens.store.grant import Grant, digest
from app.tokens.store.history import History, history_file
from app.tokens.store.published import (
    PublishedRecord,
    UnreadableRecord,
    read_newest_record,
)
from app.tokens.store.statefile import UnreadableState

_CLOCK_TOLERANCE_S = 60


def choose_grant_id(evidence: Evidence) -> str:
    request, store_id = evidence.job.request, evidence.job.layout.store_id
    history, provenance = evidence.history, evidence.provenance
    if request.refresh_token:
        return digest(request.refresh_token)
    if request.code:
        code = digest(request.code)
        if history.grant and history.grant.code == code:
            return history.grant_id
        if provenance.details.code_digest == code:
            return provenance.grant_id
        return store_id if migration.has_used_code(evidence) else code
    return last_grant_id(evidence) or store_id if request.refresh_token == "" else store_id


def last_grant_id(evidence: Evidence) -> str:
    """Name the grant that last fed the store."""
    history, provenance = evidence.history, evidence.provenance
    if history.grant and history.grant.serial >= provenance.details.serial:
        return history.grant_id
    if provenance.grant_id or not history.replies:
        return provenance.grant_id
    return migration.find_grant_id(evidence)


def newest_copy(evidence: Evidence, grant_id: str, saved: Grant | None) -> Grant:
    """`saved` is what the grant's own file holds. Raises if no known token is safe to send."""
    job = evidence.job
    histories, records = _with_other_stores(evidence, grant_id, saved)
    copies = [saved, *(each.grant for each in histories if each.grant_id == grant_id)]
    in_state = max(filter(None, copies), key=lambda copy: copy.serial, default=None)
    if in_state is None:
        _check_state_directory(evidence, grant_id)
        _check_first_token(evidence, grant_id)
    own_token = job.request.refresh_token or ""
    grant = in_state or Grant(own_token if digest(own_token) == grant_id else "")
    if not grant.serial:
        grant = migration.with_serial(evidence, grant_id, grant, has_file=saved is not None)

    ours = [record for record in records if record.provenance.grant_id == grant_id]
    newest = max(ours, key=lambda record: record.provenance.details.serial, default=None)
    if newest and newest.provenance.details.serial > grant.serial:
        grant = _from_published(job, grant, newest, ours)
    for record in sorted(records, key=lambda record: record.modified_at_epoch_s):
        if not record.provenance.grant_id and job.request.needs_grant:
            grant = _from_dil(evidence, grant, record)
    return grant


def _with_other_stores(
    evidence: Evidence, grant_id: str, saved: Grant | None
) -> tuple[list[History], list[PublishedRecord]]:
    layout, history = evidence.job.layout, evidence.history
    histories, records = [history], [evidence.published] if evidence.published else []
    names = {*(saved.jobs if saved else ()), *evidence.more_stores}
    if history.grant and history.grant_id == grant_id:
        names.update(history.grant.jobs)
    if evidence.provenance.grant_id == grant_id:
        names.update(evidence.provenance.details.other_stores)
    for name in sorted(names - {layout.store_name}):
        other = layout.of_store(name)
        its_history = None
        with suppress(UnreadableState):
            its_history = history_file(other, evidence.keys).load()
        histories += filter(None, [its_history])
        # A file of DIL's counts only if that store has not moved on to another grant.
        if its_history and its_history.grant_id not in ("", grant_id):
            continue
        with suppress(UnreadableRecord, FileNotFoundError):
            records += filter(None, [read_newest_record(other.leaf)])
    return histories, records


def _check_state_directory(evidence: Evidence, grant_id: str) -> None:
    job, provenance = evidence.job, evidence.provenance
    moved = provenance.grant_id == grant_id and provenance.state_id not in ("", job.layout.state_id)
    if moved and job.request.needs_grant:
        # Two copies of one grant would each go on to send what the other has spent.
        raise BadConfiguration(
            f"sluicegate.state.dir: the current refresh token for {job.layout.leaf} is not in "
            f"{job.layout.state_directory}; name the state directory that was used before"
        )


def _check_first_token(evidence: Evidence, grant_id: str) -> None:
    """A token that someone copied from the store into the job file is not a new grant."""
    token, history = evidence.job.request.refresh_token, evidence.history
    if token and history.grant and digest(token) == grant_id and history.grant.has_replaced(token):
        raise BadConfiguration(
            "ms.parameters: this refresh token has already been used, and sending it could end "
            "the grant; leave its value empty to go on with the current one"
        )


def _from_published(
    job: Job, grant: Grant, newest: PublishedRecord, records: list[PublishedRecord]
) -> Grant:
    details = newest.provenance.details
    token: str | None = grant.refresh_token
    if details.refresh_token_digest != grant.token_digest:
        token = _find_token(job, records, details.refresh_token_digest)
    if token is None and job.request.needs_grant:
        raise BadConfiguration(
            f"sluicegate.state.dir: {newest.path} was published with a newer refresh token than "
            "any that can be read, and sending an older one could end the grant; restore the "
            "latest state and key, run token-authorize --force, or delete that file to try anyway"
        )
    grant = grant.overtaken_by(token or "", details.serial)
    others = dict.fromkeys(details.other_stores, "")
    return replace(
        grant,
        adopted=details.adopted,
        code=details.code_digest,
        jobs=others | grant.jobs,
        issuer=details.issuer or grant.issuer,
    )


def _find_token(job: Job, records: list[PublishedRecord], wanted: str) -> str | None:
    if not wanted:
        return ""
    for text in strings_in([record.row for record in records]):
        with suppress(ValueError):
            if digest(token := job.master_keys.decrypt_stored(text)) == wanted:
                return token
    return None


def _from_dil(evidence: Evidence, grant: Grant, record: PublishedRecord) -> Grant:
    job, attempt = evidence.job, evidence.history.attempt
    token = token_in_record(job, record)
    if token is None or grant.knows(token):
        return grant
    # If the job has been given a new token, what DIL left for the earlier one no longer counts.
    earlier = evidence.peek(attempt.grant_id) if attempt else None
    if any(other and other.knows(token) for other in (earlier, evidence.history.grant)):
        return grant
    since = grant.since_epoch_s or grant.serial / 1000
    likely_newer = record.modified_at_epoch_s > since - _CLOCK_TOLERANCE_S
    fallback = None if grant.refusal else grant.refresh_token or None
    if job.request.code and not grant.code:
        fallback, grant = "", replace(grant, code=digest(job.request.code))
    if grant.refusal or not grant.refresh_token:
        likely_newer = True
    grant = grant.with_undated(token, likely_newer=likely_newer, fallback=fallback)
    return replace(grant, since_epoch_s=max(since, record.modified_at_epoch_s))
