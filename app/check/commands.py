"""The commands of Kafka's own tools that `check` advises. The operator sets BROKER."""

import json
import shlex
from collections.abc import Mapping, Sequence

from workers.messages import Cluster
from workers.topics.shared import SharedTopic

_SERVER = '--bootstrap-server "$BROKER"'


def change_settings(topics: Sequence[str], settings: Mapping[str, str]) -> str:
    # The tool separates settings by commas, so a value that has one goes in brackets.
    pairs = (f"{name}=[{v}]" if "," in v else f"{name}={v}" for name, v in settings.items())
    change = f"kafka-configs.sh {_SERVER} --alter --add-config {shlex.quote(','.join(pairs))}"
    if len(topics) == 1:
        return f"{change} --topic {topics[0]}"
    return f'for topic in {" ".join(topics)}; do {change} --topic "$topic"; done'


def create_topic(name: str, topic: SharedTopic) -> str:
    options = [f"--partitions {topic.partitions}"] if topic.partitions > 0 else []
    options += (f"--config {setting}={value}" for setting, value in topic.settings.items())
    return f"kafka-topics.sh {_SERVER} --create --topic {name} {' '.join(options)}"


def add_replicas(cluster: Cluster, topics: Sequence[str], count: int) -> str:
    """Each partition keeps the brokers that it has, and gains those with the next higher ids."""
    moves = []
    for topic in topics:
        for number, partition in cluster.topics[topic].items():
            if len(held_by := partition.replicas) < count:
                others = sorted(cluster.brokers, key=lambda id_: (id_ < held_by[0], id_))
                replicas = list(dict.fromkeys(held_by + others))[:count]
                moves.append({"topic": topic, "partition": number, "replicas": replicas})
    plan = json.dumps({"version": 1, "partitions": moves}, separators=(",", ":"))
    return (
        f"echo '{plan}' > replicas.json && kafka-reassign-partitions.sh {_SERVER} "
        "--execute --additional --reassignment-json-file replicas.json"
    )
