"""The table of metrics, and how any process of the gateway records one.

A process sends its figures through the `pipe` to the pool's supervisor, which adds them up and
serves them: see `metrics_server`. No file is involved, and counts outlive their process. A label
is one of our own names or a topic that exists, never a client's text.
"""

import os
import socket
from functools import cache
from typing import NamedTuple

from workers.telemetry.pipe import PipeWriter

#: Names the inherited descriptor of the pipe, if metrics are on.
SOCKET_VARIABLE = "SLUICEGATE_METRICS_FD"


class Metric(NamedTuple):
    #: "counter", "histogram", or how a gauge's values from the living processes are combined:
    #: "sum", "max", "min" or "latest".
    kind: str
    meaning: str
    labels: tuple[str, ...] = ()


_TOPIC = ("topic",)
#: Each name gets the prefix `sluicegate_`, and a counter's also the suffix `_total`.
METRICS = {
    "requests": Metric("counter", "Requests that were answered", ("route", "status")),
    "request_seconds": Metric(
        "histogram", "Time from a request's arrival to its reply", ("route",)
    ),
    "refusals": Metric(
        "counter", "Requests and stream records that failed a check", ("reason", "topic")
    ),
    "records": Metric("counter", "Records that Kafka acknowledged", _TOPIC),
    "ignored_members": Metric("counter", "Members sent but not stored", _TOPIC),
    "defaulted_values": Metric("counter", "Values taken from a default", _TOPIC),
    "replaced_characters": Metric("counter", "Halves of surrogate pairs stored as U+FFFD", _TOPIC),
    "quarantined_records": Metric("counter", "Records put in quarantine", _TOPIC),
    "general_path": Metric("counter", "Keys and values off the compiled path", _TOPIC),
    "repeats": Metric("counter", "Repeated batches that wrote nothing", _TOPIC),
    "would_refuse": Metric(
        "counter", "Keys of a batch that auth.rules would refuse without auth.reportOnly", _TOPIC
    ),
    "cap_refusals": Metric("counter", "Posts that a cap refused", ("cap",)),
    "taken_over_records": Metric(
        "counter",
        "Resent records that an earlier attempt had stored, and that were not written again",
        _TOPIC,
    ),
    "restarts": Metric("counter", "Processes that ended unexpectedly", ("process",)),
    "dropped_log_lines": Metric("counter", "Lines of the log that nobody read in time"),
    "cache_healthy": Metric("latest", "1 if the cache's last refresh got an answer", ("cache",)),
    "queue_records": Metric("sum", "Records that wait for Kafka's acknowledgement"),
    "queue_fill_ratio": Metric("max", "The share of the fullest producer queue that is in use"),
    "kafka_certificate_expiry_timestamp_seconds": Metric(
        "min", "When the Kafka client certificate in use expires; +Inf if there is none"
    ),
    "blocks_confirmed_timestamp_seconds": Metric(
        "min", "When Kafka last confirmed the copy of the block list"
    ),
}
#: These two events are not metrics. Their value is a process id.
LEAVING, ENDED = "leaving", "ended"

_pipe: PipeWriter | None = None


@cache
def inherited() -> list[PipeWriter]:
    """Return the pipe that the pool has handed to this process, if metrics are on."""
    descriptors = os.environ.get(SOCKET_VARIABLE, "").split()
    return [PipeWriter(socket.socket(fileno=int(text))) for text in descriptors]


def connect(pipe: PipeWriter | None = None) -> None:
    """Record to this pipe from now on, also in forked processes."""
    global _pipe
    _pipe = pipe


def is_on() -> bool:
    return _pipe is not None


def record(name: str, value: float, *labels: str) -> None:
    """Add to a counter, set a gauge or observe in a histogram. This never blocks or raises."""
    if _pipe:
        _pipe.record((name, value, labels))


def announce_exit() -> None:
    """Say that this process is about to end as planned, so that its end is not a restart."""
    if _pipe:
        record(LEAVING, os.getpid())
        _pipe.flush()


def process_ended(pid: int, role: str) -> None:
    record(ENDED, pid, role)
