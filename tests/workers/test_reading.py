"""Reading and following a topic, through elections and with a broker that is far away."""

import queue
import time
from contextlib import closing

import pytest
from confluent_kafka import Producer
from msgspec.structs import replace

from tests.support.gateway import wait_for
from tests.workers.support import config_for
from workers.topics.admin import Admin
from workers.topics.follower import Follower, TopicCursor
from workers.topics.reader import TopicReader


class Copy:
    """A replica that keeps the values, and notes everything else that it is told."""

    def __init__(self):
        self.values, self.errors, self.resets = [], [], 0
        self._rounds = queue.SimpleQueue()

    def apply(self, records):
        self.values += [record.value for record in records]

    def reset(self):
        self.values, self.resets = [], self.resets + 1

    def caught_up(self, as_of):
        self._rounds.put(as_of)

    def fell_behind(self, error):
        self.errors.append(str(error))

    def after_next_round(self):
        now = time.monotonic()
        while self._rounds.get(timeout=90) < now:
            pass
        return self.values


def read_as_shared_topic(config):
    with closing(TopicCursor(config, "well")) as cursor:
        return [record.value for record in cursor.new_records()]


def read_as_quarantine(config):
    with closing(TopicReader(config, "well")) as reader:
        reader.refresh()
        return [record.value for record in reader.read(2)]


READS = [read_as_shared_topic, read_as_quarantine]


def write(broker, *values, topic="well", partition=2):
    producer = Producer({"bootstrap.servers": broker.bootstrap, "log_level": 0})
    for value in values:
        producer.produce(topic, value, partition=partition)
    assert producer.flush(60) == 0


@pytest.fixture
def config(broker):
    write(broker, b"first")
    return config_for(broker.bootstrap)


@pytest.fixture
def follow(config):
    def follow(topic="well", **options):
        Follower(config, topic, copy := Copy(), **options)
        return copy

    return follow


def test_a_follower_finds_a_leader_that_has_moved(broker, follow):
    copy = follow()
    assert copy.after_next_round() == [b"first"]
    write(broker, b"second")
    broker.set_leader("well", 2, 2)
    assert copy.after_next_round() == [b"first", b"second"]
    assert (copy.errors, copy.resets) == ([], 0)


def test_a_follower_can_start_near_the_end(broker, follow):
    write(broker, b"second", b"third")
    assert follow(last_records=2).after_next_round() == [b"second", b"third"]


def test_a_missing_topic_is_empty_and_is_not_created(broker, config, follow):
    copy = follow("later")
    assert copy.after_next_round() == []
    assert "later" not in Admin(config).cluster().topics
    broker.create_topic("later")
    write(broker, b"new", topic="later")
    assert copy.after_next_round() == [b"new"]
    assert copy.errors == []


def test_a_follower_reports_an_outage_and_keeps_its_copy(broker, config):
    copy = Copy()
    Follower(replace(config, metadata_timeout_s=1), "well", copy)
    copy.after_next_round()
    for number in (1, 2):
        broker.set_running(False, number)
    wait_for(lambda: copy.errors, "the failure")
    for number in (1, 2):
        broker.set_running(True, number)
    write(broker, b"second")
    assert (copy.after_next_round(), copy.resets) == ([b"first", b"second"], 0)


def test_a_follower_gets_and_keeps_its_copy_from_a_distant_broker(broker, follow):
    for number in (1, 2):
        broker.set_delay(2500, number)
    copy = follow()
    write(broker, b"second")
    assert copy.after_next_round() == [b"first", b"second"]
    assert (copy.errors, copy.resets) == ([], 0)
