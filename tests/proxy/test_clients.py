"""What each RADAR app sends. An app resends a refused batch forever, so all of it must pass."""

import gzip
import json
import math

import pytest

from tests.proxy.caller import STORED_KEY, pulse_bytes, record_schema
from tests.support import radar
from tests.support.samples import Sampler, framed, record_set
from tests.support.site import BINARY, HEART_RATE, JSON_V2, key, pulse

KOTLIN_ACCEPT = f"application/json,{JSON_V2},{BINARY},application/vnd.kafka.v2+json"
JAVA_ACCEPT = "application/vnd.kafka.v2+json, application/vnd.kafka+json, application/json"
QUESTIONNAIRE_ACCEPT = (
    "application/vnd.kafka.v2+json, application/vnd.kafka+json; q=0.9, application/json; q=0.8"
)
COMMONS = pytest.mark.parametrize(
    ("accept", "content_type"),
    [
        (KOTLIN_ACCEPT, JSON_V2),
        (KOTLIN_ACCEPT, BINARY),
        (JAVA_ACCEPT, f"{JSON_V2}; charset=utf-8"),
        (JAVA_ACCEPT, "application/vnd.kafka.avro.v1+json; charset=utf-8"),
        (JAVA_ACCEPT, BINARY),
    ],
    ids=["kotlin json", "kotlin binary", "java json", "java json v1", "java binary"],
)
READING = record_schema(level="float", raw="bytes", note=["null", "double"])


@COMMONS
@pytest.mark.parametrize("coding", [None, "gzip"])
def test_radar_commons_sends_a_heartbeat_and_then_a_thousand_records(
    caller, topic, accept, content_type, coding
):
    headers = {"Accept": accept, "Content-Encoding": coding}
    if content_type == BINARY:
        body = record_set([pulse_bytes()] * 1000)
    else:
        body = json.dumps(topic.batch(*[pulse()] * 1000)).encode()

    heartbeat = caller.request("HEAD", "/", None, content_type, headers)
    reply = caller.post(
        topic, gzip.compress(body) if coding else body, content_type, headers=headers
    )

    assert (heartbeat.status_code, reply.status_code) == (200, 200)
    stored = [message.value() for message in topic.messages()]
    assert stored == [framed(topic.value_id, pulse_bytes())] * 1000


def test_radar_commons_may_use_an_old_schema_by_id_or_by_version(site, caller, topic):
    newer = HEART_RATE | {
        "fields": [*HEART_RATE["fields"], {"name": "worn", "type": "boolean", "default": True}]
    }
    newer_id = site.registry.register(f"{topic.name}-value", newer)

    caller.post(topic, topic.batch(pulse()), headers={"Accept": KOTLIN_ACCEPT})
    caller.post(topic, record_set([pulse_bytes()]), BINARY, headers={"Accept": KOTLIN_ACCEPT})

    assert [message.value() for message in topic.messages()] == [
        framed(newer_id, pulse_bytes() + b"\1"),
        framed(topic.value_id, pulse_bytes()),
    ]


def test_radar_commons_writes_non_finite_numbers_as_text_and_bytes_as_latin_1(site, caller):
    topic = site.topic(READING)
    raw = bytes(range(256))
    values = [
        {"level": text, "raw": raw.decode("latin-1"), "note": {"double": text}}
        for text in ("NaN", "Infinity", "-Infinity")
    ]
    body = json.dumps(topic.batch(*values), ensure_ascii=False)

    caller.post(topic, body, f"{JSON_V2}; charset=utf-8", headers={"Accept": JAVA_ACCEPT})

    expected = [{"level": n, "raw": raw, "note": n} for n in (math.nan, math.inf, -math.inf)]
    assert repr(topic.values()) == repr(expected)


def test_ios_writes_non_finite_numbers_bare(site, caller):
    topic = site.topic(READING)
    value = '{"level":%s,"raw":"nan, inf","note":{"double":%s}}'
    records = ",".join(
        f'{{"key":{json.dumps(key())},"value":{value % (word, word)}}}'
        for word in ("nan", "inf", "-inf")
    )
    ids = f'"key_schema_id":{topic.key_id},"value_schema_id":{topic.value_id}'

    assert caller.post(topic, f'{{{ids},"records":[{records}]}}').status_code == 200

    numbers = (math.nan, math.inf, -math.inf)
    assert repr(topic.values()) == repr(
        [{"level": n, "raw": b"nan, inf", "note": n} for n in numbers]
    )


def test_ios_may_send_no_records(caller, topic):
    reply = caller.post(topic, topic.batch())

    assert reply.status_code == 200
    assert reply.json == {
        "key_schema_id": topic.key_id,
        "value_schema_id": topic.value_id,
        "offsets": [],
    }


def test_the_questionnaire_app_lists_topics_with_a_slash_and_a_content_type(caller, topic):
    reply = caller.request("GET", "/topics/", None, "application/json")

    assert reply.status_code == 200
    assert topic.name in reply.json


def test_the_questionnaire_app_sends_answers_of_every_kind(site, caller):
    topic = site.topic(radar.record_schemas()[radar.QUESTIONNAIRE])
    given = [{"int": 3}, {"string": "très bien"}, {"double": 0.25}]
    answers = [
        {"questionId": {"string": "q"}, "value": value, "startTime": 1, "endTime": 2.5}
        for value in given
    ]
    response = {"time": 1, "timeCompleted": 3, "name": "PHQ8", "version": "1", "answers": answers}
    response["timeNotification"] = {"double": None}

    reply = caller.post(topic, topic.batch(response), headers={"Accept": QUESTIONNAIRE_ACCEPT})

    assert (reply.status_code, reply.content_type) == (200, "application/vnd.kafka.v2+json")
    (stored,) = topic.values()
    assert [answer["value"] for answer in stored["answers"]] == [3, "très bien", 0.25]
    assert stored["timeNotification"] is None
    assert topic.keys() == [STORED_KEY]


def test_the_questionnaire_app_writes_nan_as_null_bytes_as_a_buffer_and_full_names(site, caller):
    mood = {"type": "enum", "name": "Mood", "symbols": ["LOW", "HIGH"]}
    optional = ["null", "double"]
    topic = site.topic(record_schema(a=optional, b=optional, raw="bytes", mood=["null", mood]))
    value = {
        "a": None,
        "b": {"double": None},
        "raw": {"type": "Buffer", "data": [0, 255]},
        "mood": {"test.Mood": "HIGH"},
    }

    caller.post(topic, topic.batch(value), headers={"Accept": QUESTIONNAIRE_ACCEPT})

    assert topic.values() == [{"a": None, "b": None, "raw": b"\0\xff", "mood": "HIGH"}]


def test_healthkit_data_goes_to_other_topics_with_the_ids_of_the_steps_topic(site, caller):
    schemas = radar.record_schemas()
    (schema,) = (s for name, s in schemas.items() if name.endswith(".HealthKitTypedData"))
    steps, distance = site.topic(schema), site.topic(schema | {"doc": "Registered apart."})
    value, encoded = Sampler(schema, 1).sample()
    assert steps.value_id != distance.value_id

    reply = caller.post(distance, steps.batch(value), headers={"Accept": QUESTIONNAIRE_ACCEPT})

    assert reply.json["value_schema_id"] == distance.value_id
    assert [m.value() for m in distance.messages()] == [framed(distance.value_id, encoded)]
