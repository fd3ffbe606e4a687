"""Works out what the state of an earlier release leaves unsaid. It only reads."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from app.tokens.grants.evidence import Evidence, token_in_record
from app.tokens.job import Job
from app.tokens.store.grant import Grant, digest, grant_file, grant_ids
from app.tokens.store.history import History, history_file
from app.tokens.store.layout import Layout
from app.tokens.store.statefile import StateFile, StateKeys, UnreadableState


def find_grant_id(evidence: Evidence) -> str:
    """Version 0.1 named the grant only in the published file. Without that, go by its token."""
    saved = evidence.history.replies[0]
    successor = evidence.job.reply_rules.refresh_token_in(saved.reply)
    wanted = digest(successor) if successor else saved.spent
    for grant_id in grant_ids(evidence.job.layout) if wanted else ():
        if (grant := evidence.peek(grant_id)) and grant.token_digest == wanted:
            return grant_id
    return ""


def has_used_code(evidence: Evidence) -> bool:
    """Version 0.1 kept the grant of a code under the store's id, and did not note the code."""
    if evidence.history.grant or evidence.provenance.details.serial:
        return False
    if evidence.history.replies:
        return evidence.matches_job()
    return evidence.provenance.grant_id == evidence.job.layout.store_id


def with_serial(evidence: Evidence, grant_id: str, grant: Grant, has_file: bool) -> Grant:
    """Give a serial to a grant that version 0.1 left, or return a new grant unchanged."""
    job, history, record = evidence.job, evidence.history, evidence.published
    path = grant_file(job.layout, grant_id, evidence.keys).path
    known_at = path.stat().st_mtime if has_file else 0.0
    is_ours = evidence.provenance.grant_id == grant_id
    for saved in reversed([] if history.grant else history.replies):
        successor = job.reply_rules.refresh_token_in(saved.reply) or grant.refresh_token
        sent_at = saved.reply.sent_at_epoch_s
        follows = saved.spent is not None and saved.spent == grant.token_digest
        is_later = sent_at > known_at and evidence.matches_job()
        if follows or is_later or (successor and successor == grant.refresh_token):
            spent = [saved.spent] if saved.spent and saved.spent != digest(successor) else []
            grant = replace(grant, refresh_token=successor, spent=(*grant.spent, *spent))
            known_at = sent_at
    if known_at:
        grant = replace(grant, serial=int(known_at * 1000))
    if job.request.code and grant_id == job.layout.store_id:
        grant = replace(grant, code=digest(job.request.code))
    if record is None or not is_ours or record.provenance.details.serial:
        return grant
    token = token_in_record(job, record) if job.request.needs_grant else None
    if token is None or grant.knows(token) or digest(token) == grant_id:
        return grant
    if not known_at:
        return grant.overtaken_by(token)
    likely_newer = record.modified_at_epoch_s > known_at
    return grant.with_undated(
        token, likely_newer=likely_newer, fallback=grant.refresh_token or None
    )


def possible_jobs(layout: Layout, keys: StateKeys, known: set[Path]) -> Iterator[str]:
    """Version 0.1 did not record a grant's jobs, so the owner of any other history may be one."""
    for path in set(layout.stores.glob("[!.]*.json")) - known:
        with suppress(UnreadableState):
            history = StateFile(path, History, keys).load()
            if history and history.owner:
                yield history.owner


def with_issuer(evidence: Evidence, grant_id: str, grant: Grant) -> tuple[Grant, bool]:
    """Versions 0.1 and 0.2 did not record a grant's issuer, but they kept its last reply.

    If the job would still send the request that got this reply, its provider is the issuer. If the
    job has changed, the issuer may be another, and the second value is then true.
    """
    job, history = evidence.job, evidence.history
    if grant.issuer or not grant.serial or history.grant_id not in ("", grant_id):
        return grant, False
    granted = [saved for saved in history.replies if job.reply_rules.reports_success(saved.reply)]
    for saved in granted:
        if saved.request_fingerprint == history.fingerprint(*job.request.identity):
            return grant.issued_by(job.issuers[0], job.consent_in(saved.reply)), False
    return grant, bool(granted)


def unused_with_issuer(job: Job, keys: StateKeys, grant_id: str, grant: Grant) -> Grant:
    """Do the same for a grant whose job is gone, by the histories of the stores that it fed."""
    for name in grant.jobs:
        with suppress(UnreadableState):
            history = history_file(job.layout.of_store(name), keys).load()
            if history and history.grant_id == grant_id:
                grant = with_issuer(Evidence(job, keys, history, None), grant_id, grant)[0]
    return grant
