import base64
import json
from collections import defaultdict

import pytest

from tests.proxy.caller import CLIENT, PROJECT_ADMIN, record_schema
from tests.support.samples import avro_bytes, record_set
from tests.support.site import BINARY, HEART_RATE, key, pulse


@pytest.fixture
def held(site):
    site.broker.create_quarantine()
    return "_sluicegate_quarantine"


@pytest.fixture
def client(make_client, topic, held):
    return make_client()


@pytest.fixture
def post(site, topic, client):
    def post(body, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body)
        url = f"/kafka/topics/{topic.name}"
        return client.post(url, data=data, headers=headers or site.headers())

    return post


def entries(site, held):
    return [json.loads(message.value()) for message in site.broker.read(held)]


def test_good_records_are_stored_and_bad_ones_held(post, site, topic, held):
    reply = post(topic.batch(pulse(1), pulse("soon"), pulse(3), None))

    assert reply.status_code == 200
    assert topic.values() == [pulse(1), pulse(3)]
    assert [(entry["index"], entry["path"]) for entry in reply.json["quarantined"]] == [
        (1, "records[1].value.time"),
        (3, "records[3].value"),
    ]
    offsets = [(entry["offset"], entry["error_code"]) for entry in reply.json["offsets"]]
    assert offsets == [(0, None), (None, 42203), (1, None), (None, 42203)]
    assert "soon" not in reply.text
    first, second = entries(site, held)
    assert first.pop("time_ms") > 1.7e12
    assert first.pop("token").keys() == {
        "subject",
        "client_id",
        "issued_at_epoch_s",
        "sources",
        "projects",
    }
    assert base64.b64decode(first.pop("key")) == topic.messages()[0].key()
    assert first == {
        "type": "quarantined",
        "format": 2,
        "topic": topic.name,
        "request_id": reply.headers["X-Request-Id"],
        "index": 1,
        "path": "records[1].value.time",
        "reason": reply.json["quarantined"][0]["reason"],
        "sent_schema": topic.value_id,
        "json": json.dumps(pulse("soon")),
    }
    assert second["json"] == "null"


def test_an_entry_holds_its_records_key_as_it_would_be_stored(post, site, topic, held):
    batch = topic.batch()
    for source in ("s-1", "s-2"):
        for value in (pulse(source), pulse()):
            batch["records"].append({"key": key(source=source, project=None), "value": value})

    post(batch)

    stored = {k["sourceId"]: m.key() for k, m in zip(topic.keys(), topic.messages(), strict=True)}
    kept = {json.loads(e["json"])["time"]: base64.b64decode(e["key"]) for e in entries(site, held)}
    assert kept == stored
    assert len(stored) == 2


def test_a_batch_with_no_good_record_is_held_whole(post, site, topic, held):
    reply = post(topic.batch(pulse("a"), pulse("b")))

    assert [entry["error_code"] for entry in reply.json["offsets"]] == [42203, 42203]
    assert (len(entries(site, held)), topic.messages()) == (2, [])


def test_binary_values_are_held_byte_for_byte(post, site, topic, held):
    good = avro_bytes(HEART_RATE, pulse())

    reply = post(record_set([b"\xff\xfe\0", good, b""]), site.headers(BINARY))

    assert [entry["index"] for entry in reply.json["quarantined"]] == [0, 2]
    assert [base64.b64decode(e["binary"]) for e in entries(site, held)] == [b"\xff\xfe\0", b""]
    assert topic.values() == [pulse()]


@pytest.mark.parametrize(
    ("status", "record"),
    [
        (403, {"key": key("u-2"), "value": pulse("x")}),
        (403, {"key": key("u-2"), "value": pulse()}),
        (422, {"key": {"userId": "u-1"}, "value": pulse("x")}),
        (404, {"key": key(), "value": pulse("x"), "partition": 99}),
        (413, {"key": key(), "value": pulse("x" * 9_000_000)}),
    ],
    ids=["foreign and bad", "foreign", "bad key", "no such partition", "too large to hold"],
)
def test_other_faults_refuse_the_whole_batch(post, site, topic, held, status, record):
    batch = topic.batch(pulse(), pulse("x"))
    batch["records"].append(record)

    assert post(batch).status_code == status
    assert topic.messages() == site.broker.read(held) == []


@pytest.mark.parametrize(
    ("section", "statuses"),
    [
        ({}, [200, 422, 422]),
        ({"enabled": True}, [200, 200, 200]),
        ({"topic": "of_version_0_2"}, [200, 200, 200]),
        ({"enabled": False}, [422, 422, 422]),
    ],
)
def test_only_participants_records_are_held_by_default(
    site, topic, held, make_caller, section, statuses
):
    caller, batch = make_caller(quarantine=section), topic.batch(pulse(), pulse("x"))

    replies = [caller.post(topic, batch, **claims) for claims in ({}, CLIENT, PROJECT_ADMIN)]

    assert [reply.status_code for reply in replies] == statuses
    assert len(topic.messages()) == len(entries(site, held)) == statuses.count(200)


@pytest.mark.parametrize(("section", "status"), [({}, 422), ({"enabled": True}, 503)])
def test_without_the_topic_the_batch_is_refused_and_the_log_says_why(
    topic, make_caller, caplog, section, status
):
    caller = make_caller(quarantine=section)

    mixed = caller.post(topic, topic.batch(pulse(1), pulse("x")))
    good = caller.post(topic, topic.batch(pulse(2)))

    assert (mixed.status_code, good.status_code, topic.values()) == (status, 200, [pulse(2)])
    assert '"detail":"It cannot be created."' in caplog.text and "created" not in mixed.text


def test_each_entry_has_its_own_key_and_those_of_a_record_key_share_a_partition(
    post, site, topic, held
):
    records = [{"key": key(source=f"s-{n % 2 + 1}"), "value": pulse("x")} for n in range(20)]

    for _ in range(2):
        post(topic.batch(records=records))

    partitions = defaultdict(set)
    for message in site.broker.read(held):
        partitions[json.loads(message.value())["key"]].add(message.partition())
    assert len({message.key() for message in site.broker.read(held)}) == 40
    assert list(map(len, partitions.values())) == [1, 1]


@pytest.mark.parametrize(
    "values", [[b"\xff" * 850_000], [b"\xff"] * 150_000], ids=["large", "many"]
)
def test_a_batch_that_would_be_taken_if_it_were_valid_is_held(post, site, held, values):
    reply = post(record_set(values), site.headers(BINARY))

    assert (reply.status_code, len(site.broker.read(held))) == (200, len(values))


def test_an_inline_schema_cannot_multiply_the_size_of_a_batch(site, held, make_caller):
    topic = site.topic(record_schema(a="long"))
    foreign = json.dumps(record_schema(a="int") | {"doc": "x" * 60_000})
    batch = topic.batch(*[{}] * 1000, value_schema_id=None, value_schema=foreign)

    assert (make_caller().post(topic, batch).status_code, site.broker.read(held)) == (413, [])


@pytest.mark.parametrize("name", ["_sluicegate_quarantine", "sluicegate_quarantine"])
def test_clients_can_neither_see_nor_write_a_quarantine_topic(client, site, topic, name):
    site.broker.create_topic(name)
    for side, schema in (("key", topic.key_schema), ("value", topic.value_schema)):
        site.registry.register(f"{name}-{side}", schema)
    headers = site.headers(grant_type="client_credentials")

    reply = client.post(f"/kafka/topics/{name}", json=topic.batch(pulse()), headers=headers)

    assert reply.status_code == 404
    names = client.get("/kafka/topics", headers=headers).json
    assert topic.name in names and name not in names


def test_a_repeated_batch_is_held_once(post, site, topic, held):
    batch, headers = topic.batch(pulse(), pulse("x")), site.headers() | {"Idempotency-Key": "k"}

    first, second = post(batch, headers), post(batch, headers)

    assert first.json == second.json
    assert (len(topic.messages()), len(entries(site, held))) == (1, 1)


def test_a_stream_refuses_a_bad_record_and_holds_nothing(client, site, topic, held):
    record = {"key": {"data": key()}, "value": {"data": pulse("x")}}

    reply = client.post(
        f"/kafka/v3/clusters/c/topics/{topic.name}/records",
        json=record,
        headers=site.headers("application/json"),
    )

    assert json.loads(reply.text)["error_code"] == 400
    assert site.broker.read(held) == []


@pytest.mark.parametrize("text", ["cut \ud83d", "\ude42\ud83d", "\\\ud83d 🙂 \\ud83d"])
def test_a_record_with_an_unknown_member_is_held_whole_as_it_was_sent(
    post, site, topic, held, text
):
    reply = post(topic.batch(pulse(1), pulse(2, note=text)))

    assert reply.status_code == 200
    assert topic.values() == [pulse(1)]
    (entry,) = entries(site, held)
    assert (entry["json"], entry["path"]) == (
        json.dumps(pulse(2, note=text)),
        "records[1].value.note",
    )
