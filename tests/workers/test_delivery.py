"""What the pool reports for a batch."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaError

from tests.support.gateway import wait_for
from tests.support.kafka_mock import FaultyBroker
from tests.workers.support import (
    WAIT_S,
    batch,
    config_for,
    count_in_proc,
    failure_of,
    producer_pids,
)
from workers.messages import Cause, IdempotencyKey, PoolError, Produce, Run
from workers.pool.delivery import Delivery


@pytest.fixture
def pool(broker, start_pool):
    return start_pool(config_for(broker.bootstrap))


@pytest.mark.parametrize("code", [KafkaError.REQUEST_TIMED_OUT, KafkaError.UNKNOWN_PRODUCER_ID])
def test_an_acknowledged_batch_succeeds_even_across_a_new_epoch(broker, pool, code):
    client = pool.client()
    assert failure_of(client, batch("well")) is None
    broker.fail_next_produce(code)
    assert failure_of(client, batch("well", 3)) is None
    assert len(broker.read("well")) == 4


@pytest.mark.parametrize("wants_offsets", [True, False])
def test_one_refused_request_fails_a_batch_that_takes_many(broker, start_pool, wants_offsets):
    client = start_pool(config_for(broker.bootstrap, {"batch.num.messages": "10"})).client()
    for code in (0, 0, KafkaError.INVALID_RECORD):
        broker.fail_next_produce(code)
    assert failure_of(client, batch("well", 100, wants_offsets=wants_offsets)).cause is Cause.FAILED


INVALID = KafkaError(KafkaError.INVALID_RECORD)


class HeldProducer:
    """Takes records, and leaves it to the test to report them."""

    def __init__(self):
        self.callbacks = []

    def produce(self, topic, value, key, partition, callback):
        self.callbacks.append(callback)

    def report(self, at, offset, error=None):
        self.callbacks[at](error, SimpleNamespace(partition=lambda: 3, offset=lambda: offset))


@pytest.mark.parametrize(
    ("reports", "spans"),
    [
        ([(0, 10), (1, 11), (2, 12), (3, 13)], [(3, 10, 4)]),
        ([(0, 10), (1, 11), (2, 20), (3, 21)], [(3, 10, 1), (3, -1, 2), (3, 21, 1)]),
        ([(0, None), (1, None), (2, 12), (3, 13)], [(3, -1, 4)]),
        ([(0, 10), (1, None, INVALID), (2, 11), (3, 12)], [(3, -1, 1)]),
        ([(0, None, INVALID), (1, 10), (2, 11), (3, 12)], []),
        ([(0, 10), (1, 11), (3, None, INVALID)], [(3, -1, 2)]),
    ],
    ids=[
        "together",
        "apart",
        "known to Kafka",
        "one refused",
        "the first refused",
        "one unreported",
    ],
)
def test_a_run_without_offsets_is_stored_only_up_to_its_first_failure(reports, spans):
    ended, producer, message = [], HeldProducer(), batch("well", 4, wants_offsets=False)
    Delivery(message.runs, ended.append, wants_offsets=False).start(producer)
    for report in reports:
        producer.report(*report)

    (delivery,) = ended
    assert list(delivery.stored[0]) == spans
    assert (delivery.error is None) == (sum(span[2] for span in spans) == 4)


def test_spans_are_exact_when_two_gateways_take_turns_in_a_partition(broker, start_pool):
    config = config_for(broker.bootstrap, {"batch.num.messages": "7"})
    clients = [start_pool(config).client() for _ in range(2)]
    values = [[b"%d %d" % (sender, n) for n in range(500)] for sender in range(2)]
    batches = [Produce([Run("well", b"k", own)], 500, 5000, 2**20) for own in values]
    broker.set_delay(10)
    with ThreadPoolExecutor() as threads:
        replies = list(threads.map(lambda c, b: c.produce(b, WAIT_S), clients, batches))
    stored = {(m.partition(), m.offset()): m.value() for m in broker.read("well")}
    for reply, own in zip(replies, values, strict=True):
        assert [
            stored[p, first + n] for p, first, count in reply.spans for n in range(count)
        ] == own


def test_tombstones_headers_and_timestamps_arrive(broker, pool):
    runs = [Run("well", b"k", [None], 0, [("h", b"1")], 1234), Run("well", b"k", [b"", None], 0)]
    delivered = pool.client().produce(Produce(runs, 3, 3, 2**20, answers_each_run=True), WAIT_S)
    stored = broker.read("well")
    assert [message.value() for message in stored] == [None, b"", None]
    assert stored[0].headers() == [("h", b"1")]
    assert (delivered.spans, delivered.timestamps_ms[0]) == ([(0, 0, 1), (0, 1, 2)], 1234)


def test_a_lookup_gives_the_first_outcome_and_waits_for_one_in_flight(broker, pool):
    client, key = pool.client(), IdempotencyKey(b"key", b"digest")
    assert client.look_up(b"", key, WAIT_S) is None
    broker.set_delay(300)
    with ThreadPoolExecutor() as threads:
        message = batch("well", 2, idempotency_key=key, cached_reply=b"rest")
        first = threads.submit(client.produce, message, WAIT_S)
        wait_for(lambda: client.look_up(b"", key, WAIT_S), "the first attempt")
    again = client.look_up(b"", key, WAIT_S)
    assert (again.spans, again.cached_reply) == (first.result().spans, b"rest")
    with pytest.raises(PoolError) as raised:
        client.look_up(b"", IdempotencyKey(b"key", b"another"), WAIT_S)
    assert raised.value.failure.cause is Cause.KEY_REUSED


def test_a_thousand_waiting_posts_cost_no_thread_or_descriptor_and_get_their_own_replies(
    broker, pool
):
    client = pool.client()
    client.produce(batch("well"), WAIT_S)
    (pid,) = producer_pids(pool)

    def usage():
        own = count_in_proc(os.getpid(), "fd")
        return count_in_proc(pid, "task") + count_in_proc(pid, "fd") + own

    sizes = [1 + number % 7 for number in range(1000)]
    together = threading.Barrier(len(sizes))

    def post(size):
        together.wait()
        return client.produce(batch("well", size), WAIT_S)

    before = peak = usage()
    broker.set_delay(300)
    with ThreadPoolExecutor(len(sizes)) as threads:
        replies = [threads.submit(post, size) for size in sizes]
        while wait(replies, timeout=0.02).not_done:
            peak = max(peak, usage())
    assert peak - before < len(sizes) / 4
    assert [sum(span[2] for span in reply.result().spans) for reply in replies] == sizes


def test_a_distant_broker_takes_posts_for_many_partitions(start_pool):
    """One librdkafka client would need 12 s for these, at five requests in flight."""
    with FaultyBroker() as broker, ThreadPoolExecutor(200) as threads:
        broker.create_topic("wide", 200)
        broker.set_delay(300)
        client = start_pool(config_for(broker.bootstrap)).client()
        messages = [batch("wide", partition=number) for number in range(200)]
        assert set(threads.map(failure_of, [client] * 200, messages)) == {None}


def test_a_fatal_error_replaces_the_client(broker, start_pool, capfd):
    client = start_pool(config_for(broker.bootstrap, {"enable.gapless.guarantee": "true"})).client()
    broker.fail_next_produce(KafkaError.INVALID_TIMESTAMP)
    assert "clock" in failure_of(client, batch("well")).message
    wait_for(lambda: failure_of(client, batch("well")) is None, "a new client")
    assert "Fatal producer error" in capfd.readouterr().err
