"""Kafka for a command, which may run beside a gateway with the same settings."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from msgspec.structs import replace

from app.config import Settings
from app.ingest.pool_config import pool_config
from workers.client import PoolClient
from workers.messages import PoolConfig
from workers.pool import Pool, PoolStartError

#: A command reports a failure itself, once.
_QUIET = {"log_level": "0"}


def command_config(settings: Settings) -> PoolConfig:
    config = pool_config(settings)
    producer, admin = config.producer | _QUIET, config.admin | _QUIET
    return replace(config, producer=producer, admin=admin, producers=1, metrics_address=None)


@contextmanager
def own_pool(config: PoolConfig) -> Iterator[PoolClient]:
    """Raises PoolStartError."""
    try:
        pool = Pool(config)
    except OSError as error:
        raise PoolStartError(f"the producer pool cannot start: {error}") from None
    with closing(pool):
        yield pool.client()
