"""Starts and stops the supervisor, from the process that the pool should not outlive."""

import math
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import msgspec

from workers.client import PoolClient
from workers.messages import PoolConfig

READY = b"ready\n"
METRICS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"


class PoolStartError(Exception):
    """One line that says which setting the pool could not honour."""


def addresses(directory: str, config: PoolConfig) -> list[str]:
    return [os.path.join(directory, f"{lane}.sock") for lane in range(config.producers)]


def module_command(module: str) -> tuple[list[str], dict[str, str]]:
    """The command and environment that run a module of ours, whatever the working directory."""
    root = str(Path(__file__).resolve().parents[1])
    search_path = os.pathsep.join(filter(None, [root, os.environ.get("PYTHONPATH")]))
    return [sys.executable, "-P", "-m", module], os.environ | {"PYTHONPATH": search_path}


def usable_cpus() -> int:
    """The CPUs of this process, or its container's quota if that is less."""
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            words = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files)
            quota, period = map(int, words.split())
            if quota > 0:
                return min(cpus, math.ceil(quota / period))
    return cpus


class Pool:
    """The supervisor runs until every copy of its standard input is closed.

    Forked web workers hold copies, so they can finish their requests after their master is killed.
    """

    def __init__(self, config: PoolConfig) -> None:
        self.config = config
        #: Mode 0700. It holds the producers' sockets and the files of the metrics.
        self.directory = tempfile.mkdtemp(prefix="sluicegate-")
        command, environ = module_command("workers.supervisor")
        self._supervisor = subprocess.Popen(
            [*command, self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environ | {METRICS_VARIABLE: self.directory},
            # Signals for gunicorn's process group must not stop the pool under its requests.
            start_new_session=True,
        )
        assert self._supervisor.stdin and self._supervisor.stdout
        self._lifeline = self._supervisor.stdin
        self._lifeline.write(msgspec.json.encode(config) + b"\n")
        self._lifeline.flush()
        with self._supervisor.stdout as report:
            answer = report.readline()
        if answer != READY:
            self.close()
            raise PoolStartError(answer.decode().strip() or "the producer pool did not start")

    def client(self) -> PoolClient:
        return PoolClient(addresses(self.directory, self.config), self.config)

    def is_alive(self) -> bool:
        return self._supervisor.poll() is None

    def close(self) -> None:
        """Wait for the producers to deliver what they hold and end."""
        self._lifeline.close()
        try:
            self._supervisor.wait(self.config.delivery_timeout_s + 5)
        except subprocess.TimeoutExpired:
            self._supervisor.kill()
        shutil.rmtree(self.directory, ignore_errors=True)
