"""A post that got no 200 is sent again, with no header, while Kafka is slow or lacks a leader."""

import json
from contextlib import ExitStack, closing

import pytest

from app import create_app
from app.pool import pool_config
from tests.proxy.caller import CLIENT, Caller, entries, entry_codes, v3_record
from tests.support.gateway import wait_for
from tests.support.kafka_mock import FaultyBroker
from tests.support.site import Site, key, pulse
from workers.pool.launcher import Pool

PARTITIONS = range(4)


@pytest.fixture
def own(site):
    with FaultyBroker() as broker:
        yield Site(broker, site.registry, site.issuer)


@pytest.fixture
def connect(own, tmp_path):
    """Returns a caller whose posts wait for a second, and whose caches know the topic."""
    with ExitStack() as stack:

        def connect(topic, **sections):
            sections = {"server": {"requestTimeout": 1}, "kafka": {"producers": 2}} | sections
            settings = own.settings(tmp_path, **sections)
            pool = stack.enter_context(closing(Pool(pool_config(settings))))
            client = stack.enter_context(closing(pool.client()))
            caller = Caller(own, create_app(settings, client).test_client())
            probe = topic.batch(pulse())
            wait_for(
                lambda: caller.post(topic, probe, path="/validate").status_code == 200, "caches"
            )
            return caller

        yield connect


def set_leaders(topic, leader, partitions=PARTITIONS):
    for number in partitions:
        topic.broker.set_leader(topic.name, number, leader)


def resend_until_stored(send):
    replies = []
    wait_for(lambda: replies.append(send()) or replies[-1].status_code == 200, "a 200", 40)
    return replies[-1]


@pytest.mark.parametrize("headers", [{}, {"Idempotency-Key": "k"}], ids=["no key", "a key"])
def test_a_batch_that_timed_out_is_stored_once_when_it_comes_again(own, connect, headers):
    topic = own.topic()
    caller, values = connect(topic), [pulse(time) for time in range(60)]

    def send(count):
        url, all_headers = f"/kafka/topics/{topic.name}", own.headers() | headers
        return caller.client.post(
            url, data=json.dumps(topic.batch(*values[:count])), headers=all_headers
        )

    set_leaders(topic, -1)
    first = send(50)
    assert (first.status_code, first.headers["Retry-After"]) == (504, "1")
    assert send(50 if headers else 55).status_code == 503
    set_leaders(topic, 1)
    count = 50 if headers else 60
    reply = resend_until_stored(lambda: send(count))

    assert [value["time"] for value in topic.values()] == list(range(count))
    assert [each["offset"] for each in reply.json["offsets"]] == list(range(count))


def test_a_connectors_3000_keys_sent_six_times_past_a_dead_partition_are_stored_once(own, connect):
    topic = own.topic()
    caller = connect(topic)
    records = [{"key": key(f"u-{n}"), "value": pulse(n)} for n in range(3000)]

    def send():
        return caller.post(topic, topic.batch(records=records), **CLIENT)

    set_leaders(topic, -1, [2])
    assert {send().status_code for _ in range(5)} == {504}
    set_leaders(topic, 1)
    resend_until_stored(send)
    assert sorted(value["time"] for value in topic.values()) == list(range(3000))


def test_a_resend_quarantines_its_invalid_record_once(own, connect):
    topic = own.topic()
    caller = connect(topic)

    def send():
        return caller.post(topic, topic.batch(pulse(1), pulse("noon"), pulse(3)))

    set_leaders(topic, -1)
    assert send().status_code == 504
    set_leaders(topic, 1)
    assert len(resend_until_stored(send).json["quarantined"]) == 1
    assert (len(topic.messages()), len(own.broker.read("_sluicegate_quarantine"))) == (2, 1)


def test_a_streamed_record_that_timed_out_is_stored_once_and_keeps_its_time(own, connect):
    topic = own.topic()
    caller = connect(topic)
    set_leaders(topic, -1)
    assert entry_codes(caller.stream(topic, v3_record())) == [50003]
    set_leaders(topic, 1)
    replies = []
    wait_for(
        lambda: (
            replies.append(caller.stream(topic, v3_record())) or entry_codes(replies[-1]) == [200]
        ),
        "a 200",
    )

    assert len(topic.messages()) == 1
    (taken_over,), (later,) = entries(replies[-1]), entries(caller.stream(topic, v3_record(2)))
    assert "1970-01-01T00:00:01" < taken_over["timestamp"] <= later["timestamp"]
