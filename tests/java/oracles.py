"""What Java's Avro and Kafka's own partitioner answer. Each call is one JVM, so batch the cases."""

import base64
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.support.java import classpath, run_java

_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Refused:
    """Java's Avro does not accept the datum."""

    reason: str


def avro_bytes(cases: Iterable[tuple[str, str]]) -> list[bytes | Refused]:
    """Encode each (schema, datum), both JSON text, the datum in Avro's standard form."""
    results = _ask_avro("encode", list(cases))
    return [r if isinstance(r, Refused) else base64.b64decode(r) for r in results]


def avro_meanings(cases: Iterable[tuple[str, bytes]]) -> list[Any]:
    """Read each (schema, unframed bytes) with logical conversions on.

    A record is a dict, an array a list, a map a list of pairs, and a scalar is text such as
    "number 12.34" or "Instant 2023-11-14T22:13:20Z".
    """
    return _ask_avro("decode", [(text, base64.b64encode(data).decode()) for text, data in cases])


def _ask_avro(action: str, cases: list[tuple[str, str]]) -> list[Any]:
    jars = classpath("org.apache.avro:avro:1.12.2")
    output = run_java(_HERE / "AvroOracle.java", jars, action, stdin=json.dumps(cases))
    return [r["result"] if "result" in r else Refused(r["error"]) for r in json.loads(output)]


def kafka_partitions(cases: Iterable[tuple[bytes, int]]) -> list[int]:
    """Return the partition that a Java producer picks for each (key, number of partitions)."""
    jars = classpath("org.apache.kafka:kafka-clients:4.1.2")
    lines = "".join(f"{count}:{key.hex()}\n" for key, count in cases)
    output = run_java(_HERE / "PartitionOracle.java", jars, stdin=lines)
    return [int(line) for line in output.splitlines()]
