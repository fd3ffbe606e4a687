import json

import requests

from tests.support.samples import avro_bytes, avro_datum, framed, record_set
from tests.support.site import BINARY, HEART_RATE, pulse


def test_old_ids_versions_and_inline_schemas_are_resolved(real, serve):
    topic = real.topic()
    note = {"name": "note", "type": "string", "default": "none"}
    newer = HEART_RATE | {"fields": [*HEART_RATE["fields"], note]}
    newer_id = real.registry.register(f"{topic.name}-value", newer)
    url = f"{serve().url}/topics/{topic.name}"
    inline = topic.batch(pulse(2), value_schema_id=None, value_schema=json.dumps(HEART_RATE))
    binary = avro_bytes(HEART_RATE, pulse(3))

    replies = [
        requests.post(url, json=topic.batch(pulse(1)), headers=real.headers()),
        requests.post(url, json=inline, headers=real.headers()),
        requests.post(url, record_set([binary]), headers=real.headers(BINARY)),
    ]

    assert [r.json()["value_schema_id"] for r in replies] == [newer_id, newer_id, topic.value_id]
    *mapped, unmapped = (message.value() for message in topic.messages())
    assert [avro_datum(newer, value) for value in mapped] == [pulse(n, note="none") for n in (1, 2)]
    assert unmapped == framed(topic.value_id, binary)


def test_what_the_registry_lacks_is_the_clients_fault(real, serve):
    topic, keyless = real.topic(), real.topic(key=None)
    base = f"{serve().url}/topics"
    unknown_id = topic.batch(pulse(), value_schema_id=999_999)
    unknown_subject = keyless.batch(pulse(), key_schema_id=topic.key_id)
    unknown_version = record_set([], value_version=9)

    replies = [
        requests.post(f"{base}/{topic.name}", json=unknown_id, headers=real.headers()),
        requests.post(f"{base}/{keyless.name}", json=unknown_subject, headers=real.headers()),
        requests.post(f"{base}/{topic.name}", unknown_version, headers=real.headers(BINARY)),
    ]

    assert [(r.status_code, r.json()["error_code"]) for r in replies] == [(422, 42205)] * 3
    assert topic.messages() == keyless.messages() == []


def test_a_wrong_registry_path_is_our_fault(real, serve):
    topic = real.topic()
    wrong = real.registry.url.replace("ccompat", "elsewhere")
    gateway = serve(kafka={"serialization": {"schema.registry.url": wrong}})

    url = f"{gateway.url}/topics/{topic.name}"
    reply = requests.post(url, json=topic.batch(pulse()), headers=real.headers())

    assert (reply.status_code, reply.json()["error"]) == (502, "bad_gateway")
