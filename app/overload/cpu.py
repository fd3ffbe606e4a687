"""The queue in which a web worker's posts wait for the CPU.

Python runs one thread at a time. If hundreds decoded their batches at once, all would finish late,
all would hold their memory meanwhile, and a health check would wait behind them. So a post needs
the CPU permit to begin its work.
"""

import math
import threading
import time
from collections import deque

from app.overload.deadline import Deadline, OutOfTime

#: After this long the permit passes on while its holder keeps working, so that small posts need
#: not wait for the end of a large batch.
_PERMIT_S = 0.1


class _Waiter:
    def __init__(self) -> None:
        self.came_at = time.monotonic()
        #: Released when the waiter is first in line, and when it has finished its work.
        self.is_first, self.is_done = threading.Lock(), threading.Lock()
        self.is_first.acquire()
        self.is_done.acquire()


class CpuQueue:
    """First come, first served. A plain lock would let newcomers overtake."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._line: deque[_Waiter] = deque()
        #: Who was last given the permit, and when it passes on in any case.
        self._holder = _Waiter()
        self._permit_ends_at = -math.inf

    def delay_s(self, now: float) -> float:
        """Return how long the oldest waiting post has been in the queue."""
        with self._lock:
            return now - self._line[0].came_at if self._line else 0.0

    def wait_for_permit(self, deadline: Deadline) -> None:
        """Block until the post may work. Raises OutOfTime.

        The permit is given back by `deadline.stop_working`, or when the post waits for anything.
        """
        with deadline.waiting() as timeout_s:
            with self._lock:
                self._line.append(waiter := _Waiter())
                is_first = len(self._line) == 1
            try:
                if not (timeout_s and (is_first or waiter.is_first.acquire(timeout=timeout_s))):
                    raise OutOfTime
                left_s = max(0.0, self._permit_ends_at - time.monotonic())
                self._holder.is_done.acquire(timeout=left_s)
                self._holder, self._permit_ends_at = waiter, time.monotonic() + _PERMIT_S
            finally:
                self._leave(waiter)
        deadline.release_permit = waiter.is_done.release

    def _leave(self, waiter: _Waiter) -> None:
        with self._lock:
            was_first = self._line[0] is waiter
            self._line.remove(waiter)
            if was_first and self._line:
                self._line[0].is_first.release()
