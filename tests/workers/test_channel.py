"""A channel whose other end is slow to read, or has gone."""

import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from tests.support.gateway import wait_for
from workers.messages import Delivered, decode_reply
from workers.pool.channel import ClientChannel, ServerChannel, _read_messages
from workers.pool.client import PoolClient

REPLIES = [Delivered([], bytes([number]) * 100_000) for number in range(50)]


@pytest.fixture
def ends():
    """Every request has come, and none has been answered."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.settimeout(30)
        channel = ServerChannel(ours)
        theirs.sendall(b"".join(struct.pack("=QQ", 0, number) for number in range(len(REPLIES))))
        theirs.shutdown(socket.SHUT_WR)
        assert len(list(channel.requests())) == len(REPLIES)
        yield channel, ours, theirs


def test_replies_that_are_not_read_yet_block_nothing_and_arrive_whole(ends):
    channel, _, theirs = ends
    for number, reply in enumerate(REPLIES):
        channel.reply(number, reply)

    received = [(number, decode_reply(message)) for number, message in _read_messages(theirs)]
    assert received == list(enumerate(REPLIES))
    assert theirs.recv(1) == b""


def test_the_channel_closes_after_its_last_reply_to_a_worker_that_has_gone(ends):
    channel, ours, theirs = ends
    theirs.close()
    for number, reply in enumerate(REPLIES):
        assert ours.fileno() >= 0
        channel.reply(number, reply)
    assert ours.fileno() == -1


def test_a_channel_is_behind_while_several_requests_wait_for_the_producer_to_read():
    ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
    with ours, theirs, ThreadPoolExecutor(3) as threads:
        channel, deadline = ClientChannel(ours), time.monotonic() + 30
        producer = ServerChannel(socket.socket(fileno=socket.recv_fds(theirs, 1, 1)[1][0]))
        assert not channel.is_behind

        calls = [threads.submit(channel.call, bytes(10**6), deadline, deadline) for _ in range(3)]
        wait_for(lambda: channel.is_behind, "the requests to queue")
        requests = producer.requests()
        numbers = [next(requests)[0] for _ in calls]
        # Waiting for Kafka's answer does not count.
        wait_for(lambda: not channel.is_behind, "the requests to be sent")

        for number in numbers:
            producer.reply(number, REPLIES[0])
        assert [decode_reply(call.result()) for call in calls] == REPLIES[:1] * 3
        channel.close()
        assert list(requests) == []


@pytest.mark.parametrize(
    ("behind", "waits"), [([], 0), ([False], 0), ([True], 1), ([True, False], 0), ([True, True], 1)]
)
def test_one_hung_producer_among_several_holds_up_no_turn(behind, waits):
    client, channels = PoolClient([], -1, None, None), [Mock(is_behind=each) for each in behind]
    client._channels.update(enumerate(channels))
    client.wait_until_free()
    assert sum(channel.wait_until_sent.call_count for channel in channels) == waits
