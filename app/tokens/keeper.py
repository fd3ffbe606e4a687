"""One run of a job, under its locks.

The order is what keeps a grant alive: prove that the store works, send, save the new refresh
token, save the reply, and only then convert and publish. A run that dies after either save
leaves the next one what it needs.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from app.tokens.errors import (
    BY_LABEL,
    BadConfiguration,
    Interrupted,
    TokenError,
    TryLater,
    naming,
    one_line,
)
from app.tokens.exchange import exchange
from app.tokens.files import locked
from app.tokens.grant import Grant, digest
from app.tokens.job import Job, load_job
from app.tokens.oauth.access_token import AccessToken
from app.tokens.oauth.reply import Issued
from app.tokens.store.history import (
    SUCCEEDED,
    UNFINISHED,
    Attempt,
    History,
    Publication,
    SavedReply,
    history_file,
)
from app.tokens.store.published import Store, prepare_directories, store_faults
from app.tokens.store.statefile import Unreadable
from app.tokens.transport import Reply

_LONGEST_HOLD_OFF_S = 3600


@dataclass(frozen=True, slots=True)
class Demand:
    force: bool = False
    min_valid_s: float | None = None
    # Settle for a token that is due but has not expired, if the provider is unavailable.
    tolerate_outage: bool = False
    # The digest of a token that an API has refused, and that is therefore not fresh.
    rejected: str | None = None


@dataclass(frozen=True, slots=True)
class Result:
    token: AccessToken
    # "refreshed", "republished", "fresh" or "kept".
    action: str
    min_valid_s: float | None
    job_warnings: tuple[str, ...]
    run_warnings: tuple[str, ...]


def keep(job_file: Path, demand: Demand) -> Result:
    """Return once the job's store holds a token that meets the demand. Raises TokenError."""
    started_at = time.time()
    with naming(job_file), store_faults():
        job = load_job(job_file)
        prepare_directories(job.layout)
        # The store's lock, then the grant's: jobs that share only one of the two cannot deadlock.
        with locked(job.layout.stores / f"{job.layout.store_id}.lock", job.lock_timeout_s):
            grant = Grant(job)
            with locked(grant.lock_path, job.lock_timeout_s):
                grant.load()
                return _Run(job, grant, demand, started_at).result()


class _Run:
    def __init__(self, job: Job, grant: Grant, demand: Demand, started_at: float) -> None:
        self._job = job
        self._grant = grant
        self._demand = demand
        self._started_at = started_at
        self._min_valid_s = job.min_valid_s if demand.min_valid_s is None else demand.min_valid_s
        self._store = Store(job.layout)
        self._warnings: list[str] = []
        self._file = history_file(job)
        self._file.recover()
        try:
            self._history = self._file.load() or History()
        except Unreadable as error:
            self._warnings.append(f"{error}; it held only the last reply, and was replaced")
            self._history = History()
        self._fingerprint = self._history.request_fingerprint(job)

    def result(self) -> Result:
        history = self._history
        if self._file.needs_resealing:
            self._file.save(history)
        pending = history.pending
        if pending and pending.spent and pending.spent == self._grant.token_digest:
            # If saving the grant failed last time, this reply has the only copy of its token.
            self._rotate(pending.reply)

        attempt = history.attempt
        if attempt and attempt.request_fingerprint != self._fingerprint:
            attempt = None
        # A run that waited for another shares its outcome, good or bad, and sends nothing.
        shared = attempt if attempt and self._ended_meanwhile(attempt) else None
        published = history.published.saved if history.published else None
        for saved in (pending, published):
            issued = self._issued(saved)
            if saved and issued and self._suffices(issued, shared):
                if saved is published and self._is_intact():
                    return self._result(issued, "fresh")
                self._store.check()
                with self._recording_failure():
                    self._publish(saved, issued)
                return self._result(issued, "republished")
        try:
            if shared and shared.outcome in BY_LABEL:
                raise BY_LABEL[shared.outcome](shared.reason)
            if attempt and not self._demand.force:
                wait_s = attempt.not_before_epoch_s - time.time()
                if 0 < wait_s <= _LONGEST_HOLD_OFF_S:
                    raise TryLater(f"the provider asked for no request for another {wait_s:.0f} s")
            return self._result(self._refresh(), "refreshed")
        except TryLater as failure:
            issued = self._issued(published)
            if not (issued and self._demand.tolerate_outage and self._usable(issued)):
                raise
            self._warnings.append(f"the stored token is still valid, but due: {failure.reason}")
            return self._result(issued, "kept")

    def _ended_meanwhile(self, attempt: Attempt) -> bool:
        return self._started_at <= attempt.at_epoch_s <= time.time()

    def _issued(self, saved: SavedReply | None) -> Issued | None:
        """The token in a saved reply, unless other credentials bought it."""
        if saved and saved.request_fingerprint == self._fingerprint:
            with suppress(TokenError):
                return self._job.reply_rules.accept(saved.reply)
        return None

    def _suffices(self, issued: Issued, shared: Attempt | None) -> bool:
        if digest(issued.token.secret) == self._demand.rejected:
            return False
        if shared and shared.outcome == SUCCEEDED:
            return True
        return not self._demand.force and issued.token.is_fresh(time.time(), self._min_valid_s)

    def _usable(self, issued: Issued) -> bool:
        if digest(issued.token.secret) == self._demand.rejected:
            return False
        return issued.token.is_fresh(time.time(), self._demand.min_valid_s or 0)

    def _is_intact(self) -> bool:
        published = self._history.published
        return (
            published is not None
            and published.settings_fingerprint == self._history.settings_fingerprint(self._job)
            and published.file_digest == self._store.digest()
        )

    def _refresh(self) -> Issued:
        self._store.check()
        self._note(UNFINISHED, "a run is in progress, or was killed")
        with self._recording_failure():
            issued = exchange(self._job, self._grant, self._save_reply)
            assert self._history.pending, "every reply that can be accepted has been saved"
            self._publish(self._history.pending, issued)
        return issued

    def _save_reply(self, reply: Reply) -> None:
        rules = self._job.reply_rules
        saved = SavedReply(reply, self._fingerprint, self._grant.token_digest)
        try:
            # The provider may have revoked the old refresh token already, so this is our only
            # copy. Store it before any step that could fail.
            self._rotate(reply)
        finally:
            if reply.status < 300 or reply.status in rules.success_statuses:
                self._history.pending = saved
                self._file.save(self._history)

    def _rotate(self, reply: Reply) -> None:
        if refresh_token := self._job.reply_rules.refresh_token_in(reply):
            self._grant.rotate(refresh_token)

    def _publish(self, saved: SavedReply, issued: Issued) -> None:
        job, history, refresh_token = self._job, self._history, self._grant.refresh_token
        parameters = job.request.parameters_with(refresh_token)
        try:
            schema, row = job.record_rules.build(issued, job.keyring, parameters, refresh_token)
        except BadConfiguration as error:
            raise BadConfiguration(
                f"{error.reason}; the reply is saved, so correct the job and run it again"
            ) from None
        file_digest = self._store.publish(schema, row, self._grant.provenance)
        job_file = ascii(os.path.abspath(job.path))
        earlier = history.published
        if earlier and earlier.job_file != job_file and self._issued(earlier.saved) is None:
            self._warnings.append(
                f"replaced the token of {earlier.job_file}; give each job its own directory"
            )
        history.published = Publication(
            saved, job_file, file_digest, history.settings_fingerprint(job)
        )
        history.pending = None
        self._note(SUCCEEDED)

    @contextmanager
    def _recording_failure(self) -> Iterator[None]:
        try:
            with store_faults():
                yield
        except TokenError as error:
            wait_s = (error.wait_s or 0) if isinstance(error, Interrupted) else 0
            # The first failure is the one to report.
            with suppress(OSError):
                self._note(error.label, error.reason, min(wait_s, _LONGEST_HOLD_OFF_S))
            raise

    def _note(self, outcome: str, reason: str = "", wait_s: float = 0) -> None:
        now = time.time()
        reason = one_line(reason)
        self._history.attempt = Attempt(self._fingerprint, now, outcome, reason, now + wait_s)
        self._file.save(self._history)

    def _result(self, issued: Issued, action: str) -> Result:
        token = issued.token
        is_short = token.expires_at_epoch_s and not token.is_fresh(time.time(), self._min_valid_s)
        if action == "refreshed" and self._min_valid_s and is_short:
            self._warnings.append(f"even a new token lasts less than {self._min_valid_s:.0f} s")
        return Result(token, action, self._min_valid_s, self._job.warnings, tuple(self._warnings))
