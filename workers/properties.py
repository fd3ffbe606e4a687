"""The librdkafka properties that the pool chooses where the operator has not."""

from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from workers.messages import PoolConfig

_CONNECTION = {
    # librdkafka's own ceiling of 10 s would keep us away from a broker that is back.
    "reconnect.backoff.max.ms": "1000",
    # A partition cannot move to its new leader while a request to the old one is unanswered, and
    # Kafka replaces a stalled leader after 9 s.
    "socket.timeout.ms": "10000",
    # Some networks, such as Azure's, silently forget a connection after 240 idle seconds.
    "connections.max.idle.ms": "180000",
    "metadata.max.age.ms": "180000",
}
_PRODUCER = {
    # Java's limit, which is a little above librdkafka's.
    "message.max.bytes": "1048576",
    "batch.size": "1000000",
    "linger.ms": "1",
    "socket.nagle.disable": "true",
    "queue.buffering.max.kbytes": "32768",
    "queue.buffering.max.messages": "100000",
}
_CONSUMER = {
    # The client insists on a name, though assigned partitions need no group.
    "group.id": "sluicegate-reader",
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    # Retention may delete a partition's first records while it is being read.
    "auto.offset.reset": "earliest",
    "queued.max.messages.kbytes": 1024,
    "queued.min.messages": 2000,
    "fetch.wait.max.ms": 10,
    "fetch.queue.backoff.ms": 5,
}


def producer_properties(config: PoolConfig) -> dict[str, Any]:
    return _CONNECTION | _PRODUCER | config.producer


def admin_properties(config: PoolConfig) -> dict[str, Any]:
    return _CONNECTION | config.admin


def consumer_properties(config: PoolConfig) -> dict[str, Any]:
    return admin_properties(config) | _CONSUMER


def with_identity_read(config: PoolConfig) -> PoolConfig:
    """Replace the paths of the clients' keys and certificates by their content.

    Clients are opened at any time, and must not meet a file that is half replaced or untried.
    """
    clients = dict(config.producer), dict(config.admin)
    for properties, part in product(clients, ("key", "certificate")):
        # librdkafka reports a file that cannot be read.
        with suppress(KeyError, OSError):
            path = Path(properties[f"ssl.{part}.location"])
            properties[f"ssl.{part}.pem"] = path.read_text("ascii", errors="ignore")
            del properties[f"ssl.{part}.location"]
    return replace(config, producer=clients[0], admin=clients[1])
