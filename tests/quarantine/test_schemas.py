"""Replay reads an entry with the schema that it was sent in, or with one that only adds to it."""

from tests.proxy.caller import record_schema
from tests.quarantine.support import fix
from tests.support.samples import avro_bytes, avro_datum, record_set
from tests.support.site import BINARY, key


def enum(*symbols):
    return {"type": "enum", "name": "E", "symbols": list(symbols)}


def read(topic, schema):
    return [avro_datum(schema, message.value()) for message in topic.messages()]


def test_binary_fields_that_changed_places_are_not_swapped(operator, post, own):
    topic = own.topic(record_schema(lat="double", lon="double"))
    longer = record_schema(lat="double", lon="double", floor="int")
    value = {"lat": 52.0, "lon": 5.0, "floor": 3}
    post(topic, record_set([avro_bytes(longer, value)]), BINARY)
    fix(own, topic, record_schema(lon="double", lat="double", floor="int"))
    assert (operator.quarantine("replay").exit_code, topic.messages()) == (1, [])

    fix(own, topic, longer)

    assert operator.quarantine("replay").exit_code == 0
    assert read(topic, longer) == [value]


def test_an_unknown_symbol_is_left_until_the_symbol_exists(operator, post, own):
    topic = own.topic(record_schema(e=enum("A")))
    post(topic, topic.batch({"e": "NEW"}))
    fix(own, topic, record_schema(e=(enum("A"), "A")))
    assert (operator.quarantine("replay").exit_code, topic.messages()) == (1, [])

    fix(own, topic, complete := record_schema(e=(enum("A", "NEW"), "A")))

    assert operator.quarantine("replay").exit_code == 0
    assert read(topic, complete) == [{"e": "NEW"}]


def test_a_fix_that_also_changes_another_fields_unit_is_not_used(operator, post, own):
    millis, micros = (
        {"type": "long", "logicalType": f"time{u}"} for u in ("stamp-millis", "stamp-micros")
    )
    topic = own.topic(record_schema(at=millis))
    post(topic, topic.batch({"at": 1_700_000_000_000, "note": "x"}))
    fix(own, topic, record_schema(at=micros, note="string"))

    assert (operator.quarantine("replay").exit_code, topic.messages()) == (1, [])


def test_nothing_is_dropped_on_request_that_a_later_version_has_a_place_for(operator, post, own):
    topic = own.topic(record_schema(a="int"))
    post(topic, topic.batch({"a": 1, "kept": 2, "lost": 3}))
    fix(own, topic, later := record_schema(a="int", kept=("int", 0)))

    assert "dropping 1: value.lost" in operator.quarantine("replay", "--drop-ignored").stdout
    assert read(topic, later) == [{"a": 1, "kept": 2}]


def test_headers_and_the_timestamp_pass_through_quarantine(operator, post, own):
    topic = own.topic(record_schema(a="int"))
    record = {"key": key(), "value": {"a": 1, "b": 2}, "headers": [{"name": "h", "value": "eA=="}]}
    post(topic, topic.batch(records=[record | {"timestamp": 1_700_000_000_123}]))
    fix(own, topic, record_schema(a="int", b="int"))

    operator.quarantine("replay")

    (message,) = topic.messages()
    assert (message.headers(), message.timestamp()[1]) == ([("h", b"x")], 1_700_000_000_123)
