"""Turns on the CPU for a web worker's threads.

Python runs one thread at a time. If hundreds decoded their batches at once, all would finish late,
all would hold their memory meanwhile, and a health check would wait behind them. So they queue.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import NamedTuple, Self

from app.errors import Overloaded

#: With two, one thread can decode while the other decompresses, which needs no interpreter.
_TURNS = 2
#: After this long, a large batch lets the waiting ones go first.
_SLICE_S = 0.1
#: How long work may wait for its first turn, and for all of its turns together.
_MAX_FIRST_WAIT_S = 4.0
_MAX_WAIT_S = 5.0
#: A shorter wait is no evidence that the queue moves slowly.
_TELLING_WAIT_S = 0.5


class _Current(threading.local):
    turn: "Turn | None" = None


_current = _Current()


class _Waiter(NamedTuple):
    came_at: float
    #: How many were in its queue then.
    ahead: int
    wake: threading.Lock


class Rank(IntEnum):
    #: Work that has had a turn, and lent it out. A second wait could waste what it has done.
    RESUMING = 0
    USUAL = 1
    BUSY_SENDER = 2


class TurnQueue:
    """First come, first served, within each rank."""

    def __init__(self, wait_for_pool: Callable[[], None]) -> None:
        """Each turn begins with `wait_for_pool`.

        The queue then moves no faster than the pool takes batches. It would otherwise use the CPU
        that the pool lacks, to prepare batches that the pool has to refuse.
        """
        self.wait_for_pool = wait_for_pool
        self._lock = threading.Lock()
        self._free = _TURNS
        self._queues: list[deque[_Waiter]] = [deque() for _ in Rank]
        #: When a usual waiter was last served, and how long it had waited for each one ahead of it.
        self._served_at = self._pace_s = 0.0

    @property
    def waiting(self) -> int:
        return sum(map(len, self._queues))

    def backlog_s(self, rank: Rank, coming: int = 0) -> float:
        """Return how long a newcomer can expect to wait, if `coming` others join before it."""
        if not any(self._queues):
            return 0.0
        with self._lock:
            now, usual, busy = time.monotonic(), *self._queues[Rank.USUAL :]
            stalled_s = now - max(usual[0].came_at, self._served_at) if usual else 0.0
            busy_s = now - busy[0].came_at if busy and rank is Rank.BUSY_SENDER else 0.0
            return max((len(usual) + coming) * self._pace_s, stalled_s, busy_s)

    def take(self, rank: Rank, deadline: float) -> bool:
        with self._lock:
            if self._free:
                self._free -= 1
                return True
            now, wake = time.monotonic(), threading.Lock()
            waiter = _Waiter(now, len(self._queues[rank]), wake)
            wake.acquire()
            self._queues[rank].append(waiter)
        if wake.acquire(timeout=max(0.0, deadline - now)):
            return True
        with self._lock:
            # The turn may have been passed on just as the wait ended.
            if wake.acquire(blocking=False):
                return True
            self._queues[rank].remove(waiter)
            return False

    def give_back(self) -> None:
        with self._lock:
            if not any(self._queues):
                self._free += 1
                self._pace_s = 0.0
                return
            queue = next(filter(None, self._queues))
            came_at, ahead, wake = queue.popleft()
            if queue is self._queues[Rank.USUAL]:
                self._served_at = time.monotonic()
                waited_s = self._served_at - came_at
                pace_s = waited_s / (ahead + 1)
                self._pace_s = pace_s if waited_s > _TELLING_WAIT_S else min(pace_s, self._pace_s)
            wake.release()


class Turn:
    """One request's use of the CPU, as a context. A wait that is too long raises Overloaded."""

    def __init__(self, queue: TurnQueue, rank: Rank) -> None:
        self._queue = queue
        self._rank = rank
        self._deadline = self._may_wait_s = self._taken_at = 0.0
        self.waited_s = 0.0

    def until(self, deadline: float) -> Self:
        self._deadline, self._may_wait_s = deadline, _MAX_WAIT_S
        return self

    def __enter__(self) -> None:
        self._take(self._rank, _MAX_FIRST_WAIT_S)
        self._queue.wait_for_pool()
        self.waited_s += time.monotonic() - self._taken_at

    def __exit__(self, *_: object) -> None:
        if _current.turn is self:
            self._give_back()

    def share(self) -> None:
        """Go to the back of the queue, if this turn is held and has lasted long enough."""
        if time.monotonic() - self._taken_at > _SLICE_S and _current.turn is self:
            self._give_back()
            self._take(self._rank)

    def _take(self, rank: Rank, timeout_s: float = _MAX_WAIT_S) -> None:
        began = time.monotonic()
        deadline = min(self._deadline, began + min(timeout_s, self._may_wait_s))
        is_taken = self._queue.take(rank, deadline)
        self._taken_at = time.monotonic()
        self.waited_s += self._taken_at - began
        self._may_wait_s -= self._taken_at - began
        if not is_taken:
            raise Overloaded("The gateway has more work than it can do. Nothing was written.")
        _current.turn = self

    def _give_back(self) -> None:
        _current.turn = None
        self._queue.give_back()


@contextmanager
def released() -> Iterator[None]:
    """Wrap any wait for another service in this. It lends out the thread's turn, if it has one."""
    if turn := _current.turn:
        turn._give_back()
    yield
    # After a failure the request only has its refusal left to send, which needs no turn.
    if turn:
        turn._take(Rank.RESUMING)
