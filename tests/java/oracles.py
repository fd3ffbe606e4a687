"""What Java's Avro and Kafka's own partitioner answer. Each call is one JVM, so batch the cases."""

import base64
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tests.support.java import classpath, run_java

_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Refused:
    """Java's Avro does not accept the datum."""

    reason: str


def avro_bytes(cases: Iterable[tuple[str, str]]) -> list[bytes | Refused]:
    """Encode each (schema, datum), both JSON text, the datum in Avro's standard form."""
    jars = classpath("org.apache.avro:avro:1.12.2")
    output = run_java(_HERE / "AvroOracle.java", jars, stdin=json.dumps(list(cases)))
    return [
        base64.b64decode(result["bytes"]) if "bytes" in result else Refused(result["error"])
        for result in json.loads(output)
    ]


def kafka_partitions(cases: Iterable[tuple[bytes, int]]) -> list[int]:
    """Return the partition that a Java producer picks for each (key, number of partitions)."""
    jars = classpath("org.apache.kafka:kafka-clients:4.1.2")
    lines = "".join(f"{count}:{key.hex()}\n" for key, count in cases)
    output = run_java(_HERE / "PartitionOracle.java", jars, stdin=lines)
    return [int(line) for line in output.splitlines()]
