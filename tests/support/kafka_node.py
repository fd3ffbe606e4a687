"""One Apache Kafka process in KRaft mode: its settings, its storage and its JVM."""

import base64
import uuid
from collections.abc import Mapping
from pathlib import Path

from tests.support.daemon import Daemon
from tests.support.java import LIGHT_JVM, classpath
from tests.support.tools import require

VERSION = "4.1.2"
LIBRARIES = (f"org.apache.kafka:kafka_2.13:{VERSION}", "org.slf4j:slf4j-simple:1.7.36")

_JVM = (
    *LIGHT_JVM,
    "-Xms64m",
    "-Xmx384m",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
)

_SETTINGS = {
    "auto.create.topics.enable": "false",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    # Leadership moves within seconds of a fault, and only because of a fault.
    "broker.heartbeat.interval.ms": 300,
    "broker.session.timeout.ms": 3000,
    "replica.lag.time.max.ms": 5000,
    "replica.fetch.backoff.ms": 100,
    "auto.leader.rebalance.enable": "false",
    # Records with old timestamps must still be there when a test reads them.
    "log.retention.ms": -1,
    # Several of these processes share two cores with the gateway.
    "num.network.threads": 1,
    "num.io.threads": 2,
    "background.threads": 2,
    "group.coordinator.threads": 1,
    "offsets.topic.num.partitions": 1,
    "log.cleaner.dedupe.buffer.size": 2 * 1024 * 1024,
    "log.index.size.max.bytes": 1024 * 1024,
}


def new_cluster_id() -> str:
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


class Node:
    """A broker, a controller or both. Its data outlasts its process."""

    def __init__(
        self, directory: Path, cluster_id: str, node_id: int, settings: Mapping[str, object]
    ) -> None:
        data = directory / "data"
        data.mkdir(parents=True)
        # All that Kafka needs of its storage tool, which would cost one more JVM for each node.
        _write_properties(
            data / "meta.properties", {"version": 1, "cluster.id": cluster_id, "node.id": node_id}
        )
        self._properties = directory / "server.properties"
        _write_properties(
            self._properties, {**_SETTINGS, "node.id": node_id, "log.dirs": data, **settings}
        )
        self.daemon = self._launch()

    def restart(self) -> None:
        if self.daemon.running:
            raise RuntimeError("This Kafka node is still running")
        self.daemon.kill()
        self.daemon = self._launch()

    def _launch(self) -> Daemon:
        directory = self._properties.parent
        # A killed JVM leaves its unpacked compression libraries in the temporary directory.
        java = [require("java"), *_JVM, f"-Djava.io.tmpdir={directory}"]
        return Daemon(
            [*java, "-cp", classpath(*LIBRARIES), "kafka.Kafka", str(self._properties)],
            directory / "kafka.log",
        )


def _write_properties(path: Path, properties: Mapping[str, object]) -> None:
    text = "".join(f"{name}={value}\n" for name, value in properties.items())
    path.write_text(text.replace("\\", "\\\\"), encoding="latin-1")
