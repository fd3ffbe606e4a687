"""Adds up the figures of all processes in the supervisor, and serves them to Prometheus."""

import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Raw, msgpack
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    disable_created_metrics,
    start_http_server,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from workers.messages import PoolStartError
from workers.telemetry.metrics import ENDED, LEAVING, METRICS
from workers.telemetry.pipe import GATHER_S, Event, PipeReader

_LATENCY_BUCKETS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_COMBINE: dict[str, Callable[[list[float]], float]] = {
    "sum": sum,
    "max": max,
    "min": min,
    "latest": lambda values: values[-1],
}
#: A scrape waits this long for the figures that are still on their way.
_SETTLE_S = GATHER_S + 0.1
_decode_events = msgpack.Decoder(list[Event]).decode


class _Totals(Collector):
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cumulative: dict[str, Any] = {}
        for name, (kind, meaning, labels) in METRICS.items():
            described = f"sluicegate_{name}", meaning, labels
            if kind == "counter":
                self._cumulative[name] = Counter(*described, registry=None)
            elif kind == "histogram":
                buckets = _LATENCY_BUCKETS_S
                self._cumulative[name] = Histogram(*described, buckets=buckets, registry=None)
        # A series that starts at zero lets an alert see its first count.
        for role in ("producer", "web"):
            self._cumulative["restarts"].labels(role)
        self._cumulative["cap_refusals"].labels("posts")
        #: For each gauge and its labels, the value of each process. The latest comes last.
        self._gauges: dict[tuple[str, tuple[str, ...]], dict[int, float]] = {}
        self._leaving: set[int] = set()

    def receive(self, pid: int, events: Raw) -> None:
        with self._lock:
            for event in _decode_events(events):
                self._apply(pid, *event)

    def collect(self) -> Iterator[Any]:
        time.sleep(_SETTLE_S)
        gauges = {
            name: GaugeMetricFamily(f"sluicegate_{name}", meaning, labels=labels)
            for name, (kind, meaning, labels) in METRICS.items()
            if kind in _COMBINE
        }
        with self._lock:
            for (name, labels), values in self._gauges.items():
                if values:
                    gauges[name].add_metric(
                        labels, _COMBINE[METRICS[name].kind]([*values.values()])
                    )
        yield from gauges.values()
        for metric in self._cumulative.values():
            yield from metric.collect()

    def _apply(self, pid: int, name: str, value: float, labels: tuple[str, ...]) -> None:
        if name == LEAVING:
            self._leaving.add(pid)
        elif name == ENDED:
            for values in self._gauges.values():
                values.pop(int(value), None)
            self._apply(pid, "restarts", int(value) not in self._leaving, labels)
            self._leaving.discard(int(value))
        elif metric := self._cumulative.get(name):
            series = metric.labels(*labels) if labels else metric
            (series.inc if isinstance(series, Counter) else series.observe)(value)
        elif name in METRICS:
            values = self._gauges.setdefault((name, labels), {})
            values.pop(pid, None)
            values[pid] = value


def serve(address: tuple[str, int], pipe: PipeReader) -> None:
    """Raises PoolStartError."""
    disable_created_metrics()  # type: ignore[no-untyped-call]
    totals, registry = _Totals(), CollectorRegistry()
    registry.register(totals)
    try:
        start_http_server(address[1], address[0], registry)
    except OSError as error:
        raise PoolStartError(f"server.metricsAddress: {error.strerror}") from None
    pipe.handlers["metrics"] = totals.receive
