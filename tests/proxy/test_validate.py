import gzip
import json

import pytest

from tests.ops.operator import for_everybody
from tests.support.samples import avro_bytes, record_set
from tests.support.site import BINARY, HEART_RATE, key, pulse


@pytest.fixture
def validate(site, topic, make_client):
    client = make_client()

    def validate(body, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body)
        url = f"/kafka/topics/{topic.name}/validate"
        return client.post(url, data=data, headers=headers or site.headers())

    return validate


def paths(reply):
    return [fault["path"] for fault in reply.json["faults"]]


def test_a_valid_batch_passes_and_is_not_written(validate, site, topic):
    body = gzip.compress(json.dumps(topic.batch(pulse(1), pulse(2))).encode())

    reply = validate(body, site.headers() | {"Content-Encoding": "gzip"})

    assert (reply.status_code, reply.json) == (
        200,
        {
            "key_schema_id": topic.key_id,
            "value_schema_id": topic.value_id,
            "records": 2,
            "faults": [],
            "ignored": [],
            "ignored_count": 0,
            "defaulted_count": 0,
            "replaced_count": 0,
            "truncated": False,
        },
    )
    assert topic.messages() == []


def test_every_fault_is_listed_by_path_without_its_value(validate, topic):
    batch = topic.batch(
        pulse("private-1", beatsPerMinute=["private-2"]), pulse(), {"time": 1}, None
    )
    batch["records"].append({"key": {"userId": "u-1"}, "value": pulse()})

    reply = validate(batch)

    assert reply.status_code == 422
    assert sorted(paths(reply)) == [
        "records[0].value.beatsPerMinute",
        "records[0].value.time",
        "records[2].value.beatsPerMinute",
        "records[3].value",
        "records[4].key.sourceId",
    ]
    assert not reply.json["truncated"]
    assert "private" not in reply.text


@pytest.mark.parametrize("value", [pulse("x"), pulse(extra=1)], ids=["types", "members"])
def test_long_lists_are_capped_and_say_so(validate, topic, value):
    reply = validate(topic.batch(*[value] * 250))

    assert len(reply.json["faults"] + reply.json["ignored"]) == 100
    assert reply.json["truncated"]


def test_ignored_members_and_defaults_are_reported(site, make_client):
    unit = {"name": "unit", "type": "string", "default": "bpm"}
    topic = site.topic(HEART_RATE | {"fields": [*HEART_RATE["fields"], unit]})
    batch = topic.batch(pulse(unit="Hz"), pulse(confidance=0.5), key=key() | {"device": "x"})

    reply = make_client(topics={"*": {"unknownMembers": "drop"}}).post(
        f"/kafka/topics/{topic.name}/validate", data=json.dumps(batch), headers=site.headers()
    )

    assert reply.status_code == 200
    assert reply.json["ignored"] == ["records[0].key.device", "records[1].value.confidance"]
    assert reply.json["defaulted_count"] == 1


def test_a_record_set_has_its_faults_and_trailing_bytes_listed(validate, site):
    good = avro_bytes(HEART_RATE, pulse())

    reply = validate(record_set([good[:4], good + b"\1", good[:10]]), site.headers(BINARY))

    assert reply.status_code == 422
    assert paths(reply) == [
        "records[0].value.time",
        "records[1].value",
        "records[2].value.beatsPerMinute",
    ]


@pytest.mark.parametrize(
    ("status", "change"),
    [
        (400, {"body": b"{"}),
        (401, {"claims": {"exp": 1}}),
        (403, {"claims": {"scope": ["SUBJECT.READ"]}}),
        (403, {"batch": {"key": key("u-2")}}),
        (404, {"topic": "absent"}),
        (404, {"record": {"partition": 99}}),
        (
            413,
            {
                "record": {"key": key(source="s" * 1_100_000)},
                "claims": {"authorities": ["ROLE_SYS_ADMIN"]},
            },
        ),
        (415, {"claims": {"content_type": "text/csv"}}),
        (422, {"batch": {"value_schema_id": 987654}}),
        (422, {"batch": {"value_schema_id": None}}),
        (422, {"record": {"value": pulse("x")}}),
    ],
)
def test_a_refusal_is_that_of_the_real_post(site, topic, make_client, status, change):
    batch = topic.batch(pulse(), **change.get("batch", {}))
    batch["records"][0] |= change.get("record", {})
    request = {
        "data": change.get("body") or json.dumps(batch),
        "headers": site.headers(**change.get("claims", {})),
    }
    client, url = make_client(), f"/kafka/topics/{change.get('topic', topic.name)}"

    real, trial = client.post(url, **request), client.post(f"{url}/validate", **request)

    assert real.status_code == trial.status_code == status
    assert real.json.items() <= trial.json.items()


def test_nothing_is_quarantined(site, topic, make_client):
    reply = make_client(quarantine=for_everybody(site.broker)).post(
        f"/kafka/topics/{topic.name}/validate",
        data=json.dumps(topic.batch(pulse(), pulse("x"))),
        headers=site.headers(),
    )

    assert (reply.status_code, paths(reply)) == (422, ["records[1].value.time"])
    assert topic.messages() == site.broker.read("_sluicegate_quarantine") == []


def test_an_idempotency_key_is_not_used_up(site, topic, make_client):
    client, url = make_client(), f"/kafka/topics/{topic.name}"
    headers = site.headers() | {"Idempotency-Key": "k-1"}

    client.post(f"{url}/validate", data=json.dumps(topic.batch(pulse(1))), headers=headers)
    client.post(url, data=json.dumps(topic.batch(pulse(2))), headers=headers)

    assert topic.values() == [pulse(2)]
