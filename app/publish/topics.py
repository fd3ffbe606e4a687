"""Kafka's topics, as the pool last listed them."""

from collections.abc import Callable

from app.ingest.cache import ABSENCE_S, Cache
from app.publish.errors import UnknownPartition, UnknownTopic
from workers.client import PoolClient
from workers.messages import ANY_PARTITION, Cause, Cluster, Failed, Partition, PoolError, Rules

_LISTING_MAX_AGE_S = 10.0
_RULES_MAX_AGE_S = 10.0
_WAIT_S = 3.0


def is_public(topic: str, quarantine: str | None) -> bool:
    # Replay trusts what is in quarantine, so no client may write there.
    return not topic.startswith("_") and topic != quarantine


class Topics:
    """Raises PoolError while Kafka cannot be asked, so that an outage never looks like a 404."""

    def __init__(self, pool: Callable[[], PoolClient], quarantine: str | None) -> None:
        self._quarantine = quarantine
        text = "Kafka's topics cannot be listed in time. Nothing was written."
        late = PoolError(Failed(Cause.UNAVAILABLE, text))
        self._listing: Cache[None, Cluster] = Cache(
            lambda _: pool().cluster(),
            max_age_s=_LISTING_MAX_AGE_S,
            wait_s=_WAIT_S,
            late=late,
            outlives_outage=False,
        )
        self._rules: Cache[str, Rules] = Cache(
            lambda topic: pool().rules(topic),
            max_age_s=_RULES_MAX_AGE_S,
            wait_s=_WAIT_S,
            late=late,
            outlives_outage=True,
        )

    @property
    def healthy(self) -> bool:
        return self._listing.healthy

    def cluster(self, *, fresh: bool = False) -> Cluster:
        return self._listing.get(None, ABSENCE_S if fresh else None)

    def names(self) -> list[str]:
        return [name for name in self.cluster().topics if is_public(name, self._quarantine)]

    def partitions(self, topic: str, *, fresh: bool = False) -> dict[int, Partition]:
        """Raises UnknownTopic, also for one that is not open to clients."""
        found = self.lookup(topic, fresh=fresh) if is_public(topic, self._quarantine) else None
        if found is None:
            raise UnknownTopic(f"No topic {topic[:249]}")
        return found

    def lookup(self, topic: str, *, fresh: bool = False) -> dict[int, Partition] | None:
        found = self.cluster(fresh=fresh).topics.get(topic)
        return self.cluster(fresh=True).topics.get(topic) if found is None else found

    def place(self, topic: str, partition: int | None, prefix: str = "") -> int:
        """The partition that a client chose, if it exists. `prefix` starts the error's message."""
        if partition is None:
            return ANY_PARTITION
        if partition in self.partitions(topic) or partition in self.partitions(topic, fresh=True):
            return partition
        raise UnknownPartition(f"{prefix}{topic} has no partition {partition}")

    def rules(self, topic: str) -> Rules:
        return self._rules.get(topic)
