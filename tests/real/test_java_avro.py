"""Java's Avro decides which bytes are right, above all for the branches of unions."""

import json

import pytest

from app import create_app
from tests.codec.test_schemas import UNUSUAL_SCHEMAS
from tests.java.oracles import avro_bytes
from tests.support import radar
from tests.support.samples import Sampler, framed

pytestmark = pytest.mark.external

SAMPLES = 8
SIMILAR_BRANCHES = {
    "type": "record",
    "name": "Similar",
    "namespace": "test",
    "fields": [
        {"name": "number", "type": ["double", "float", "long", "int", "boolean", "null"]},
        {
            "name": "text",
            "type": [
                "bytes",
                "string",
                {"type": "enum", "name": "Letter", "symbols": ["a"]},
                {"type": "fixed", "name": "Three", "size": 3},
            ],
        },
        {
            "name": "twin",
            "type": [
                {"type": "map", "values": "int"},
                {"type": "record", "name": "a.Twin", "fields": [{"name": "n", "type": "int"}]},
                {"type": "record", "name": "b.Twin", "fields": [{"name": "n", "type": "int"}]},
            ],
        },
    ],
}


def test_java_reads_the_unusual_schemas_that_we_take_and_writes_the_same_bytes():
    cases = [(json.dumps(schema), json.dumps(value)) for schema, value, _ in UNUSUAL_SCHEMAS]
    assert avro_bytes(cases) == [expected for _, _, expected in UNUSUAL_SCHEMAS]


def test_every_radar_schema_is_stored_as_java_would_write_it(site, settings_with, kafka):
    schemas = [*radar.record_schemas().values(), SIMILAR_BRANCHES]
    assert len(schemas) == 223
    batches = []
    for seed, schema in enumerate(schemas):
        sampler = Sampler(schema, 1000 + seed)
        count = 200 if schema is SIMILAR_BRANCHES else SAMPLES
        batches.append((site.topic(schema), [sampler.sample()[0] for _ in range(count)]))
    cases = [(json.dumps(t.value_schema), json.dumps(v)) for t, values in batches for v in values]
    by_java = iter(avro_bytes(cases))
    client = create_app(settings_with(), kafka).test_client()

    for topic, values in batches:
        body = json.dumps(topic.batch(*values))
        reply = client.post(f"/kafka/topics/{topic.name}", data=body, headers=site.headers())

        assert reply.status_code == 200, topic.value_schema["name"]
        expected = [framed(topic.value_id, next(by_java)) for _ in values]
        assert [message.value() for message in topic.messages()] == expected
