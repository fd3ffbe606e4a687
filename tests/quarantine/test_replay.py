import base64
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
from app.quarantine.backlog import Backlog
from tests.console.support import alive, event, parts_of, pick, status_rows
from tests.ops.operator import SLUICEGATE, Operator
from tests.proxy.caller import CLIENT
from tests.quarantine.support import TEXT_TIME, fix, times, write_entries
from tests.support.daemon import unused_port
from tests.support.gateway import ROOT
from tests.support.samples import avro_bytes, framed
from tests.support.site import key, pulse
from workers.topics.reader import TopicReader
from workers.topics.shared import SharedTopicError, TopicWriter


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


def test_after_a_schema_fix_each_record_is_replayed_once(operator, post, own, topic):
    post(topic, topic.batch(pulse("a"), pulse("b")))
    (stored_key,) = {
        json.loads(message.value())["key"] for message in own.broker.read("_sluicegate_quarantine")
    }
    before = operator.quarantine("replay")
    fixed_id = fix(own, topic)

    first, second = operator.quarantine("replay"), operator.quarantine("replay")

    assert (before.exit_code, before.stderr) == (1, "Replayed: 0. Left: 2.\n")
    assert "left: value.time: expected" in before.stdout
    assert (first.exit_code, first.stderr) == (0, "Replayed: 2. Left: 0.\n")
    assert (second.exit_code, second.output) == (0, "Replayed: 0. Left: 0.\n")
    assert [(message.key(), message.value()) for message in topic.messages()] == [
        (base64.b64decode(stored_key), framed(fixed_id, avro_bytes(TEXT_TIME, pulse(text))))
        for text in "ab"
    ]
    assert operator.rows("list") == []


def test_what_still_fails_stays_while_the_rest_goes(operator, post, own, topic):
    post(topic, topic.batch(pulse("a"), pulse([]), None, pulse("b")))
    fix(own, topic)

    rows = operator.rows("replay")

    assert [row["outcome"] for row in rows] == ["replayed", "left", "left", "replayed"]
    assert rows[1]["why"].startswith("value.time: expected") and "erase" in rows[2]["why"]
    assert times(topic) == ["a", "b"]
    assert [row["index"] for row in operator.rows("list")] == [1, 2]


def test_a_dry_run_writes_nothing(operator, post, own, topic):
    post(topic, topic.batch(pulse("a"), pulse([])))
    fix(own, topic)

    rows = operator.rows("replay", "--dry-run")

    assert [row["outcome"] for row in rows] == ["ready", "left"]
    assert (topic.messages(), len(own.broker.read("_sluicegate_quarantine"))) == ([], 2)


def test_filters_choose_by_topic_and_user(operator, post, own):
    first, second = own.topic(), own.topic()
    for topic in (first, second):
        for user in ("ana", "anaïs"):
            post(topic, topic.batch(pulse(user), key=key(user)))
        fix(own, topic)

    operator.quarantine("replay", "--topic", second.name, "--user", "ana")

    assert (times(first), times(second)) == ([], ["ana"])
    assert [row["topic"] for row in operator.rows("list", "--user", "ana")] == [first.name]
    assert [row["user"] for row in operator.rows("list", "--topic", second.name)] == ["anaïs"]


def test_a_chosen_partition_gets_its_records_in_the_order_sent(operator, post, own, topic):
    sent = [f"t{at}" for at in range(1200)]
    records = [
        {"key": key(f"u-{at % 23}"), "value": pulse(text), "partition": 2}
        for at, text in enumerate(sent)
    ]
    post(topic, topic.batch(records=records))
    assert len({message.partition() for message in own.broker.read("_sluicegate_quarantine")}) > 1
    fix(own, topic)

    assert operator.quarantine("replay").exit_code == 0

    assert times(topic) == sent
    assert {message.partition() for message in topic.messages()} == {2}
    assert operator.rows("list") == []


def test_records_with_no_key_are_replayed_with_none(operator, post, own):
    topic = own.topic(key=None)
    post(topic, topic.batch(pulse("a"), key=None))
    fix(own, topic)

    operator.quarantine("replay")

    assert (times(topic), topic.messages()[0].key()) == (["a"], None)
    assert operator.rows("list") == []


def test_members_are_dropped_only_on_request_and_then_named(operator, post, own, topic):
    post(topic, topic.batch(pulse("a", mood="calm")))
    fix(own, topic)

    (kept,) = operator.rows("replay")
    assert kept["why"].startswith("value.mood: expected no such member") and times(topic) == []

    assert "dropping 1: value.mood" in operator.quarantine("replay", "--drop-ignored").stdout
    assert times(topic) == ["a"]
    assert topic.messages()[0].headers()[0][0] == "sluicegate.corrected"


@pytest.mark.parametrize(
    "words", [["list", "--content"], ["list", "--content", "--json"], ["replay"]], ids=" ".join
)
def test_clients_cannot_steer_the_terminal(operator, post, own, topic, words):
    noise = "\x1b[2J\x9b\x07\r\n\u202e\x7f"
    batch = topic.batch(pulse(noise, **{noise: 1}), key=key(f"u{noise}", noise))
    post(topic, json.dumps(batch, ensure_ascii=False, indent="\t").encode())
    fix(own, topic)

    output = operator.quarantine(*words).stdout_bytes.decode()

    assert "[2J" in output
    assert all(line.isprintable() for line in output.split("\n")) and output.count("\n") in (1, 3)


def test_records_that_cannot_be_trusted_are_reported_and_left(operator, post, own, topic):
    post(topic, topic.batch(pulse("a")))
    (real,) = own.broker.read("_sluicegate_quarantine")
    entry = json.loads(real.value())
    producer = Producer({"bootstrap.servers": own.broker.bootstrap})

    def with_key(data):
        return entry | {"key": base64.b64encode(data).decode()}

    changed = [
        entry | {"format": 3},
        with_key(b"plain"),
        with_key(framed(987654, b"")),
        with_key(base64.b64decode(entry["key"])[:-1]),
        entry | {"topic": "deleted"},
        entry | {"topic": "_sluicegate_quarantine"},
        entry | {"partition": 99},
    ]
    for number, value in enumerate([b"\xff not JSON", *map(json.dumps, changed)]):
        producer.produce("_sluicegate_quarantine", value, f"id-{number}", real.partition())
    assert producer.flush(30) == 0
    fix(own, topic)

    rows = operator.rows("replay", "--user", "u-1")

    assert [row.get("why") for row in rows] == [
        None,
        *["The record is not a quarantine entry of this version"] * 2,
        "The key cannot be read: key: expected framed Avro",
        "The key cannot be read: The registry has no schema with id 987654",
        "The key cannot be read: key.sourceId: expected a string, but the data ends",
        "No topic deleted",
        "No topic _sluicegate_quarantine",
        f"{topic.name} has no partition 99",
    ]
    assert times(topic) == ["a"]


def test_a_registry_outage_ends_a_replay_and_loses_nothing(operator, post, own, topic, tmp_path):
    post(topic, topic.batch(pulse("a")))
    with Registry() as gone:
        kafka = {"serialization": {"schema.registry.url": gone.url}}
    cut_off = Operator(tmp_path, own.gateway_file(kafka=kafka))

    result = cut_off.quarantine("replay")

    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith("Error: The schema registry")
    assert len(operator.rows("list")) == 1


def test_a_reader_that_loses_kafka_fails_rather_than_ends(settings_with):
    with Broker() as broker:
        broker.create_topic(held := "held")
        producer = Producer({"bootstrap.servers": broker.bootstrap, "log_level": 0})
        producer.produce(held, b"{}", partition=0)
        assert producer.flush(30) == 0
        admin = {"bootstrap.servers": broker.bootstrap, "default.api.timeout.ms": 2000}
        reader = TopicReader(command_config(settings_with(kafka={"admin": admin})), held)
        reader.refresh()

    with closing(reader), pytest.raises(SharedTopicError, match="cannot be read from Kafka"):
        list(reader.read(0))


@pytest.mark.parametrize("command", ["list", "replay"])
def test_a_broker_that_is_down_is_one_line(own, tmp_path, command):
    admin = {"bootstrap.servers": f"127.0.0.1:{unused_port()}", "default.api.timeout.ms": 1000}

    result = Operator(tmp_path, own.gateway_file(kafka={"admin": admin})).quarantine(command)

    (line,) = result.output.splitlines()
    assert result.exit_code == 1 and "Connection refused" in line


def test_before_anything_was_held_there_is_nothing_to_list(operator):
    assert operator.quarantine("list").output == "In quarantine: 0.\n"


@pytest.mark.parametrize(
    ("block", "left"),
    [
        ("--user u-1", ["phone", "connector"]),
        ("--user u-1 --issued-before now", ["phone"]),
        ("--source s-2 --issued-before now", ["phone"]),
        ("--project radar --issued-before now", ["phone"]),
        ("--client connector", ["connector"]),
        ("--user device-7", ["provider"]),
    ],
)
def test_what_a_blocked_token_has_sent_is_left(operator, make_caller, own, topic, block, left):
    provider = {
        "issuer": "https://shop",
        "audience": "api",
        "keysUrl": f"{own.issuer.url}/.well-known/jwks.json",
    }
    rules = [{"when": {"scope": "w"}, "topics": [topic.name]}]
    caller = make_caller(auth={"providers": [provider | {"rules": rules}]})
    foreign = {"iss": "https://shop", "aud": "api", "sub": "device-7", "scope": "w"}
    connector = CLIENT | {"client_id": "connector", "sources": None}
    caller.post(topic, topic.batch(pulse("phone")))
    caller.post(topic, topic.batch(pulse("connector")), **connector)
    caller.post(topic, topic.batch(pulse("provider"), key=key("u-9", project="shop")), **foreign)
    fix(own, topic)
    operator.run("block", "add", *block.split(), "--reason", "Stolen")

    operator.quarantine("replay")

    assert [json.loads(row["json"])["time"] for row in operator.rows("list", "--content")] == left
    assert len(topic.messages()) == 3 - len(left)


def test_a_replay_leaves_silent_and_stuck_participants_as_they_are(operator, own, topic, tmp_path):
    own.broker.create_topic("_sluicegate_quarantine")
    own.broker.create_topic("_sluicegate_activity")
    named = {"project": "", "source": "s", "topic": topic.name}
    earlier = [event("ana", 72, records=1, **named), event("ben", 1, check="forbidden", **named)]
    TopicWriter(command_config(own.settings(tmp_path)), "_sluicegate_activity").write(
        [*parts_of(earlier), alive()]
    )
    for user in ("ana", "ben"):
        write_entries(own.broker, "_sluicegate_quarantine", topic, ["a", []], user)
    fix(own, topic)

    assert operator.quarantine("replay").stderr == "Replayed: 2. Left: 2.\n"

    members = "user", "records", "refusals", "stuck"
    assert pick(status_rows(operator), *members) == [("ana", 2, 0, False), ("ben", 1, 1, True)]
    table = operator.run("status").stdout.lower()
    assert (
        "silent" in table
        and "stuck" in table
        and "sending" not in table
        and "just now" not in table
    )


def test_a_replay_does_not_send_what_was_discarded_while_it_ran(
    operator, post, own, topic, monkeypatch
):
    post(topic, topic.batch(pulse("kept"), pulse("discarded")))
    fix(own, topic)
    unwanted, ask_again = operator.rows("list")[1]["id"], Backlog.removed_by_now

    def discard_first(backlog):
        command = [SLUICEGATE, "quarantine", "discard", operator.config, "--yes", "--id", unwanted]
        subprocess.run(command, check=True, capture_output=True)
        return ask_again(backlog)

    monkeypatch.setattr(Backlog, "removed_by_now", discard_first)

    assert operator.quarantine("replay").stderr == "Replayed: 1. Left: 0.\n"
    assert times(topic) == ["kept"]


def test_flask_offers_the_commands(operator, post, own, topic):
    post(topic, topic.batch(pulse("a")))
    fix(own, topic)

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
