"""Whatever a later version of a schema changes, consumers read back what was sent.

Each draw is a topic whose subjects have an old and a new version. Records in the old version come
through every source. Java's Avro reads them under the schema id with which they were stored, and
so does Confluent's Python deserializer, with its defaults.
"""

import io
import json
import random
from collections import Counter
from dataclasses import dataclass, field

import pytest
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.codec.evolution import draw_versions
from tests.codec.support import enum
from tests.java.oracles import avro_meanings
from tests.ops.operator import Operator, for_everybody
from tests.support.samples import Sampler, avro_datum, record_set, standard_bytes
from tests.support.site import BINARY, OBSERVATION_KEY, key

DRAWS = 150
RECORDS = 4
POSTED = ("json", "json-again", "record-set", "v3")
REPLAYED = ("replay-json", "replay-binary")


class PlainSampler(Sampler):
    """Draws bytes that are also a decimal, and numbers that a float prints as they were sent."""

    def _value(self, schema, depth):
        value = super()._value(schema, depth)
        if schema.type == "bytes":
            return value[:3] or "\1"
        return round(value, 2) if schema.type == "float" else value


def with_status(schema, *symbols):
    """A record with the status NEW is quarantined, and replays once a version has that symbol."""
    status = {"name": "status", "type": enum(*symbols, name="Status")}
    return schema | {"fields": [*schema["fields"], status]}


@dataclass
class Draw:
    seed: int
    topic: object
    #: The old version with the symbol NEW, which says what every record that is sent means.
    mended: dict
    has_mended_version: bool
    schemas_by_id: dict
    values: list
    problems: list = field(default_factory=list)

    def sent_by(self, source):
        return [value | {"status": "NEW" if source in REPLAYED else "OK"} for value in self.values]


def make_draw(site, seed):
    old, new = draw_versions(random.Random(seed))
    topic, mended = site.topic(with_status(old, "OK")), with_status(old, "OK", "NEW")
    has_mended_version = seed % 2 == 0
    schemas = {topic.value_id: topic.value_schema}
    for schema in [mended] * has_mended_version + [with_status(new, "OK", "NEW")]:
        schemas[site.registry.register(f"{topic.name}-value", json.dumps(schema))] = schema
    site.registry.register(f"{topic.name}-key", OBSERVATION_KEY | {"doc": "A later version."})
    sampler = PlainSampler(old, seed, extreme=False)
    values = [sampler.sample()[0] for _ in range(RECORDS)]
    return Draw(seed, topic, mended, has_mended_version, schemas, values)


def post_through_every_source(site, client, draw):
    topic = draw.topic

    def post(source, path, body, content_type="application/json"):
        headers = site.headers(content_type, grant_type="client_credentials")
        reply = client.post(f"/kafka/{path}", data=body, headers=headers, buffered=True)
        results = [json.loads(line) for line in reply.text.splitlines()]
        held = any(result.get("quarantined") for result in results)
        if reply.status_code != 200 or any(r.get("error_code", 200) != 200 for r in results):
            draw.problems.append(f"{source} is refused: {reply.text[:200]}")
        elif held != (source in REPLAYED):
            draw.problems.append(f"{source} is {'' if held else 'not '}quarantined")
        return results[0].get("value_schema_id", topic.value_id)

    def post_json(source, suffix="", **members):
        batch = topic.batch(*draw.sent_by(source), key=key(source=source), **members)
        return post(source, f"topics/{topic.name}{suffix}", json.dumps(batch))

    stored_id = post_json("json")
    # Some clients send their next records under the id that the reply gave.
    post_json("json-again", value_schema_id=stored_id)
    if post_json("validate", "/validate") != stored_id:
        draw.problems.append("validate names another schema than a post")
    post_json("replay-json")
    for source in ("record-set", "replay-binary"):
        values = [standard_bytes(draw.mended, value) for value in draw.sent_by(source)]
        body = record_set(values, source=source, project="radar", user="u-1")
        post(source, f"topics/{topic.name}", body, BINARY)
    lines = [
        {
            "key": {"schema_id": topic.key_id, "data": key(source="v3")},
            "value": {"schema_id": topic.value_id, "data": value},
        }
        for value in draw.sent_by("v3")
    ]
    post("v3", f"v3/clusters/c/topics/{topic.name}/records", "".join(map(json.dumps, lines)))


def holds(stored, sent):
    """Whether the meanings are equal, apart from fields that only the stored record has."""
    if isinstance(sent, dict) and isinstance(stored, dict):
        return all(name in stored and holds(stored[name], part) for name, part in sent.items())
    if isinstance(sent, list) and isinstance(stored, list):
        return len(stored) == len(sent) and all(map(holds, stored, sent))
    return isinstance(sent, str) and stored == sent


def read_back(draws):
    """Note what is missing or changed, and count the records by source and stored version."""
    cases, places, seen = [], [], Counter()
    for draw in draws:
        stored = {source: [] for source in (*POSTED, *REPLAYED, "validate")}
        for message in draw.topic.messages():
            source = avro_datum(draw.topic.key_schema, message.key())["sourceId"]
            stored[source].append(message.value())
        if stored.pop("validate"):
            draw.problems.append("validate stores records")
        for source, values in stored.items():
            may_be_left = source in REPLAYED and not draw.has_mended_version
            if len(values) != RECORDS and (values or not may_be_left):
                draw.problems.append(f"{source} stores {len(values)} records")
            for value, sent in zip(values, draw.sent_by(source), strict=False):
                schema_id = int.from_bytes(value[1:5])
                cases.append((json.dumps(draw.schemas_by_id[schema_id]), value[5:]))
                cases.append((json.dumps(draw.mended), standard_bytes(draw.mended, sent)))
                places.append((draw, source))
                seen[source, schema_id == list(draw.schemas_by_id)[-1]] += 1
    meanings = avro_meanings(cases)
    for (draw, source), stored, sent in zip(places, meanings[::2], meanings[1::2], strict=True):
        if not holds(stored, sent):
            draw.problems.append(f"{source} changes a value")
    return seen


def equals(stored, sent):
    """Like `holds`, for Python's values. A float that became a double keeps its sent digits."""
    if isinstance(sent, dict) and isinstance(stored, dict):
        return all(name in stored and equals(stored[name], part) for name, part in sent.items())
    if isinstance(sent, list) and isinstance(stored, list):
        return len(stored) == len(sent) and all(map(equals, stored, sent))
    return stored == (pytest.approx(sent, rel=1e-7) if isinstance(sent, float) else sent)


def read_as_confluent_does(site, draws):
    """Note what is read differently than it was meant, and return the number of records."""
    fastavro = pytest.importorskip("fastavro")
    from confluent_kafka.schema_registry import SchemaRegistryClient
    from confluent_kafka.schema_registry.avro import AvroDeserializer

    deserialize, count = AvroDeserializer(SchemaRegistryClient({"url": site.registry.url})), 0
    for draw in draws:
        unread = {source: draw.sent_by(source) for source in (*POSTED, *REPLAYED)}
        for message in draw.topic.messages():
            stored_key, stored = (
                deserialize(data, SerializationContext(draw.topic.name, side, message.headers()))
                for data, side in (
                    (message.key(), MessageField.KEY),
                    (message.value(), MessageField.VALUE),
                )
            )
            source, count = stored_key["sourceId"], count + 1
            sent = io.BytesIO(standard_bytes(draw.mended, unread[source].pop(0)))
            if not equals(stored, fastavro.schemaless_reader(sent, draw.mended)):
                draw.problems.append(f"{source} changes a value for Confluent's deserializer")
            if message.key()[1:5] != draw.topic.key_id.to_bytes(4) or stored_key["userId"] != "u-1":
                draw.problems.append(f"{source} changes a key")
    return count


@pytest.mark.external
def test_every_source_stores_what_was_sent_whatever_the_next_version_changes(
    site, make_client, tmp_path
):
    quarantine = for_everybody(site.broker)
    draws = [make_draw(site, seed) for seed in range(DRAWS)]
    client = make_client(quarantine=quarantine)

    for draw in draws:
        post_through_every_source(site, client, draw)
    Operator(tmp_path, site.gateway_file(quarantine=quarantine)).quarantine("replay")
    seen = read_back(draws)

    assert read_as_confluent_does(site, draws) == seen.total()
    assert {draw.seed: sorted(set(draw.problems)) for draw in draws if draw.problems} == {}
    # The draws must have both harmless moves and records that stay in an older version.
    for source in ("json", "v3", *REPLAYED):
        assert min(seen[source, True], seen[source, False]) >= 3 * RECORDS, seen
