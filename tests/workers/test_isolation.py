"""One topic's trouble stays its own."""

import time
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


def test_posts_to_a_partition_without_a_leader_are_refused_unsent_until_it_has_one(
    broker, start_pool, threads
):
    broker.set_leader("sick", DEAD, -1)
    client = start_pool(config_for(broker.bootstrap)).client()
    client.cluster()
    posts = [threads.submit(failure_of, client, batch("sick")) for _ in range(10)]
    wait_for(lambda: sum(post.done() for post in posts) == 9, "all but the probe", 3)
    (refusal,) = {post.result().message for post in posts if post.done()}
    assert f"partition {DEAD} of sick" in refusal
    assert failure_of(client, batch("sick", partition=ALIVE)) is None

    broker.set_leader("sick", DEAD, 1)
    assert [post.result() for post in posts].count(None) == 1
    assert set(threads.map(failure_of, [client] * 10, [batch("sick")] * 10)) == {None}
    assert len(broker.read("sick")) == 12


def test_a_partition_whose_broker_is_gone_is_known_dead_after_its_first_timeout(
    broker, start_pool, threads
):
    broker.set_leader("sick", DEAD, 2)
    client = start_pool(config_for(broker.bootstrap, timeout_s=2)).client()
    client.cluster()
    broker.set_delay(60_000, broker=2)
    assert failure_of(client, batch("sick")).cause is Cause.TIMEOUT
    causes = [f.cause for f in threads.map(failure_of, [client] * 10, [batch("sick")] * 10)]
    assert sorted(causes) == [Cause.TIMEOUT] + [Cause.UNAVAILABLE] * 9
    broker.set_running(False, broker=2)
    assert failure_of(client, batch("well")) is None


@pytest.mark.parametrize("records", [10, 1000])
def test_a_stuck_topic_leaves_room_in_the_queue(broker, start_pool, threads, records):
    small = {"queue.buffering.max.messages": "100"}
    client = start_pool(config_for(broker.bootstrap, small, timeout_s=3, max_block_s=0.5)).client()
    assert failure_of(client, batch("sick")) is None
    broker.set_leader("sick", DEAD, 2)
    broker.set_running(False, broker=2)
    stuck = [threads.submit(failure_of, client, batch("sick", records)) for _ in range(20)]
    wait_for(lambda: any(post.done() for post in stuck), "the queue to fill")
    assert set(threads.map(failure_of, [client] * 20, [batch("well", 5)] * 20)) == {None}
    assert Cause.OVERLOADED in {post.result().cause for post in stuck}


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
    time.sleep(2.1)
    wait_for(lambda: failure_of(client, batch("sick")) is None, "the topic to be taken again", 5)
