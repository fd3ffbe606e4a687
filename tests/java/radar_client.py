"""Upload through radar-commons 0.15, the library inside RADAR's Android app."""

import base64
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from tests.java.oracles import Refused, avro_bytes
from tests.support.java import classpath, run_java


@dataclass(frozen=True, kw_only=True)
class Upload:
    """One request. Schemas, the key and each value are JSON text in Avro's standard form."""

    token: str = field(repr=False)
    topic: str
    key_schema: str
    value_schema: str
    key: str
    values: Sequence[str]
    binary: bool = False
    gzip: bool = False


@dataclass(frozen=True)
class Outcome:
    """How the library saw it. "downgraded" is a success in an older format, after a 415."""

    status: Literal["sent", "downgraded", "unauthorized", "disconnected", "failed"]
    detail: str


def send(gateway_url: str, registry_url: str, *uploads: Upload) -> list[Outcome]:
    """Send each upload after a heartbeat, from a new sender, all in one JVM.

    The library converts records to the subject's latest schema, and tries to register its own
    schema when the subject is missing.
    """
    output = run_java(
        Path(__file__).with_name("RadarClient.java"),
        classpath("org.radarbase:radar-commons:0.15.0"),
        gateway_url,
        registry_url,
        stdin=json.dumps(_with_binary_data(uploads)),
    )
    return [Outcome(**outcome) for outcome in json.loads(output)]


def _with_binary_data(uploads: Sequence[Upload]) -> list[dict[str, object]]:
    """The library's own Avro 1.11 writes "NaN" and "Infinity" in JSON, but cannot read them."""
    cases = []
    for upload in uploads:
        cases.append((upload.key_schema, upload.key))
        cases.extend((upload.value_schema, value) for value in upload.values)
    data = map(_base64, avro_bytes(cases))
    return [
        asdict(upload) | {"key": next(data), "values": [next(data) for _ in upload.values]}
        for upload in uploads
    ]


def _base64(datum: bytes | Refused) -> str:
    if isinstance(datum, Refused):
        raise ValueError(f"A key or value does not fit its schema: {datum.reason}")
    return base64.b64encode(datum).decode()
