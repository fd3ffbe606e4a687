"""A provider's request to slow down, which holds for all of its jobs and across runs."""

import hashlib
import threading
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from app.tokens.errors import TryLater
from app.tokens.files import PRIVATE_DIRECTORY, make_directories, replace_file
from app.tokens.job import Job

_MAX_PAUSE_S = 86400


class _Pause(msgspec.Struct, frozen=True):
    from_epoch_s: float
    until_epoch_s: float
    # A job has already given up on this pause, so the others do not wait for its end either.
    ends_run: bool
    version: int = 1


class Throttle:
    """The threads of one run share this. Other runs learn of a pause through the state."""

    def __init__(self, *, ignore_earlier_runs: bool = False) -> None:
        self._ignore_before = time.time() if ignore_earlier_runs else 0
        self._lock = threading.Lock()
        self._pauses: dict[str, _Pause] = {}
        self._unresponsive: set[str] = set()

    def wait_s(self, job: Job) -> float:
        """Return how long to wait before a request. Raises TryLater if that is too long."""
        if job.origin in self._unresponsive:
            raise TryLater(f"not sent, because {job.origin} did not answer other jobs")
        with self._lock:
            pause = self._share(job, self._pauses.get(job.origin))
        wait_s = pause.until_epoch_s - time.time() if pause else 0
        if pause and wait_s > 0 and (pause.ends_run or wait_s > job.max_retry_wait_s):
            raise TryLater(f"the provider asked for no request for another {wait_s:.0f} s")
        return max(0, wait_s)

    def pause(self, job: Job, wait_s: float, *, ends_run: bool) -> None:
        now = time.time()
        with self._lock:
            self._share(job, _Pause(now, now + min(wait_s, _MAX_PAUSE_S), ends_run))

    def give_up_on(self, origin: str) -> None:
        self._unresponsive.add(origin)

    def _share(self, job: Job, pause: _Pause | None) -> _Pause | None:
        """Merge a pause with those in memory and in the job's state, and update both."""
        path = job.layout.providers / f"{hashlib.sha256(job.origin.encode()).hexdigest()[:32]}.json"
        saved = self._read(path)
        known = [each for each in (pause, self._pauses.get(job.origin), saved) if each]
        now = time.time()
        # If the clock has been set back, a pause could otherwise last for years.
        current = [each for each in known if each.from_epoch_s - 60 < now < each.until_epoch_s]
        longest = max(current, key=lambda each: (each.ends_run, each.until_epoch_s), default=None)
        if longest:
            longest = msgspec.structs.replace(
                longest, until_epoch_s=max(each.until_epoch_s for each in current)
            )
            self._pauses[job.origin] = longest
            if longest != saved:
                make_directories(path.parent, PRIVATE_DIRECTORY)
                replace_file(path, msgspec.json.encode(longest))
        return longest

    def _read(self, path: Path) -> _Pause | None:
        with suppress(FileNotFoundError, ValueError, msgspec.MsgspecError):
            pause = msgspec.json.decode(path.read_bytes(), type=_Pause)
            return pause if pause.from_epoch_s >= self._ignore_before else None
        return None
