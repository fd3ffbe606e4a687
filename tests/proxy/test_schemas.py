"""The ways to name a schema, and the schema in which records are then stored."""

import json
import time

import pytest

from tests.proxy.caller import entry_codes, record_schema, refusal, v3_record
from tests.support.samples import avro_datum
from tests.support.site import HEART_RATE, OBSERVATION_KEY, key, pulse

NO_SCHEMA = (422, "schema_not_found", 42205)


def inline(topic, schema, *values):
    return topic.batch(*values, value_schema_id=None, value_schema=json.dumps(schema))


def stored(topic, schema):
    """The schema id and the datum of each value."""
    values = (message.value() for message in topic.messages())
    return [(int.from_bytes(value[1:5]), avro_datum(schema, value)) for value in values]


def evolved(site, old, new):
    topic = site.topic(old)
    return topic, site.registry.register(f"{topic.name}-value", new)


def test_inline_schemas_are_stored_under_the_registered_ids(caller, topic):
    batch = inline(topic, HEART_RATE, pulse())
    batch |= {"key_schema_id": None, "key_schema": json.dumps(OBSERVATION_KEY, indent=2)}

    reply = caller.post(topic, batch).json

    assert (reply["key_schema_id"], reply["value_schema_id"]) == (topic.key_id, topic.value_id)
    assert stored(topic, HEART_RATE) == [(topic.value_id, pulse())]


def test_an_id_wins_over_an_inline_schema(caller, topic):
    assert caller.post(topic, topic.batch(pulse(), value_schema="not a schema")).status_code == 200


def test_an_unregistered_inline_schema_is_mapped_with_its_own_defaults(site, caller):
    schema = record_schema(a=("long", 1), b=("string", "theirs"))
    topic = site.topic(schema)

    caller.post(topic, inline(topic, record_schema("Mine", a=("int", 7)), {}))

    assert stored(topic, schema) == [(topic.value_id, {"a": 7, "b": "theirs"})]


@pytest.mark.parametrize(
    ("old", "new", "sent", "kept"),
    [
        ({"a": "int"}, {"b": ("string", "x"), "a": "long"}, {"a": 1}, {"a": 1, "b": "x"}),
        ({"a": "float"}, {"a": ["null", "float"]}, {"a": 0.5}, {"a": 0.5}),
        ({"a": ["int", "string"]}, {"a": ["null", "int", "string"]}, {"a": {"int": 1}}, {"a": 1}),
    ],
    ids=["added and widened", "made optional", "union widened"],
)
def test_an_old_id_is_mapped_to_the_latest_version(site, caller, old, new, sent, kept):
    topic, latest_id = evolved(site, record_schema(**old), record_schema(**new))

    assert caller.post(topic, topic.batch(sent)).json["value_schema_id"] == latest_id
    assert stored(topic, record_schema(**new)) == [(latest_id, kept)]


@pytest.mark.parametrize("named", ["by id", "inline"])
@pytest.mark.parametrize(
    ("old", "new", "sent", "kept"),
    [
        ("double", "float", 0.1, 0.1),
        ("long", "int", 2**40, 2**40),
        ("bytes", "string", "\xff", b"\xff"),
        ("string", ("int", 0), "many", "many"),
        (["null", "int"], ("int", 0), None, None),
    ],
)
def test_an_old_version_is_stored_unmapped_where_mapping_could_change_a_value(
    site, caller, named, old, new, sent, kept
):
    schema = record_schema(a=old)
    topic, _ = evolved(site, schema, record_schema(a=new))
    batch = topic.batch({"a": sent}) if named == "by id" else inline(topic, schema, {"a": sent})

    assert caller.post(topic, batch).json["value_schema_id"] == topic.value_id
    assert stored(topic, schema) == [(topic.value_id, {"a": kept})]


def test_a_schema_from_elsewhere_is_refused_where_mapping_could_change_a_value(site, caller):
    lender, topic = site.topic(record_schema(a="double")), site.topic(record_schema(a="float"))

    assert refusal(caller.post(topic, lender.batch({"a": 0.1}))) == NO_SCHEMA
    assert refusal(caller.post(topic, inline(topic, lender.value_schema, {"a": 0.1}))) == NO_SCHEMA
    assert topic.messages() == []


def test_a_topic_without_a_subject_takes_no_borrowed_id(site, caller, topic):
    keyless = site.topic(key=None)

    assert refusal(caller.post(keyless, topic.batch(pulse()))) == NO_SCHEMA
    assert keyless.messages() == []


def test_a_key_stays_in_its_version_even_if_the_latest_has_more_fields(site, caller):
    topic = site.topic(key=record_schema(userId="string", sourceId="string"))
    site.registry.register(f"{topic.name}-key", OBSERVATION_KEY)
    sent = {"userId": "u-1", "sourceId": "s-1"}

    reply = caller.post(topic, topic.batch(pulse(), key=sent))

    assert (reply.json["key_schema_id"], topic.keys()) == (topic.key_id, [sent])


def test_a_key_keeps_its_bytes_when_its_schema_gains_a_doc(site, make_caller):
    first, second, third = (OBSERVATION_KEY | {"doc": doc} for doc in ("One", "Two", "Three"))
    topic = site.topic(key=first)

    def stored_ids():
        caller = make_caller(topics={"*": {"tombstones": True}})
        before = len(topic.messages())
        caller.post(topic, topic.batch(None))
        for inline in (first, OBSERVATION_KEY | {"doc": "Never registered"}):
            text = json.dumps(inline, indent=1)
            caller.post(topic, topic.batch(None, key_schema_id=None, key_schema=text))
        for name in ({"schema_id": topic.key_id}, {"schema_version": 1}):
            caller.stream(topic, v3_record(key={"data": key()} | name))
        return [int.from_bytes(message.key()[1:5]) for message in topic.messages()[before:]]

    assert stored_ids() == [topic.key_id] * 5
    second_id, _ = (site.registry.register(f"{topic.name}-key", each) for each in (second, third))
    assert stored_ids() == [topic.key_id] * 5
    assert len({message.key() for message in topic.messages()}) == 1
    inline = topic.batch(pulse(), key_schema_id=None, key_schema=json.dumps(second))
    assert make_caller().post(topic, inline).json["key_schema_id"] == second_id


def test_a_new_latest_version_is_noticed_without_a_restart(site, make_caller):
    topic = site.topic(record_schema(a="int"))
    caller = make_caller(kafka={"schemaRefresh": 1})
    assert caller.post(topic, topic.batch()).json["value_schema_id"] == topic.value_id

    latest_id = site.registry.register(f"{topic.name}-value", record_schema(a="long"))
    time.sleep(1)

    assert caller.post(topic, topic.batch({"a": 1})).json["value_schema_id"] == latest_id


@pytest.mark.parametrize("named", ["schema_id", "schema", "schema_version"])
def test_a_client_that_sees_a_new_version_first_loses_none_of_its_fields(site, make_caller, named):
    topic, newer = site.topic(record_schema(a="int")), record_schema(a="int", b=("int", 0))
    caller = make_caller(kafka={"schemaRefresh": 3600})
    assert caller.post(topic, topic.batch()).status_code == 200
    newer_id = site.registry.register(f"{topic.name}-value", newer)
    name = {"schema_id": newer_id, "schema": json.dumps(newer), "schema_version": 2}[named]
    value = {"a": 1, "b": 2}

    if named == "schema_version":
        caller.stream(topic, v3_record(value={named: name, "data": value}))
    else:
        caller.post(topic, topic.batch(value, value_schema_id=None) | {f"value_{named}": name})

    assert stored(topic, newer) == [(newer_id, value)]


def test_a_version_that_was_superseded_before_the_gateway_saw_it_is_known(site, make_caller):
    topic, _ = evolved(site, record_schema(a="long"), record_schema(a="int"))
    caller = make_caller(kafka={"schemaRefresh": 3600})
    assert caller.post(topic, topic.batch()).json["value_schema_id"] == topic.value_id
    missed_id = site.registry.register(f"{topic.name}-value", record_schema(a="double"))
    site.registry.register(f"{topic.name}-value", record_schema(a="float"))

    caller.post(topic, topic.batch({"a": 0.1}, value_schema_id=missed_id))

    assert stored(topic, record_schema(a="double")) == [(missed_id, {"a": 0.1})]


def test_a_latest_version_that_cannot_be_read_is_our_fault(site, caller):
    topic = site.topic(record_schema(a="no.such.Type"))

    assert refusal(caller.post(topic, topic.batch({"a": 1}))) == (502, "bad_gateway", 50002)


def test_a_version_that_cannot_be_read_does_not_block_the_others(site, caller):
    old = record_schema(a="double")
    topic, _ = evolved(site, record_schema(a="no.such.Type"), old)
    site.registry.register(f"{topic.name}-value", record_schema(a="float"))

    reply = caller.stream(topic, v3_record(value={"schema_version": 2, "data": {"a": 0.1}}))

    assert entry_codes(reply) == [200]
    assert [datum for _, datum in stored(topic, old)] == [{"a": 0.1}]


def test_an_id_inside_a_record_is_not_taken_for_the_batchs(site, caller):
    other = site.topic(record_schema(value_schema_id="string"))
    topic = site.topic(record_schema(value_schema_id="long"))
    value = {"value_schema_id": other.value_id}
    batch = {"records": [{"value": value, "key": key()}]} | topic.batch(value)

    caller.post(topic, batch)

    assert topic.values() == [value]
