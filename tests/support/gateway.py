"""The production command, run from a test."""

import json
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import requests
import yaml

from tests.support.daemon import Daemon, unused_port

ROOT = Path(__file__).resolve().parents[2]


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    nested = {
        key: merged(base[key], value)
        for key, value in changes.items()
        if isinstance(value, dict) and isinstance(base.get(key), dict)
    }
    return base | changes | nested


def gateway_file(bootstrap: str, registry_url: str, issuer_url: str, **sections: Any) -> dict:
    """The content of a gateway.yml on a free port, with `sections` merged in."""
    smallest = {
        "server": {"baseUri": f"http://127.0.0.1:{unused_port()}/kafka/"},
        "kafka": {
            "producer": {"bootstrap.servers": bootstrap},
            "serialization": {"schema.registry.url": registry_url},
        },
        "auth": {"managementPortalUrl": issuer_url},
    }
    return merged(smallest, sections)


def descendants(pid: int) -> list[int]:
    found = []
    for task in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child in map(int, task.read_text().split()):
                found += [child, *descendants(child)]
    return found


def thread_count(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/task"))


def is_running(pid: int) -> bool:
    """A zombie has ended, even if nobody has reaped it."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def proportional_mib(pids: list[int]) -> float:
    """The proportional set size of the processes together."""
    texts = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(int(text.partition("\nPss:")[2].split()[0]) for text in texts) / 1024


def wait_for(condition: Callable[[], object], what: str, timeout_s: float = 20) -> None:
    deadline, pause_s = time.monotonic() + timeout_s, 0.002
    while not condition():
        assert time.monotonic() < deadline, f"Waited {timeout_s} s for {what}"
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, 0.05)


class Gateway:
    """`gunicorn -c gunicorn.conf.py wsgi:app`. Entering waits until it answers `ready_path`."""

    def __init__(
        self,
        directory: Path,
        content: dict[str, Any],
        *,
        env: dict[str, str] | None = None,
        ready_path: str = "/health/ready",
        app: str = "wsgi:app",
        options: Sequence[str] = (),
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.config = directory / "gateway.yml"
        self.config.write_text(yaml.safe_dump(content))
        self.log = directory / "gateway.log"
        self.url: str = content["server"]["baseUri"].rstrip("/")
        self.port = int(self.url.split(":")[2].partition("/")[0])
        self._env = {"WEB_CONCURRENCY": "2", "GATEWAY_CONFIG": str(self.config), **(env or {})}
        self._ready_path = ready_path
        self._arguments = [*options, app]

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        command = [sys.executable, "-m", "gunicorn", "-c", "gunicorn.conf.py", *self._arguments]
        self.master = Daemon(command, self.log, cwd=ROOT, env=os.environ | self._env)
        try:
            self.master.wait_until(self._answers, timeout_s=60)
        except BaseException:
            self.master.kill()
            raise

    def stop(self) -> None:
        try:
            if self.master.running:
                self.master.send_signal(signal.SIGINT)
                self.master.wait(30)
        finally:
            self.master.kill()

    def wait_for_workers(self) -> None:
        """Entering needs only one web worker. This waits until all have loaded the application."""

        def is_serving(pid: int) -> bool:
            # A worker's first threads are those of the application.
            return thread_count(pid) > 2

        count = int(self._env["WEB_CONCURRENCY"])
        wait_for(lambda: sum(map(is_serving, self.processes()["web"])) == count, "the web workers")

    def reload(self) -> None:
        """Send SIGHUP, and wait until the old web workers have ended."""
        old = self.processes()["web"]
        self.master.send_signal(signal.SIGHUP)
        wait_for(lambda: not any(map(is_running, old)), "the reload", 60)

    def _answers(self) -> bool:
        with suppress(requests.RequestException):
            return requests.get(self.url + self._ready_path, timeout=10).ok
        return False

    def processes(self) -> dict[str, list[int]]:
        """The ids of the master's descendants, by role."""
        marks = {
            "supervisor": "workers.pool.supervisor",
            "producer": "workers.pool.producer",
            "web": "gunicorn",
        }
        roles: dict[str, list[int]] = {role: [] for role in (*marks, "other")}
        for pid in descendants(self.master.pid):
            with suppress(OSError):
                command = Path(f"/proc/{pid}/cmdline").read_text()
                roles[next((r for r, mark in marks.items() if mark in command), "other")] += [pid]
        return roles

    def request_lines(self) -> list[dict[str, Any]]:
        # A line is written by a thread of its own, shortly after its reply.
        time.sleep(0.3)
        return [json.loads(line) for line in self.log.read_text().splitlines() if line[:1] == "{"]
