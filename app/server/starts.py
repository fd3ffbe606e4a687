"""The queue in which posts wait for their thread.

Every thread that can run competes for the interpreter. If a flood started hundreds at once, the
event loop and each health check would wait behind all of them after every system call. So the loop
starts only a few posts at a time, and the further behind it is, the fewer threads it has beside it.
A thread that has begun no longer counts, so waiting for a phone or for Kafka is not rationed.
"""

from collections import deque
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)

_MAX_STARTING = 8


class StartQueue(Generic[T]):
    """Only `note_begun` may be called outside the event loop."""

    def __init__(self, start: Callable[[T], None], wake_loop: Callable[[], None]) -> None:
        """`start` gives an item its thread. `wake_loop` has the loop call `advance`."""
        self._start = start
        self._wake_loop = wake_loop
        self._starting: set[T] = set()
        #: Each item after the time of its arrival, oldest first.
        self._waiting: deque[tuple[float, T]] = deque()

    def __len__(self) -> int:
        return len(self._waiting)

    def earliest(self, arrived_at: float) -> float:
        """Return the earlier of this arrival and that of the item which has waited longest."""
        return min(arrived_at, self._waiting[0][0]) if self._waiting else arrived_at

    def add(self, item: T, arrived_at: float) -> None:
        self._waiting.append((arrived_at, item))
        if len(self._waiting) == 1:
            self.advance()

    def advance(self) -> None:
        for _ in range(min(len(self._waiting), _MAX_STARTING - len(self._starting))):
            _, item = self._waiting.popleft()
            self._starting.add(item)
            self._start(item)

    def note_begun(self, item: T) -> None:
        self._starting.discard(item)
        if self._waiting:
            self._wake_loop()

    def take_before(self, arrived_at: float) -> list[T]:
        """Remove and return the items that arrived before this time."""
        taken = []
        while self._waiting and self._waiting[0][0] < arrived_at:
            taken.append(self._waiting.popleft()[1])
        return taken
