"""Runs many jobs: first all that needs no request, and then the requests side by side.

The first pass also brings every grant up to date from its stores before any token is sent.
"""

import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from app.tokens.errors import TokenError, TransientFailure, as_token_error
from app.tokens.files import LockBusy
from app.tokens.grants.exchange import RunControl
from app.tokens.grants.ownership import conflict, may_share
from app.tokens.grants.refresh import Refresh, RefreshOptions, RefreshResult, refresh_job
from app.tokens.grants.state import locked_state
from app.tokens.job import Job, load_jobs
from app.tokens.store.secondary import InputMissing

MAX_PER_PROVIDER = 8
# Each job in flight holds a few file descriptors, and a process may have only 1,024.
_MAX_IN_FLIGHT = 128
# A provider's first request goes alone, so that a rate limit costs one request and not eight.
# If it takes longer than this, the others start anyway.
_FIRST_REQUEST_ALONE_S = 1.0
_POLL_S = 0.1

Outcome = tuple[Path, RefreshResult | TokenError]


@dataclass(frozen=True, order=True, slots=True)
class _DueJob:
    # A job that held up its provider last time goes last, or it could starve the others for good.
    held_up_others: bool
    expires_at_epoch_s: float
    position: int
    path: Path = field(compare=False)
    origin: str = field(compare=False)
    leaf: Path = field(compare=False)
    warnings: tuple[str, ...] = field(compare=False)


@dataclass(slots=True)
class _ProviderQueue:
    waiting: deque[_DueJob] = field(default_factory=deque)
    in_flight: int = 0
    alone_until_s: float | None = None
    unanswered_in_a_row: int = 0

    @property
    def is_unresponsive(self) -> bool:
        return self.unanswered_in_a_row >= MAX_PER_PROVIDER

    def has_room(self) -> bool:
        if not self.in_flight:
            return True
        if self.alone_until_s and time.monotonic() < self.alone_until_s:
            return False
        # Each request that hangs may cost a grant, so a silent provider gets fewer and fewer.
        return self.in_flight < MAX_PER_PROVIDER - self.unanswered_in_a_row


def refresh_all(
    job_files: list[Path], options: RefreshOptions, control: RunControl
) -> Iterator[Outcome]:
    """Yield each job's outcome as it ends. After a stop, jobs that have not begun are left out."""
    readers: list[Path] = []
    yield from _refresh_wave(job_files, options, control, readers)
    yield from _refresh_wave(readers, options, control, None)


def _refresh_wave(
    job_files: list[Path], options: RefreshOptions, control: RunControl, readers: list[Path] | None
) -> Iterator[Outcome]:
    """Jobs that take parameters from another store are added to `readers` and left for later."""
    due: list[_DueJob] = []
    for position, (path, job) in enumerate(load_jobs(job_files)):
        if control.stop and control.stop.is_set():
            return
        is_reader = (
            job.reads_other_stores if isinstance(job, Job) else isinstance(job, InputMissing)
        )
        if is_reader and readers is not None:
            readers.append(path)
            continue
        try:
            if isinstance(job, TokenError):
                raise job
            found = _check(job, position, options)
        except Exception as error:
            yield path, as_token_error(error, path)
            continue
        if isinstance(found, _DueJob):
            due.append(found)
        else:
            yield path, found
    conflicts = dict(_conflicts(due))
    yield from conflicts.items()
    yield from _send_all([job for job in due if job.path not in conflicts], options, control)


def _check(job: Job, position: int, options: RefreshOptions) -> RefreshResult | _DueJob:
    held_up_others, expires_at = False, None
    warnings: tuple[str, ...] = ()
    # If another run has the lock, it may be waiting for a provider, so we wait for it later.
    with suppress(LockBusy), locked_state(job, timeout_s=0) as state:
        run = Refresh(state, options)
        if result := run.without_request():
            return result
        issued, attempt = run.published_token(), state.history.attempt
        expires_at = issued.token.first_expiry_epoch_s if issued else None
        held_up_others = bool(attempt and attempt.held_up_others)
        warnings = tuple(state.warnings)
    return _DueJob(
        held_up_others, expires_at or 0, position, job.path, job.origin, job.layout.leaf, warnings
    )


def _conflicts(due: list[_DueJob]) -> Iterator[tuple[Path, TokenError]]:
    """Find jobs that would publish different grants to a store that belongs to neither yet."""
    by_leaf: dict[Path, list[Path]] = {}
    for each in due:
        by_leaf.setdefault(each.leaf, []).append(each.path)
    for paths in by_leaf.values():
        if len(paths) == 1:
            continue
        jobs = [job for _, job in load_jobs(paths) if isinstance(job, Job)]
        for job in jobs:
            others = (other for other in jobs if other is not job and not may_share(job, other))
            if other := next(others, None):
                yield job.path, as_token_error(conflict(job, other.path), job.path)


def _send_all(
    due: list[_DueJob], options: RefreshOptions, control: RunControl
) -> Iterator[Outcome]:
    queues: dict[str, _ProviderQueue] = {}
    for job in sorted(due):
        queues.setdefault(job.origin, _ProviderQueue()).waiting.append(job)
    running: dict[Future[RefreshResult], _DueJob] = {}
    with ThreadPoolExecutor(_MAX_IN_FLIGHT, "token-refresh") as pool:
        while True:
            while len(running) < _MAX_IN_FLIGHT and not (control.stop and control.stop.is_set()):
                ready = [queue for queue in queues.values() if queue.waiting and queue.has_room()]
                if not ready:
                    break
                # The least busy provider goes first, so that hung ones cannot fill the pool.
                queue = min(ready, key=lambda queue: (queue.in_flight, queue.waiting[0]))
                if queue.alone_until_s is None:
                    queue.alone_until_s = time.monotonic() + _FIRST_REQUEST_ALONE_S
                queue.in_flight += 1
                job = queue.waiting.popleft()
                running[pool.submit(refresh_job, job.path, options, control)] = job
            if not running:
                return
            for future in wait(running, _POLL_S, FIRST_COMPLETED).done:
                job = running.pop(future)
                outcome = _outcome(future, job)
                queue = queues[job.origin]
                queue.in_flight, queue.alone_until_s = queue.in_flight - 1, 0
                if isinstance(outcome, TransientFailure) and outcome.unanswered:
                    queue.unanswered_in_a_row += 1
                elif not queue.is_unresponsive:
                    queue.unanswered_in_a_row = 0
                if queue.is_unresponsive:
                    control.throttle.give_up_on(job.origin)
                yield job.path, outcome


def _outcome(future: Future[RefreshResult], job: _DueJob) -> RefreshResult | TokenError:
    try:
        result = future.result()
    except Exception as error:
        return as_token_error(error, job.path)
    return replace(result, run_warnings=(*job.warnings, *result.run_warnings))
