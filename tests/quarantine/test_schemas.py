"""Replay reads an entry with the schema that it was sent in, or with one that only adds to it."""

import base64
import json
from pathlib import Path

from confluent_kafka import Producer

from app.demo.registry import Registry
from tests.ops.operator import Operator
from tests.proxy.caller import record_schema
from tests.quarantine.support import fix
from tests.support.samples import avro_bytes, avro_datum, record_set
from tests.support.site import BINARY, key


def enum(*symbols):
    return {"type": "enum", "name": "E", "symbols": list(symbols)}


def read(topic, schema):
    return [avro_datum(schema, message.value()) for message in topic.messages()]


def test_binary_fields_that_changed_places_are_not_swapped(operator, post, site):
    topic = site.topic(record_schema(lat="double", lon="double"))
    longer = record_schema(lat="double", lon="double", floor="int")
    value = {"lat": 52.0, "lon": 5.0, "floor": 3}
    post(topic, record_set([avro_bytes(longer, value)]), BINARY)
    fix(site, topic, record_schema(lon="double", lat="double", floor="int"))
    assert (operator.quarantine("replay").exit_code, topic.messages()) == (1, [])

    fix(site, topic, longer)

    assert operator.quarantine("replay").exit_code == 0
    assert read(topic, longer) == [value]


def test_an_unknown_symbol_is_left_until_the_symbol_exists(operator, post, site):
    topic = site.topic(record_schema(e=enum("A")))
    post(topic, topic.batch({"e": "NEW"}))
    fix(site, topic, record_schema(e=(enum("A"), "A")))
    assert (operator.quarantine("replay").exit_code, topic.messages()) == (1, [])

    fix(site, topic, complete := record_schema(e=(enum("A", "NEW"), "A")))

    assert operator.quarantine("replay").exit_code == 0
    assert read(topic, complete) == [{"e": "NEW"}]


def test_a_fix_that_also_changes_another_fields_unit_is_not_used(operator, post, site):
    millis, micros = (
        {"type": "long", "logicalType": f"time{u}"} for u in ("stamp-millis", "stamp-micros")
    )
    topic = site.topic(record_schema(at=millis))
    post(topic, topic.batch({"at": 1_700_000_000_000, "note": "x"}))
    fix(site, topic, record_schema(at=micros, note="string"))

    assert (operator.quarantine("replay").exit_code, topic.messages()) == (1, [])


def test_nothing_is_dropped_on_request_that_a_later_version_has_a_place_for(operator, post, site):
    topic = site.topic(record_schema(a="int"))
    post(topic, topic.batch({"a": 1, "kept": 2, "lost": 3}))
    fix(site, topic, later := record_schema(a="int", kept=("int", 0)))

    assert "dropping 1: value.lost" in operator.quarantine("replay", "--drop-ignored").stdout
    assert read(topic, later) == [{"a": 1, "kept": 2}]


def test_headers_pass_through_quarantine(operator, post, site):
    topic = site.topic(record_schema(a="int"))
    record = {"key": key(), "value": {"a": 1, "b": 2}, "headers": [{"name": "h", "value": "eA=="}]}
    post(topic, topic.batch(records=[record]))
    fix(site, topic, record_schema(a="int", b="int"))

    operator.quarantine("replay")

    assert [message.headers() for message in topic.messages()] == [[("h", b"x")]]


def test_entries_and_markers_that_release_0_1_wrote_still_replay(site, held, tmp_path):
    """The file holds a registry's schemas and a quarantine topic, as that release left them."""
    left = json.loads(Path(__file__).with_name("written_by_0.1.json").read_text())
    site.broker.create_topic(left["topic"])
    producer = Producer({"bootstrap.servers": site.broker.bootstrap})
    for record in left["records"]:
        stored_key = record["key"] and base64.b64decode(record["key"])
        producer.produce(held, record["value"].encode(), stored_key, record["partition"])
    assert producer.flush(30) == 0
    fixed = record_schema(text="string", e=enum("A", "B"))
    with Registry() as registry:
        for subject, schema in [*left["schemas"], (f"{left['topic']}-value", fixed)]:
            registry.register(subject, schema)
        kafka = {"serialization": {"schema.registry.url": registry.url}}
        operator = Operator(tmp_path, site.gateway_file(quarantine={"topic": held}, kafka=kafka))

        assert operator.quarantine("replay").stderr == "Replayed: 4. Left: 0.\n"

    assert [avro_datum(fixed, m.value()) for m in site.broker.read(left["topic"])] == [
        {"text": "json", "e": "B"},
        {"text": "cut \ufffd", "e": "A"},
        {"text": "inline", "e": "B"},
        {"text": "binary", "e": "B"},
    ]
