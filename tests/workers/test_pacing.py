"""A client gets only what it can deliver in time, and the rest is refused with nothing written."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.workers.support import batch, config_for, failure_of
from workers.messages import Cause
from workers.pool.pacing import Load, Pace, least_busy, not_busy

PARTITIONS = 40
NOW = 100.0


@pytest.fixture
def client(broker, start_pool):
    broker.create_topic("wide", PARTITIONS)
    client = start_pool(config_for(broker.bootstrap)).client()
    client.cluster()
    for records in (1, 1000):
        assert failure_of(client, batch("wide", records, partition=0)) is None
    return client


def set_delays(broker, milliseconds):
    for number in (1, 2):
        broker.set_delay(milliseconds, broker=number)


def post_to_every_partition(client, rounds):
    """Return the outcome of each post of ten records."""
    with ThreadPoolExecutor(rounds * PARTITIONS) as threads:
        posts = []
        for number in range(rounds * PARTITIONS):
            message = batch("wide", 10, partition=number % PARTITIONS)
            posts.append(threads.submit(failure_of, client, message))
            time.sleep(0.02)
    return [post.result() for post in posts]


def test_when_kafka_turns_slow_no_post_is_left_in_doubt(broker, client):
    set_delays(broker, 2500)
    failures = post_to_every_partition(client, rounds=4)
    set_delays(broker, 0)

    assert {failure and failure.cause for failure in failures} == {None, Cause.OVERLOADED}
    assert len(broker.read("wide")) == 1001 + 10 * failures.count(None)


def test_a_distant_broker_gets_every_post(broker, client):
    set_delays(broker, 300)
    assert set(post_to_every_partition(client, rounds=4)) == {None}


def test_more_dead_partitions_than_the_clients_have_room_for_hold_up_no_other(broker, client):
    broker.create_topic("doomed", 100)
    for number in range(100):
        broker.set_leader("doomed", number, 2)
    broker.set_running(False, broker=2)
    with ThreadPoolExecutor(100) as threads:
        doomed = [
            threads.submit(failure_of, client, batch("doomed", partition=n)) for n in range(100)
        ]
        assert set(post_to_every_partition(client, rounds=2)) == {None}
    assert all(post.result() for post in doomed)


def pace(latency_s, *, is_recent=True, waited_s=0.0):
    return Pace(NOW, waited_s, latency_s, is_recent, timeout_s=6.0)


def load(partitions, *, age_s=0.0, is_ready=True):
    loaded = Load(is_ready)
    for number in range(partitions):
        loaded.add(number, {("wide", number)}, NOW - age_s)
    return loaded


@pytest.mark.parametrize(
    ("known", "most"),
    [(pace(0.001, is_recent=False), 5), (pace(2.5), 5), (pace(1.2), 10), (pace(0.3), 50)],
)
def test_a_client_takes_as_many_partitions_as_kafkas_speed_allows(known, most):
    def takes_another(client):
        return client in (not_busy([client], known), least_busy([client], known))

    assert takes_another(load(most - 1)) and not takes_another(load(most))


def test_a_client_that_has_not_connected_is_used_only_if_there_is_time_for_that():
    new = load(0, is_ready=False)
    chosen = [
        not_busy([new], known) for known in (pace(0.3), pace(1.2), pace(0.3, is_recent=False))
    ]
    assert chosen == [new, None, None]


def test_an_old_batch_means_a_dead_partition_unless_kafka_is_that_slow():
    old, other = load(1, age_s=2.0), load(3)
    assert not_busy([old, other], pace(0.01)) is least_busy([old, other], pace(0.01)) is other
    assert not_busy([old, other], pace(2.5)) is old


@pytest.mark.parametrize(
    ("age_s", "known", "joins"),
    [
        pytest.param(0.005, pace(0.002), True, id="a near broker"),
        pytest.param(0.1, pace(0.002), False, id="a near broker that has gone silent"),
        pytest.param(0.005, pace(0.3), False, id="a distant broker"),
        pytest.param(0.0, pace(0.3), True, id="started together"),
        pytest.param(1.1, pace(0.002, waited_s=1.1), True, id="a lost leader"),
        pytest.param(1.1, pace(2.5, waited_s=1.1), False, id="no time to queue behind"),
    ],
)
def test_a_batch_waits_outside_the_client_until_its_partition_is_free(age_s, known, joins):
    assert load(1, age_s=age_s).may_join(("wide", 0), known) is joins
