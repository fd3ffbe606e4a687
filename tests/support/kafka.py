"""A real Apache Kafka cluster on loopback, which a test can read, kill and pause."""

import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Literal, Self

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
    admin,
)

from tests.support.daemon import accepts_connections, unused_port
from tests.support.kafka_node import Node, new_cluster_id
from tests.support.kafka_security import PROTOCOLS, Security

_TIMEOUT_S = 120
_ATTEMPT_S = 2
_CONTROLLER_ID = 100


class Cluster:
    """Ready on entry, killed on exit. Brokers are numbered from 0, as Kafka reports them.

    One broker also has the protected listeners that `security` describes. Three have a
    controller of their own, so that an election takes as long whichever broker is lost.
    """

    security: Security

    def __init__(
        self,
        directory: Path,
        brokers: Literal[1, 3] = 1,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        self._settings = settings or {}
        self.directory = Path(directory).resolve()
        self._ports = [unused_port() for _ in range(brokers)]
        self._brokers: list[Node] = []
        self._out_of_service: set[int] = set()
        self.bootstrap = ",".join(f"127.0.0.1:{port}" for port in self._ports)

    def __enter__(self) -> Self:
        self.directory.mkdir(parents=True, exist_ok=True)
        with ExitStack() as self._cleanup:
            self._launch()
            self.wait_ready()
            if len(self._ports) == 1:
                self._create_accounts()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    @property
    def pids(self) -> dict[int, int]:
        """The process id of each broker that is alive, paused or not."""
        return {i: node.daemon.pid for i, node in enumerate(self._brokers) if node.daemon.running}

    def kill(self, broker: int) -> None:
        self._brokers[broker].daemon.kill()
        self._out_of_service.add(broker)

    def start(self, broker: int) -> None:
        """Start a killed broker on its old port and data. `wait_ready` waits for it."""
        self._brokers[broker].restart()
        self._out_of_service.discard(broker)

    def pause(self, broker: int) -> None:
        self._brokers[broker].daemon.send_signal(signal.SIGSTOP)
        self._out_of_service.add(broker)

    def resume(self, broker: int) -> None:
        self._brokers[broker].daemon.send_signal(signal.SIGCONT)
        self._out_of_service.discard(broker)

    def wait_ready(self) -> None:
        """Return once the brokers that are neither killed nor paused lead and hold everything."""
        for i in self._awake():
            self._brokers[i].daemon.wait_until(
                lambda port=self._ports[i]: accepts_connections(port), timeout_s=_TIMEOUT_S
            )
        self._wait_until(self._is_settled)

    def wait_until_missed(self) -> None:
        """Return once the running brokers have dropped the killed and paused ones from their lists.

        Until then they may name a lost broker as the controller. An admin client sends its requests
        to the controller, and would wait for that broker until they time out.
        """
        clients = [admin.AdminClient(self._client_settings([i])) for i in self._awake()]
        self._wait_until(
            lambda: all(
                self._out_of_service.isdisjoint(client.list_topics(timeout=_ATTEMPT_S).brokers)
                for client in clients
            )
        )

    def reset(self) -> None:
        """Bring every broker back, and delete every topic and every right that a test granted."""
        for i in list(self._out_of_service):
            if self._brokers[i].daemon.running:
                self.resume(i)
            else:
                self.start(i)
        self.wait_ready()
        client = self._admin()
        every_right = admin.AclBindingFilter("ANY", None, "ANY", None, None, "ANY", "ANY")
        client.delete_acls([every_right])[every_right].result()
        self._let_describe()
        if names := list(client.list_topics(timeout=_TIMEOUT_S).topics):
            for deleted in client.delete_topics(names, request_timeout=_TIMEOUT_S).values():
                deleted.result()
        # The broker applies changes in order, so it has the rights once the topics are gone.
        self._wait_until(lambda: not client.list_topics(timeout=_ATTEMPT_S).topics)

    def create_topic(
        self, name: str, partitions: int = 1, config: Mapping[str, object] | None = None
    ) -> None:
        """Return once every partition can be produced to."""
        settings = {key: str(value) for key, value in (config or {}).items()}
        client = self._admin()
        topic = admin.NewTopic(name, partitions, len(self._ports), config=settings)
        client.create_topics([topic], request_timeout=_TIMEOUT_S)[name].result()
        self._wait_until(lambda: self._is_settled(expected_topic=name))

    def change_topic(self, name: str, **settings: object) -> None:
        """The names of the settings have underscores for dots."""
        entries = [
            admin.ConfigEntry(
                key.replace("_", "."), str(value), incremental_operation=admin.AlterConfigOpType.SET
            )
            for key, value in settings.items()
        ]
        resource, client = (
            admin.ConfigResource("topic", name, incremental_configs=entries),
            self._admin(),
        )
        client.incremental_alter_configs([resource])[resource].result()

        def is_applied() -> bool:
            (found,) = client.describe_configs([admin.ConfigResource("topic", name)]).values()
            return all(found.result()[entry.name].value == entry.value for entry in entries)

        self._wait_until(is_applied)

    def leader(self, topic: str, partition: int = 0) -> int:
        """Return the broker that leads the partition, or -1 while none does."""
        return self._partitions(topic)[partition].leader

    def read(self, topic: str) -> list[Message]:
        """Return every record, ordered by partition and then by offset."""
        return sorted(self.scan(topic), key=lambda message: (message.partition(), message.offset()))

    def scan(self, topic: str) -> Iterator[Message]:
        """Yield every record up to the end of each partition. Partitions are interleaved."""
        unfinished = set(self._partitions(topic))
        settings = {
            # The client insists on a name, but assigning partitions joins no group.
            "group.id": "unused",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 10,
            "fetch.queue.backoff.ms": 10,
        }
        with closing(Consumer(self._client_settings(self._awake()) | settings)) as consumer:
            consumer.assign([TopicPartition(topic, p, OFFSET_BEGINNING) for p in unfinished])
            while unfinished:
                for message in consumer.consume(1000, 0) or [consumer.poll(_TIMEOUT_S)]:
                    if message is None:
                        raise TimeoutError(f"Partitions {unfinished} of {topic} cannot be read")
                    error = message.error()
                    if error is None:
                        yield message
                    elif error.code() == KafkaError._PARTITION_EOF:
                        unfinished.discard(message.partition())
                    else:
                        raise KafkaException(error)

    def _launch(self) -> None:
        cluster_id, controller_port = new_cluster_id(), unused_port()
        alone = len(self._ports) == 1
        voter = 0 if alone else _CONTROLLER_ID
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **PROTOCOLS}
        common = {
            "controller.quorum.voters": f"{voter}@127.0.0.1:{controller_port}",
            "listener.security.protocol.map": ",".join(f"{n}:{p}" for n, p in protocols.items()),
            "default.replication.factor": len(self._ports),
            "offsets.topic.replication.factor": len(self._ports),
            "min.insync.replicas": 1 if alone else 2,
            **self._settings,
        }

        def launch(node_id: int, roles: str, ports: dict[str, int], extra: dict) -> Node:
            listeners = ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items())
            settings = {**common, "process.roles": roles, "listeners": listeners, **extra}
            node = Node(self.directory / f"node-{node_id}", cluster_id, node_id, settings)
            self._cleanup.callback(lambda: node.daemon.kill())  # A restart replaces the daemon.
            return node

        if alone:
            self.security = security = Security(self.directory)
            ports = {"PLAINTEXT": self._ports[0], "CONTROLLER": controller_port, **security.ports}
            self._brokers = [launch(0, "broker,controller", ports, security.broker_properties())]
        else:
            launch(_CONTROLLER_ID, "controller", {"CONTROLLER": controller_port}, {})
            self._brokers = [
                launch(i, "broker", {"PLAINTEXT": port}, {}) for i, port in enumerate(self._ports)
            ]

    def _create_accounts(self) -> None:
        client = self._admin()
        scram = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_512, 4096)
        accounts = [
            admin.UserScramCredentialUpsertion(account.username, scram, account.password.encode())
            for account in (self.security.writer, self.security.describer)
        ]
        for created in client.alter_user_scram_credentials(accounts).values():
            created.result()
        self._let_describe()

        # The controller answers before the broker has applied a change, so try the result.
        def can_log_in() -> bool:
            login = {
                "bootstrap.servers": self.security.scram_bootstrap,
                "security.protocol": "SASL_PLAINTEXT",
                "sasl.mechanism": "SCRAM-SHA-512",
                "sasl.username": self.security.describer.username,
                "sasl.password": self.security.describer.password,
            }
            describer = admin.AdminClient(self._client_settings([0]) | login)
            return bool(describer.list_topics(timeout=_ATTEMPT_S).brokers)

        self._wait_until(can_log_in)

    def _let_describe(self) -> None:
        client = self._admin()
        may_describe = admin.AclBinding(
            admin.ResourceType.TOPIC,
            "*",
            admin.ResourcePatternType.LITERAL,
            f"User:{self.security.describer.username}",
            "*",
            admin.AclOperation.DESCRIBE,
            admin.AclPermissionType.ALLOW,
        )
        client.create_acls([may_describe])[may_describe].result()

    def _is_settled(self, expected_topic: str | None = None) -> bool:
        awake = set(self._awake())
        # Each broker learns of a change in its own time, and a client may ask any of them.
        for i in awake:
            client = admin.AdminClient(self._client_settings([i]))
            metadata = client.list_topics(timeout=_ATTEMPT_S)
            if set(metadata.brokers) != awake:
                return False
            if expected_topic is not None and expected_topic not in metadata.topics:
                return False
            ends = {}
            for name in [expected_topic] if expected_topic else metadata.topics:
                for partition in metadata.topics[name].partitions.values():
                    if partition.leader not in awake or set(partition.isrs) != awake:
                        return False
                    if partition.leader == i:
                        ends[TopicPartition(name, partition.id)] = admin.OffsetSpec.latest()
            # A broker is named as the leader a moment before it has opened the log.
            if ends:
                for answer in client.list_offsets(ends, request_timeout=_ATTEMPT_S).values():
                    answer.result()
        return True

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _TIMEOUT_S
        failure = None
        while time.monotonic() < deadline:
            try:
                if condition():
                    return
            except KafkaException as error:
                failure = error
            time.sleep(0.05)
        raise TimeoutError(f"Kafka is not ready; its logs are in {self.directory}") from failure

    def _partitions(self, topic: str) -> dict[int, admin.PartitionMetadata]:
        metadata = self._admin().list_topics(topic, timeout=_TIMEOUT_S).topics[topic]
        if metadata.error is not None:
            raise KafkaException(metadata.error)
        return metadata.partitions

    def _awake(self) -> list[int]:
        awake = [i for i in range(len(self._ports)) if i not in self._out_of_service]
        if not awake:
            raise RuntimeError("Every broker is killed or paused")
        return awake

    def _admin(self) -> admin.AdminClient:
        # A new client each time: a kept one may be waiting on a broker that was paused since.
        return admin.AdminClient(self._client_settings(self._awake()))

    def _client_settings(self, brokers: list[int]) -> dict[str, object]:
        return {
            "bootstrap.servers": ",".join(f"127.0.0.1:{self._ports[i]}" for i in brokers),
            # Lost connections are routine here, and librdkafka would print each one.
            "log_level": 0,
        }
