"""Apache Kafka's own command-line tools, under the names that its distribution gives them."""

import os
import shlex
import subprocess
from pathlib import Path

from tests.support.java import LIGHT_JVM, classpath
from tests.support.kafka_node import LIBRARIES, VERSION
from tests.support.tools import require

_CLASSES = {
    "kafka-configs.sh": "kafka.admin.ConfigCommand",
    "kafka-reassign-partitions.sh": "org.apache.kafka.tools.reassign.ReassignPartitionsCommand",
    "kafka-topics.sh": "org.apache.kafka.tools.TopicCommand",
}


def with_kafka_tools(directory: Path, bootstrap: str) -> dict[str, str]:
    """Return an environment that has the tools on its path, and the cluster in BROKER."""
    jars = classpath(f"org.apache.kafka:kafka-tools:{VERSION}", *LIBRARIES)
    java = [
        require("java"),
        *LIGHT_JVM,
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=off",
        "-cp",
        jars,
    ]
    folder = directory / "kafka-tools"
    folder.mkdir(exist_ok=True)
    for name, main in _CLASSES.items():
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join([*java, main])} "$@"\n')
        (folder / name).chmod(0o755)
    return os.environ | {"PATH": f"{folder}:{os.environ['PATH']}", "BROKER": bootstrap}


def run_commands(commands: list[str], directory: Path, bootstrap: str) -> None:
    """Run shell commands as an operator would paste them."""
    assert commands
    environment = with_kafka_tools(directory, bootstrap)
    words = ["sh", "-ec", "\n".join(commands)]
    subprocess.run(words, cwd=directory, env=environment, check=True, timeout=600)
