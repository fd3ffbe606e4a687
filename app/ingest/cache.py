"""A bounded cache that is refreshed in the background, and that no caller waits on for long."""

import copy
import math
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from app.publish.errors import Overloaded, UnknownSchema

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

#: How long an absence is believed.
ABSENCE_S = 2.0
_MOST_ENTRIES = 4096
_MOST_LOADS = 32
#: For this long after a failure, callers give each new attempt only a moment. Otherwise an
#: outage would hold every thread for the full wait.
_OUTAGE_S = 5.0
_MOMENT_S = 0.4
_RETRY_S = 0.25


@dataclass(slots=True)
class _Load:
    started_at: float
    done: threading.Event


class Cache(Generic[K, V]):
    """`load` runs in a thread of its own, one at a time for each key.

    If it raises UnknownSchema the entry is dropped. Any other failure leaves the entry, which is
    still served past `max_age_s` if `outlives_outage`.
    """

    def __init__(
        self,
        load: Callable[[K], V],
        *,
        max_age_s: float,
        wait_s: float,
        late: Exception,
        outlives_outage: bool,
    ) -> None:
        self._load = load
        self._max_age_s = max_age_s
        self._wait_s = wait_s
        self._late = late
        self._outlives_outage = outlives_outage
        self._lock = threading.Lock()
        #: Each with the time at which it was loaded, oldest first. Read without the lock.
        self._entries: dict[K, tuple[float, V]] = {}
        self._failures: dict[K, tuple[float, Exception]] = {}
        self._loads: dict[K, _Load] = {}
        #: Whether the last load got an answer.
        self.healthy = True

    def get(self, key: K, max_age_s: float | None = None) -> V:
        max_age_s = max_age_s or self._max_age_s
        entry = self._entries.get(key)
        now = time.monotonic()
        age_s = now - entry[0] if entry else math.inf
        if entry and age_s < max_age_s / 2:
            return entry[1]
        load, wait_until = self._refresh(key, now)
        if entry and age_s < max_age_s:
            return entry[1]
        if load and not load.done.wait(wait_until - now) and key not in self._failures:
            self._fail(key, self._late)
        entry = self._entries.get(key)
        if entry and (self._outlives_outage or now - entry[0] < max_age_s):
            return entry[1]
        _, error = self._failures.get(key, (now, self._late))
        # A copy, since a shared exception would gather the tracebacks of all who raise it.
        raise copy.copy(error)

    def _refresh(self, key: K, now: float) -> tuple[_Load | None, float]:
        """The load that is under way, if one is or may be, and until when to wait for it."""
        with self._lock:
            failed_at, error = self._failures.get(key, (-math.inf, None))
            absent = isinstance(error, UnknownSchema)
            load = self._loads.get(key)
            if not load and now - failed_at >= (ABSENCE_S if absent else _RETRY_S):
                if len(self._loads) >= _MOST_LOADS:
                    if key in self._entries:
                        return None, now
                    raise Overloaded("Too many look-ups are under way. Nothing was written.")
                load = _Load(now, threading.Event())
                threading.Thread(target=self._run, args=(key, load), daemon=True).start()
                self._loads[key] = load
            if not load:
                return None, now
            in_outage = not absent and load.started_at - failed_at < _OUTAGE_S
            return load, load.started_at + (_MOMENT_S if in_outage else self._wait_s)

    def _run(self, key: K, load: _Load) -> None:
        try:
            value = self._load(key)
        except Exception as error:
            self._fail(key, error.with_traceback(None))
        else:
            with self._lock:
                _put(self._entries, key, (time.monotonic(), value))
                self._failures.pop(key, None)
                self.healthy = True
        finally:
            with self._lock:
                del self._loads[key]
            load.done.set()

    def _fail(self, key: K, error: Exception) -> None:
        with self._lock:
            _put(self._failures, key, (time.monotonic(), error))
            self.healthy = isinstance(error, UnknownSchema)
            if self.healthy:
                self._entries.pop(key, None)


def _put(entries: dict[K, V], key: K, value: V) -> None:
    entries.pop(key, None)
    entries[key] = value
    if len(entries) > _MOST_ENTRIES:
        del entries[next(iter(entries))]
