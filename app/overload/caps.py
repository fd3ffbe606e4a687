"""Shares one web worker's memory, CPU and threads among its posts, and refuses the excess quickly.

Waiting for a phone or for Kafka is not rationed: it takes only a thread, and there are many. The
last part of each resource is kept back from a sender or a topic that already has much of it.
"""

import math
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Self

from app.errors import Overloaded
from app.overload.cpu import Rank, Turn, TurnQueue
from workers.tuning import release_free_memory

_MIB = 1024 * 1024
#: The first MiB of each post is counted apart, so that small ones pass whatever large ones do.
_SMALL_BYTES = _MIB
_MAX_SMALL_BYTES = 96 * _MIB
_MAX_LARGE_BYTES = 48 * _MIB
#: A post this large cannot reuse the room that many small ones have left, and would add to it.
_HUGE_BYTES = 16 * _MIB
#: Memory is accounted in whole steps of this size, so that most charges take no lock.
_STEP_BYTES = 4096
_MAX_STREAMS = 256
#: The Questionnaire app sends five requests at a time. A sender with more is busy.
_USUAL_POSTS = 5
#: No post joins a queue in which it would wait this long. That is more than it may wait, since the
#: queue of a gateway that has just started moves faster as the caches fill.
_MAX_BACKLOG_S = 5.0
#: A queue of many posts holds as many threads, so it is cut off sooner.
_MANY_WAITING = 256
_BACKLOG_OF_MANY_S = 2.0
#: This holds for busy senders, and for all once a flood has lasted.
_SHORT_BACKLOG_S = 1.0
#: Posts that are late for this long are a flood, which ends after as long again.
_FLOOD_S = 1.0
#: A post is late if the queue for threads is this long. Small posts back up there first.
_LATE_S = 0.5
#: The largest burst that can wait for threads. By default a web worker holds no more posts.
_MAX_UNSTARTED = 1200
#: The Android app gives up after 10 s.
_MAX_QUEUED_S = 8.0
#: During a flood, a post is shed if that queue is this long.
_LATE_IN_FLOOD_S = 0.1
FLOODED = "The gateway has more work than it can do. Nothing was written."


def _share(total: int) -> int:
    """Return how much of a resource is open to a busy sender or topic."""
    return total - math.ceil(total / 8)


class Admission:
    def __init__(self, threads: int, wait_for_pool: Callable[[], None]) -> None:
        """`wait_for_pool` returns when the pool has taken the batches that are ready for it."""
        self._max_streams = min(_MAX_STREAMS, threads // 4)
        # The remaining threads answer health checks and refusals.
        self._max_posts = threads - self._max_streams - max(1, threads // 16)
        self._turns = TurnQueue(wait_for_pool)
        self._lock = threading.Lock()
        self._posts = self._streams = self._small_bytes = self._reply_bytes = 0
        self._senders: dict[str, int] = {}
        self._topics: dict[str, int] = {}
        #: What each large post holds beyond its first MiB, oldest first.
        self._large: dict[Slot, int] = {}
        #: Since when every post has been late for its thread, and since when a queue is too long.
        self._late_since = self._behind_since = math.inf
        #: When a flood was last seen, and when a post last met none.
        self._flooded_at, self._calm_at = -math.inf, time.monotonic()

    def sheds(self, arrived_at: float, late_s: float, unstarted: int) -> bool:
        """Whether to refuse a post at once, given the age and length of the queue for threads.

        A refusal by the application costs half as much as a small post, so a flood of those would
        leave no time for any work.
        """
        now = time.monotonic()
        self._late_since = min(self._late_since, now) if late_s > _LATE_S else math.inf
        is_flooded = now - self._flooded_at < _FLOOD_S
        self._calm_at = self._calm_at if is_flooded else now
        is_many = unstarted + self._turns.waiting > _MANY_WAITING
        max_s = _BACKLOG_OF_MANY_S if is_many else _MAX_BACKLOG_S
        max_s = _SHORT_BACKLOG_S if now - self._calm_at > _FLOOD_S else max_s
        is_late = late_s > _LATE_IN_FLOOD_S if is_flooded else now - self._late_since > _FLOOD_S
        is_behind = is_late or self._turns.backlog_s(Rank.USUAL, unstarted) > max_s
        self._behind_since = min(self._behind_since, now) if is_behind else math.inf
        # A burst has all arrived by the time that its queue shows, and is taken whole.
        is_in_burst = not is_flooded and arrived_at <= self._behind_since
        if is_shed := unstarted >= _MAX_UNSTARTED or (is_behind and not is_in_burst):
            self._flooded_at = now
        return is_shed

    def enter(self, sender: str, topic: str, queued_s: float, *, is_stream: bool = False) -> "Slot":
        """Raises Overloaded. `queued_s` is how long the request took to reach the application."""
        limit = self._max_streams if is_stream else self._max_posts
        with self._lock:
            of_sender, of_topic = self._senders.get(sender, 0), self._topics.get(topic, 0)
            is_busy = of_sender >= min(_USUAL_POSTS, _share(limit))
            rank = Rank.BUSY_SENDER if is_busy else Rank.USUAL
            is_crowded_out = is_busy and self._turns.backlog_s(rank) > _SHORT_BACKLOG_S
            if is_crowded_out or queued_s > _MAX_QUEUED_S:
                raise Overloaded(FLOODED)
            used = self._streams if is_stream else self._posts
            is_held_back = is_busy or of_topic > limit // 2
            if used >= (_share(limit) if is_held_back else limit):
                kind = "streams" if is_stream else "requests"
                raise Overloaded(f"The gateway has too many {kind}. Nothing was written.")
            self._streams += is_stream
            self._posts += not is_stream
            self._senders[sender], self._topics[topic] = of_sender + 1, of_topic + 1
        return Slot(self, sender, topic, is_stream, Turn(self._turns, rank), queued_s)

    def hold_reply(self, size_bytes: int) -> Callable[[], None]:
        """Count a large reply, which is never refused, until the returned function is called."""

        def add(size_bytes: int) -> None:
            with self._lock:
                self._reply_bytes += size_bytes

        add(size_bytes)
        return lambda: add(-size_bytes)

    def _resize(self, slot: "Slot", old_bytes: int, new_bytes: int) -> None:
        """Account for the new size in any case. Raise if it has grown past a limit."""
        with self._lock:
            small_growth = min(new_bytes, _SMALL_BYTES) - min(old_bytes, _SMALL_BYTES)
            self._small_bytes += small_growth
            is_busy = self._senders.get(slot.sender, 0) > _USUAL_POSTS
            limit = _share(_MAX_SMALL_BYTES) if is_busy else _MAX_SMALL_BYTES
            is_full = small_growth > 0 and self._small_bytes > limit
            if new_bytes > _SMALL_BYTES or slot in self._large:
                self._large[slot] = max(0, new_bytes - _SMALL_BYTES)
                # The oldest is never refused, so that large posts cannot starve one another.
                may_fail = new_bytes > old_bytes and next(iter(self._large)) is not slot
                large_bytes = sum(self._large.values()) + self._reply_bytes
                is_full |= may_fail and large_bytes > _MAX_LARGE_BYTES
                if is_full or new_bytes <= _SMALL_BYTES:
                    del self._large[slot]
        if is_full:
            raise Overloaded("The gateway holds too many large requests. Nothing was written.")

    def _leave(self, slot: "Slot") -> None:
        with self._lock:
            self._streams -= slot.is_stream
            self._posts -= not slot.is_stream
            for counts, name in ((self._senders, slot.sender), (self._topics, slot.topic)):
                counts[name] -= 1
                if not counts[name]:
                    del counts[name]


class Slot:
    """One request's part of the web worker. Its methods raise Overloaded."""

    def __init__(
        self, owner: Admission, sender: str, topic: str, is_stream: bool, turn: Turn, late_s: float
    ) -> None:
        self._owner = owner
        self.sender = sender
        self.topic = topic
        self.is_stream = is_stream
        self._turn = turn
        self._late_s = late_s
        self._held_bytes = self._accounted_bytes = 0

    @property
    def queued_s(self) -> float:
        """How long the request has waited for the gateway itself."""
        return self._late_s + self._turn.waited_s

    def charge(self, size_bytes: int) -> None:
        """Account for memory that is about to be taken. A negative size gives some back."""
        self._held_bytes += size_bytes
        old_bytes, new_bytes = self._accounted_bytes, self._held_bytes // _STEP_BYTES * _STEP_BYTES
        if new_bytes == old_bytes:
            return
        self._accounted_bytes = new_bytes
        self._owner._resize(self, old_bytes, new_bytes)
        if old_bytes < _HUGE_BYTES <= new_bytes:
            release_free_memory()
        self._turn.share()

    def cpu_turn(self, deadline: float) -> AbstractContextManager[None]:
        return self._turn.until(deadline)

    def close(self) -> None:
        self.charge(-self._held_bytes)
        self._owner._leave(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
