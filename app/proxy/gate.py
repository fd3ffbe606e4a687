"""Shares one web worker's threads and memory among its posts, and refuses the excess quickly.

Some threads are never given to a post, so that health checks find one. A busy sender cannot have
the last places, and uploads that stall cannot have more than half.
"""

import math
import threading
import time
from collections import Counter
from typing import Self

from app.publish.errors import Overloaded

#: Any post may hold this much, so that small ones pass whatever large ones do.
_OWN_BYTES = 1024 * 1024
_SHARED_BYTES = 48 * 1024 * 1024
#: The Questionnaire app sends five requests at a time.
_SLOW_PER_SENDER = 6
_WAIT_S = 0.5
#: Places that came free this recently will do so again, so it is worth queueing for one.
_MOVING_S = 0.1


class Gate:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._places = threads - max(2, threads // 8)
        self._places_for_busy_sender = self._places * 3 // 4
        self._slow_places = threads // 2
        self._slow_per_sender = min(_SLOW_PER_SENDER, self._slow_places - 1)
        self._changed = threading.Condition(threading.Lock())
        self._posts: Counter[str] = Counter()
        self._slow: Counter[str] = Counter()
        self._inside = self._waiting = 0
        self._left_at = -math.inf
        #: The posts that draw on the shared bytes, oldest first.
        self._large: dict[Ticket, int] = {}

    def enter(self, sender: str) -> "Ticket":
        with self._changed:
            if not self._has_place(sender) and not self._await_place(sender):
                raise Overloaded("The gateway has too many requests. Nothing was written.")
            self._inside += 1
            self._posts[sender] += 1
        return Ticket(self, sender)

    def _has_place(self, sender: str) -> bool:
        busy = sender in self._posts
        return self._inside < (self._places_for_busy_sender if busy else self._places)

    def _await_place(self, sender: str) -> bool:
        moving = time.monotonic() - self._left_at < _MOVING_S
        spare = sender not in self._posts and self._inside + self._waiting < self._threads - 1
        if not (moving or spare):
            return False
        self._waiting += 1
        try:
            return self._changed.wait_for(lambda: self._has_place(sender), _WAIT_S)
        finally:
            self._waiting -= 1

    def _draw(self, ticket: "Ticket", size_bytes: int) -> None:
        with self._changed:
            self._large[ticket] = size_bytes
            # The oldest is never refused, so that large posts cannot starve one another.
            if next(iter(self._large)) is not ticket and sum(self._large.values()) > _SHARED_BYTES:
                del self._large[ticket]
                raise Overloaded("The gateway holds too many large requests. Nothing was written.")

    def _slow_down(self, sender: str) -> None:
        with self._changed:
            full = self._slow.total() >= self._slow_places
            if full or self._slow[sender] >= self._slow_per_sender:
                raise Overloaded("The gateway has too many slow uploads. Nothing was written.")
            self._slow[sender] += 1

    def _leave(self, ticket: "Ticket") -> None:
        with self._changed:
            self._large.pop(ticket, None)
            self._inside -= 1
            _decrement(self._posts, ticket.sender)
            if ticket.is_slow:
                _decrement(self._slow, ticket.sender)
            self._left_at = time.monotonic()
            if self._waiting:
                self._changed.notify_all()


class Ticket:
    """One post's place. Its methods raise Overloaded."""

    def __init__(self, gate: Gate, sender: str) -> None:
        self._gate = gate
        self.sender = sender
        self.is_slow = False
        self._bytes = 0

    def charge(self, size_bytes: int) -> None:
        """Account for memory that the post is about to take; a negative size gives some back."""
        was_large = self._bytes > _OWN_BYTES
        self._bytes += size_bytes
        if was_large or self._bytes > _OWN_BYTES:
            self._gate._draw(self, max(0, self._bytes - _OWN_BYTES))

    def slow_down(self) -> None:
        """Claim the right to wait for the client."""
        if not self.is_slow:
            self._gate._slow_down(self.sender)
            self.is_slow = True

    def close(self) -> None:
        self._gate._leave(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _decrement(counts: Counter[str], sender: str) -> None:
    counts[sender] -= 1
    if not counts[sender]:
        del counts[sender]
