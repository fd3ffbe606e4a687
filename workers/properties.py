"""The librdkafka properties that the pool chooses where the operator has not."""

from typing import Any

from workers.messages import PoolConfig

#: librdkafka's own ceiling of 10 s would keep us away from a broker that is back.
_RECONNECT = {"reconnect.backoff.max.ms": "1000"}
_PRODUCER = {
    # Java's limit, which is a little above librdkafka's.
    "message.max.bytes": "1048576",
    "batch.size": "1000000",
    "linger.ms": "1",
    "socket.nagle.disable": "true",
    "queue.buffering.max.kbytes": "32768",
    "queue.buffering.max.messages": "100000",
}


def producer_properties(config: PoolConfig) -> dict[str, Any]:
    return _RECONNECT | _PRODUCER | config.producer


def admin_properties(config: PoolConfig) -> dict[str, Any]:
    return _RECONNECT | config.admin
