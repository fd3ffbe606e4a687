"""Works out which grant a job uses, and which copy of it on disk is the newest. It only reads.

A grant has up to three kinds of copy: its own file, the history of each store that it feeds,
and each published record. A restored backup, a deleted file or a run of DIL can leave any one of
them behind the others. Our copies carry a serial, and the highest wins. Files from DIL and from
version 0.1 have none, so they are judged by what is known to be spent and then by their age.
"""

from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from app.tokens.documents import strings_in, text_member
from app.tokens.errors import BadConfiguration, as_config_error
from app.tokens.job import Job
from app.tokens.store.grant import Grant, digest, grant_file, grant_ids
from app.tokens.store.history import History, history_file
from app.tokens.store.published import (
    Provenance,
    PublishedRecord,
    UnreadableRecord,
    read_newest_record,
)
from app.tokens.store.statefile import StateKeys, UnreadableState

_CLOCK_TOLERANCE_S = 60


@dataclass(frozen=True, slots=True)
class Evidence:
    """What one job's own store shows."""

    job: Job
    keys: StateKeys
    history: History
    # This is None if nothing is published, or if the file only repeats what the history says.
    published: PublishedRecord | None
    # These are stores of the grant that a search has found.
    more_stores: frozenset[str] = frozenset()

    @property
    def provenance(self) -> Provenance:
        return self.published.provenance if self.published else Provenance()

    def peek(self, grant_id: str) -> Grant | None:
        with suppress(UnreadableState):
            return grant_file(self.job.layout, grant_id, self.keys).load() if grant_id else None
        return None

    def matches_job(self) -> bool:
        """Whether the saved replies were bought with the job's present credentials."""
        fingerprint = self.history.fingerprint(*self.job.request.identity)
        return any(saved.request_fingerprint == fingerprint for saved in self.history.replies)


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
        return store_id if _first_version_used_code(evidence) else code
    return last_grant_id(evidence) or store_id if request.refresh_token == "" else store_id


def last_grant_id(evidence: Evidence) -> str:
    """Name the grant that last fed the store."""
    history, provenance = evidence.history, evidence.provenance
    if history.grant and history.grant.serial >= provenance.details.serial:
        return history.grant_id
    if provenance.grant_id or not history.replies:
        return provenance.grant_id
    # Version 0.1 named the grant only in the published file, which is gone. Find it by its token.
    saved = history.replies[0]
    successor = evidence.job.reply_rules.refresh_token_in(saved.reply)
    wanted = digest(successor) if successor else saved.spent
    for grant_id in grant_ids(evidence.job.layout) if wanted else ():
        if (grant := evidence.peek(grant_id)) and grant.token_digest == wanted:
            return grant_id
    return ""


def _first_version_used_code(evidence: Evidence) -> bool:
    """Version 0.1 kept the grant of a code under the store's id, and did not note the code."""
    if evidence.history.grant or evidence.provenance.details.serial:
        return False
    if evidence.history.replies:
        return evidence.matches_job()
    return evidence.provenance.grant_id == evidence.job.layout.store_id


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
        grant = _from_first_version(evidence, grant_id, grant, has_file=saved is not None)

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
        grant, adopted=details.adopted, code=details.code_digest, jobs=others | grant.jobs
    )


def _find_token(job: Job, records: list[PublishedRecord], wanted: str) -> str | None:
    if not wanted:
        return ""
    for text in strings_in([record.row for record in records]):
        with suppress(ValueError):
            if digest(token := job.master_keys.decrypt_stored(text)) == wanted:
                return token
    return None


def _token_in(job: Job, record: PublishedRecord) -> str | None:
    found = (text_member(record.row, name) for name in job.reply_rules.refresh_names)
    token = next(filter(None, found), None)
    with as_config_error(f"the refresh_token in {record.path} (delete the file if it is dead)"):
        return job.master_keys.decrypt_stored(token) if token else None


def _from_dil(evidence: Evidence, grant: Grant, record: PublishedRecord) -> Grant:
    job, attempt = evidence.job, evidence.history.attempt
    token = _token_in(job, record)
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


def _from_first_version(evidence: Evidence, grant_id: str, grant: Grant, has_file: bool) -> Grant:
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
    token = _token_in(job, record) if job.request.needs_grant else None
    if token is None or grant.knows(token) or digest(token) == grant_id:
        return grant
    if not known_at:
        return grant.overtaken_by(token)
    likely_newer = record.modified_at_epoch_s > known_at
    return grant.with_undated(
        token, likely_newer=likely_newer, fallback=grant.refresh_token or None
    )
