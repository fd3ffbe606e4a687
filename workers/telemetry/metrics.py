"""The table of metrics, and how any process of the gateway records one.

A process sends its figures in datagrams to the pool's supervisor, which adds them up and serves
them: see `metrics_server`. No file is involved, and counts outlive their process. A label
is one of our own names or a topic that exists, never a client's text.
"""

import os
import socket
from typing import NamedTuple, TypeAlias

from msgspec import msgpack

from workers.telemetry.outbox import Outbox

#: Names the inherited descriptor to which a process sends its figures, if metrics are on.
SOCKET_VARIABLE = "SLUICEGATE_METRICS_FD"
MAX_DATAGRAM_BYTES = 32 * 1024
_EVENTS_PER_DATAGRAM = 64
_MAX_WAITING_EVENTS = 50_000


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
    "taken_over_records": Metric("counter", "Resent", _TOPIC),
    "blocks_confirmed_timestamp_seconds": Metric("min", "When"),
    "restarts": Metric("counter", "Processes that ended unexpectedly", ("process",)),
    "dropped_log_lines": Metric("counter", "Lines of the log that nobody read in time"),
    "cache_healthy": Metric("latest", "1 if the cache's last refresh got an answer", ("cache",)),
    "queue_records": Metric("sum", "Records that wait for Kafka's acknowledgement"),
    "queue_fill_ratio": Metric("max", "The share of the fullest producer queue that is in use"),
    "kafka_certificate_expiry_timestamp_seconds": Metric(
        "min", "When the Kafka client certificate in use expires; +Inf if there is none"
    ),
}
#: Two events that are no metrics. Their value is a process id.
LEAVING, ENDED = "leaving", "ended"

#: A metric's name, the value, and the labels' values.
Event: TypeAlias = tuple[str, float, tuple[str, ...]]

_socket: socket.socket | None = None


def inherited() -> list[int]:
    """Return the descriptor that the pool has handed to this process, if it has handed one."""
    return [int(text) for text in os.environ.get(SOCKET_VARIABLE, "").split()]


def connect(descriptor: int | None = None) -> None:
    """Record to this socket from now on, also in forked processes."""
    global _socket
    _socket = None if descriptor is None else socket.socket(fileno=os.dup(descriptor))


def is_on() -> bool:
    return _socket is not None


def record(name: str, value: float, *labels: str) -> None:
    """Add to a counter, set a gauge or observe in a histogram. This never blocks or raises."""
    if _socket:
        _outbox.put((name, value, labels))


def announce_exit() -> None:
    """Say that this process is about to end as planned, so that its end is no restart."""
    record(LEAVING, os.getpid())
    _outbox.flush()


def process_ended(pid: int, role: str) -> None:
    record(ENDED, pid, role)


def _send(events: list[Event]) -> None:
    assert _socket
    for at in range(0, len(events), _EVENTS_PER_DATAGRAM):
        _socket.send(msgpack.encode((os.getpid(), events[at : at + _EVENTS_PER_DATAGRAM])))


_outbox = Outbox(_send, _MAX_WAITING_EVENTS)
