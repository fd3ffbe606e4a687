"""The web workers' metrics. Labels are our own names, or topics that exist in Kafka.

The pool's supervisor serves them, added up across processes: see `workers.metrics`.
"""

import os
import time

from app.context import Trace
from workers.pool import METRICS_VARIABLE

_LATENCY_BUCKETS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class WebMetrics:
    @staticmethod
    def is_possible() -> bool:
        """Whether gunicorn's master has named the directory that the supervisor reads."""
        return METRICS_VARIABLE in os.environ

    def __init__(self) -> None:
        from prometheus_client import Counter, Gauge, Histogram

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"sluicegate_{name}", meaning, labels, registry=None)

        self._requests = counter("requests", "Requests that were answered", "route", "status")
        self._refusals = counter(
            "refusals", "Requests and stream records that failed a check", "reason", "topic"
        )
        self._ignored = counter("ignored_members", "Members sent but not stored", "topic")
        self._defaulted = counter("defaulted_values", "Values taken from a default", "topic")
        self._quarantined = counter("quarantined_records", "Records put in quarantine", "topic")
        self._general = counter("general_path", "Keys and values off the compiled path", "topic")
        self._repeats = counter("repeats", "Repeated batches that wrote nothing", "topic")
        self._latency = Histogram(
            "sluicegate_request_seconds",
            "Time from a request's headers to its reply",
            ["route"],
            buckets=_LATENCY_BUCKETS_S,
            registry=None,
        )
        self._healthy = Gauge(
            "sluicegate_cache_healthy",
            "1 if the cache's last refresh got an answer",
            ["cache"],
            multiprocess_mode="livemostrecent",
            registry=None,
        )
        self._health: dict[str, bool] = {}

    def set_health(self, **caches: bool) -> None:
        for name, healthy in caches.items():
            # A worker with no traffic for a cache has no news, and must not mask another's.
            if self._health.get(name) != healthy:
                self._healthy.labels(name).set(healthy)
        self._health = caches

    def count(self, trace: Trace, route: str, status: int) -> None:
        self._requests.labels(route, status).inc()
        self._latency.labels(route).observe(time.monotonic() - trace.started_at)
        submission = trace.submission
        topic = submission.topic if submission else ""
        if route == "validate":
            return
        if trace.refusal:
            for check, times in (trace.stream_refusals or {trace.refusal.check: 1}).items():
                self._refusals.labels(check, topic).inc(times)
        if not submission or status != 200:
            return
        if submission.repeated:
            self._repeats.labels(topic).inc()
            return
        for counter, amount in (
            (self._ignored, submission.notes.ignored),
            (self._defaulted, submission.notes.defaulted),
            (self._general, submission.notes.general),
            (self._quarantined, submission.quarantined),
        ):
            if amount:
                counter.labels(topic).inc(amount)
