"""What versions 0.1 and 0.2 left in their own quarantine topic."""

import base64
import json
import subprocess
from pathlib import Path

import pytest
from confluent_kafka import Producer

from app.demo.registry import Registry
from app.quarantine.store import QuarantineWriter
from tests.ops.operator import SLUICEGATE, Operator
from tests.proxy.caller import record_schema
from tests.quarantine.support import fix, times, write_entries
from tests.support.samples import avro_datum

FIXED = record_schema(text="string", e={"type": "enum", "name": "E", "symbols": ["A", "B"]})
TEXTS = {
    "0.1": ["binary", "cut \ufffd", "inline", "json"],
    "0.2": ["binary", "json", "of another user"],
}


@pytest.fixture
def operator_of(own, tmp_path):
    """The mock cannot delete a topic, but a file that does not name the old one is blind to it."""
    own.broker.create_topic("old")
    return lambda old_topic, **sections: Operator(
        tmp_path, own.gateway_file(quarantine={"topic": old_topic}, **sections)
    )


@pytest.mark.parametrize("version", TEXTS)
@pytest.mark.parametrize("reads", ["the old topic", "both topics", "the copies"])
def test_what_a_release_wrote_is_listed_and_replayed(own, operator_of, version, reads):
    """The file holds a registry's schemas and a quarantine topic, as that release left them."""
    left = json.loads(Path(__file__).with_name(f"written_by_{version}.json").read_text())
    own.broker.create_topic(left["topic"])
    producer = Producer({"bootstrap.servers": own.broker.bootstrap})
    for record in left["records"]:
        stored_key = record["key"] and base64.b64decode(record["key"])
        producer.produce("old", record["value"].encode(), stored_key, record["partition"])
    assert producer.flush(30) == 0
    with Registry() as registry:
        for subject, schema in [*left["schemas"], (f"{left['topic']}-value", FIXED)]:
            registry.register(subject, schema)
        kafka = {"serialization": {"schema.registry.url": registry.url}}
        with_old = operator_of("old", kafka=kafka)
        operator = operator_of(None, kafka=kafka) if reads == "the copies" else with_old
        before = with_old.rows("list", "--content")
        if reads != "the old topic":
            assert "you can delete that topic" in with_old.quarantine("migrate").stdout

        listed = operator.rows("list", "--content")
        assert operator.quarantine("replay").stderr == f"Replayed: {len(before)}. Left: 0.\n"
        assert with_old.rows("list") == []

    ids = [row["id"] for row in listed]
    assert [row | {"entry": ""} for row in listed] == [row | {"entry": ""} for row in before]
    assert ids == left.get("ids", ids)
    stored = [avro_datum(FIXED, message.value()) for message in own.broker.read(left["topic"])]
    assert sorted(value["text"] for value in stored) == TEXTS[version]


def test_copies_are_replayed_before_the_later_entries_that_they_follow(own, operator_of, topic):
    own.broker.create_topic("_sluicegate_quarantine")
    users = [f"u{number}" for number in range(6)]
    for user in users:
        write_entries(own.broker, "old", topic, [f"{user} 1", f"{user} 2"], user, version=1)
        write_entries(own.broker, "_sluicegate_quarantine", topic, [f"{user} 3"], user)
    fix(own, topic)
    assert [operator_of("old").quarantine("migrate").stdout.split("\n")[0] for _ in range(2)] == [
        f"Copied to _sluicegate_quarantine: {count}." for count in (12, 0)
    ]

    operator_of(None).quarantine("replay")

    for user in users:
        assert [text[-1] for text in times(topic) if text.startswith(user)] == ["1", "2", "3"]


def test_a_migration_does_not_bring_back_what_is_removed_beside_it(
    own, operator_of, topic, monkeypatch
):
    write_entries(own.broker, "old", topic, ["secret"], "ana", version=1)
    operator, copy = operator_of("old"), QuarantineWriter.copy

    def discard_copy_and_die(writer, entries):
        command = [SLUICEGATE, "quarantine", "discard", operator.config, "--yes"]
        subprocess.run(command, check=True, capture_output=True)
        copy(writer, entries)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(QuarantineWriter, "copy", discard_copy_and_die)
        assert operator.quarantine("migrate").exit_code == 1

    assert b"secret" in own.broker.read("_sluicegate_quarantine")[-1].value()
    assert operator.rows("list") == operator_of(None).rows("list") == []
    assert operator.quarantine("migrate").exit_code == 0
    assert own.broker.read("_sluicegate_quarantine")[-1].value() is None


def test_the_old_topic_must_be_kept_while_it_grows_or_has_records_without_a_copy(
    own, operator_of, topic, monkeypatch
):
    write_entries(own.broker, "old", topic, ["a"], version=1)
    operator, copy = operator_of("old"), QuarantineWriter.copy
    producer = Producer({"bootstrap.servers": own.broker.bootstrap})

    def copy_while_it_grows(writer, entries):
        producer.produce("old", b"not an entry", b"key")
        assert producer.flush(30) == 0
        copy(writer, entries)

    with monkeypatch.context() as patch:
        patch.setattr(QuarantineWriter, "copy", copy_while_it_grows)
        growing = operator.quarantine("migrate")
    unreadable = operator.quarantine("migrate")
    (defective,) = [row for row in operator.rows("list") if "defect" in row]
    operator.quarantine("discard", "--yes", "--id", defective["id"])

    assert (growing.exit_code, unreadable.exit_code) == (1, 1)
    assert "still writes" in growing.stderr and "are not entries" in unreadable.stderr
    assert operator.quarantine("migrate").exit_code == 0


def test_an_old_topic_that_has_the_new_name_is_read_and_never_called_deletable(
    own, operator_of, topic
):
    own.broker.create_topic("_sluicegate_quarantine")
    for version in (1, 2):
        write_entries(own.broker, "_sluicegate_quarantine", topic, [f"v{version}"], version=version)
    fix(own, topic)
    operator = operator_of("_sluicegate_quarantine")

    assert "nothing to migrate" in operator.quarantine("migrate").stdout
    assert [operator.quarantine("replay").exit_code for _ in range(2)] == [0, 0]
    assert times(topic) == ["v1", "v2"]
