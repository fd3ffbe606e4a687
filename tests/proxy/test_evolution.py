"""Schemas that change under running phones. Behind a 200, each value keeps its meaning."""

import json
from decimal import Decimal

import pytest

from tests.proxy.caller import Caller, entry_codes, record_schema, refusal, v3_record
from tests.support.gateway import wait_for
from tests.support.samples import avro_bytes, avro_datum, framed, record_set
from tests.support.services import Registry
from tests.support.site import BINARY, Site, key, pulse

V1, V2 = record_schema(a="int"), record_schema(a="int", b=("int", 0))


def decimal(scale):
    return {"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": scale}


def timestamp(unit):
    return {"type": "long", "logicalType": f"timestamp-{unit}"}


def enum(*symbols):
    return {"type": "enum", "name": "E", "symbols": list(symbols)}


def ids(topic):
    return [int.from_bytes(message.value()[1:5]) for message in topic.messages()]


RENAMED = record_schema(bpm=("int", 0))
RENAMED["fields"][0]["aliases"] = ["f"]
NOT_HARMLESS = {
    "renamed": ("int", RENAMED, 61),
    "removed": ("int", record_schema(other=("int", 0)), 61),
    "a required field added": ("int", record_schema(f="int", needed="int"), 61),
    "another scale": (decimal(2), record_schema(f=decimal(4)), "\x04\xd2"),
    "another unit": (timestamp("millis"), record_schema(f=timestamp("micros")), 1_700_000_000_000),
    "a lost symbol": (enum("A", "B"), record_schema(f=enum("A")), "B"),
    "string to bytes": ("string", record_schema(f="bytes"), "é"),
}


class Faulty(Registry):
    """Answers questions for the latest version with `failure`, and adds `members` to schemas."""

    def __init__(self):
        super().__init__()
        self.failure, self.members = None, {}

    def answer(self, request):
        if "latest" in request.path and self.failure:
            return self.failure
        status, body = super().answer(request)
        return status, body | self.members if isinstance(body, dict) else body


@pytest.fixture
def faulty(site):
    with Faulty() as registry:
        yield Site(site.broker, registry, site.issuer)


@pytest.fixture
def faulty_caller(faulty, make_client):
    kafka = {"serialization": {"schema.registry.url": faulty.registry.url}, "schemaRefresh": 3600}
    return Caller(faulty, make_client(kafka=kafka))


@pytest.mark.parametrize("case", NOT_HARMLESS)
def test_an_old_version_is_stored_as_sent_unless_the_move_is_harmless(site, caller, case):
    type_, newer, value = NOT_HARMLESS[case]
    topic = site.topic(record_schema(f=type_))
    site.registry.register(f"{topic.name}-value", newer)

    reply = caller.post(topic, topic.batch({"f": value}))
    streamed = caller.stream(topic, v3_record(value={"schema_version": 1, "data": {"f": value}}))

    assert (reply.json["value_schema_id"], entry_codes(streamed)) == (topic.value_id, [200])
    assert ids(topic) == [topic.value_id] * 2
    read = [stored["f"] for stored in topic.values()]
    if case == "another scale":
        assert read == [Decimal("12.34")] * 2
    elif case == "another unit":
        assert [moment.year for moment in read] == [2023] * 2
    else:
        assert read == [value] * 2


def test_every_version_of_a_long_history_is_taken(site, caller):
    topic = site.topic(record_schema(f0="int"))
    for number in range(1, 120):
        site.registry.register(f"{topic.name}-value", record_schema(**{f"f{number}": "int"}))

    assert caller.post(topic, topic.batch({"f0": 1})).json["value_schema_id"] == topic.value_id


def test_a_client_can_send_the_replys_id_with_the_same_records(site, caller):
    address = record_schema("Address", street="string")
    topic = site.topic(record_schema(to=address))
    site.registry.register(f"{topic.name}-value", record_schema(to=["null", address]))
    schema_id, statuses = topic.value_id, []

    for _ in range(3):
        reply = caller.post(topic, topic.batch({"to": {"street": "x"}}, value_schema_id=schema_id))
        schema_id = reply.json.get("value_schema_id")
        statuses.append(reply.status_code)

    assert statuses == [200] * 3


def test_a_new_version_is_not_moved_back_while_the_latest_cannot_be_confirmed(
    faulty, faulty_caller
):
    first, second = faulty.topic(V1), faulty.topic(V1)
    for topic in (first, second):
        assert faulty_caller.post(topic, topic.batch()).status_code == 200
        newer_id = faulty.registry.register(f"{topic.name}-value", V2)
    value = {"a": 1, "b": 2}
    assert (
        faulty_caller.post(first, first.batch(value, value_schema_id=newer_id)).status_code == 200
    )
    faulty.registry.failure = 500, {}

    reply = faulty_caller.post(second, second.batch(value, value_schema_id=newer_id))

    assert (reply.status_code, second.messages()) == (502, [])


def test_a_schema_that_was_refused_is_taken_as_soon_as_it_is_registered(faulty, faulty_caller):
    topic, lender = faulty.topic(V1), faulty.topic(V2)
    batch = lender.batch({"a": 1, "b": 2})
    assert faulty_caller.post(topic, batch).status_code == 422

    faulty.registry.register(f"{topic.name}-value", V2)

    assert faulty_caller.post(topic, batch).status_code == 200
    assert [avro_datum(V2, message.value()) for message in topic.messages()] == [{"a": 1, "b": 2}]


@pytest.mark.parametrize("source", ["RecordSet", "v3"])
def test_the_latest_version_is_the_registrys_and_not_the_caches(faulty, faulty_caller, source):
    topic, value = faulty.topic(V1), {"a": 1, "b": 2}
    assert faulty_caller.post(topic, topic.batch()).status_code == 200
    newer_id = faulty.registry.register(f"{topic.name}-value", V2)

    def send():
        if source == "v3":
            return entry_codes(faulty_caller.stream(topic, v3_record(value={"data": value})))[0]
        body = record_set([avro_bytes(V2, value)], value_version=0)
        return faulty_caller.post(topic, body, BINARY).status_code

    assert send() == 200
    faulty.registry.failure = 500, {}
    # Only JSON shows whether it fits the last version that the registry has confirmed.
    assert send() == (200 if source == "v3" else 502)
    assert {m.value() for m in topic.messages()} == {framed(newer_id, avro_bytes(V2, value))}


@pytest.mark.parametrize("unknown_members", ["refuse", "drop"])
def test_in_an_outage_a_stream_stores_only_what_the_last_version_holds_whole(
    faulty, make_caller, unknown_members
):
    topic = faulty.topic(V1)
    kafka = {"serialization": {"schema.registry.url": faulty.registry.url}}
    caller = make_caller(kafka=kafka, topics={"*": {"unknownMembers": unknown_members}})
    old, new = (v3_record(value={"data": value}) for value in ({"a": 1}, {"a": 2, "b": 3}))
    new_key = old | {"key": {"data": key() | {"site": "x"}}}
    assert entry_codes(caller.stream(topic, old)) == [200]
    newer_id = faulty.registry.register(f"{topic.name}-value", V2)
    faulty.registry.failure = 500, {}

    assert entry_codes(caller.stream(topic, old, new, new_key, old)) == [200, 50002, 50002, 200]

    faulty.registry.failure = None
    wait_for(lambda: entry_codes(caller.stream(topic, new)) == [200], "the registry", 10)
    assert ids(topic) == [topic.value_id] * 3 + [newer_id]


def test_what_is_cached_keeps_working_while_the_registry_is_down(faulty, faulty_caller):
    topic = faulty.topic(V1)
    newer_id = faulty.registry.register(f"{topic.name}-value", V2)
    assert faulty_caller.post(topic, topic.batch({"a": 1})).status_code == 200
    faulty.registry.stop()

    assert faulty_caller.post(topic, topic.batch({"a": 2})).status_code == 200
    assert ids(topic) == [newer_id] * 2


def test_a_repeat_gets_its_first_reply_after_an_incompatible_change(site, make_caller):
    lender, topic = site.topic(V1), site.topic(V2)
    request = topic, lender.batch({"a": 1})
    first = make_caller().post(*request, headers={"Idempotency-Key": "k"})
    site.registry.register(f"{topic.name}-value", record_schema(other="string"))

    assert make_caller().post(*request).status_code == 422
    assert make_caller().post(*request, headers={"Idempotency-Key": "k"}).json == first.json
    assert len(topic.messages()) == 1


@pytest.mark.parametrize("kind", ["domainRules", "encodingRules"])
@pytest.mark.parametrize(
    ("change", "status"),
    [({}, 422), ({"mode": "WRITE"}, 422), ({"mode": "READ"}, 200), ({"disabled": True}, 200)],
)
def test_a_subject_whose_values_must_be_encrypted_takes_none_in_clear(
    faulty, faulty_caller, kind, change, status
):
    rule = {"name": "pii", "kind": "TRANSFORM", "type": "ENCRYPT", "mode": "WRITEREAD"} | change
    topic = faulty.topic()
    faulty.registry.members = {"ruleSet": {kind: [rule]}}

    replies = [
        faulty_caller.post(topic, topic.batch(pulse())),
        faulty_caller.post(topic, record_set([avro_bytes(topic.value_schema, pulse())]), BINARY),
    ]

    assert [reply.status_code for reply in replies] == [status] * 2
    if status == 422:
        assert "ENCRYPT" in replies[0].json["message"] and topic.messages() == []


@pytest.mark.parametrize(
    ("value", "path"),
    [({"e": "NEW"}, "e"), ({"b": 7}, "b"), ({"extra": 42}, "extra")],
)
def test_what_would_be_dropped_or_changed_is_invalid(site, caller, value, path):
    topic = site.topic(record_schema(e=(enum("UNKNOWN"), "UNKNOWN"), b=("boolean", False)))

    reply = caller.post(topic, topic.batch(value))

    assert refusal(reply) == (422, "invalid_content", 42203)
    assert reply.json["message"].startswith(f"records[0].value.{path}: ")
    assert topic.messages() == []


def test_half_a_surrogate_pair_is_replaced_and_counted(site, caller):
    topic = site.topic(record_schema(text="string"))
    batch = topic.batch({"text": "a\ud83d"})

    assert caller.post(topic, batch).status_code == 200
    assert topic.values() == [{"text": "a\ufffd"}]
    assert caller.post(topic, batch, path="/validate").json["replaced_count"] == 1


def test_top_level_bytes_are_stored_with_no_length(site, caller):
    topic = site.topic("bytes", key="bytes")

    caller.post(topic, topic.batch("abc", key="k"), authorities=["ROLE_SYS_ADMIN"])

    assert [(message.key(), message.value()) for message in topic.messages()] == [
        (framed(topic.key_id, b"k"), framed(topic.value_id, b"abc"))
    ]


@pytest.mark.parametrize("names", [{"namespace": "my-app.events"}, {"name": "Größe"}])
def test_names_that_only_javas_avro_reads_are_taken(site, caller, names):
    topic = site.topic(V1 | names)

    caller.post(topic, json.dumps(topic.batch({"a": 3})))

    assert [message.value() for message in topic.messages()] == [framed(topic.value_id, b"\x06")]
