"""The process that keeps the producers running: `python -m workers.pool.supervisor FD...`.

It replaces a producer that ends or hangs. If none will start, it ends, and the gateway with it. It
holds the producers' listening sockets, so a request that comes during a restart waits for it.
It also records the gateway's activity, and serves its metrics.

Its parent sends it a PoolConfig, at the start and for each reload, and it passes that on to each
producer. The answer is a text that says what is wrong with the settings, or an empty one. A
producer also sends a number every second, as its heartbeat.
"""

import logging
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from workers.messages import DRAIN_S, RECONFIGURE_S, PoolConfig, PoolStartError
from workers.pool.launcher import module_command
from workers.telemetry import metrics
from workers.telemetry.activity.recorder import Recorder
from workers.telemetry.log import configure_logging
from workers.telemetry.pipe import PipeReader
from workers.tuning import tune_process

logger = logging.getLogger("workers.pool.supervisor")

_START_TIMEOUT_S = 60.0
_CHECK_INTERVAL_S = 0.2
#: This is 12 s. Checks are counted and not timed, so that suspending the machine kills no producer.
_MAX_SILENT_CHECKS = 60
_MAX_FAILED_STARTS = 20


class _Producer:
    def __init__(self, config: PoolConfig, number: int, listener_fd: int) -> None:
        self._number = number
        self._config = config
        self._listener_fd = listener_fd
        self.failed_starts = 0
        self._start()

    def _start(self) -> None:
        self.link, theirs = Pipe()
        command, environ = module_command("workers.pool.producer")
        with theirs:
            descriptors = self._listener_fd, theirs.fileno()
            self.process = subprocess.Popen(
                [*command, *map(str, (self._number, *descriptors))],
                pass_fds=[*descriptors, *(pipe.socket.fileno() for pipe in metrics.inherited())],
                env=environ,
            )
        self._silent_checks = 0
        self.offer(self._config)

    def offer(self, config: PoolConfig) -> None:
        self._offered = config
        with suppress(OSError):
            self.link.send(config)

    def await_answer(self, deadline: float) -> str:
        with suppress(EOFError, OSError):
            while self.link.poll(max(0.0, deadline - time.monotonic())):
                if isinstance(answer := self._receive(), str):
                    return answer
        return "a producer has ended or does not answer"

    def check(self) -> None:
        """Restart the producer if it has ended or hangs. Call this once in each interval."""
        self._silent_checks += 1
        with suppress(EOFError, OSError):
            while self.link.poll():
                if isinstance(answer := self._receive(), str) and answer:
                    logger.error("A producer cannot use its settings: %s", answer)
        if self._silent_checks > _MAX_SILENT_CHECKS:
            logger.error("Producer %d does not respond; killing it", self.process.pid)
            self.process.kill()
            self.process.wait()
        if (status := self.process.poll()) is not None:
            self._restart(status)

    def _receive(self) -> str | int:
        message: str | int = self.link.recv()
        self._silent_checks = 0
        if message == "":
            self._config = self._offered
        elif isinstance(message, int):
            self.failed_starts = 0
        return message

    def _restart(self, status: int) -> None:
        pid = self.process.pid
        logger.error("Producer %d ended with status %d; starting another", pid, status)
        metrics.process_ended(pid, "producer")
        self.link.close()
        self.failed_starts += 1
        self._start()


def _first_complaint(producers: list[_Producer], timeout_s: float) -> str:
    deadline = time.monotonic() + timeout_s
    answers = [producer.await_answer(deadline) for producer in producers]
    return " ".join(next(filter(None, answers), "").split())


def _supervise(parent: Connection, producers: list[_Producer], recorder: Recorder) -> None:
    """Raises EOFError once the parent and its web workers have gone."""
    while all(producer.failed_starts <= _MAX_FAILED_STARTS for producer in producers):
        has_news = parent.poll(_CHECK_INTERVAL_S)
        for producer in producers:
            producer.check()
        if has_news:
            config = parent.recv()
            for producer in producers:
                producer.offer(config)
            complaint = _first_complaint(producers, RECONFIGURE_S)
            if not complaint:
                recorder.config = config
            parent.send(complaint)
    logger.critical("No producer will start; giving up")


def main(parent_fd: int, telemetry_fd: int, *listener_fds: int) -> None:
    # systemd signals every process of a service, and requests in progress still need the pool.
    # The producers inherit these.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    tune_process()
    configure_logging()
    metrics.connect(*metrics.inherited())
    parent = Connection(parent_fd)
    config: PoolConfig = parent.recv()
    producers: list[_Producer] = []
    telemetry = PipeReader(socket.socket(fileno=telemetry_fd))
    recorder = Recorder(config, telemetry)
    try:
        try:
            if config.metrics_address:
                # A gateway without metrics should not pay for prometheus_client.
                from workers.telemetry.metrics_server import serve

                serve(config.metrics_address, telemetry)
            producers.extend(_Producer(config, *numbered) for numbered in enumerate(listener_fds))
            complaint = _first_complaint(producers, _START_TIMEOUT_S)
        except (PoolStartError, OSError) as error:
            complaint = str(error)
        with suppress(EOFError, ConnectionError):
            parent.send(complaint)
            if not complaint:
                _supervise(parent, producers, recorder)
    finally:
        for producer in producers:
            producer.link.close()
        deadline = time.monotonic() + DRAIN_S + 3
        recorder.close()
        for producer in producers:
            with suppress(subprocess.TimeoutExpired):
                producer.process.wait(max(0.0, deadline - time.monotonic()))
            producer.process.kill()
        for descriptor in listener_fds:
            os.close(descriptor)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
