"""When a batch is given to a Kafka client, and to which one.

A batch that times out in a client may be stored all the same, and its phone will send it again. One
that still waits here can be refused with nothing written. So a client gets only what it can deliver
in time, which two habits of librdkafka's idempotent producer decide:

- It has five requests in flight to a broker, each for one partition. At 300 ms that is 16 a second.
- It sends nothing for a partition until that one's last request is answered, and its thread spins
  on the CPU for as long as further records wait there.
"""

from collections.abc import Iterable, Set
from typing import TypeVar

from msgspec import Struct

from workers.pool.breaker import TopicPartition

C = TypeVar("C", bound="Load")

_REQUESTS_IN_FLIGHT = 5
#: A batch needs this many round trips if its client must connect first, or serve an earlier one.
_AMPLE_ROUND_TRIPS = 9
#: While Kafka answers this quickly, waiting inside a client costs less than waiting here.
_NEAR_S = 0.02
#: A client is busy if its partitions take this long to have a request each.
_BUSY_S = 0.1
#: A batch this old may be for a dead partition, so its client takes no further one.
_STUCK_S = 1.0


class Pace(Struct, frozen=True, gc=False):
    """What is known of Kafka's speed when a batch is looked at."""

    #: The batches that are started together share this `time.monotonic()` reading.
    now: float
    waited_s: float
    #: How long Kafka took for its latest answer, and whether that came after the batch did.
    latency_s: float
    is_recent: bool
    timeout_s: float

    @property
    def round_trips(self) -> int:
        """How many fit into the delivery timeout. Kafka may have become slow since it answered."""
        return int(self.timeout_s / max(self.latency_s, 0.001)) if self.is_recent else 0

    @property
    def has_time(self) -> bool:
        return self.round_trips >= _AMPLE_ROUND_TRIPS


class Load:
    """What one client has in flight."""

    def __init__(self, is_ready: bool) -> None:
        #: Whether it has connected, or is the first of its kind and so has to be used in any case.
        self.is_ready = is_ready
        #: When each batch was started, oldest first.
        self.batches: dict[object, float] = {}
        #: For each partition, the number of its batches and when the last of them was started.
        self.partitions: dict[TopicPartition, tuple[int, float]] = {}

    def add(self, batch: object, targets: Set[TopicPartition], now: float) -> None:
        self.batches[batch] = now
        for target in targets:
            count, _ = self.partitions.get(target, (0, now))
            self.partitions[target] = count + 1, now

    def remove(self, batch: object, targets: Set[TopicPartition]) -> None:
        del self.batches[batch]
        for target in targets:
            count, started_at = self.partitions.pop(target)
            if count > 1:
                self.partitions[target] = count - 1, started_at

    def age_s(self, now: float) -> float:
        return now - next(iter(self.batches.values()), now)

    def is_usable(self, pace: Pace) -> bool:
        return self.is_ready or pace.has_time

    def is_stuck(self, pace: Pace) -> bool:
        """Where Kafka has proved slow, an old batch is no sign of a dead partition."""
        return self.age_s(pace.now) > _STUCK_S + (2 * pace.latency_s if pace.is_recent else 0)

    def may_join(self, target: TopicPartition, pace: Pace) -> bool:
        """Whether to add a batch to a partition in flight. If not, it waits until that is free."""
        is_near = pace.latency_s < _NEAR_S and self.age_s(pace.now) < _NEAR_S
        if is_near or self.partitions[target][1] == pace.now:
            return True
        return pace.waited_s > _STUCK_S and pace.has_time


def not_busy(clients: Iterable[C], pace: Pace) -> C | None:
    """Return the first client that can send one more partition without a long wait."""
    rounds = max(1, int(_BUSY_S / max(pace.latency_s, _NEAR_S))) if pace.is_recent else 1
    for client in clients:
        has_room = len(client.partitions) < _REQUESTS_IN_FLIGHT * rounds
        if has_room and client.is_usable(pace) and not client.is_stuck(pace):
            return client
    return None


def least_busy(clients: Iterable[C], pace: Pace) -> C | None:
    """Return the best of the busy clients, if that one can still deliver in time."""
    usable = (client for client in clients if client.is_usable(pace))
    best = min(usable, key=lambda each: (each.is_stuck(pace), len(each.partitions)), default=None)
    # A partition's records can be split into two requests, so only half of the time is spent.
    max_partitions = _REQUESTS_IN_FLIGHT * (pace.round_trips // 2)
    return best if best and len(best.partitions) < max_partitions else None
