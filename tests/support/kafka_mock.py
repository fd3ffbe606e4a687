"""librdkafka's mock cluster, with the faults that its C interface (rdkafka_mock.h) can inject."""

import ctypes
from typing import Self

from confluent_kafka import cimpl

from app.demo.broker import Broker

_PRODUCE_REQUEST = 0


class FaultyBroker(Broker):
    """Brokers are numbered from 1. Broker 1 leads every partition until `set_leader` is called."""

    def __init__(self, brokers: int = 1) -> None:
        self._brokers = brokers

    def __enter__(self) -> Self:
        self._library = library = ctypes.CDLL(cimpl.__file__)
        for name in ("conf_new", "new", "mock_cluster_new", "mock_cluster_bootstraps"):
            getattr(library, f"rd_kafka_{name}").restype = ctypes.c_void_p
        settings = ctypes.c_void_p(library.rd_kafka_conf_new())
        library.rd_kafka_conf_set(settings, b"log_level", b"0", None, 0)
        self._handle = ctypes.c_void_p(library.rd_kafka_new(0, settings, None, 0))
        cluster = library.rd_kafka_mock_cluster_new(self._handle, self._brokers)
        self._cluster = ctypes.c_void_p(cluster)
        # From version 10 on, the mock crashes on a request for a partition that has no leader.
        self._call("set_apiversion", _PRODUCE_REQUEST, 0, 9)
        self.bootstrap = ctypes.string_at(self._call("cluster_bootstraps")).decode()
        return self

    def __exit__(self, *_: object) -> None:
        self._call("cluster_destroy")
        self._library.rd_kafka_destroy(self._handle)

    def create_topic(self, name: str, partitions: int = 4) -> None:
        self._call("topic_create", name.encode(), partitions, 1)
        for partition in range(partitions if self._brokers > 1 else 0):
            self.set_leader(name, partition, 1)

    def set_leader(self, topic: str, partition: int, broker: int) -> None:
        """With -1, the partition has no leader."""
        self._call("partition_set_leader", topic.encode(), partition, broker)

    def set_delay(self, milliseconds: int, broker: int = 1) -> None:
        self._call("broker_set_rtt", broker, milliseconds)

    def advertise(self, port: int, broker: int = 1) -> None:
        """Send clients to this port on loopback, such as a relay's."""
        self._call("broker_set_host_port", broker, b"127.0.0.1", port)

    def set_running(self, running: bool, broker: int = 1) -> None:
        self._call("broker_set_up" if running else "broker_set_down", broker)

    def fail_next_produce(self, code: int) -> None:
        self._call("push_request_errors", _PRODUCE_REQUEST, ctypes.c_size_t(1), code)

    def _call(self, name: str, *arguments: object) -> int:
        return getattr(self._library, f"rd_kafka_mock_{name}")(self._cluster, *arguments)
