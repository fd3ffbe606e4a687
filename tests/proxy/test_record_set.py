import pytest

from tests.proxy.caller import STORED_KEY, pulse_bytes, record_schema, refusal
from tests.support.samples import framed, record_set
from tests.support.site import BINARY

#: Versions 1 and 1, no project, no user, source "s-1".
HEADER = b"\x02\x02\x00\x00\x06s-1"
BROKEN = {
    "empty": b"",
    "no such union branch": b"\x02\x02\x04\x00\x06s-1\x00",
    "source is not UTF-8": b"\x02\x02\x00\x00\x02\xff\x00",
    "negative length": HEADER + b"\x02\x01\x00",
    "length past the end": HEADER + b"\x02\x7e\x06\x00",
    "count past the end": HEADER + b"\xfe\xff\xff\xff\xff\x7f\x02\x06\x00",
    "block of another size": HEADER + b"\x01\x06\x02\x06\x00",
    "version past 32 bits": b"\xff\xff\xff\xff\xff\x01" + HEADER[1:] + b"\x00",
    "a second set": 2 * (HEADER + b"\x02\x02\x06\x00"),
    "JSON": b'{"records": []}',
}


@pytest.fixture
def counts(site):
    return site.topic(record_schema(count="int"))


def test_the_numbers_are_versions_and_the_reply_has_only_their_ids(site, caller, counts):
    second_id = site.registry.register(f"{counts.name}-value", record_schema(count="long"))
    site.registry.register(f"{counts.name}-value", record_schema(count="string"))

    reply = caller.post(counts, bytes.fromhex("02 04 00 00 02 73 02 02 06 00"), BINARY, sources="s")

    assert reply.json == {"key_schema_id": counts.key_id, "value_schema_id": second_id}
    assert [message.value() for message in counts.messages()] == [framed(second_id, b"\x06")]
    assert counts.keys() == [STORED_KEY | {"sourceId": "s"}]


@pytest.mark.parametrize("version", [0, -1])
def test_a_version_below_one_is_the_latest(site, caller, counts, version):
    latest_id = site.registry.register(f"{counts.name}-value", record_schema(count="long"))
    body = record_set([b"\x06"], key_version=version, value_version=version)

    assert caller.post(counts, body, BINARY).json["value_schema_id"] == latest_id


@pytest.mark.parametrize("side", ["key_version", "value_version"])
def test_an_unknown_version_is_refused(caller, counts, side):
    reply = caller.post(counts, record_set([b"\x06"], **{side: 2}), BINARY)

    assert refusal(reply) == (422, "schema_not_found", 42205)


def test_items_may_come_in_counted_and_sized_blocks(caller, counts):
    body = HEADER + b"\x02\x02\x02" + b"\x03\x0a\x02\x04\x04\x80\x01" + b"\x00"

    assert caller.post(counts, body, BINARY).status_code == 200
    assert counts.values() == [{"count": n} for n in (1, 2, 64)]


def test_an_empty_set_is_accepted(caller, counts):
    assert caller.post(counts, record_set([]), BINARY).status_code == 200
    assert counts.messages() == []


@pytest.mark.parametrize(
    ("item", "field"),
    [(b"", "time"), (pulse_bytes()[:10], "beatsPerMinute"), (bytes(12) + b"\x04", "confidence")],
)
def test_one_item_that_does_not_decode_refuses_the_set(caller, topic, item, field):
    reply = caller.post(topic, record_set([pulse_bytes(), item, pulse_bytes()]), BINARY)

    assert refusal(reply) == (422, "invalid_content", 42203)
    assert reply.json["message"].startswith(f"records[1].value.{field}:")
    assert topic.messages() == []


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_set_is_refused(caller, counts, case):
    assert refusal(caller.post(counts, BROKEN[case], BINARY)) == (400, "bad_content", 400)
    assert counts.messages() == []


def test_a_set_that_is_cut_anywhere_is_refused(caller, topic):
    body = record_set([pulse_bytes(1), pulse_bytes(2)], project="radar", user="u-1")

    statuses = {caller.post(topic, body[:size], BINARY).status_code for size in range(len(body))}

    assert statuses == {400}
    assert topic.messages() == []


def test_a_set_goes_to_the_partition_in_the_path(caller, topic):
    for partition in (1, 2):
        caller.post(topic, record_set([pulse_bytes()]), BINARY, path=f"/partitions/{partition}")

    assert [message.partition() for message in topic.messages()] == [1, 2]
