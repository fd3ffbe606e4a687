"""A command that reads a topic waits for a partition's leader, as when Kafka is being restarted."""

import threading
from contextlib import closing

import pytest
from confluent_kafka import Producer
from msgspec.structs import replace

from tests.workers.support import config_for
from workers.topics.follower import TopicCursor, read_topic
from workers.topics.reader import ReadError, TopicReader
from workers.topics.shared import SharedTopicError


class Values(list):
    def apply(self, records):
        self.extend(record.value for record in records)

    def caught_up(self, as_of):
        """The tests look at the list once the read has returned."""


def read_as_shared_topic(config):
    read_topic(config, "well", values := Values())
    return values


def read_as_quarantine(config):
    with closing(TopicReader(config, "well")) as reader:
        return [record.value for record in reader.read(2)]


READS = [read_as_shared_topic, read_as_quarantine]


def write(broker, value):
    producer = Producer({"bootstrap.servers": broker.bootstrap, "log_level": 0})
    producer.produce("well", value, partition=2)
    assert producer.flush(30) == 0


@pytest.fixture
def config(broker):
    write(broker, b"first")
    return replace(config_for(broker.bootstrap), metadata_timeout_s=30)


@pytest.mark.parametrize("read", READS)
def test_a_read_waits_for_an_election(broker, config, read):
    broker.set_leader("well", 2, -1)
    election = threading.Timer(1, broker.set_leader, ("well", 2, 2))
    election.start()
    try:
        assert read(config) == [b"first"]
    finally:
        election.join()


@pytest.mark.parametrize("read", READS)
def test_a_partition_that_stays_without_a_leader_is_named(broker, config, read):
    broker.set_leader("well", 2, -1)
    with pytest.raises((ReadError, SharedTopicError), match="partition 2 has no leader"):
        read(replace(config, metadata_timeout_s=3))


def test_a_second_read_finds_a_leader_that_has_moved(broker, config):
    with closing(TopicCursor(config, "well", config.metadata_timeout_s)) as cursor:
        cursor.catch_up(values := Values())
        write(broker, b"second")
        broker.set_leader("well", 2, 2)
        cursor.catch_up(values)
    assert values == [b"first", b"second"]
