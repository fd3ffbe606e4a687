"""A producer process: `python -m workers.pool.producer NUMBER LISTENER_FD SUPERVISOR_FD`.

Each web worker's channel has a thread that reads its requests, and nothing that it does blocks.
Questions to Kafka wait in a queue, where all that have gathered share one call.
"""

import logging
import os
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import NoReturn, TypeAlias, TypeVar

from confluent_kafka import KafkaException

from workers.messages import (
    Cause,
    Failed,
    GetBlocks,
    GetLimits,
    GetQuarantine,
    LookUp,
    PoolConfig,
    PoolStartError,
    Produce,
    Reply,
    Request,
    decode_request,
)
from workers.pool.blocks import BlockReplica
from workers.pool.channel import ServerChannel
from workers.pool.replication import Replication
from workers.pool.shards import Shards
from workers.pool.writer import BatchWriter
from workers.telemetry import metrics
from workers.telemetry.log import configure_logging
from workers.topics.admin import Admin
from workers.topics.creation import create_shared_topics
from workers.topics.follower import Follower
from workers.topics.quarantine import examine_quarantine
from workers.topics.shared import BLOCKS, SharedTopicError
from workers.tuning import tune_process

T = TypeVar("T")
Send: TypeAlias = Callable[[Reply], None]

logger = logging.getLogger("workers.pool.producer")

_HEARTBEAT_S = 1.0


class ProducerService:
    def __init__(self, config: PoolConfig, number: int) -> None:
        """Raises PoolStartError."""
        self._writer = BatchWriter(_build("kafka.producer", Shards, config))
        self._admin = _build("kafka.admin", Admin, config)
        self._replication = _build("kafka.producer", Replication, config)
        self._blocks = BlockReplica()
        self._block_follower = (
            Follower(config, BLOCKS.name(config), self._blocks) if number == 0 else None
        )
        if number == 0 and config.is_gateway:
            _start_thread(partial(create_shared_topics, lambda: self._admin))
        self._quarantine_obstacle: str | None = None
        self._listing_requests: SimpleQueue[Send] = SimpleQueue()
        self._limits_requests: SimpleQueue[tuple[str, Send]] = SimpleQueue()

    def run(self, listener: socket.socket, supervisor: Connection) -> None:
        """Answer web workers until the supervisor closes its link or dies."""
        for task in (self._writer.keep_deadlines, self._serve_listings, self._serve_limits):
            _start_thread(task)
        _start_thread(partial(self._accept, listener))
        with suppress(EOFError, OSError):
            supervisor.send("")
            while True:
                if supervisor.poll(_HEARTBEAT_S):
                    supervisor.send(self._reconfigure(supervisor.recv()))
                self._admin.poll()
                self._replication.poll()
                # The count takes the writer's lock, so a deadlock stops the heartbeat.
                supervisor.send(self._writer.queued_records())
        self._writer.drain()
        self._replication.flush()

    def _accept(self, listener: socket.socket) -> None:
        while True:
            for descriptor in socket.recv_fds(listener, 1, 1)[1]:
                channel = ServerChannel(socket.socket(fileno=descriptor))
                _start_thread(partial(self._read_requests, channel))

    def _read_requests(self, channel: ServerChannel) -> None:
        for number, message in channel.requests():
            self._answer(decode_request(message), partial(channel.reply, number))

    def _answer(self, request: Request, send: Send) -> None:
        if isinstance(request, Produce):
            key, cache = request.idempotency_key, self._replication.cache
            if respond := cache.begin(key, request.cached_reply, send) if key else send:
                self._writer.deliver(request, respond)
        elif isinstance(request, LookUp):
            self._replication.look_up(request, send)
        elif isinstance(request, GetBlocks):
            send(self._blocks.since(request.revision))
        elif isinstance(request, GetLimits):
            self._limits_requests.put((request.topic, send))
        elif isinstance(request, GetQuarantine):
            _start_thread(partial(self._serve_quarantine, send))
        else:
            self._listing_requests.put(send)

    def _serve_listings(self) -> None:
        while senders := _take_all(self._listing_requests):
            reply = self._admin.cluster()
            if not isinstance(reply, Failed):
                reply = self._writer.shards.check_login() or reply
            for send in senders:
                send(reply)

    def _serve_limits(self) -> None:
        while requests := _take_all(self._limits_requests):
            found = self._admin.limits({topic for topic, _ in requests})
            for topic, send in requests:
                send(found[topic])

    def _serve_quarantine(self, send: Send) -> None:
        try:
            quarantine = examine_quarantine(self._admin)
        except SharedTopicError as error:
            text = "Kafka did not describe the quarantine topic. Nothing was written."
            send(Failed(Cause.UNAVAILABLE, text, str(error)))
            return
        if quarantine.obstacle not in (None, self._quarantine_obstacle):
            logger.warning("Invalid records are refused, and not held. %s", quarantine.obstacle)
        self._quarantine_obstacle = quarantine.obstacle
        send(quarantine)

    def _reconfigure(self, config: PoolConfig) -> str:
        """Change to new clients once Kafka has answered them. Otherwise return the reason."""
        try:
            admin = _build("kafka.admin", Admin, config)
            shards = _build("kafka.producer", Shards, config)
        except PoolStartError as error:
            return str(error)
        if failure := shards.check_login():
            shards.close()
            return f"kafka.producer: {failure.detail}"
        if isinstance(listing := admin.cluster(), Failed):
            shards.close()
            return f"kafka.admin: {listing.detail}"
        self._admin, old = admin, self._writer.shards
        self._writer.use(shards)
        old.close()
        self._replication.reconnect(config)
        if self._block_follower:
            self._block_follower.reconnect(config)
        return ""


def _build(section: str, factory: Callable[[PoolConfig], T], config: PoolConfig) -> T:
    try:
        return factory(config)
    except (KafkaException, ValueError, TypeError) as error:
        reason = error.args[0].str() if isinstance(error, KafkaException) else error
        raise PoolStartError(f"{section}: {reason}") from None


def _take_all(queue: SimpleQueue[T]) -> list[T]:
    """Wait for the first item."""
    return [queue.get(), *(queue.get() for _ in range(queue.qsize()))]


def _start_thread(task: Callable[[], None]) -> None:
    threading.Thread(target=task, daemon=True).start()


def _exit(status: int) -> NoReturn:
    """End without waiting for librdkafka's threads."""
    logging.shutdown()
    os._exit(status)


def _end_process(failure: threading.ExceptHookArgs) -> None:
    """No thread may fail alone: requests then fail at once, and the process is replaced."""
    logger.critical("A producer has failed", exc_info=failure.exc_value)
    _exit(1)


def main(number: int, listener_fd: int, supervisor_fd: int) -> None:
    tune_process()
    configure_logging()
    metrics.connect(*metrics.inherited())
    threading.excepthook = _end_process
    supervisor = Connection(supervisor_fd)
    try:
        service = ProducerService(supervisor.recv(), number)
    except PoolStartError as error:
        supervisor.send(str(error))
        _exit(1)
    service.run(socket.socket(fileno=listener_fd), supervisor)
    _exit(0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
