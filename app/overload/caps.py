"""Plain limits on the posts that a web worker holds, and on their bytes. Nothing here waits.

One sender and one topic may each fill only a share of either cap, so that others still get in.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import Self

from app.errors import Overloaded
from workers.messages import SHARE
from workers.telemetry import metrics
from workers.tuning import release_free_memory

_MIB = 1024 * 1024
MAX_BYTES = 96 * _MIB
#: Memory is accounted in whole steps of this size, so that most charges take no lock.
_STEP_BYTES = 4096
#: A post this large cannot reuse the gaps that small posts have left in the heap. So when one
#: reaches this size, those gaps are given back to the system.
_HUGE_BYTES = 16 * _MIB


class CapReached(Overloaded):
    def __init__(self, cap: str) -> None:
        super().__init__(f"The gateway holds too much (cap: {cap}). Nothing was written.")
        metrics.record("cap_refusals", 1, cap)


class _Cap:
    """How much is held in all, by each sender and by each topic."""

    def __init__(self, name: str, limit: int) -> None:
        self._name = name
        self._limit = limit
        self._total = 0
        self._by_sender: dict[str, int] = {}
        self._by_topic: dict[str, int] = {}

    def add(self, slot: "Slot", amount: int) -> None:
        self._total += amount
        for held, name in ((self._by_sender, slot.sender), (self._by_topic, slot.topic)):
            if new := held.pop(name, 0) + amount:
                held[name] = new

    def exceeded(self, sender: str, topic: str, more: int) -> str | None:
        """Name the cap that leaves no room for this much more, if one does."""
        if self._total + more > self._limit:
            return self._name
        if self._by_sender.get(sender, 0) + more > SHARE * self._limit:
            return f"sender_{self._name}"
        if self._by_topic.get(topic, 0) + more > SHARE * self._limit:
            return f"topic_{self._name}"
        return None


class Caps:
    def __init__(self, threads: int) -> None:
        self._lock = threading.Lock()
        # The remaining threads answer health checks and refusals.
        self._posts = _Cap("posts", threads - max(1, threads // 16))
        self._bytes = _Cap("bytes", MAX_BYTES)
        #: The largest post's bytes are not counted. So any legal batch can be taken, whatever else
        #: is held, and one huge batch does not shut out the small ones.
        self._largest: Slot | None = None

    def check_room(self) -> None:
        """Raise CapReached if no post at all could enter. This needs neither token nor topic."""
        if cap := self._posts.exceeded("", "", 1) or self._bytes.exceeded("", "", _STEP_BYTES):
            raise CapReached(cap)

    def enter(self, sender: str, topic: str) -> "Slot":
        """Raises CapReached."""
        slot = Slot(self, sender, topic)
        with self._lock:
            if cap := self._posts.exceeded(sender, topic, 1):
                raise CapReached(cap)
            self._posts.add(slot, 1)
        return slot

    def _resize(self, slot: "Slot", new_bytes: int) -> None:
        with self._lock:
            growth, largest = new_bytes - slot.counted_bytes, self._largest
            if slot is not largest and new_bytes > (largest.counted_bytes if largest else 0):
                self._largest = slot
                self._bytes.add(slot, -slot.counted_bytes)
                if largest:
                    self._bytes.add(largest, largest.counted_bytes)
            elif slot is not largest:
                cap = self._bytes.exceeded(slot.sender, slot.topic, growth)
                if cap and growth > 0:
                    raise CapReached(cap)
                self._bytes.add(slot, growth)
            slot.counted_bytes = new_bytes

    def _add_bytes(self, slot: "Slot", size_bytes: int) -> None:
        with self._lock:
            self._bytes.add(slot, size_bytes)

    def _leave(self, slot: "Slot") -> None:
        with self._lock:
            self._posts.add(slot, -1)
            if slot is self._largest:
                self._largest = None
            else:
                self._bytes.add(slot, -slot.counted_bytes)


class Slot:
    """One post's place within the caps."""

    def __init__(self, caps: Caps, sender: str, topic: str) -> None:
        self._caps = caps
        self.sender = sender
        self.topic = topic
        self._held_bytes = self.counted_bytes = 0

    def charge(self, size_bytes: int) -> None:
        """Account for memory that is about to be taken, or give some back. Raises CapReached."""
        self._held_bytes += size_bytes
        old_bytes, new_bytes = self.counted_bytes, self._held_bytes // _STEP_BYTES * _STEP_BYTES
        if new_bytes != old_bytes:
            self._caps._resize(self, new_bytes)
            if old_bytes < _HUGE_BYTES <= new_bytes:
                release_free_memory()

    def hold_reply(self, size_bytes: int) -> Callable[[], None]:
        """Count the post's reply, which is never refused, until the returned function is called."""
        self._caps._add_bytes(self, size_bytes)
        return partial(self._caps._add_bytes, self, -size_bytes)

    def close(self) -> None:
        self._caps._leave(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
