"""A channel whose other end is slow to read, or has gone."""

import socket
import struct
import time

import pytest

from workers.messages import Delivered, decode_reply
from workers.pool.channel import ClientChannel, NotSent, ServerChannel, _read_messages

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


def test_a_request_that_the_producer_does_not_read_ends_at_its_deadline_and_is_never_seen():
    ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
    with ours, theirs:
        channel = ClientChannel(ours)
        producer = ServerChannel(socket.socket(fileno=socket.recv_fds(theirs, 1, 1)[1][0]))
        with pytest.raises(NotSent):
            channel.call(bytes(10**7), time.monotonic() + 0.1)
        assert list(producer.requests()) == []
