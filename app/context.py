"""What a view can reach: the application's services, and the trace of the current request."""

import random
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from app.current import this_app, this_g
from app.publish.model import Outcome
from app.services import Services
from workers.messages import UNKNOWN

if TYPE_CHECKING:
    from app.server.connection import Connection

EXTENSION = "sluicegate"


class Trace(Struct, frozen=True):
    """What the log line says of one request."""

    request_id: str
    #: When the request reached this machine.
    started_at: float
    #: How long it waited for a thread and for the CPU, and how long for the pool and Kafka.
    queued_s: float = 0.0
    kafka_s: float = 0.0
    #: For a stream, the sum of its records' outcomes, with the first refusal.
    outcome: Outcome | None = None
    #: How many records of a stream were refused.
    refused: int = 0
    #: For each partition that was written: the first offset, the last, and the number of records.
    offsets: Mapping[int, tuple[int, int, int]] | None = None


def services() -> Services:
    installed: Services = this_app().extensions[EXTENSION]
    return installed


def connection(environ: dict[str, Any]) -> "Connection | None":
    """Return the client's connection, unless a server other than our gunicorn worker holds it."""
    sock = environ.get("gunicorn.socket")
    return sock if hasattr(sock, "arrived_at") else None


def new_request_id() -> str:
    return f"{random.getrandbits(64):016x}"


def current_trace() -> Trace:
    trace: Trace = this_g().trace
    return trace


def trace_waits(queued_s: float, kafka_s: float) -> None:
    g = this_g()
    g.trace = replace(g.trace, queued_s=queued_s, kafka_s=kafka_s)


def trace_outcome(outcome: Outcome, *, in_stream: bool = False) -> None:
    """Add an outcome to the current request's log line."""
    g = this_g()
    trace: Trace = g.trace
    refused = trace.refused + bool(in_stream and outcome.refusal)
    offsets = dict(trace.offsets or ())
    # The last spans are in the quarantine topic.
    for partition, offset, count in outcome.spans[: len(outcome.spans) - len(outcome.quarantined)]:
        if offset != UNKNOWN and not outcome.repeated:
            first, last, before = offsets.get(partition, (offset, offset, 0))
            offsets[partition] = min(first, offset), max(last, offset + count - 1), before + count
        elif partition in offsets and not outcome.repeated:
            first, last, before = offsets[partition]
            offsets[partition] = first, last, before + count
    if earlier := trace.outcome:
        kept = earlier if earlier.refusal else outcome
        outcome = replace(
            kept, records=earlier.records + outcome.records, stats=earlier.stats + outcome.stats
        )
    g.trace = replace(trace, outcome=outcome, refused=refused, offsets=offsets)
