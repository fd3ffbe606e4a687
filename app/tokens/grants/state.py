"""One job's grant and history, as read from disk and, under the job's locks, written back."""

import dataclasses
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from app.tokens.errors import BadConfiguration, as_storage_error, attributed_to
from app.tokens.files import locked
from app.tokens.grants import migration
from app.tokens.grants.evidence import Evidence
from app.tokens.grants.ownership import check_owner, job_name
from app.tokens.grants.recovery import choose_grant_id, newest_copy
from app.tokens.job import Job, load_job
from app.tokens.oauth.transport import HttpReply
from app.tokens.store.grant import Grant, digest, grant_file
from app.tokens.store.history import History, SavedReply, history_file
from app.tokens.store.index import StoreIndex
from app.tokens.store.published import (
    Details,
    Provenance,
    PublishedRecord,
    PublishedStore,
    UnreadableRecord,
    prepare_directories,
    read_newest_record,
)
from app.tokens.store.statefile import UnreadableState, state_keys


class JobState:
    """Make one with `read_state` or `locked_state`. Only the second may be saved."""

    def __init__(self, job: Job, *, writable: bool) -> None:
        self.job = job
        self.store = PublishedStore(job.layout)
        self.keys = state_keys(job.layout.state_directory, job.master_keys.keys, create=writable)
        self.warnings: list[str] = []
        # If this is set, no token is safe to send, and nothing may be saved until it is resolved.
        self.problem: BadConfiguration | None = None
        self._writable = writable

        self.history_file = history_file(job.layout, self.keys)
        if writable:
            self.history_file.recover()
        self.unreadable_history: UnreadableState | None = None
        try:
            self.history = self.history_file.load() or History()
        except UnreadableState as error:
            self.history, self.unreadable_history = History(), error
        self.fingerprint = self.history.fingerprint(*job.request.identity)
        self.file_digest = self.store.digest()
        self.evidence = Evidence(job, self.keys, self.history, self._read_published())
        self.grant_id = choose_grant_id(self.evidence)
        self.grant_file = grant_file(job.layout, self.grant_id, self.keys)
        self.grant = Grant("")
        # This is true of a grant from an earlier release, if its job has changed since.
        self.is_issuer_in_doubt = False
        self._saved_grant: Grant | None = None
        self._grant_is_unreadable = False

    def _read_published(self) -> PublishedRecord | None:
        if self.history.grant and self.is_published_intact:
            return None
        try:
            return read_newest_record(self.job.layout.leaf)
        except UnreadableRecord as error:
            if error.is_from_dil and self.job.request.needs_grant:
                self.problem = BadConfiguration(
                    f"{error}, and may hold a newer refresh token; delete it if it does not"
                )
            return None

    @property
    def is_published_intact(self) -> bool:
        published = self.history.published
        return published is not None and published.file_digest == self.file_digest

    @property
    def is_new(self) -> bool:
        return not (self.history.replies or self.grant.serial or self.evidence.published)

    @property
    def settings_fingerprint(self) -> str:
        """This changes with anything that could change the published file."""
        return self.history.fingerprint(self.job.settings, self.job.master_keys.keys[:1])

    @property
    def only_reply(self) -> HttpReply | None:
        """This is set if the job lives on one access token, which it cannot renew."""
        return self.grant.only_reply if self.job.request.needs_grant else None

    def load_grant(self) -> None:
        if self._writable:
            self.grant_file.recover()
        needs_grant = self.job.request.needs_grant
        try:
            self._saved_grant = self.grant_file.load()
        except UnreadableState as error:
            self._grant_is_unreadable = True
            if needs_grant:
                # Falling back on an older token could make the provider revoke the grant.
                self.problem = BadConfiguration(
                    f"{error}; it holds the current refresh token, so restore it or its key (as "
                    "<key file>.1), delete it to go on with a copy, or run token-authorize --force"
                )
        try:
            self.grant = newest_copy(self.evidence, self.grant_id, self._saved_grant)
        except BadConfiguration as error:
            self.problem = self.problem or error
            known = self._saved_grant or Grant("")
            self.grant = replace(
                known, serial=max(known.serial, self.evidence.provenance.details.serial)
            )
        self.grant, self.is_issuer_in_doubt = migration.with_issuer(
            self.evidence, self.grant_id, self.grant
        )
        # No request can replace such a reply, so a history that has lost it gets it back.
        if self.only_reply and all(self.only_reply != each.reply for each in self.history.replies):
            self.history.pending = SavedReply(self.only_reply, "", None, self.grant.serial)
        is_enrolled = self.job.request.refresh_token == ""
        if self.unreadable_history and is_enrolled and not self.grant.holds_token:
            self.problem = self.problem or BadConfiguration(
                f"{self.unreadable_history}; it may hold the refresh token, so restore its key"
            )

    def search_other_stores(self, index: StoreIndex) -> None:
        """Call this before a token is sent. Another job may have rotated it without our knowing.

        That happens if the files that list the grant's stores were deleted, or restored from
        before the other job began.
        """
        if self.grant_id == self.job.layout.store_id:
            return
        found = index.stores_of(self.grant_id, self.job.layout, self.keys)
        if more := found - {self.job.layout.store_name, *self.grant.jobs}:
            self.evidence = dataclasses.replace(self.evidence, more_stores=frozenset(more))
            self.load_grant()

    def repair(self) -> None:
        """Raise if the state cannot be trusted. Otherwise bring its copies up to date."""
        if self.problem:
            raise self.problem
        self.set_aside_unreadable()
        is_known = self.grant.serial or self._saved_grant
        if is_known and (self._with_job() != self._saved_grant or self.grant_file.needs_resealing):
            self.save_grant(self.grant)
        history = self.history
        is_behind = history.grant_id == self.grant_id and history.grant != self.grant
        if is_behind or self.history_file.needs_resealing or self._was_renamed():
            self.save_history()

    def _was_renamed(self) -> bool:
        return self.history.owner not in ("", job_name(self.job.path))

    def set_aside_unreadable(self) -> None:
        if self.unreadable_history:
            kept = self.history_file.set_aside()
            self.warnings.append(f"{self.unreadable_history}; it was renamed to {kept.name}")
            self.unreadable_history = None
        if self._grant_is_unreadable:
            kept = self.grant_file.set_aside()
            self.warnings.append(f"an unreadable grant was renamed to {kept}")
            self._grant_is_unreadable = False

    def _with_job(self) -> Grant:
        this_job = {self.job.layout.store_name: job_name(self.job.path)}
        return replace(self.grant, jobs=self.grant.jobs | this_job)

    def save_grant(self, grant: Grant) -> None:
        self.grant = grant
        self.grant = self._with_job()
        self.grant_file.save(self.grant)
        self._saved_grant = self.grant

    def save_history(self, *, fed_by_grant: bool = False) -> None:
        """`fed_by_grant` records that the store now follows this job's grant."""
        history = self.history
        if fed_by_grant or history.grant_id == self.grant_id:
            history.grant_id, history.grant = self.grant_id, self.grant
        history.job_file = job_name(self.job.path)
        self.history_file.save(history)

    def provenance(self, expires_at_epoch_s: float | None) -> Provenance:
        grant, layout = self.grant, self.job.layout
        # While the job file's own token is still the current one, any state directory will do.
        lives_in_state = grant.refresh_token and digest(grant.refresh_token) != self.grant_id
        details = Details(
            grant.serial,
            grant.token_digest,
            grant.code,
            tuple(sorted(grant.jobs.keys() - {layout.store_name})),
            expires_at_epoch_s,
            adopted=grant.adopted,
            issuer=grant.issuer,
        )
        return Provenance(self.grant_id, layout.state_id if lives_in_state else "", details)

    def rescue_other_grant(self, timeout_s: float, stop: threading.Event | None) -> None:
        """The record that we will replace may hold the last copy of another grant's token."""
        other_id = self.evidence.provenance.grant_id
        if other_id in ("", self.grant_id):
            return
        file = grant_file(self.job.layout, other_id, self.keys)
        with locked(file.lock_path, timeout_s, stop), suppress(UnreadableState, BadConfiguration):
            file.recover()
            saved = file.load()
            # The replies that version 0.1 saved do not say which grant they belong to.
            history = self.history if self.history.grant else History()
            evidence = Evidence(self.job, self.keys, history, self.evidence.published)
            newest = newest_copy(evidence, other_id, saved)
            if newest.refresh_token and newest.refresh_token != (saved and saved.refresh_token):
                file.save(newest)


def read_state(job: Job) -> JobState:
    """Take no lock and write nothing."""
    state = JobState(job, writable=False)
    check_owner(job, state.history)
    state.load_grant()
    return state


@contextmanager
def locked_state(
    job: Job,
    *,
    timeout_s: float | None = None,
    stop: threading.Event | None = None,
    rescues: bool = True,
) -> Iterator[JobState]:
    """Hold the job's locks. Every failure in the block is reported as the job's."""
    timeout_s = job.lock_timeout_s if timeout_s is None else timeout_s
    layout = job.layout
    with attributed_to(job.path), as_storage_error():
        prepare_directories(layout)
        # The store's lock comes before the grant's, so jobs that share only one cannot deadlock.
        with locked(layout.stores / f"{layout.store_id}.lock", timeout_s, stop):
            # `token-rekey` may have run since the job was read, and the old key may soon be gone.
            if job.master_keys.has_changed_on_disk():
                job = load_job(job.path)
            state = JobState(job, writable=True)
            check_owner(job, state.history)
            if rescues:
                state.rescue_other_grant(timeout_s, stop)
            with locked(state.grant_file.lock_path, timeout_s, stop):
                state.load_grant()
                yield state
