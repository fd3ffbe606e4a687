"""What the gateway needs of Kafka, job by job. The producer pool's client does them all."""

from collections.abc import Callable, Sequence
from typing import Protocol

from workers.messages import (
    Blocks,
    Cluster,
    Delivered,
    IdempotencyKey,
    Produce,
    Quarantine,
    TopicLimits,
)
from workers.telemetry.activity.format import Increment


class Sink(Protocol):
    """Both methods block for up to `timeout_s`, and raise PoolError."""

    def look_up(self, origin: bytes, key: IdempotencyKey, timeout_s: float) -> Delivered | None:
        """Return the first outcome of a batch that is already stored, or else None."""

    def produce(
        self, batch: Produce, timeout_s: float, on_sent: Callable[[], None] = ...
    ) -> Delivered:
        """Return once Kafka has acknowledged every record. After an error, some may still land.

        `on_sent` is called once the batch has left this process, before the wait for Kafka.
        """


class Metadata(Protocol):
    """These methods block while Kafka is asked, so requests use a cache. They raise PoolError."""

    def cluster(self) -> Cluster: ...

    def limits(self, topic: str) -> TopicLimits: ...

    def quarantine(self) -> Quarantine: ...


class BlockSource(Protocol):
    def watch_blocks(self, update: Callable[[Blocks], None]) -> None:
        """Call this bound method with the block list regularly, for as long as its object lives."""


class Kafka(Sink, Metadata, BlockSource, Protocol):
    """None of these methods waits for Kafka."""

    def count_activity(self, increments: Sequence[Increment]) -> None:
        """Have them added to the activity topic within seconds."""

    def is_alive(self) -> bool:
        """Whether records can be handed over, or will be again without a restart."""

    def close(self) -> None: ...
