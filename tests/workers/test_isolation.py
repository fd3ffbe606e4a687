"""One topic's trouble stays its own."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import KafkaError, murmur2

from tests.support.gateway import wait_for
from tests.workers.support import batch, config_for, failure_of
from workers.messages import Cause

DEAD = murmur2(b"key", 4)
ALIVE = (DEAD + 1) % 4


@pytest.fixture
def threads():
    with ThreadPoolExecutor(50) as threads:
        yield threads


@pytest.mark.parametrize("leader", [-1, 2], ids=["no leader", "a stalled leader"])
def test_once_a_delivery_has_outlived_its_post_its_partition_refuses_others_unsent(
    broker, start_pool, threads, leader
):
    broker.set_leader("sick", DEAD, leader)
    client = start_pool(config_for(broker.bootstrap)).client()
    assert failure_of(client, batch("sick", partition=ALIVE)) is None
    broker.set_delay(3000, broker=2)

    assert failure_of(client, batch("sick", origin=b"ana"), 0.5).cause is Cause.TIMEOUT
    refusal = failure_of(client, batch("sick", origin=b"ben"))
    assert refusal.cause is Cause.UNAVAILABLE and f"partition {DEAD} of sick" in refusal.message
    assert failure_of(client, batch("sick", partition=ALIVE)) is None

    resend = threads.submit(failure_of, client, batch("sick", origin=b"ana"), 30)
    broker.set_delay(0, broker=2)
    broker.set_leader("sick", DEAD, 2)
    assert resend.result() is None
    assert failure_of(client, batch("sick", origin=b"ben")) is None
    assert len(broker.read("sick")) == 4


def test_a_batch_that_is_still_waiting_at_its_deadline_is_never_written(
    broker, start_pool, threads
):
    broker.set_leader("sick", DEAD, -1)
    client = start_pool(config_for(broker.bootstrap)).client()
    assert failure_of(client, batch("sick"), 0.2).cause is Cause.TIMEOUT
    for failure in threads.map(failure_of, [client] * 10, [batch("sick")] * 10, [0.5] * 10):
        assert failure.cause is Cause.OVERLOADED and "Nothing was written" in failure.message

    broker.set_leader("sick", DEAD, 1)
    assert failure_of(client, batch("sick"), 30) is None
    assert len(broker.read("sick")) == 2


def test_a_hundred_dead_partitions_hold_up_no_other(broker, start_pool, threads):
    broker.create_topic("doomed", 100)
    for number in range(100):
        broker.set_leader("doomed", number, 2)
    broker.set_running(False, broker=2)
    client = start_pool(config_for(broker.bootstrap)).client()
    doomed = [batch("doomed", partition=number) for number in range(100)]
    assert all(threads.map(failure_of, [client] * 100, doomed, [0.3] * 100))
    assert [failure_of(client, batch("well", partition=n)) for n in range(4)] == [None] * 4
    broker.set_running(True, broker=2)


@pytest.mark.parametrize("records", [10, 1000])
def test_a_stuck_topic_leaves_room_in_the_queue(broker, start_pool, threads, records):
    small = {"queue.buffering.max.messages": "100"}
    client = start_pool(config_for(broker.bootstrap, small)).client()
    broker.create_topic("doomed", 20)
    for number in range(20):
        broker.set_leader("doomed", number, -1)
    doomed = [batch("doomed", records, partition=number) for number in range(20)]
    failures = [failure_of(client, each, 0.1) for each in doomed]
    assert any("cap: queue" in failure.message for failure in failures)
    assert set(threads.map(failure_of, [client] * 20, [batch("well", 5)] * 20)) == {None}
    for number in range(20):
        broker.set_leader("doomed", number, 1)


def test_batches_that_wait_for_a_dead_partition_take_no_room_from_others(
    broker, start_pool, threads
):
    small = {"queue.buffering.max.messages": "100"}
    client = start_pool(config_for(broker.bootstrap, small)).client()
    broker.set_leader("sick", DEAD, -1)
    assert failure_of(client, batch("sick", 10), 0.1).cause is Cause.TIMEOUT
    waiting = [threads.submit(failure_of, client, batch("sick", 10), 30) for _ in range(20)]
    assert failure_of(client, batch("sick", partition=ALIVE)) is None
    assert not any(post.done() for post in waiting)
    broker.set_leader("sick", DEAD, 1)
    assert [post.result() for post in waiting] == [None] * 20


def test_batches_that_wait_for_room_all_arrive(broker, start_pool, threads):
    small = {"queue.buffering.max.messages": "100"}
    client = start_pool(config_for(broker.bootstrap, small)).client()
    assert failure_of(client, batch("well")) is None
    assert set(threads.map(failure_of, [client] * 50, [batch("well", 60)] * 50)) == {None}
    assert len(broker.read("well")) == 3001


def test_a_small_size_limit_does_not_slow_other_topics(broker, start_pool):
    """In requests of 16 kB, the second batch would take 15 s."""
    client = start_pool(config_for(broker.bootstrap)).client()
    assert failure_of(client, batch("sick", limit=16384)) is None
    broker.set_delay(300)
    assert failure_of(client, batch("well", 10_000, size=400)) is None


def test_a_missing_right_fails_only_its_own_topic_and_is_noticed_when_granted(broker, start_pool):
    client = start_pool(config_for(broker.bootstrap)).client()
    assert failure_of(client, batch("well")) is None
    broker.fail_next_produce(KafkaError.TOPIC_AUTHORIZATION_FAILED)
    assert failure_of(client, batch("sick")).cause is Cause.REFUSED
    assert failure_of(client, batch("well")) is None
    wait_for(lambda: failure_of(client, batch("sick")) is None, "the topic to be taken again", 5)
