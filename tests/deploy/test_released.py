"""What versions 0.1 and 0.2 really left in Kafka opens whole, under their own `gateway.yml`."""

import base64
import json
import time

import msgspec
import pytest
from click.testing import CliRunner
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from app.cli import main
from tests.deploy.released.deployment import (
    CONNECTOR,
    DATA_TOPICS,
    HERE,
    MENDED_NOTE,
    NOTE,
    Deployment,
    batch,
)
from tests.deploy.released.make import REPEATABLE, post_repeatable
from tests.ops.operator import SLUICEGATE
from tests.support.samples import avro_datum
from tests.support.site import key

TEXTS = {"0.1": ["binary", "chosen partition", "inline", "json"]}
TEXTS["0.2"] = sorted([*TEXTS["0.1"], "connector", "headers", "held with a key", "provider"])


@pytest.fixture
def version():
    return "0.2"


@pytest.fixture
def left(version):
    return json.loads((HERE / f"kafka-{version}.json").read_text())


@pytest.fixture
def study(apache_kafka, tmp_path, version, left):
    apache_kafka.reset()
    for name in DATA_TOPICS:
        apache_kafka.create_topic(name, 2)
    for name, topic in left["topics"].items():
        restore(apache_kafka, name, topic)
    with Deployment(tmp_path, apache_kafka, version, SLUICEGATE) as study:
        yield study


def restore(kafka, name, topic):
    """Each record gets its old offset, since the quarantine's markers name entries by offset."""
    kafka.create_topic(name, topic["partitions"], topic["settings"])
    producer, starts = Producer({"bootstrap.servers": kafka.bootstrap}), {}
    for partition, offset, *texts in topic["records"]:
        stored_key, value = (text and base64.b64decode(text) for text in texts)
        if partition not in starts:
            starts[partition] = offset
            for _ in range(offset):
                producer.produce(name, b"deleted", partition=partition)
        if name == "_sluicegate_retries":
            value = dated_now(value)
        producer.produce(name, value, stored_key, partition)
    assert producer.flush(30) == 0
    admin = AdminClient({"bootstrap.servers": kafka.bootstrap})
    if ends := [TopicPartition(name, *start) for start in starts.items() if start[1]]:
        for deletion in admin.delete_records(ends).values():
            deletion.result()
    restored = [[each.partition(), each.offset()] for each in kafka.read(name)]
    assert restored == [record[:2] for record in topic["records"]]


def dated_now(retry_record):
    """A retry key lasts an hour, so the eight bytes of its time are the only ones we change."""
    then_ms, now_ms = msgspec.msgpack.decode(retry_record)[1], time.time_ns() // 1_000_000
    return retry_record.replace(then_ms.to_bytes(8), now_ms.to_bytes(8), 1)


@pytest.fixture
def run_soon_after(study, left, monkeypatch):
    """Runs a command a minute after the file was made, since activity is kept for 90 days."""
    real_ns = time.time_ns
    shift_ns = (left["made_at"] + 60) * 10**9 - real_ns()
    monkeypatch.setattr(time, "time_ns", lambda: real_ns() + shift_ns)
    monkeypatch.setattr(time, "time", lambda: time.time_ns() / 10**9)

    def run(*words):
        result = CliRunner().invoke(main, [*words, str(study.config)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


def status(run, *options):
    return [json.loads(line) for line in run("status", "--json", *options).splitlines()]


def assert_same(rows, old_rows, *, but=()):
    """Today's rows may have more members, and may come in another order."""

    def comparable(row):
        names = {name for old in old_rows for name in old} - set(but)
        return json.dumps({name: row.get(name) for name in names}, sort_keys=True)

    assert old_rows and sorted(map(comparable, rows)) == sorted(map(comparable, old_rows))


@pytest.mark.parametrize("version", TEXTS)
@pytest.mark.parametrize("migrates", [False, True], ids=["in place", "migrated"])
def test_the_quarantine_is_listed_as_before_and_replayed_whole(study, left, version, migrates):
    study.registry.register("notes-value", MENDED_NOTE)
    if migrates:
        assert "you can delete that topic" in study.run("quarantine", "migrate").stdout
        admin = AdminClient({"bootstrap.servers": study.kafka.bootstrap})
        admin.delete_topics(["held"])["held"].result()

    listed = study.rows("quarantine", "list", "--content")
    replay = study.run("quarantine", "replay")

    assert_same(listed, left["said"]["quarantine"], but=["entry"] * migrates)
    assert (replay.returncode, study.rows("quarantine", "list")) == (0, [])
    stored = {avro_datum(MENDED_NOTE, m.value())["text"]: m for m in study.kafka.read("notes")}
    assert sorted(stored) == TEXTS[version] and len(study.kafka.read("notes")) == len(stored)
    assert stored["chosen partition"].partition() == 1
    if version == "0.2":
        assert stored["headers"].headers() == [("origin", b"watch")]


def test_every_block_is_listed_as_before_and_still_stops_its_sender(study, left):
    def post(user="ana", **claims):
        return study.post(study.token(user, **claims), batch(user, "new")).json().get("error")

    assert_same(study.rows("block", "list"), left["said"]["blocks"])
    with study.gateway():
        stopped = [
            post("blocked-user"),
            post(sources=["blocked-source"]),
            post(roles=["blocked-project:ROLE_PARTICIPANT"]),
            post(client_id="blocked-client"),
            post("stolen", iat=1_700_000_000),
        ]
        assert stopped == ["blocked"] * 5
        assert [post("stolen"), post("lifted")] == [None, None]


def test_a_batch_that_the_old_version_acknowledged_gets_its_reply_and_is_not_stored_again(
    study, left
):
    with study.gateway():
        replies = {name: post_repeatable(study, name).json() for name in REPEATABLE}
        reused = study.post(
            study.token("ana"), batch("ana", "x"), headers={"Idempotency-Key": "key-1"}
        )

    assert replies == left["said"]["replies"]
    assert reused.json()["error"] == "idempotency_key_reused"
    assert study.kafka.read("notes") == study.kafka.read("_sluicegate_quarantine") == []


def test_the_activity_shows_as_before_and_an_erased_participant_stays_out(run_soon_after, left):
    rows = status(run_soon_after)

    assert_same(rows, left["said"]["status"])
    assert_same(status(run_soon_after, "--rehearsal"), left["said"]["rehearsal"])
    assert "erased" not in {row["user"] for row in rows}


def test_a_participant_is_erased_from_what_the_old_version_recorded(study, run_soon_after):
    run_soon_after("quarantine", "migrate")
    admin = AdminClient({"bootstrap.servers": study.kafka.bootstrap})
    admin.delete_topics(["held"])["held"].result()

    said = run_soon_after("erase", "--user", "ben", "--yes")

    assert "Quarantine entries erased: 2." in said and "Activity rows erased: 3." in said
    assert {row["user"] for row in study.rows("quarantine", "list")} == {"ana", "cy"}
    users = {row["user"] for row in status(run_soon_after)}
    assert "ana" in users and "ben" not in users


def test_the_old_settings_still_apply_and_check_accepts_the_old_topics(study):
    connector = study.token("fitbit", **CONNECTOR, authorities=None, roles=None)
    device = study.device_token("d1")
    legacy = batch("ana", "legacy")
    legacy["records"][0]["value"]["unknown"] = 1
    order = {"value_schema_id": 2, "records": [{"key": "order-1", "value": None}]}

    with study.gateway():
        replies = [
            study.post(study.token("ana"), legacy, "legacy_notes"),
            study.post(connector, order, "orders.eu"),
            study.post(device, batch("cy", "own", key=key("cy", "device-d1"))),
            study.post(device, batch("cy", "foreign", key=key("cy", "device-d2"))),
            study.post(connector, batch("ana", "no rule"), "legacy_notes"),
        ]
        held = study.post(connector, batch("ana", "invalid", mood="BAD"))
        findings = [json.loads(line) for line in study.run("check", "--json").stdout.splitlines()]

    assert [reply.status_code for reply in replies] == [200, 200, 200, 403, 403]
    assert held.json()["quarantined"]
    (stored,) = study.kafka.read("legacy_notes")
    assert avro_datum(NOTE, stored.value()) == {"text": "legacy", "mood": "GOOD"}
    assert [(m.key(), m.value()) for m in study.kafka.read("orders.eu")] == [(b"order-1", None)]
    assert [row["level"] for row in findings if row["part"] == "shared topics"] == ["ok"]
    # The stand-in for the console's provider has no login page.
    assert [row["code"] for row in findings if row["level"] == "problem"] == ["login_unavailable"]
