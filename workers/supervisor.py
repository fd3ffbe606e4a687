"""The process that starts the producers and replaces any that end.

It holds their listening sockets, so a request that comes during a restart waits for it.
"""

import multiprocessing
import os
import shutil
import signal
import socket
import sys
import time
from multiprocessing.connection import Connection, wait

import msgspec

from workers import metrics
from workers.messages import PoolConfig
from workers.pool import READY, PoolStartError, addresses

_SHORTEST_LIFE_S = 1.0


def _run_producer(config: PoolConfig, listener: socket.socket, supervisor: Connection) -> None:
    # Imported here, so that only producers load librdkafka.
    from workers.producer import serve

    serve(config, listener, supervisor)


class _Lane:
    def __init__(self, config: PoolConfig, address: str) -> None:
        self._config = config
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(address)
        self._listener.listen(1024)
        self._start()

    def _start(self) -> None:
        # A librdkafka client does not survive a fork.
        context = multiprocessing.get_context("spawn")
        self.link, theirs = context.Pipe()
        self.process = context.Process(
            target=_run_producer, args=(self._config, self._listener, theirs), name="producer"
        )
        self.process.start()
        self._started_at = time.monotonic()
        theirs.close()

    def await_ready(self) -> None:
        try:
            complaint = self.link.recv()
        except EOFError:
            complaint = "a producer ended while starting"
        if complaint:
            raise PoolStartError(complaint)

    def restart(self) -> None:
        self.process.join()
        pid, status = self.process.pid, self.process.exitcode
        print(f"Producer {pid} ended with status {status}; starting another", file=sys.stderr)
        if self._config.metrics_address and pid:
            metrics.count_restart("producer")
            metrics.forget_process(pid)
        self.process.close()
        self.link.close()
        time.sleep(max(0.0, self._started_at + _SHORTEST_LIFE_S - time.monotonic()))
        self._start()


def _supervise(directory: str, config: PoolConfig, lanes: list[_Lane]) -> None:
    # Producers must not inherit standard output, whose end tells the parent that we are done.
    with open(os.dup(1), "wb") as report:
        os.dup2(2, 1)
        try:
            if config.metrics_address:
                metrics.serve(config.metrics_address)
            lanes.extend(_Lane(config, address) for address in addresses(directory, config))
            for lane in lanes:
                lane.await_ready()
        except (PoolStartError, OSError) as error:
            report.write(" ".join(str(error).split()).encode() + b"\n")
            return
        report.write(READY)
    lifeline = sys.stdin.fileno()
    while lifeline not in (ended := wait([lifeline, *(lane.process.sentinel for lane in lanes)])):
        for lane in lanes:
            if lane.process.sentinel in ended:
                lane.restart()


def main(directory: str) -> None:
    # systemd signals every process of a service, and requests in progress still need the pool.
    # The producers inherit these.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    config = msgspec.json.decode(sys.stdin.buffer.readline(), type=PoolConfig)
    lanes: list[_Lane] = []
    try:
        _supervise(directory, config, lanes)
    finally:
        for lane in lanes:
            lane.link.close()
        for lane in lanes:
            lane.process.join(config.delivery_timeout_s + 3)
            lane.process.kill()
        shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
