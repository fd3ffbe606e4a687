"""The producer pool's settings, and pools for processes that get none from gunicorn's master."""

import atexit
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, cast

from msgspec.structs import replace

from app.config import Settings
from app.overload.deadline import MAX_WAIT_S
from workers.messages import Cause, Failed, PoolConfig, PoolError
from workers.pool.client import PoolClient
from workers.pool.launcher import Pool, PoolStartError, usable_cpus
from workers.telemetry.activity.format import Increment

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
        metadata_timeout_s=kafka.metadata_timeout_s,
        retry_window_s=settings.retries.window_s,
        metrics_address=settings.server.metrics_address,
        certificate_expiry_epoch_s=kafka.certificate_expiry_epoch_s,
        records_activity=settings.records_activity,
        is_rehearsal=settings.server.rehearsal,
        topic_prefix=kafka.topic_prefix,
    )


def command_config(settings: Settings) -> PoolConfig:
    """Nobody resends a command's records, so their delivery ends soon after its wait does."""
    config = pool_config(settings)
    timeout_s = min(settings.kafka.delivery_timeout_s, MAX_WAIT_S)
    timeout = {"delivery.timeout.ms": str(int(timeout_s * 1000))}
    return replace(
        config,
        producer=config.producer | _QUIET | timeout,
        admin=config.admin | _QUIET,
        producers=1,
        metrics_address=None,
        is_gateway=False,
        records_activity=False,
    )


@contextmanager
def own_pool(config: PoolConfig) -> Iterator[PoolClient]:
    """Raises PoolStartError."""
    try:
        pool = Pool(config)
    except OSError as error:
        raise PoolStartError(f"the producer pool cannot start: {error}") from None
    with closing(pool), closing(pool.client()) as client:
        yield client


def lazy_pool(settings: Settings) -> PoolClient:
    """Return the client of a pool that starts at its first use, as under `flask run`.

    The `flask` command creates the application for every command, and most need no pool.
    """
    return cast(PoolClient, _LazyPool(settings))


class _LazyPool:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._started: tuple[Pool, PoolClient] | None = None

    def __getattr__(self, method: str) -> Callable[..., Any]:
        """All methods but those below start the pool when they are called."""
        return lambda *arguments: getattr(self._client(), method)(*arguments)

    def is_alive(self) -> bool:
        return self._started is None or self._client().is_alive()

    def count_activity(self, increments: Sequence[Increment]) -> None:
        if self._started:
            self._client().count_activity(increments)

    def close(self) -> None:
        if self._started:
            (pool, client), self._started = self._started, None
            client.close()
            pool.close()

    def _client(self) -> PoolClient:
        with self._lock:
            if self._started is None:
                try:
                    pool = Pool(pool_config(self._settings))
                except PoolStartError as error:
                    log.error("The producer pool cannot start: %s", error)
                    text = "The producer pool cannot start. Nothing was written."
                    raise PoolError(Failed(Cause.UNAVAILABLE, text, str(error))) from None
                atexit.register(self.close)
                self._started = pool, pool.client()
                for warning in self._settings.warnings:
                    log.warning("%s", warning)
            return self._started[1]
