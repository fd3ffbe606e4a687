"""Confluent's v2 produce."""

import tracemalloc

import pytest

from tests.proxy.caller import CLIENT, entry_codes, refusal, v3_record
from tests.support.samples import avro_datum
from tests.support.site import key, pulse


def record(time, **members):
    return {"key": key(), "value": pulse(time)} | members


def places(topic):
    """The partition and offset of each record, by its time."""
    return {
        avro_datum(topic.value_schema, m.value())["time"]: (m.partition(), m.offset())
        for m in topic.messages()
    }


@pytest.mark.parametrize("keyed", [True, False])
def test_offsets_say_where_each_record_is_and_partitions_keep_the_order(site, caller, keyed):
    topic = site.topic() if keyed else site.topic(key=None)
    records = [record(n, key=key(user=f"u-{n // 3 % 7}") if keyed else None) for n in range(60)]

    reply = caller.post(topic, topic.batch(records=records), **CLIENT)

    found = places(topic)
    offsets = [
        {"partition": found[n][0], "offset": found[n][1], "error_code": None, "error": None}
        for n in range(60)
    ]
    ids = {"key_schema_id": topic.key_id, "value_schema_id": topic.value_id}
    assert reply.json == ids | {"offsets": offsets}
    assert list(found) == sorted(found, key=lambda n: (found[n][0], n))


def test_a_records_partition_overrides_that_of_the_path(caller, topic):
    records = [record(0), record(1, partition=0), record(2, partition=None), record(3, partition=3)]

    caller.post(topic, topic.batch(records=records), path="/partitions/2")

    assert places(topic) == {0: (2, 0), 1: (0, 0), 2: (2, 1), 3: (3, 0)}


@pytest.mark.parametrize(
    ("path", "partition"), [("", 4), ("", -1), ("/partitions/4", None), ("/partitions/-1", 0)]
)
def test_every_partition_is_checked_before_anything_is_written(caller, topic, path, partition):
    batch = topic.batch(records=[record(0), record(1, partition=partition)])

    assert refusal(caller.post(topic, batch, path=path)) == (404, "not_found", 40402)
    assert topic.messages() == []


@pytest.mark.parametrize("partition", ["one", "1.0", 1.5, True])
def test_a_partition_must_be_an_integer(caller, topic, partition):
    reply = caller.post(topic, topic.batch(records=[record(0, partition=partition)]))

    assert refusal(reply) == (422, "invalid_content", 422)


@pytest.mark.parametrize("members", [{}, {"value": None}])
def test_a_tombstone_is_refused_even_if_the_schema_allows_null(site, caller, members):
    topic = site.topic(["null", "string"])
    batch = topic.batch(records=[{"key": key(), "value": "kept"}, {"key": key()} | members])

    assert refusal(caller.post(topic, batch)) == (422, "invalid_content", 42203)
    assert topic.messages() == []


@pytest.mark.parametrize(("schema", "value"), [("int", 0), ("boolean", False), ("string", "")])
def test_primitive_keys_and_values_are_stored_even_when_falsy(site, caller, schema, value):
    topic = site.topic(schema, schema)

    caller.post(topic, topic.batch(value, key=value), **CLIENT)

    assert (topic.keys(), topic.values()) == ([value], [value])


def test_the_key_schema_of_a_batch_without_keys_is_not_looked_up(site, caller):
    topic = site.topic(key=None)

    reply = caller.post(topic, topic.batch(pulse(), key=None, key_schema='"string"'), **CLIENT)

    assert (reply.status_code, reply.json["key_schema_id"]) == (200, None)


def test_headers_are_stored_with_their_own_records(caller, topic):
    headers = [{"name": "a"}, {"name": "origin", "value": "d2F0Y2g="}]
    records = [record(1, headers=headers), record(2, headers=headers), record(3)]

    assert caller.post(topic, topic.batch(records=records, comment="hello")).status_code == 200
    stored = [("a", None), ("origin", b"watch")]
    assert [message.headers() for message in topic.messages()] == [stored, stored, None]


@pytest.mark.parametrize(
    "name",
    ["__value_schema_id", "__key_schema_id", "apicurio.value.globalId", "sluicegate.corrected"],
)
@pytest.mark.parametrize("time", [1, "an invalid value"])
def test_a_header_that_consumers_trust_is_refused(caller, topic, name, time):
    headers = [{"name": name, "value": "AAAAAAE="}]

    reply = caller.post(topic, topic.batch(records=[record(time, headers=headers)]))
    streamed = caller.stream(topic, v3_record(headers=headers), **CLIENT)

    assert (refusal(reply), entry_codes(streamed)) == ((422, "invalid_content", 422), [400])
    assert name in reply.json["message"] and topic.messages() == []


def test_each_record_is_stored_with_its_timestamp(caller, topic):
    sent = [1_700_000_000_123] * 2 + ["1700000000124", "2023-11-14T22:13:20.125Z"]
    records = [record(at, timestamp=timestamp) for at, timestamp in enumerate(sent)]

    assert caller.post(topic, topic.batch(records=records)).status_code == 200
    stored = [message.timestamp()[1] - 1_700_000_000_000 for message in topic.messages()]
    assert stored == [123, 123, 124, 125]


@pytest.mark.parametrize("timestamp", [0, -1, 10**18, "soon", "NaN", "1e9999999", 1.5, True])
def test_a_timestamp_that_cannot_be_stored_is_refused(caller, topic, timestamp):
    reply = caller.post(topic, topic.batch(records=[record(1, timestamp=timestamp)]))

    assert refusal(reply) == (422, "invalid_content", 422)
    assert "timestamp" in reply.json["message"]


def test_ids_and_partitions_may_be_text(caller, topic):
    ids = {"key_schema_id": str(topic.key_id), "value_schema_id": str(topic.value_id)}

    caller.post(topic, topic.batch(records=[record(0, partition="2")], **ids))

    assert places(topic) == {0: (2, 0)}


def test_a_batch_that_defaults_multiply_is_refused_before_it_fills_the_memory(site, caller):
    field = {"name": "text", "type": "string", "default": "x" * 60_000}
    topic = site.topic({"type": "record", "name": "Wordy", "fields": [field]})
    tracemalloc.start()
    try:
        reply = caller.post(topic, topic.batch(*[{}] * 10_000))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert (reply.status_code, "as Avro" in reply.text) == (413, True)
    assert peak_bytes < 2 * 48 * 1024 * 1024
