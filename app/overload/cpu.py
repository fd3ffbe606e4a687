"""The queue in which a web worker's posts wait for the CPU.

Python runs one thread at a time. If hundreds decoded their batches at once, all would finish late,
all would hold their memory meanwhile, and a health check would wait behind them. So a post needs
the CPU permit to begin its work.
"""

import math
import threading
import time

from app.overload.deadline import Deadline, OutOfTime

#: After this long the permit passes on while its holder keeps working, so that small posts need
#: not wait for the end of a large batch.
_PERMIT_S = 0.1


class CpuQueue:
    def __init__(self) -> None:
        #: The post that holds this lock is next in line, and has been queued since `_head_since`.
        self._head = threading.Lock()
        self._head_since = math.inf
        #: The permit is a lock of its holder's own, which is released when the holder is done.
        self._permit = threading.Lock()
        self._permit_ends_at = -math.inf

    def delay_s(self, now: float) -> float:
        """Return how long the oldest waiting post has been in the queue."""
        return max(0.0, now - self._head_since)

    def wait_for_permit(self, deadline: Deadline) -> None:
        """Block until the post may work. Raises OutOfTime.

        The permit is given back by `deadline.stop_working`, or when the post waits for anything.
        """
        with deadline.waiting() as timeout_s:
            came_at = time.monotonic()
            if not (timeout_s and self._head.acquire(timeout=timeout_s)):
                raise OutOfTime
            self._head_since = came_at
            self._permit.acquire(timeout=max(0.0, self._permit_ends_at - time.monotonic()))
            permit = self._permit = threading.Lock()
            permit.acquire()
            self._permit_ends_at, self._head_since = time.monotonic() + _PERMIT_S, math.inf
            self._head.release()
        deadline.release_permit = permit.release
