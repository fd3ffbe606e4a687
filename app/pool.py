"""The producer pool's settings, and pools for processes that get none from gunicorn's master."""

import atexit
import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from msgspec.structs import replace

from app.config import Settings
from workers.messages import (
    Cause,
    Cluster,
    Delivered,
    Failed,
    PoolConfig,
    PoolError,
    Produce,
    TopicLimits,
)
from workers.pool.client import PoolClient
from workers.pool.launcher import Pool, PoolStartError, usable_cpus
from workers.telemetry.activity.format import Increment

if TYPE_CHECKING:
    from workers.topics.follower import Replica

log = logging.getLogger(__name__)

#: Under large batches the producers take about half of the gateway's CPU time.
_CPUS_PER_PRODUCER = 2
#: A command reports a failure itself, once.
_QUIET = {"log_level": "0"}


def pool_config(settings: Settings) -> PoolConfig:
    kafka = settings.kafka
    return PoolConfig(
        producer=dict(kafka.producer),
        admin=dict(kafka.admin),
        producers=kafka.producers or min(8, -(-usable_cpus() // _CPUS_PER_PRODUCER)),
        max_block_s=kafka.delivery_timeout_s,
        delivery_timeout_s=kafka.delivery_timeout_s,
        metadata_timeout_s=kafka.metadata_timeout_s,
        retry_window_s=settings.retries.window_s,
        metrics_address=settings.server.metrics_address,
        certificate_expiry_epoch_s=kafka.certificate_expiry_epoch_s,
    )


def command_config(settings: Settings) -> PoolConfig:
    config = pool_config(settings)
    producer, admin = config.producer | _QUIET, config.admin | _QUIET
    return replace(
        config, producer=producer, admin=admin, producers=1, metrics_address=None, is_gateway=False
    )


@contextmanager
def own_pool(config: PoolConfig) -> Iterator[PoolClient]:
    """Raises PoolStartError."""
    try:
        pool = Pool(config)
    except OSError as error:
        raise PoolStartError(f"the producer pool cannot start: {error}") from None
    with closing(pool):
        yield pool.client()


class LazyPool:
    """A pool that starts at its first use, as under `flask run`, so that commands start none."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._client: PoolClient | None = None

    def _started(self) -> PoolClient:
        with self._lock:
            if self._client is None:
                try:
                    pool = Pool(pool_config(self._settings))
                except PoolStartError as error:
                    log.error("The producer pool cannot start: %s", error)
                    text = "The producer pool cannot start. Nothing was written."
                    raise PoolError(Failed(Cause.UNAVAILABLE, text, str(error))) from None
                atexit.register(pool.close)
                self._client = pool.client()
                for warning in self._settings.warnings:
                    log.warning("%s", warning)
            return self._client

    def wait_until_free(self) -> None:
        if self._client:
            self._client.wait_until_free()

    def is_alive(self) -> bool:
        return self._client is None or self._client.is_alive()

    def follow(self, topic: str, replica: "Replica") -> None:
        self._started().follow(topic, replica)

    def count_activity(self, increments: Sequence[Increment]) -> None:
        # Counting must not delay a post, so it starts no pool.
        if self._client:
            self._client.count_activity(increments)

    def cluster(self) -> Cluster:
        return self._started().cluster()

    def limits(self, topic: str) -> TopicLimits:
        return self._started().limits(topic)

    def recall(self, retry_key: bytes, digest: bytes, deadline: float) -> Delivered | None:
        return self._started().recall(retry_key, digest, deadline)

    def produce(self, batch: Produce, deadline: float) -> Delivered:
        return self._started().produce(batch, deadline)
