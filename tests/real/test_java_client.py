"""radar-commons 0.15, which the Android app uploads with."""

import json
from itertools import product

from tests.java.oracles import avro_bytes
from tests.java.radar_client import Upload, send
from tests.support import radar
from tests.support.samples import Sampler, framed
from tests.support.site import OBSERVATION_KEY, key, pulse

EVERY_TYPE = {
    "type": "record",
    "name": "EveryType",
    "namespace": "test",
    "fields": [
        {"name": "time", "type": "double"},
        {"name": "level", "type": ["null", "float"]},
        {"name": "raw", "type": "bytes"},
        {"name": "tag", "type": {"type": "fixed", "name": "Tag", "size": 3}},
        {"name": "answer", "type": ["int", "string", "double", "long", "boolean"]},
        {"name": "mood", "type": ["null", {"type": "enum", "name": "Mood", "symbols": ["A", "B"]}]},
        {"name": "counts", "type": {"type": "array", "items": "long"}},
    ],
}


def upload(real, topic, values, sent_key=None, **options):
    return Upload(
        token=options.pop("token", None) or real.issuer.token(),
        topic=topic.name,
        key_schema=json.dumps(OBSERVATION_KEY),
        value_schema=json.dumps(topic.value_schema),
        key=json.dumps(sent_key or key()),
        values=[json.dumps(value) for value in values],
        **options,
    )


def test_records_arrive_unchanged_in_all_four_modes(real, serve):
    schemas = radar.record_schemas()
    chosen = [schemas[radar.ACCELERATION], schemas[radar.QUESTIONNAIRE], EVERY_TYPE]
    topics = [real.topic(schema) for schema in chosen]
    gateway = serve()
    uploads, expected = [], {topic.name: [] for topic in topics}
    for seed, (topic, binary, gzip) in enumerate(product(topics, (False, True), (False, True))):
        sampler = Sampler(topic.value_schema, seed)
        values, encodings = zip(*(sampler.sample() for _ in range(200)), strict=True)
        uploads.append(upload(real, topic, values, binary=binary, gzip=gzip))
        expected[topic.name] += [framed(topic.value_id, data) for data in encodings]

    outcomes = send(f"{gateway.url}/", f"{real.registry.url}/", *uploads)

    assert [(outcome.status, outcome.detail) for outcome in outcomes] == [("sent", "")] * 12
    (key_bytes,) = avro_bytes([(json.dumps(OBSERVATION_KEY), json.dumps(key()))])
    for topic in topics:
        messages = topic.messages()
        assert [message.value() for message in messages] == expected[topic.name]
        assert {message.key() for message in messages} == {framed(topic.key_id, key_bytes)}


def test_a_refusal_reaches_the_client_as_a_reason_to_refresh_its_token(real, serve):
    topic = real.topic()
    gateway = serve()
    values = [pulse(n) for n in range(1000)]
    uploads = [
        upload(real, topic, values, token=real.issuer.token(exp=1), binary=True),
        upload(real, topic, values, token=real.issuer.token(exp=1)),
        upload(real, topic, values, key(source="foreign"), binary=True, gzip=True),
        upload(real, topic, values, key(user="foreign")),
    ]

    outcomes = send(f"{gateway.url}/", f"{real.registry.url}/", *uploads)

    assert [outcome.status for outcome in outcomes] == ["unauthorized"] * 4
    assert topic.messages() == []
