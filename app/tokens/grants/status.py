"""What `token-status` reports. It takes no lock, writes nothing and holds no secret."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from app.tokens.errors import (
    BY_LABEL,
    AuthoriseAgain,
    BadConfiguration,
    TokenError,
    TryLater,
    as_storage_error,
    as_token_error,
)
from app.tokens.files import decode_path
from app.tokens.grants import migration
from app.tokens.grants.ownership import job_name
from app.tokens.grants.publishing import token_in
from app.tokens.grants.standing import (
    check_usable,
    has_expired_for_good,
    missing_scopes,
    standing_refusal,
)
from app.tokens.grants.state import JobState, read_state
from app.tokens.job import Job, load_job, load_jobs
from app.tokens.oauth.access_token import AccessToken
from app.tokens.store.grant import grant_file, grant_ids
from app.tokens.store.history import Attempt
from app.tokens.store.layout import Layout
from app.tokens.store.statefile import StateKeys, UnreadableState, state_keys


@dataclass(frozen=True, slots=True)
class JobStatus:
    job_file: Path
    # This is "valid", "expired", "unknown expiry", "outdated", "missing", "refused" or "error".
    token: str
    store: Path | None = None
    expires_at_epoch_s: float | None = None
    attempt: Attempt | None = None
    # This is a fault that the next run will meet without asking the provider.
    error: TokenError | None = None
    grant_expires_at_epoch_s: float | None = None
    account: str = ""
    missing_scopes: Sequence[str] = ()

    @property
    def exit_code(self) -> int:
        if self.error:
            return self.error.exit_code
        if self.attempt and self.attempt.outcome in BY_LABEL:
            return BY_LABEL[self.attempt.outcome].exit_code
        return 0 if self.is_usable else TryLater.exit_code

    @property
    def is_usable(self) -> bool:
        return self.token in ("valid", "unknown expiry")

    @property
    def needs_person(self) -> bool:
        return self.exit_code not in (0, TryLater.exit_code)


@dataclass(frozen=True, slots=True)
class UnusedGrant:
    grant_id: str
    path: Path
    changed_at_epoch_s: float
    last_job_files: tuple[Path, ...]
    store_names: tuple[str, ...]
    provider: str
    account: str


class Survey:
    """The status of some jobs, and of the state directories that they use."""

    def __init__(self, job_files: list[Path], templates: Iterable[Path] = ()) -> None:
        """A template names its state directory and its key even when its last job has gone."""
        self._used: set[Path] = set()
        self._understood: set[str] = set()
        self._histories: set[Path] = set()
        self._directories: dict[tuple[Path, tuple[str, ...]], tuple[Layout, StateKeys]] = {}
        self.jobs = [self._status(path, job) for path, job in load_jobs(job_files)]
        for path in templates:
            with suppress(TokenError, OSError):
                job = load_job(path, as_template=True)
                directory = job.layout.state_directory
                keys = state_keys(directory, job.master_keys.keys, create=False)
                self._directories.setdefault((directory, keys.keys), (job.layout, keys))

    def _status(self, path: Path, job: Job | TokenError) -> JobStatus:
        if isinstance(job, TokenError):
            return JobStatus(path, "error", error=job)
        try:
            with as_storage_error():
                state = read_state(job)
                status = _job_status(state)
        except Exception as error:
            return JobStatus(path, "error", job.layout.leaf, error=as_token_error(error, path))
        self._used.add(state.grant_file.path)
        self._understood.add(job_name(path))
        self._histories.add(state.history_file.path)
        self._directories[job.layout.state_directory, state.keys.keys] = job.layout, state.keys
        return status

    def unused_grants(self) -> list[UnusedGrant]:
        """List the refresh tokens that no job uses. A job that we were not given may use one."""
        with as_storage_error():
            found = {
                grant.path: grant
                for layout, keys in self._directories.values()
                for grant in self._unused_in(layout, keys)
            }
        return list(found.values())

    def _unused_in(self, layout: Layout, keys: StateKeys) -> Iterator[UnusedGrant]:
        has_other_jobs = None
        for grant_id in grant_ids(layout):
            file, grant = grant_file(layout, grant_id, keys), None
            with suppress(UnreadableState):
                grant = None if file.path in self._used else file.load()
            if grant is None or not grant.holds_token:
                continue
            names = [name for name in grant.jobs.values() if name]
            if any(map(self._is_other_job, names)):
                continue
            if not names and has_other_jobs is None:
                has_other_jobs = any(
                    map(self._is_other_job, migration.possible_jobs(layout, keys, self._histories))
                )
            if names or not has_other_jobs:
                changed_at = grant.serial / 1000 or file.path.stat().st_mtime
                paths = tuple(map(decode_path, names))
                provider = grant.issuer.origin if grant.issuer else ""
                yield UnusedGrant(
                    grant_id,
                    file.path,
                    changed_at,
                    paths,
                    tuple(grant.jobs),
                    provider,
                    grant.account,
                )

    def _is_other_job(self, name: str) -> bool:
        return name not in self._understood and os.path.exists(decode_path(name))


def _job_status(state: JobState) -> JobStatus:
    job, attempt = state.job, state.history.attempt
    if state.problem:
        raise state.problem
    if state.unreadable_history:
        raise BadConfiguration(str(state.unreadable_history))
    if state.is_new:
        job.master_keys.refuse_guessable()
    error: TokenError | None = None
    condition, token = _token_state(state)
    if refusal := standing_refusal(state):
        condition, token, error = "refused", None, AuthoriseAgain(refusal)
    elif has_expired_for_good(state):
        condition, error = "expired", AuthoriseAgain("the token came with no refresh token")
    else:
        try:
            check_usable(state)
        except TokenError as fault:
            error = fault
    return JobStatus(
        job.path,
        condition,
        job.layout.leaf,
        token.expires_at_epoch_s if token else None,
        attempt,
        error,
        token.grant_expires_at_epoch_s if token else None,
        state.grant.account,
        missing_scopes(job, state.grant),
    )


def _token_state(state: JobState) -> tuple[str, AccessToken | None]:
    published = state.history.published
    if published is None or not state.job.layout.leaf.exists():
        return "missing", None
    issued = token_in(state, published.saved)
    if issued is None or not state.is_published_intact:
        return "outdated", None
    expires_at = issued.token.expires_at_epoch_s
    if expires_at is None:
        return "unknown expiry", issued.token
    return "valid" if time.time() < expires_at else "expired", issued.token
