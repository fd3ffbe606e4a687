"""What a view can reach: the application's services, and its request's trace and deadline."""

import random
import re
import time
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from app.current import this_app, this_g
from app.overload.deadline import MAX_WAIT_S, Deadline
from app.publish.model import Outcome
from app.services import Services
from workers.messages import UNKNOWN

if TYPE_CHECKING:
    from app.server.connection import Connection

EXTENSION = "sluicegate"

_REQUEST_ID = re.compile(r"[A-Za-z0-9_.-]{1,64}")


class Trace(Struct):
    """What the log line says of one request. Only the request's own thread adds to it."""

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
    offsets: dict[int, tuple[int, int, int]] = {}


def services() -> Services:
    installed: Services = this_app().extensions[EXTENSION]
    return installed


def connection(environ: dict[str, Any]) -> "Connection | None":
    """Return the client's connection, unless a server other than our gunicorn worker holds it."""
    sock = environ.get("gunicorn.socket")
    return sock if hasattr(sock, "arrived_at") else None


def new_trace(environ: dict[str, Any]) -> Trace:
    given, now = environ.get("HTTP_X_REQUEST_ID", ""), time.monotonic()
    arrived_at = client.arrived_at if (client := connection(environ)) else now
    request_id = given if _REQUEST_ID.fullmatch(given) else f"{random.getrandbits(64):016x}"
    return Trace(request_id, arrived_at, queued_s=now - arrived_at)


def new_deadline(waited_s: float = 0.0) -> Deadline:
    """`server.requestTimeout` can only shorten the time that a request may wait."""
    return Deadline(min(MAX_WAIT_S, services().settings.server.request_timeout_s) - waited_s)


def current_deadline() -> Deadline:
    deadline: Deadline = this_g().deadline
    return deadline


def wait_for_cpu(deadline: Deadline) -> None:
    """Block until the request has the CPU permit, and add that wait to its trace."""
    began = time.monotonic()
    try:
        services().cpu.wait_for_permit(deadline)
    finally:
        current_trace().queued_s += time.monotonic() - began


def current_trace() -> Trace:
    trace: Trace = this_g().trace
    return trace


def trace_outcome(outcome: Outcome, *, in_stream: bool = False) -> None:
    """Add an outcome to the current request's log line."""
    trace = current_trace()
    trace.refused += bool(in_stream and outcome.refusal)
    offsets = trace.offsets
    for partition, offset, count in () if outcome.repeated else outcome.valid_spans:
        if offset != UNKNOWN:
            first, last, before = offsets.get(partition, (offset, offset, 0))
            offsets[partition] = min(first, offset), max(last, offset + count - 1), before + count
        elif partition in offsets:
            first, last, before = offsets[partition]
            offsets[partition] = first, last, before + count
    if earlier := trace.outcome:
        kept = earlier if earlier.refusal else outcome
        outcome = replace(
            kept, records=earlier.records + outcome.records, stats=earlier.stats + outcome.stats
        )
    trace.outcome = outcome
