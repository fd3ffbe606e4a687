from pathlib import Path

from tests.support.gateway import descendants
from workers.messages import ANY_PARTITION, PoolConfig, PoolError, Produce, Run

WAIT_S = 8.5


def config_for(bootstrap, producer=None, admin=None, timeout_s=120):
    connection = {"bootstrap.servers": bootstrap, "allow.auto.create.topics": "false"}
    fixed = {
        "enable.idempotence": "true",
        "partitioner": "murmur2_random",
        "delivery.timeout.ms": str(int(timeout_s * 1000)),
    }
    properties = connection | fixed | (producer or {})
    return PoolConfig(properties, connection | (admin or {}), 1, 6, 60)


def batch(topic, count=1, *, key=b"key", partition=ANY_PARTITION, size=10, limit=2**20, **members):
    run = Run(topic, key, [bytes(size)] * count, partition)
    return Produce([run], count, count * size, limit, {topic: 4}, **members)


def failure_of(client, message, timeout_s=WAIT_S):
    """None if the batch was delivered."""
    try:
        client.produce(message, timeout_s)
    except PoolError as error:
        return error.failure
    return None


def producer_pids(pool):
    return descendants(pool._supervisor.pid)


def count_in_proc(pid, folder):
    return len(list(Path(f"/proc/{pid}/{folder}").iterdir()))
