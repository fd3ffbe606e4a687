"""What is measured: each is a process tree that can be driven with a load for some seconds."""

import http.client
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks import bare
from benchmarks.loads import Load
from tests.support.daemon import Daemon, accepts_connections, unused_port
from tests.support.gateway import Gateway, descendants, proportional_mib
from tests.support.site import Site

CONNECTIONS = 4

#: The records that were acknowledged, and the seconds that each request took.
Outcome = tuple[int, list[float]]


@dataclass(frozen=True, slots=True)
class Contender:
    name: str
    pid: int
    drive: Callable[[Load, float], Outcome]
    stores: bool = True
    #: The gateway's producer processes, whose share is also reported by itself.
    producers: Sequence[int] = ()

    def cpu_s(self) -> tuple[float, float]:
        """User and system time of every thread: in all processes, and in the producers."""
        # Linux's id for a process's CPU clock, which is exact where /proc counts in ticks.
        times = {pid: time.clock_gettime(~pid << 3 | 2) for pid in self._pids()}
        return sum(times.values()), sum(times[pid] for pid in self.producers)

    def memory_mib(self) -> float:
        return proportional_mib(self._pids())

    def _pids(self) -> list[int]:
        return [self.pid, *descendants(self.pid)]


def _over_http(url: str) -> Callable[[Load, float], Outcome]:
    address = urlsplit(url)

    def post_until(load: Load, ends: float) -> list[float]:
        connection = http.client.HTTPConnection(address.netloc, timeout=60)
        latencies = []
        while (began := time.monotonic()) < ends:
            path = f"{address.path}/topics/{load.topic.name}"
            connection.request("POST", path, load.body, load.headers)
            reply = connection.getresponse()
            content = reply.read()
            if reply.status != 200:
                raise RuntimeError(f"{url} answered {reply.status}: {content[:300]!r}")
            latencies.append(time.monotonic() - began)
        connection.close()
        return latencies

    def drive(load: Load, seconds: float) -> Outcome:
        ends = time.monotonic() + seconds
        with ThreadPoolExecutor(CONNECTIONS) as threads:
            each = threads.map(post_until, [load] * CONNECTIONS, [ends] * CONNECTIONS)
            latencies = [latency for one in each for latency in one]
        return len(latencies) * len(load.values), latencies

    return drive


@contextmanager
def gateway(site: Site, directory: Path) -> Iterator[Contender]:
    with Gateway(directory / "gateway", site.gateway_file()) as running:
        drive, producers = _over_http(running.url), running.processes()["producer"]
        yield Contender("Sluicegate", running.master.pid, drive, producers=producers)


@contextmanager
def empty_view(site: Site, directory: Path) -> Iterator[Contender]:
    with Gateway(directory / "empty", site.gateway_file(), app="benchmarks.empty:app") as running:
        yield Contender("Empty Flask view", running.master.pid, _over_http(running.url), False)


@contextmanager
def bare_producer(site: Site) -> Iterator[Contender]:
    context = multiprocessing.get_context("spawn")
    orders, theirs = context.Pipe()
    process = context.Process(target=bare.serve, args=(site.broker.bootstrap, theirs), daemon=True)
    process.start()
    theirs.close()

    def drive(load: Load, seconds: float) -> Outcome:
        orders.send((load.topic.name, load.key, load.values, seconds))
        return orders.recv(), []

    try:
        assert process.pid
        yield Contender("Bare producer", process.pid, drive)
    finally:
        process.kill()
        process.join()


@contextmanager
def karapace(site: Site, directory: Path, command: Path, linger_ms: int) -> Iterator[Contender]:
    port, registry = unused_port(), urlsplit(site.registry.url)
    settings = {
        "KARAPACE_REST": "true",
        "HOST": "127.0.0.1",
        "PORT": port,
        "BOOTSTRAP_URI": site.broker.bootstrap,
        "REGISTRY_HOST": registry.hostname,
        "REGISTRY_PORT": registry.port,
        "LOG_LEVEL": "WARNING",
        "TELEMETRY__OTEL_TRACES_EXPORTER": "NOOP",
        "TELEMETRY__OTEL_METRICS_EXPORTER": "NOOP",
        "PRODUCER_LINGER_MS": linger_ms,
    }
    env = {"PATH": os.environ["PATH"]} | {f"KARAPACE_{k}": str(v) for k, v in settings.items()}
    daemon = Daemon([str(command.absolute())], directory / f"karapace-{linger_ms}.log", env=env)
    try:
        daemon.wait_until(lambda: accepts_connections(port), timeout_s=60)
        name = f"Karapace, linger {linger_ms} ms"
        yield Contender(name, daemon.pid, _over_http(f"http://127.0.0.1:{port}"))
    finally:
        daemon.kill()
