"""Starts and stops the supervisor, from the process that the pool should not outlive."""

import math
import os
import socket
import subprocess
import sys
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path

from msgspec.structs import replace

from workers.messages import DRAIN_S, RECONFIGURE_S, PoolConfig
from workers.messages import PoolStartError as PoolStartError
from workers.pool.client import PoolClient
from workers.properties import with_identity_read
from workers.telemetry import metrics
from workers.telemetry.pipe import PipeWriter, socket_pair


def module_command(module: str) -> tuple[list[str], dict[str, str]]:
    """The command and environment that run a module of ours, whatever the working directory."""
    root = str(Path(__file__).resolve().parents[2])
    search_path = os.pathsep.join(filter(None, [root, os.environ.get("PYTHONPATH")]))
    return [sys.executable, "-P", "-m", module], os.environ | {"PYTHONPATH": search_path}


def usable_cpus(root: Path = Path("/")) -> int:
    """The CPUs of this process, or the quota of its container or systemd unit if that is less."""
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    # A quota on the process's own control group, or on any group above it, applies.
    groups = {Path()}
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                groups |= {Path(path.lstrip("/")), *Path(path.lstrip("/")).parents}
    for group in groups:
        version_2, version_1 = root / "sys/fs/cgroup" / group, root / "sys/fs/cgroup/cpu" / group
        for files in (
            [version_2 / "cpu.max"],
            [version_1 / "cpu.cfs_quota_us", version_1 / "cpu.cfs_period_us"],
        ):
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    cpus = min(cpus, math.ceil(quota / period))
    return cpus


class Pool:
    """The supervisor runs until every copy of our link to it is closed.

    Forked web workers hold copies, so they can finish their requests after their master is killed.
    """

    def __init__(self, config: PoolConfig) -> None:
        """Raises PoolStartError."""
        self.config = config
        writing_end, reading_end = socket_pair()
        #: Carries activity and metrics from this process, and those forked from it.
        self.telemetry = PipeWriter(writing_end)
        self._link, their_link = Pipe()
        pairs = [socket.socketpair(type=socket.SOCK_DGRAM) for _ in range(config.producers)]
        self._listeners = [ours for ours, _ in pairs]
        descriptors = [their_link.fileno(), reading_end.fileno()]
        descriptors += [theirs.fileno() for _, theirs in pairs]
        command, environ = module_command("workers.pool.supervisor")
        environ.pop(metrics.SOCKET_VARIABLE, None)
        if config.metrics_address:
            environ[metrics.SOCKET_VARIABLE] = str(writing_end.fileno())
        self._supervisor = subprocess.Popen(
            [*command, *map(str, descriptors)],
            pass_fds=[*descriptors, writing_end.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            env=environ,
            # Signals for gunicorn's process group must not stop the pool under its requests.
            start_new_session=True,
        )
        their_link.close()
        reading_end.close()
        for ours, theirs in pairs:
            ours.setblocking(False)
            theirs.close()
        if complaint := self._offer(config, timeout_s=None):
            self.close()
            raise PoolStartError(complaint)

    def client(self) -> PoolClient:
        return PoolClient(self._listeners, self._link.fileno(), self.telemetry)

    def is_alive(self) -> bool:
        return self._supervisor.poll() is None

    def reconfigure(self, config: PoolConfig) -> None:
        """Change to new Kafka clients, which read their certificate files anew. No post fails.

        This blocks for up to RECONFIGURE_S. Unless Kafka accepts the new clients, it raises
        PoolStartError and keeps the running ones. The number of producers, the retry window,
        the metrics address and the prefix of the shared topics never change.
        """
        fixed = ("producers", "retry_window_s", "metrics_address", "topic_prefix")
        config = replace(config, **{name: getattr(self.config, name) for name in fixed})
        names = [*config.producer, *config.admin]
        if config == self.config and not any(name.endswith(".location") for name in names):
            return
        if complaint := self._offer(config, RECONFIGURE_S + 2):
            raise PoolStartError(complaint)
        self.config = config

    def close(self) -> None:
        """Wait for the producers to deliver what they hold and end."""
        self.telemetry.close()
        self._link.close()
        try:
            self._supervisor.wait(DRAIN_S + 5)
        except subprocess.TimeoutExpired:
            self._supervisor.kill()
        for listener in self._listeners:
            listener.close()

    def _offer(self, config: PoolConfig, timeout_s: float | None) -> str:
        """Return what the supervisor finds wrong with the settings, if anything."""
        config = with_identity_read(config)
        with suppress(EOFError, OSError):
            while self._link.poll():
                self._link.recv()  # An earlier answer that came too late.
            self._link.send(config)
            if self._link.poll(timeout_s):
                return str(self._link.recv())
        return "the producer pool does not answer"
