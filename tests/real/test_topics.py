import json
from datetime import UTC, datetime, timedelta

import pytest
import requests
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient

from tests.java.oracles import kafka_partitions
from tests.support.site import key, pulse


def test_no_request_creates_a_topic(real, serve):
    deleted = real.topic()
    gateway = serve(kafka={"producer": {"delivery.timeout.ms": 2000}})
    admin = AdminClient({"bootstrap.servers": real.broker.bootstrap})

    def call(method, path):
        body = deleted.batch(pulse())
        return requests.request(method, gateway.url + path, json=body, headers=real.headers())

    assert call("POST", f"/topics/{deleted.name}/validate").status_code == 200
    admin.delete_topics([deleted.name])[deleted.name].result()
    # The gateway still lists this topic, so its producer is the one to find it missing.
    assert call("POST", f"/topics/{deleted.name}").status_code in (404, 503, 504)
    assert call("GET", "/topics/absent").status_code == 404
    assert call("POST", "/topics/absent").status_code == 404
    assert call("POST", "/v3/clusters/c/topics/absent/records").status_code == 404

    careless = Producer({"bootstrap.servers": real.broker.bootstrap})
    careless.produce("made_on_demand", b"")
    assert careless.flush(30) == 0
    names = admin.list_topics(timeout=30).topics.keys()
    assert names & {deleted.name, "absent", "made_on_demand"} == {"made_on_demand"}


def test_keys_land_on_the_partitions_that_java_chooses(real, serve):
    topics = {count: real.topic(partitions=count) for count in (3, 8)}
    gateway = serve()
    records = [{"key": key(user="é" * (n % 7) + str(n)), "value": pulse(n)} for n in range(200)]
    headers = real.headers(grant_type="client_credentials")
    for topic in topics.values():
        url = f"{gateway.url}/topics/{topic.name}"
        assert requests.post(url, json=topic.batch(records=records), headers=headers).ok

    stored = [(m, count) for count, topic in topics.items() for m in topic.messages()]

    assert len(stored) == 400
    chosen_by_java = kafka_partitions((message.key(), count) for message, count in stored)
    assert [message.partition() for message, _ in stored] == chosen_by_java


def test_metadata_is_what_kafka_reports(real, serve):
    topic = real.topic(partitions=2)
    gateway = serve()

    def get(path):
        return requests.get(gateway.url + path, headers=real.headers()).json()

    replicas = [{"broker": 0, "leader": True, "in_sync": True}]
    assert get("/brokers") == {"brokers": [0]}
    assert get(f"/topics/{topic.name}/partitions") == [
        {"partition": number, "leader": 0, "replicas": replicas} for number in (0, 1)
    ]


def test_a_stream_stores_its_partition_headers_and_timestamp(real, serve):
    topic = real.topic(partitions=3)
    gateway = serve()
    record = {
        "partition_id": 2,
        "headers": [{"name": "trace", "value": "AP8="}, {"name": "é", "value": None}],
        "timestamp": "2024-01-02T04:04:05.678+01:00",
        "key": {"data": key()},
        "value": {"data": pulse()},
    }

    reply = requests.post(
        f"{gateway.url}/v3/clusters/c/topics/{topic.name}/records",
        json.dumps(record) * 2,
        headers=real.headers("application/json"),
    )

    assert [json.loads(line)["offset"] for line in reply.text.splitlines()] == [0, 1]
    stored = [(m.partition(), m.headers(), m.timestamp()[1]) for m in topic.messages()]
    assert stored == [(2, [("trace", b"\0\xff"), ("é", None)], 1_704_164_645_678)] * 2


@pytest.mark.parametrize(
    ("config", "codes"),
    [
        ({}, [200, 200, 200, 400]),
        ({"message.timestamp.before.max.ms": "3600000"}, [400, 200, 200, 400]),
        ({"message.timestamp.type": "LogAppendTime"}, [200] * 4),
    ],
)
def test_a_timestamp_that_kafka_would_refuse_fails_its_own_record_only(real, serve, config, codes):
    topic = real.topic(config=config)
    moments = (datetime.now(UTC) + timedelta(minutes=off) for off in (-61, -59, 59, 61))
    record = {"key": {"data": key()}, "value": {"data": pulse()}}

    reply = requests.post(
        f"{serve().url}/v3/clusters/c/topics/{topic.name}/records",
        "".join(json.dumps(record | {"timestamp": moment.isoformat()}) for moment in moments),
        headers=real.headers("application/json"),
    )

    assert [json.loads(line)["error_code"] for line in reply.text.splitlines()] == codes
    assert len(topic.messages()) == codes.count(200)


def test_a_null_key_on_a_compacted_topic_is_422(real, serve):
    topic = real.topic(key=None, config={"cleanup.policy": "compact"})
    reply = requests.post(
        f"{serve().url}/topics/{topic.name}",
        json=topic.batch(pulse(), key=None),
        headers=real.headers(grant_type="client_credentials"),
    )
    message = "records[0].key: expected a key, since the topic is compacted"
    assert (reply.status_code, reply.json()["message"]) == (422, message)
