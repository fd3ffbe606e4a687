"""A producer process: one thread for each channel, and one that takes Kafka's reports."""

import os
import socket
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from confluent_kafka import KafkaException

from workers.ledger import Ledger
from workers.messages import (
    GetRules,
    ListTopics,
    PoolConfig,
    Reply,
    Request,
    decode_request,
    encode,
)
from workers.metadata import Metadata
from workers.sender import Sender
from workers.tuning import tune_process

#: A channel carries one reply at a time, so one of this size never waits for its reader.
_SOCKET_BUFFER_BYTES = 4096


class _Channel:
    """Closes with its last reference, so a late reply cannot reach a reused descriptor."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def reply(self, reply: Reply) -> None:
        """Never blocks: the thread that calls this takes every batch's reports."""
        message = encode(reply)
        if len(message) <= _SOCKET_BUFFER_BYTES:
            self._send(message)
        else:
            threading.Thread(target=self._send, args=(message,), daemon=True).start()

    def _send(self, message: bytes) -> None:
        with suppress(OSError):
            self.connection.send_bytes(message)


def serve(config: PoolConfig, listener: socket.socket, supervisor: Connection) -> None:
    """Answer web workers until the supervisor closes its link or dies."""
    tune_process()
    section = "kafka.producer"
    try:
        sender = Sender(config)
        section = "kafka.admin"
        metadata = Metadata(config)
    except (KafkaException, ValueError, TypeError) as error:
        reason = error.args[0].str() if isinstance(error, KafkaException) else error
        supervisor.send(f"{section}: {reason}")
        return
    ledger = Ledger(config.retry_window_s)

    def answer(request: Request, channel: _Channel) -> None:
        if isinstance(request, ListTopics):
            channel.reply(metadata.cluster())
        elif isinstance(request, GetRules):
            channel.reply(metadata.rules(request.topic))
        elif request.retry is None:
            sender.deliver(request, channel.reply)
        elif respond := ledger.begin(request.retry, channel.reply):
            sender.deliver(request, respond)

    def converse(channel: _Channel) -> None:
        with suppress(EOFError, OSError):
            while True:
                answer(decode_request(channel.connection.recv_bytes()), channel)

    def accept() -> None:
        while True:
            channel = _Channel(Connection(listener.accept()[0].detach()))
            threading.Thread(target=converse, args=(channel,), daemon=True).start()

    threading.excepthook = _end_process
    for task in (accept, sender.take_reports):
        threading.Thread(target=task, daemon=True).start()
    with suppress(EOFError, OSError):
        supervisor.send(None)
        supervisor.recv()
    sender.drain()
    time.sleep(0.1)  # The last replies are on their way out.
    os._exit(0)


def _end_process(failure: threading.ExceptHookArgs) -> None:
    """No thread may fail alone: requests then fail at once, and the process is replaced."""
    traceback.print_exception(failure.exc_value)
    os._exit(1)
