"""Servers that run beside a test on loopback, and never outlive it."""

import os
import random
import signal
import socket
import subprocess
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

# Below the range that the kernel gives to outgoing connections, so that none of those takes
# the port of a server while it is down for a restart.
_PORTS = range(12000, 32000)
_ports_given: set[int] = set()
# Only the newest are kept, since each one is an open file.
_reservations: deque[socket.socket] = deque()
_MAX_RESERVATIONS = 100

# The guard leads the server's process group, and kills the group when its standard input
# closes, which happens however we die. PR_SET_PDEATHSIG would fire when the starting *thread*
# ends, and would miss nginx's workers. An orphaned group with a paused member is sent SIGHUP.
_GUARD = "trap '' HUP; read -r _; kill -s KILL 0"


# A shell starts a background job with SIGINT ignored, which the servers must not inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


def unused_port() -> int:
    """Return a loopback port that nothing is bound to, and never the same one twice."""
    # Not the shared generator: a seeded test run would pick the same ports as its twin.
    for port in random.SystemRandom().sample(_PORTS, 200):
        if port in _ports_given:
            continue
        # Holding the UDP port of the same number reserves it against every other test process,
        # also before its server has started, and leaves the TCP port free for that server.
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        with socket.socket() as probe:
            try:
                reservation.bind(("127.0.0.1", port))
                probe.bind(("127.0.0.1", port))
            except OSError:
                reservation.close()
                continue
        _ports_given.add(port)
        _reservations.append(reservation)
        if len(_reservations) > _MAX_RESERVATIONS:
            _reservations.popleft().close()
        return port
    raise RuntimeError("found no free port on loopback")


def accepts_connections(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Daemon:
    """A running server, with its output appended to `log`."""

    def __init__(
        self,
        command: list[str],
        log: Path,
        *,
        cwd: Path | None = None,
        env: dict[str, str] | None = None,
    ) -> None:
        self.log = log
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD], stdin=subprocess.PIPE, process_group=0
        )
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=cwd or log.parent,
                env=env,
                process_group=self._guard.pid,
            )
        self.pid = self._process.pid

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def wait(self, timeout_s: float) -> int:
        """Return the exit status."""
        return self._process.wait(timeout_s)

    def send_signal(self, number: signal.Signals) -> None:
        self._process.send_signal(number)

    def wait_until(self, ready: Callable[[], bool], *, timeout_s: float) -> None:
        """Return once `ready()` holds. Raise, quoting the log, on an exit or a timeout."""
        deadline = time.monotonic() + timeout_s
        while self.running and time.monotonic() < deadline:
            if ready():
                return
            time.sleep(0.05)
        problem = f"was not ready in {timeout_s:.0f} s" if self.running else "exited"
        tail = self.log.read_text(errors="replace")[-4000:]
        raise RuntimeError(f"The server {problem}. {self.log} ends:\n{tail}")

    def kill(self) -> None:
        """SIGKILL the server and its children. Harmless if it is gone already."""
        if self._guard.returncode is None:
            os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()
        self._process.wait()
