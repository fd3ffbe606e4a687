"""The one cache of what other services say: schemas, topics and signing keys.

Each load runs in a background thread, and there is at most one at a time for each key. A caller
never waits past its deadline, however the service behaves.
"""

import copy
import math
import random
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from app.errors import Overloaded
from app.overload.deadline import Deadline

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_MAX_ENTRIES = 4096
_MAX_LOADS = 1024
#: How long a failed load stands as the answer before another may start.
_RETRY_S = 0.25
#: How long a caller waits for the refresh of an expired value that it could use instead.
_STALE_WAIT_S = 1.0
#: A value in use is refreshed at a random part of its lifetime. Otherwise all that were loaded
#: together, as after a start, would fall due together for ever.
_REFRESH_AT = 0.5, 0.85

_ENDED: Future[None] = Future()
_ENDED.set_result(None)


class Absent(Exception):
    """Raised by a load when the service says that there is no such thing. It drops the value."""


@dataclass(frozen=True, slots=True)
class CacheEntry(Generic[V]):
    """What is known about one key."""

    value: V | None = None
    #: When the load that gave the value began.
    loaded_at: float = -math.inf
    #: Why the last load failed, if it did.
    error: Exception | None = None
    failed_at: float = -math.inf
    refresh_at: float = -math.inf


class RefreshingCache(Generic[K, V]):
    def __init__(
        self,
        load: Callable[[K], V],
        *,
        max_age_s: float,
        late: Exception,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`load` must not return None. `late` is raised when a caller's deadline passes."""
        self._load = load
        self._max_age_s = max_age_s
        self._late = late
        self._clock = clock
        self._lock = threading.Lock()
        #: Entries are replaced whole, so they are read without the lock. The oldest comes first.
        self._entries: dict[K, CacheEntry[V]] = {}
        self._loads: dict[K, Future[None]] = {}
        self._unknown: CacheEntry[V] = CacheEntry()
        #: Whether the service answered the last load.
        self.healthy = True

    def peek(self, key: K) -> CacheEntry[V]:
        """Return what is known, and load nothing."""
        return self._entries.get(key, self._unknown)

    def get(self, key: K, deadline: Deadline | None = None, *, or_stale: bool = True) -> V:
        """Return a value no older than `max_age_s`. In an outage, `or_stale` allows any age.

        This blocks if the value has to be loaded. Without a deadline, it has a new one.
        """
        entry, now = self._entries.get(key, self._unknown), self._clock()
        if entry.value is None or (not or_stale and now - entry.loaded_at >= self._max_age_s):
            return self.confirmed(key, deadline, since=now - self._max_age_s)
        if now < entry.refresh_at:
            return entry.value
        if now - entry.failed_at >= _RETRY_S:
            load = self.refresh(key, seen=entry)
            if now - entry.loaded_at >= self._max_age_s and not entry.error:
                self._wait(key, load, deadline or Deadline(), _STALE_WAIT_S)
        entry = self.peek(key)
        if entry.value is None:
            raise self._failure(entry)
        return entry.value

    def confirmed(self, key: K, deadline: Deadline | None = None, *, since: float) -> V:
        """Return the value from a load that began at `since` or later, or raise why not. Blocks."""
        began, deadline = self._clock(), deadline or Deadline()
        while True:
            entry = self.peek(key)
            if entry.value is not None and entry.loaded_at >= since:
                return entry.value
            # An absence is an answer like any other, so it has to be as recent as a value.
            too_old = isinstance(entry.error, Absent) and entry.failed_at < since
            if entry.error and entry.failed_at >= began - _RETRY_S and not too_old:
                raise self._failure(entry)
            # A load that was under way already may prove too old. The next one cannot be.
            if not self._wait(key, self.refresh(key, seen=entry), deadline):
                raise copy.copy(self._late)

    def refresh(self, key: K, *, seen: CacheEntry[V] | None = None) -> Future[None]:
        """Start a load, unless one is under way or has ended since the caller peeked at `seen`.

        The future is done when `peek` has the result.
        """
        with self._lock:
            if seen and seen is not self.peek(key):
                return _ENDED
            if key not in self._loads:
                if len(self._loads) >= _MAX_LOADS:
                    raise Overloaded("Too many look-ups are under way. Nothing was written.")
                threading.Thread(target=self._run, args=(key,), name="cache", daemon=True).start()
                self._loads[key] = Future()
            return self._loads[key]

    def _wait(
        self, key: K, load: Future[None], deadline: Deadline, max_s: float = math.inf
    ) -> bool:
        with deadline.waiting() as timeout_s:
            if wait([load], min(timeout_s, max_s)).done:
                return True
        with self._lock:
            # A caller that had no time left has learnt nothing about the service.
            if key in self._loads and timeout_s >= _STALE_WAIT_S:
                # From now on, callers that have an expired value use it without waiting.
                self._entries[key] = replace(self.peek(key), error=self._late)
                self.healthy = False
        return False

    def _run(self, key: K) -> None:
        began = self._clock()
        try:
            refresh_at = began + self._max_age_s * random.uniform(*_REFRESH_AT)
            entry = CacheEntry(self._load(key), began, refresh_at=refresh_at)
        except Exception as error:
            kept = self._unknown if isinstance(error, Absent) else self.peek(key)
            failed_at = began if isinstance(error, Absent) else self._clock()
            entry = replace(kept, error=error.with_traceback(None), failed_at=failed_at)
        with self._lock:
            self._entries.pop(key, None)
            self._entries[key] = entry
            if len(self._entries) > _MAX_ENTRIES:
                self._evict()
            self.healthy = entry.error is None or isinstance(entry.error, Absent)
            load = self._loads.pop(key)
        load.set_result(None)

    def _evict(self) -> None:
        """Failures go first, so that asking for unknown keys cannot push out known values."""
        older = list(self._entries)[:-1]
        del self._entries[min(older, key=lambda key: self._entries[key].value is not None)]

    def _failure(self, entry: CacheEntry[V]) -> Exception:
        # A shared exception would gather the tracebacks of all who raise it.
        return copy.copy(entry.error or self._late)
