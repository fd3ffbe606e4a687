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

import requests
import yaml

from benchmarks import bare
from benchmarks.loads import Load
from tests.support.daemon import Daemon, accepts_connections, unused_port
from tests.support.gateway import Gateway, descendants, proportional_mib
from tests.support.site import Site

CONNECTIONS = 4
#: One sender posts far more than the default allows. Unlike `unlimited`, these are still counted.
AMPLE_QUOTAS = {"recordsPerMinute": 10**12, "bytesPerMinute": 10**15}

#: The records that were acknowledged, and the seconds that each request took.
Outcome = tuple[int, list[float]]


@dataclass(frozen=True, slots=True)
class Contender:
    name: str
    pid: int
    drive: Callable[[Load, float], Outcome]
    #: The gateway's producer processes, whose share is also reported by itself.
    producers: Sequence[int] = ()
    #: How long it is driven with each load before it is measured.
    warm_up_s: float = 0.5

    def cpu_s(self) -> tuple[float, float]:
        """User and system time of every thread: in all processes, and in the producers."""
        # Linux's id for a process's CPU clock, which is exact where /proc counts in ticks.
        times = {pid: time.clock_gettime(~pid << 3 | 2) for pid in self._pids()}
        return sum(times.values()), sum(times[pid] for pid in self.producers)

    def memory_mib(self) -> float:
        return proportional_mib(self._pids())

    def _pids(self) -> list[int]:
        return [self.pid, *descendants(self.pid)]


def over_http(url: str) -> Callable[[Load, float], Outcome]:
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
def gateway(site: Site, directory: Path, compression: str = "none") -> Iterator[Contender]:
    kafka = {"producer": {"compression.type": compression}}
    content = site.gateway_file(quotas=AMPLE_QUOTAS, kafka=kafka)
    with Gateway(directory / "gateway", content) as running:
        drive, producers = over_http(running.url), running.processes()["producer"]
        yield Contender("Sluicegate", running.master.pid, drive, producers=producers)


@contextmanager
def released(site: Site, directory: Path, command: Path) -> Iterator[Contender]:
    """An earlier release, with the settings that `gateway` has by default."""
    kafka = {"producer": {"compression.type": "none"}}
    content = site.gateway_file(quotas=AMPLE_QUOTAS, kafka=kafka)
    config = directory / "released.yml"
    url = content["server"]["baseUri"].rstrip("/")
    config.write_text(yaml.safe_dump(content))
    env = {"PATH": os.environ["PATH"], "WEB_CONCURRENCY": "2"}
    arguments = [str(command.absolute()), "serve", str(config)]
    daemon = Daemon(arguments, config.with_suffix(".log"), env=env)
    try:
        daemon.wait_until(lambda: accepts_connections(urlsplit(url).port or 80), timeout_s=60)
        daemon.wait_until(lambda: requests.get(f"{url}/health/ready", timeout=60).ok, timeout_s=60)
        yield Contender("Released Sluicegate", daemon.pid, over_http(url))
    finally:
        daemon.kill()


@contextmanager
def bare_producer(site: Site, compression: str = "none") -> Iterator[Contender]:
    context = multiprocessing.get_context("spawn")
    orders, theirs = context.Pipe()
    arguments = (site.broker.bootstrap, compression, theirs)
    process = context.Process(target=bare.serve, args=arguments, daemon=True)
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
def radar_gateway(
    site: Site, directory: Path, command: Path, warm_up_s: float, compression: str
) -> Iterator[Contender]:
    # JMX costs it time, and the embedded registry takes no registrations.
    kafka = {
        "producer": {"compression.type": compression},
        "serialization": {"auto.register.schemas": False},
    }
    content = site.gateway_file(server={"isJmxEnabled": False}, kafka=kafka)
    config, url = directory / "radar-gateway.yml", content["server"]["baseUri"].rstrip("/")
    config.write_text(yaml.safe_dump(content))
    # The environment could name other servers, for Kafka or for error reports.
    env = {name: os.environ[name] for name in ("PATH", "JAVA_HOME") if name in os.environ}
    daemon = Daemon([str(command.absolute()), str(config)], config.with_suffix(".log"), env=env)
    try:
        daemon.wait_until(lambda: accepts_connections(urlsplit(url).port or 80), timeout_s=120)
        yield Contender("RADAR-Gateway", daemon.pid, over_http(url), warm_up_s=warm_up_s)
    finally:
        daemon.kill()


@contextmanager
def karapace(
    site: Site, directory: Path, command: Path, linger_ms: int, compression: str
) -> Iterator[Contender]:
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
        "PRODUCER_COMPRESSION_TYPE": compression,
    }
    env = {"PATH": os.environ["PATH"]} | {f"KARAPACE_{k}": str(v) for k, v in settings.items()}
    daemon = Daemon([str(command.absolute())], directory / f"karapace-{linger_ms}.log", env=env)
    try:
        daemon.wait_until(lambda: accepts_connections(port), timeout_s=60)
        name = f"Karapace, linger {linger_ms} ms"
        yield Contender(name, daemon.pid, over_http(f"http://127.0.0.1:{port}"))
    finally:
        daemon.kill()
