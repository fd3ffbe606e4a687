"""What the producer pool needs of the gateway's settings."""

from app.config import Settings
from workers.messages import PoolConfig
from workers.pool import usable_cpus

#: Under large batches the producers take about half of the gateway's CPU time.
_CPUS_PER_PRODUCER = 2


def pool_config(settings: Settings) -> PoolConfig:
    kafka = settings.kafka
    return PoolConfig(
        producer=dict(kafka.producer),
        admin=dict(kafka.admin),
        producers=kafka.producers or min(8, -(-usable_cpus() // _CPUS_PER_PRODUCER)),
        max_block_s=kafka.max_block_s,
        delivery_timeout_s=kafka.delivery_timeout_s,
        metadata_timeout_s=kafka.metadata_timeout_s,
        retry_window_s=settings.retries.window_s,
        metrics_address=settings.server.metrics_address,
    )
