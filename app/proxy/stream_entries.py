"""The entries of a v3 reply: one line of JSON for each record."""

from datetime import timedelta
from functools import cache, partial

from msgspec import Struct
from msgspec.json import Encoder

from app.publish.model import Outcome
from app.publish.sources.timestamps import EPOCH
from app.registry.client import Registered

_encode_lines = Encoder().encode_lines


class _Stored(Struct, omit_defaults=True, gc=False):
    error_code: int
    cluster_id: str
    topic_name: str
    partition_id: int
    offset: int
    timestamp: str
    key: dict[str, object] | None = None
    value: dict[str, object] | None = None


def entries(outcome: Outcome, cluster: str) -> bytes:
    """A refusal in a stream always concerns one record, and so has one entry."""
    if refusal := outcome.refusal:
        return _lines([{"error_code": refusal.check.stream_code, "message": refusal.message}])
    # The records of a batch have few different sizes and times.
    key = cache(partial(_describe, f"{outcome.topic}-key", outcome.key_schema))
    value = cache(partial(_describe, f"{outcome.topic}-value", outcome.value_schema))
    time = cache(_iso_time)
    stored = zip(outcome.runs, outcome.spans, outcome.timestamps_ms, strict=True)
    return _lines(
        [
            _Stored(
                200,
                cluster,
                run.topic,
                partition,
                offset,
                time(time_ms),
                None if run.key is None else key(len(run.key)),
                None if run.values[0] is None else value(len(run.values[0])),
            )
            for run, (partition, offset, _), time_ms in stored
        ]
    )


def _lines(objects: list[object]) -> bytes:
    return _encode_lines(objects).replace(b"\n", b"\r\n")


def _iso_time(time_ms: int) -> str:
    moment = EPOCH + timedelta(milliseconds=time_ms)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _describe(subject: str, schema: Registered | None, size: int) -> dict[str, object]:
    if schema is None:
        return {"type": "STRING", "size": size}
    ids = {"schema_id": schema.id, "schema_version": schema.version}
    return {"type": "AVRO", "subject": subject, **ids, "size": size}
