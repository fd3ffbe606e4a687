"""The `topics` section: unknown members, string keys and tombstones."""

import pytest

from app.config import ConfigError
from tests.ops.operator import for_everybody
from tests.proxy.caller import CLIENT, entries, entry_codes, pulse_bytes, refusal, v3_record
from tests.support.samples import record_set
from tests.support.site import BINARY, key, pulse

INVALID = (422, "invalid_content", 42203)


def test_unknown_members_and_trailing_bytes_are_dropped_only_where_chosen(site, make_caller):
    lax, strict = site.topic(), site.topic()
    caller = make_caller(topics={lax.name: {"unknownMembers": "drop"}})

    for topic, status, code in ((lax, 200, 200), (strict, 422, 400)):
        binary = caller.post(topic, record_set([pulse_bytes(2) + b"more"]), BINARY)
        batch = caller.post(topic, topic.batch(pulse(2, extra=1)))
        streamed = caller.stream(topic, v3_record(value={"data": pulse(2, extra=1)}))
        assert (binary.status_code, batch.status_code) == (status, status)
        assert entry_codes(streamed) == [code]

    assert (lax.values(), strict.values()) == ([pulse(2)] * 3, [])


def test_each_setting_comes_from_the_first_pattern_that_has_it(settings_with):
    topics = {"orders.eu": {"tombstones": False}, "orders.*": {"tombstones": True, "key": "String"}}
    settings = settings_with(topics=topics)

    assert [
        (t.tombstones, t.string_keys) for t in map(settings.topic, ("orders.eu", "orders.us"))
    ] == [
        (False, True),
        (True, True),
    ]
    assert not settings.topic("ordersXeu").string_keys


@pytest.mark.parametrize(
    ("topics", "named"),
    [
        ({"a*": {"key": "text"}}, r"topics\.a\*\.key must be avro or string"),
        ({"a*": {"tombstone": True}}, "did you mean tombstones"),
        ({"a b": {}}, "topics: the name 'a b' must be one topic name"),
        (["a"], "topics must be a section"),
    ],
)
def test_a_wrong_setting_is_named(settings_with, topics, named):
    with pytest.raises(ConfigError, match=named):
        settings_with(topics=topics)


def test_string_keys_are_stored_as_plain_text(site, make_caller):
    topic = site.topic(key=None)
    caller = make_caller(topics={"*": {"key": "string"}})

    replies = [
        caller.post(topic, topic.batch(pulse(), key="é-1", **named), **CLIENT)
        for named in ({}, {"key_schema": '"string"'}, {"key_schema_id": 987654})
    ]
    streamed = caller.stream(topic, v3_record(key={"type": "STRING", "data": "é-1"}), **CLIENT)

    assert [reply.json["key_schema_id"] for reply in replies] == [None] * 3
    assert entries(streamed)[0]["key"] == {"type": "STRING", "size": 4}
    assert [message.key() for message in topic.messages()] == ["é-1".encode()] * 4


def test_string_keys_and_avro_keys_are_never_mixed(site, make_caller):
    plain, avro = site.topic(), site.topic()
    caller = make_caller(topics={plain.name: {"key": "string"}})

    assert refusal(caller.post(plain, plain.batch(pulse()), **CLIENT)) == INVALID
    assert caller.post(plain, record_set([pulse_bytes()]), BINARY).status_code == 422
    for topic, type_ in ((plain, "AVRO"), (avro, "STRING")):
        record = v3_record(key={"type": type_, "data": "k"})
        assert entry_codes(caller.stream(topic, record, **CLIENT)) == [400]
    assert plain.messages() == avro.messages() == []


def test_a_participant_cannot_write_a_string_key(site, make_caller):
    topic = site.topic(key=None)

    reply = make_caller(topics={"*": {"key": "string"}}).post(
        topic, topic.batch(pulse(), key="u-1")
    )

    assert (reply.status_code, topic.messages()) == (403, [])


def test_tombstones_are_stored_where_allowed_and_need_no_schema(site, make_caller):
    topic, other = site.topic(), site.topic()
    caller = make_caller(
        topics={topic.name: {"tombstones": True}}, quarantine=for_everybody(site.broker)
    )

    caller.post(topic, topic.batch(None, pulse(), None))
    reply = caller.post(topic, topic.batch(None, value_schema_id=None))
    (entry,) = entries(caller.stream(topic, v3_record(value={"data": None})))

    assert (reply.json["value_schema_id"], "value" in entry) == (None, False)
    assert [m.value() is None for m in topic.messages()] == [True, False, True, True, True]
    assert caller.post(topic, topic.batch(None, key=key("u-2"))).status_code == 403
    assert entry_codes(caller.stream(other, v3_record(value=None))) == [400]


def test_only_an_explicit_null_is_a_tombstone(topic, make_caller):
    caller = make_caller(topics={"*": {"tombstones": True}})
    only_key = {"key": {"data": key()}}
    implied = only_key, only_key | {"value": {}}, only_key | {"value": {"schema_version": 1}}

    batch = caller.post(topic, topic.batch(records=[{"key": key()}]), **CLIENT)
    streamed = caller.stream(topic, *implied, only_key | {"value": None})

    assert (refusal(batch), entry_codes(streamed)) == (INVALID, [400, 400, 400, 200])
    assert "it is missing" in batch.json["message"]
    assert [message.value() for message in topic.messages()] == [None]


@pytest.mark.parametrize("tombstones", [True, False])
def test_a_value_under_a_wrong_name_is_not_taken_for_a_null_one(site, make_caller, tombstones):
    topic = site.topic()
    caller = make_caller(
        topics={"*": {"tombstones": tombstones}}, quarantine=for_everybody(site.broker)
    )
    misnamed = {"key": key(), "Value": pulse()}

    batch = caller.post(topic, topic.batch() | {"records": [misnamed]})
    streamed = caller.stream(
        topic, {"key": {"data": key()}, "Value": {"data": pulse()}}, v3_record(value=pulse())
    )

    assert refusal(batch) == (422, "invalid_content", 422)
    assert "no value" in batch.json["message"]
    assert (entry_codes(streamed), topic.messages()) == ([400, 400], [])
