"""Kafka's size limit is the topic's own, which only a real broker has."""

import pytest
import requests

from tests.support.gateway import Gateway

NOTE = {"type": "record", "name": "Note", "fields": [{"name": "text", "type": "string"}]}


@pytest.fixture(scope="module")
def post(rig, tmp_path_factory):
    topics = {
        limit: rig.site.topic(NOTE, config={"max.message.bytes": str(limit)})
        for limit in (20_000, 1_048_588)
    }

    def post(limit, sizes):
        topic = topics[limit]
        before = len(topic.messages())
        batch = topic.batch(*({"text": "x" * size} for size in sizes))
        url = f"{gateway.url}/topics/{topic.name}"
        reply = requests.post(url, json=batch, headers=rig.site.headers())
        return reply, len(topic.messages()) - before

    with Gateway(tmp_path_factory.mktemp("gateway"), rig.site.gateway_file()) as gateway:
        yield post


@pytest.mark.parametrize("limit", [1_048_588, 20_000])
def test_one_record_over_the_limit_is_named_and_nothing_is_written(post, limit):
    reply, written = post(limit, [10, 10, 10, limit, 10])
    assert (reply.status_code, written) == (413, 0)
    assert reply.json()["message"].startswith("records[3] takes")


@pytest.mark.parametrize("limit", [1_048_588, 20_000])
def test_the_largest_record_that_is_let_through_is_one_that_kafka_takes(post, limit):
    refusal = post(limit, [limit - 50])[0].json()["message"].split()
    largest = limit - 50 - (int(refusal[2]) - int(refusal[-1]))
    assert post(limit, [largest + 1])[0].status_code == 413
    reply, written = post(limit, [10, largest, largest, 10])
    assert (reply.status_code, written) == (200, 4)


def test_small_records_that_together_pass_the_limit_all_arrive(post):
    reply, written = post(20_000, [500] * 1000)
    assert (reply.status_code, written) == (200, 1000)
