"""What is measured: each is a process tree that can be driven with a load for some seconds."""

import http.client
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from urllib.parse import urlsplit

import requests
import yaml

from benchmarks import bare
from benchmarks.loads import Load, Post
from tests.support.daemon import Daemon, accepts_connections, unused_port
from tests.support.gateway import Gateway, descendants, proportional_mib, wait_for
from tests.support.shared import ROOT
from tests.support.site import Site

#: One sender posts far more than the default allows. Unlike `unlimited`, these are still counted.
AMPLE_QUOTAS = {"recordsPerMinute": 10**12, "bytesPerMinute": 10**15}

#: The number of posts that were acknowledged, and the seconds that each request took.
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
    #: If so, Kafka must hold all that it has acknowledged.
    stores: bool = True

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

    def post_until(load: Load, post: Post, ends: float) -> list[float]:
        connection = http.client.HTTPConnection(address.netloc, timeout=60)
        latencies = []
        while (began := time.monotonic()) < ends:
            connection.request("POST", address.path + load.path, *post)
            reply = connection.getresponse()
            content = reply.read()
            if reply.status != 200:
                raise RuntimeError(f"{url} answered {reply.status}: {content[:300]!r}")
            latencies.append(time.monotonic() - began)
        connection.close()
        return latencies

    def drive(load: Load, seconds: float) -> Outcome:
        ends = time.monotonic() + seconds
        posts = islice(cycle(load.posts), load.connections)
        with ThreadPoolExecutor(load.connections) as threads:
            each = threads.map(lambda post: post_until(load, post, ends), posts)
            latencies = [latency for one in each for latency in one]
        return len(latencies), latencies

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
    arguments, port = [command.absolute(), "serve", config], urlsplit(url).port or 80
    with _serving(arguments, config.with_suffix(".log"), port, {"WEB_CONCURRENCY": "2"}) as pid:
        wait_for(lambda: requests.get(f"{url}/health/ready", timeout=60).ok, "readiness")
        yield Contender("Released Sluicegate", pid, over_http(url))


@contextmanager
def bare_producer(site: Site, compression: str = "none") -> Iterator[Contender]:
    context = multiprocessing.get_context("spawn")
    orders, theirs = context.Pipe()
    arguments = (site.broker.bootstrap, compression, theirs)
    process = context.Process(target=bare.serve, args=arguments, daemon=True)
    process.start()
    theirs.close()

    def drive(load: Load, seconds: float) -> Outcome:
        orders.send((load.topic.name, load.keys[0], load.values, seconds))
        return orders.recv() // load.records, []

    try:
        assert process.pid
        yield Contender("Bare producer", process.pid, drive)
    finally:
        process.kill()
        process.join()


@contextmanager
def empty_view(directory: Path) -> Iterator[Contender]:
    """Stock gunicorn with as many workers as the gateway has, and a thread for each connection."""
    port = unused_port()
    options = ["--bind", f"127.0.0.1:{port}", "--workers", "2", "--threads", "64"]
    command = [sys.executable, "-m", "gunicorn", *options, "benchmarks.empty:app"]
    with _serving(command, directory / "empty.log", port, {"PYTHONPATH": str(ROOT)}) as pid:
        yield Contender("Empty Flask view", pid, over_http(_url(port)), stores=False)


@contextmanager
def confluent(
    site: Site, directory: Path, command: Path, warm_up_s: float, compression: str
) -> Iterator[Contender]:
    port, config = unused_port(), directory / "kafka-rest.properties"
    settings = {
        "listeners": _url(port),
        "bootstrap.servers": site.broker.bootstrap,
        "schema.registry.url": site.registry.url,
        "producer.acks": "all",
        "producer.compression.type": compression,
    }
    config.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    with _serving([command.absolute(), config], config.with_suffix(".log"), port) as pid:
        yield Contender("Confluent REST Proxy", pid, over_http(_url(port)), warm_up_s=warm_up_s)


@contextmanager
def radar_gateway(
    site: Site, directory: Path, command: Path, warm_up_s: float, compression: str
) -> Iterator[Contender]:
    # JMX costs it time, and the embedded registry takes no registrations. It waits for each
    # record in turn, so with its default linger the machine would be idle most of the time.
    kafka = {
        "producer": {"compression.type": compression, "linger.ms": 0},
        "serialization": {"auto.register.schemas": False},
    }
    content = site.gateway_file(server={"isJmxEnabled": False}, kafka=kafka)
    config, url = directory / "radar-gateway.yml", content["server"]["baseUri"].rstrip("/")
    config.write_text(yaml.safe_dump(content))
    port = urlsplit(url).port or 80
    with _serving([command.absolute(), config], config.with_suffix(".log"), port) as pid:
        yield Contender("RADAR-Gateway", pid, over_http(url), warm_up_s=warm_up_s)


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
    env = {f"KARAPACE_{name}": str(value) for name, value in settings.items()}
    with _serving([command.absolute()], directory / f"karapace-{linger_ms}.log", port, env) as pid:
        yield Contender(f"Karapace, linger {linger_ms} ms", pid, over_http(_url(port)))


def _url(port: int) -> str:
    return f"http://127.0.0.1:{port}"


@contextmanager
def _serving(
    command: Sequence[object], log: Path, port: int, env: dict[str, str] | None = None
) -> Iterator[int]:
    """Start a server in the directory of its log, and give its process id once it listens."""
    # The rest of the environment could name other servers, for Kafka or for error reports.
    kept = {name: os.environ[name] for name in ("PATH", "JAVA_HOME") if name in os.environ}
    daemon = Daemon(list(map(str, command)), log, env=kept | (env or {}), cwd=log.parent)
    try:
        daemon.wait_until(lambda: accepts_connections(port), timeout_s=120)
        yield daemon.pid
    finally:
        daemon.kill()
