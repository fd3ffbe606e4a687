import base64
import json

import pytest

from tests.ops.operator import new_quarantine
from tests.support.samples import avro_bytes, record_set
from tests.support.site import BINARY, HEART_RATE, key, pulse


@pytest.fixture
def held(site):
    return new_quarantine(site.broker)


@pytest.fixture
def client(make_client, topic, held):
    return make_client(quarantine={"topic": held})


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
    assert first.pop("token").keys() == {"client_id", "issued_at_epoch_s"}
    assert first == {
        "type": "quarantined",
        "format": 1,
        "topic": topic.name,
        "request_id": reply.headers["X-Request-Id"],
        "index": 1,
        "path": "records[1].value.time",
        "reason": reply.json["quarantined"][0]["reason"],
        "sent_schema": topic.value_id,
        "json": json.dumps(pulse("soon")),
    }
    assert second["json"] == "null"


def test_an_entry_has_its_own_key_as_it_would_be_stored(post, site, topic, held):
    batch = topic.batch()
    for source in ("s-1", "s-2"):
        for value in (pulse(source), pulse()):
            batch["records"].append({"key": key(source=source, project=None), "value": value})

    post(batch)

    stored = {k["sourceId"]: m.key() for k, m in zip(topic.keys(), topic.messages(), strict=True)}
    messages = site.broker.read(held)
    assert {json.loads(json.loads(m.value())["json"])["time"]: m.key() for m in messages} == stored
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
        (413, {"key": key(), "value": pulse("x" * 1_100_000)}),
    ],
    ids=["foreign and bad", "foreign", "bad key", "no such partition", "too large to hold"],
)
def test_other_faults_refuse_the_whole_batch(post, site, topic, held, status, record):
    batch = topic.batch(pulse(), pulse("x"))
    batch["records"].append(record)

    assert post(batch).status_code == status
    assert topic.messages() == site.broker.read(held) == []


def test_a_missing_quarantine_topic_is_our_outage(site, topic, make_client):
    client, url = make_client(quarantine={"topic": "never_made"}), f"/kafka/topics/{topic.name}"

    mixed = client.post(url, json=topic.batch(pulse(1), pulse("x")), headers=site.headers())
    good = client.post(url, json=topic.batch(pulse(2)), headers=site.headers())

    assert (mixed.status_code, good.status_code) == (503, 200)
    assert topic.values() == [pulse(2)]


def test_quarantine_is_off_by_default(site, topic, make_client):
    url = f"/kafka/topics/{topic.name}"

    reply = make_client().post(url, json=topic.batch(pulse(), pulse("x")), headers=site.headers())

    assert (reply.status_code, topic.messages()) == (422, [])


def test_clients_can_neither_see_nor_write_the_quarantine_topic(client, site, topic, held):
    for side, schema in (("key", topic.key_schema), ("value", topic.value_schema)):
        site.registry.register(f"{held}-{side}", schema)
    headers = site.headers(grant_type="client_credentials")

    reply = client.post(f"/kafka/topics/{held}", json=topic.batch(pulse()), headers=headers)

    assert reply.status_code == 404
    names = client.get("/kafka/topics", headers=headers).json
    assert topic.name in names and held not in names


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


@pytest.mark.parametrize(
    ("limits", "accept_expiry", "status"),
    [
        ({"retention_ms": 604_800_000}, False, 503),
        ({"retention_bytes": 10**9}, False, 503),
        ({"known": False}, False, 503),
        ({"needs_key": True}, False, 503),
        ({"needs_key": True}, True, 503),
        ({"retention_ms": 604_800_000}, True, 200),
        ({"known": False}, True, 200),
    ],
)
def test_no_200_rests_on_a_topic_that_loses_entries(
    site, topic, make_caller, limits, accept_expiry, status
):
    held = new_quarantine(site.broker, **limits)
    caller = make_caller(quarantine={"topic": held, "acceptExpiry": accept_expiry})

    assert caller.post(topic, topic.batch(pulse(1), pulse("x"))).status_code == status
    assert len(topic.messages()) == len(entries(site, held)) == (status == 200)
    assert caller.post(topic, topic.batch(pulse(2))).status_code == 200
