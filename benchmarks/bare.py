"""The yardstick: a producer that is handed finished bytes and takes a report for each record."""

import time
from multiprocessing.connection import Connection
from typing import Any

from confluent_kafka import Producer

#: Left alone, the loop would run far ahead of the broker, and pay for a long queue.
_MAX_IN_FLIGHT = 10_000


def serve(bootstrap: str, compression: str, orders: Connection) -> None:
    """For each order, produce for some seconds and answer with the number acknowledged."""
    producer = Producer(
        {
            "bootstrap.servers": bootstrap,
            "enable.idempotence": True,
            "acks": "all",
            "compression.type": compression,
            "partitioner": "murmur2_random",
            "socket.nagle.disable": True,
        }
    )
    acknowledged = 0

    def report(error: Any, _: Any) -> None:
        nonlocal acknowledged
        if error is None:
            acknowledged += 1

    while order := orders.recv():
        topic, key, values, seconds = order
        acknowledged, ends = 0, time.monotonic() + seconds
        while time.monotonic() < ends:
            for value in values:
                producer.produce(topic, value, key, on_delivery=report)
            producer.poll(0)
            while len(producer) > _MAX_IN_FLIGHT:
                producer.poll(0.1)
        producer.flush()
        orders.send(acknowledged)
