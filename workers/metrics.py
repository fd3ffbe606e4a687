"""The pool's metrics, and the server that adds up those of all processes.

prometheus_client is imported only on use: it reads its directory from the environment at import,
and a gateway without metrics should not pay for it.
"""

from functools import cache
from typing import Any

from workers.pool import PoolStartError


def serve(address: tuple[str, int]) -> None:
    from prometheus_client import CollectorRegistry, multiprocess, start_http_server

    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    try:
        start_http_server(address[1], address[0], registry)
    except OSError as error:
        raise PoolStartError(f"server.metricsAddress: {error.strerror}") from None
    # A series that starts at zero lets an alert see the first restart.
    for process in ("producer", "web"):
        _restarts().labels(process)


@cache
def _restarts() -> Any:
    from prometheus_client import Counter

    return Counter("sluicegate_restarts", "Processes that ended unexpectedly", ["process"])


def count_restart(process: str) -> None:
    _restarts().labels(process).inc()


def forget_process(pid: int) -> None:
    from prometheus_client import multiprocess

    multiprocess.mark_process_dead(pid)  # type: ignore[no-untyped-call]


class ProducerMetrics:
    def __init__(self) -> None:
        from prometheus_client import Counter, Gauge

        self.records = Counter("sluicegate_records", "Records that Kafka acknowledged", ["topic"])
        self.queued_records = Gauge(
            "sluicegate_queue_records",
            "Records that wait for Kafka's acknowledgement",
            multiprocess_mode="livesum",
        )
        self.queue_fill = Gauge(
            "sluicegate_queue_fill_ratio",
            "The share of the fullest producer queue that is in use",
            multiprocess_mode="livemax",
        )
