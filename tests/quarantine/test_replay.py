import json
import os
import subprocess
import sys
from contextlib import closing

import pytest
from confluent_kafka import Producer

from app.demo.broker import Broker
from app.demo.registry import Registry
from app.pool import command_config
from tests.ops.operator import Operator, new_quarantine
from tests.quarantine.support import TEXT_TIME, fix, times
from tests.support.daemon import unused_port
from tests.support.gateway import ROOT
from tests.support.samples import avro_bytes, framed
from tests.support.site import key, pulse
from workers.topics.reader import TopicReader
from workers.topics.shared import SharedTopicError


def test_list_says_whose_record_failed_and_shows_content_only_when_asked(operator, post, topic):
    reply = post(topic, topic.batch(pulse(), pulse("private")))

    (row,) = operator.rows("list")
    text = operator.quarantine("list")

    assert row.keys() == {*("entry", "id", "time", "topic", "project", "user", "source")} | {
        *("request_id", "index", "path", "reason")
    }
    assert (row["project"], row["user"], row["source"]) == ("radar", "u-1", "s-1")
    assert row["request_id"] == reply.headers["X-Request-Id"]
    assert "user='u-1'" in text.stdout and "records[1].value.time: expected" in text.stdout
    assert "private" not in text.output
    assert json.loads(operator.rows("list", "--content")[0]["json"]) == pulse("private")


def test_after_a_schema_fix_each_record_is_replayed_once(operator, post, site, topic, held):
    post(topic, topic.batch(pulse("a"), pulse("b")))
    (stored_key,) = {message.key() for message in site.broker.read(held)}
    before = operator.quarantine("replay")
    fixed_id = fix(site, topic)

    first, second = operator.quarantine("replay"), operator.quarantine("replay")

    assert (before.exit_code, before.stderr) == (1, "Replayed: 0. Left: 2.\n")
    assert "left: value.time: expected" in before.stdout
    assert (first.exit_code, first.stderr) == (0, "Replayed: 2. Left: 0.\n")
    assert (second.exit_code, second.output) == (0, "Replayed: 0. Left: 0.\n")
    assert [(message.key(), message.value()) for message in topic.messages()] == [
        (stored_key, framed(fixed_id, avro_bytes(TEXT_TIME, pulse(text)))) for text in "ab"
    ]
    assert operator.rows("list") == []


def test_what_still_fails_stays_while_the_rest_goes(operator, post, site, topic):
    post(topic, topic.batch(pulse("a"), pulse([]), None, pulse("b")))
    fix(site, topic)

    rows = operator.rows("replay")

    assert [row["outcome"] for row in rows] == ["replayed", "left", "left", "replayed"]
    assert rows[1]["why"].startswith("value.time: expected") and "erase" in rows[2]["why"]
    assert times(topic) == ["a", "b"]
    assert [row["index"] for row in operator.rows("list")] == [1, 2]


def test_a_dry_run_writes_nothing(operator, post, site, topic, held):
    post(topic, topic.batch(pulse("a"), pulse([])))
    fix(site, topic)

    rows = operator.rows("replay", "--dry-run")

    assert [row["outcome"] for row in rows] == ["ready", "left"]
    assert (topic.messages(), len(site.broker.read(held))) == ([], 2)


def test_filters_choose_by_topic_and_user(operator, post, site):
    first, second = site.topic(), site.topic()
    for topic in (first, second):
        for user in ("ana", "anaïs"):
            post(topic, topic.batch(pulse(user), key=key(user)))
        fix(site, topic)

    operator.quarantine("replay", "--topic", second.name, "--user", "ana")

    assert (times(first), times(second)) == ([], ["ana"])
    assert [row["topic"] for row in operator.rows("list", "--user", "ana")] == [first.name]
    assert [row["user"] for row in operator.rows("list", "--topic", second.name)] == ["anaïs"]


def test_a_chosen_partition_gets_its_records_in_the_order_sent(operator, post, site, topic, held):
    sent = [f"t{at}" for at in range(1200)]
    records = [
        {"key": key(f"u-{at % 23}"), "value": pulse(text), "partition": 2}
        for at, text in enumerate(sent)
    ]
    post(topic, topic.batch(records=records))
    assert len({message.partition() for message in site.broker.read(held)}) > 1
    fix(site, topic)

    assert operator.quarantine("replay").exit_code == 0

    assert times(topic) == sent
    assert {message.partition() for message in topic.messages()} == {2}
    assert operator.rows("list") == []


def test_records_with_no_key_are_replayed_with_none(operator, post, site):
    topic = site.topic(key=None)
    post(topic, topic.batch(pulse("a"), key=None))
    fix(site, topic)

    operator.quarantine("replay")

    assert (times(topic), topic.messages()[0].key()) == (["a"], None)
    assert operator.rows("list") == []


def test_members_are_dropped_only_on_request_and_then_named(operator, post, site, topic):
    post(topic, topic.batch(pulse("a", mood="calm")))
    fix(site, topic)

    (kept,) = operator.rows("replay")
    assert kept["why"].startswith("value.mood: expected no such member") and times(topic) == []

    assert "dropping 1: value.mood" in operator.quarantine("replay", "--drop-ignored").stdout
    assert times(topic) == ["a"]


@pytest.mark.parametrize(
    "words", [["list", "--content"], ["list", "--content", "--json"], ["replay"]], ids=" ".join
)
def test_clients_cannot_steer_the_terminal(operator, post, site, topic, words):
    noise = "\x1b[2J\x9b\x07\r\n\u202e\x7f"
    batch = topic.batch(pulse(noise, **{noise: 1}), key=key(f"u{noise}", noise))
    post(topic, json.dumps(batch, ensure_ascii=False, indent="\t").encode())
    fix(site, topic)

    output = operator.quarantine(*words).stdout_bytes.decode()

    assert "[2J" in output
    assert output.removesuffix("\n").isprintable()


def test_records_that_cannot_be_trusted_are_reported_and_left(operator, post, site, topic, held):
    post(topic, topic.batch(pulse("a")))
    (real,) = site.broker.read(held)
    entry = json.loads(real.value())
    producer = Producer({"bootstrap.servers": site.broker.bootstrap})
    for key_, value in [
        (None, b"\xff not JSON"),
        (real.key(), None),
        (real.key(), json.dumps(entry | {"format": 2})),
        (b"plain", real.value()),
        (framed(987654, b""), real.value()),
        (real.key()[:-1], real.value()),
        (real.key(), json.dumps(entry | {"topic": "deleted"})),
        (real.key(), json.dumps(entry | {"topic": held})),
        (real.key(), json.dumps(entry | {"partition": 99})),
    ]:
        producer.produce(held, value, key_, real.partition())
    assert producer.flush(30) == 0
    fix(site, topic)

    rows = operator.rows("replay", "--user", "u-1")

    assert [row.get("why") for row in rows] == [
        None,
        *["The record is not a quarantine entry of this version"] * 3,
        "The key cannot be read: key: expected framed Avro",
        "The key cannot be read: The registry has no schema with id 987654",
        "The key cannot be read: key.sourceId: expected a string, but the data ends",
        "No topic deleted",
        f"No topic {held}",
        f"{topic.name} has no partition 99",
    ]
    assert times(topic) == ["a"]


def test_a_registry_outage_ends_a_replay_and_loses_nothing(
    operator, post, site, topic, held, tmp_path
):
    post(topic, topic.batch(pulse("a")))
    with Registry() as gone:
        kafka = {"serialization": {"schema.registry.url": gone.url}}
    cut_off = Operator(tmp_path, site.gateway_file(quarantine={"topic": held}, kafka=kafka))

    result = cut_off.quarantine("replay")

    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith("Error: The schema registry")
    assert len(operator.rows("list")) == 1


def test_a_reader_that_loses_kafka_fails_rather_than_ends(settings_with):
    with Broker() as broker:
        held = new_quarantine(broker)
        producer = Producer({"bootstrap.servers": broker.bootstrap, "log_level": 0})
        producer.produce(held, b"{}", partition=0)
        assert producer.flush(30) == 0
        admin = {"bootstrap.servers": broker.bootstrap, "default.api.timeout.ms": 2000}
        reader = TopicReader(command_config(settings_with(kafka={"admin": admin})), held)
        reader.refresh()

    with closing(reader), pytest.raises(SharedTopicError, match="cannot be read from Kafka"):
        list(reader.read(0))


@pytest.mark.parametrize("command", ["list", "replay"])
@pytest.mark.parametrize("fault", ["is not set", "has no topic", "Connection refused"])
def test_a_wrong_setting_is_one_line(site, tmp_path, command, fault):
    admin = {"bootstrap.servers": f"127.0.0.1:{unused_port()}", "default.api.timeout.ms": 1000}
    sections = {
        "is not set": {},
        "has no topic": {"quarantine": {"topic": "never_made"}},
        "Connection refused": {"quarantine": {"topic": "any"}, "kafka": {"admin": admin}},
    }

    result = Operator(tmp_path, site.gateway_file(**sections[fault])).quarantine(command)

    (line,) = result.output.splitlines()
    assert result.exit_code == 1 and fault in line


def test_flask_offers_the_commands(operator, post, site, topic):
    post(topic, topic.batch(pulse("a")))
    fix(site, topic)

    def flask(*words):
        return subprocess.run(
            [sys.executable, "-m", "flask", *words],
            cwd=ROOT,
            env=os.environ | {"GATEWAY_CONFIG": str(operator.config)},
            input="",
            capture_output=True,
            text=True,
        )

    # Other tests leave broken schemas in the registry, so `check` may have problems to report.
    assert topic.name in flask("check", "--all").stdout
    assert topic.name in flask("quarantine", "list").stdout
    assert flask("quarantine", "replay").returncode == 0
    assert times(topic) == ["a"]


@pytest.mark.parametrize("entry", ["from flask.cli import main", "from app.cli import main"])
def test_a_token_command_imports_nothing_of_the_gateway(entry):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {entry}; main()"

    result = subprocess.run(
        [sys.executable, "-c", script, "token-status", "absent.pull"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )

    modules = result.stdout.split()
    heavy = ("confluent_kafka", "gunicorn", "workers", "prometheus_client", "lzfse")
    rooms = tuple(f"app.{room}" for room in ("auth", "codec", "publish", "proxy"))
    assert "app.tokens.grants.status" in modules
    assert [name for name in modules if name.startswith(heavy + rooms)] == []
