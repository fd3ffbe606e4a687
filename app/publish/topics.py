"""Kafka's topics, as they were last listed."""

import time
from collections.abc import Callable

from app.cache import RefreshingCache
from app.errors import Reason, Refused
from app.overload.deadline import Deadline
from app.publish.kafka import Metadata
from workers.messages import Cause, Cluster, Failed, Partition, PoolError, Quarantine, TopicLimits

_MAX_AGE_S = 10.0
#: A topic or partition counts as absent only by a listing that is this recent.
FRESH_S = 2.0


class Topics:
    """The methods that take a deadline block while Kafka is asked.

    They raise PoolError if it does not answer, so that an outage never looks like a 404.
    """

    def __init__(self, kafka: Metadata, is_public: Callable[[str], bool]) -> None:
        self._is_public = is_public
        text = "Kafka's topics cannot be listed in time. Nothing was written."
        late = PoolError(Failed(Cause.UNAVAILABLE, text))
        self._listing: RefreshingCache[None, Cluster] = RefreshingCache(
            lambda _: kafka.cluster(), max_age_s=_MAX_AGE_S, late=late
        )
        self._limits = RefreshingCache(kafka.limits, max_age_s=_MAX_AGE_S, late=late)
        self._quarantine: RefreshingCache[None, Quarantine] = RefreshingCache(
            lambda _: kafka.quarantine(), max_age_s=_MAX_AGE_S, late=late
        )

    @property
    def healthy(self) -> bool:
        return self._listing.healthy

    def cluster(self, deadline: Deadline, *, fresh: bool = False) -> Cluster:
        if fresh:
            return self._listing.confirmed(None, deadline, since=time.monotonic() - FRESH_S)
        return self._listing.get(None, deadline, or_stale=False)

    def names(self, deadline: Deadline) -> list[str]:
        return [name for name in self.cluster(deadline).topics if self._is_public(name)]

    def is_known(self, topic: str) -> bool:
        """Whether the last listing had this public topic. It never waits."""
        cluster = self._listing.peek(None).value
        return bool(cluster and topic in cluster.topics and self._is_public(topic))

    def partitions(self, topic: str, deadline: Deadline) -> dict[int, Partition]:
        """Refuses a topic that does not exist, and also one that is not open to clients."""
        found = self.lookup(topic, deadline) if self._is_public(topic) else None
        if found is None:
            raise Refused(Reason.UNKNOWN_TOPIC, f"No topic {topic[:249]}")
        return found

    def lookup(self, topic: str, deadline: Deadline) -> dict[int, Partition] | None:
        """An old listing will do for a topic that it has, so one silent broker stops no post."""
        found = self._listing.get(None, deadline).topics.get(topic)
        return self.cluster(deadline, fresh=True).topics.get(topic) if found is None else found

    def partition(self, topic: str, number: int, deadline: Deadline) -> Partition:
        found = self.partitions(topic, deadline).get(number)
        found = found or self.cluster(deadline, fresh=True).topics.get(topic, {}).get(number)
        if found is None:
            raise Refused(Reason.UNKNOWN_PARTITION, f"{topic} has no partition {number}")
        return found

    def limits(self, topic: str, deadline: Deadline) -> TopicLimits:
        return self._limits.get(topic, deadline)

    def quarantine(self, deadline: Deadline) -> Quarantine:
        return self._quarantine.get(None, deadline)
