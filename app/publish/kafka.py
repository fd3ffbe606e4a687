"""What the pipeline needs of Kafka. The producer pool's client provides it in production."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from workers.messages import Cluster, Delivered, Produce, TopicLimits
from workers.telemetry.activity.format import Increment

if TYPE_CHECKING:
    from workers.topics.follower import Replica


class Sink(Protocol):
    """Both methods block until `deadline`, a `time.monotonic()` reading, and raise PoolError."""

    def recall(self, retry_key: bytes, digest: bytes, deadline: float) -> Delivered | None:
        """Return the first outcome of a batch that is already stored, or else None."""

    def produce(self, batch: Produce, deadline: float) -> Delivered:
        """Return once Kafka has acknowledged every record. After an error, some may still land."""


class Metadata(Protocol):
    """Both methods block for a few seconds at most, and raise PoolError."""

    def cluster(self) -> Cluster: ...

    def limits(self, topic: str) -> TopicLimits: ...


class Kafka(Sink, Metadata, Protocol):
    def follow(self, topic: str, replica: "Replica") -> None:
        """Keep the replica up to date in the background, for as long as it is in use."""

    def is_alive(self) -> bool:
        """Whether records can be handed over, or will be again without a restart. Never blocks."""

    def wait_until_free(self) -> None:
        """Wait, for a moment at most, until the batches that are being handed over are taken."""

    def count_activity(self, increments: Sequence[Increment]) -> None:
        """Have them added to the activity topic within seconds. This never waits."""
