"""Choosing, exporting, correcting and discarding entries."""

import base64
import getpass
import json
import os
import pty
import socket
import subprocess
import time
from datetime import datetime
from types import SimpleNamespace

import pytest

from app.publish.model import Owner
from app.quarantine.backlog import QuarantineEntry, Selection
from app.quarantine.format import Place, TokenFacts
from tests.ops.operator import SLUICEGATE, Operator
from tests.proxy.caller import pulse_bytes, record_schema
from tests.quarantine.support import audit
from tests.support.samples import record_set
from tests.support.site import BINARY, key, pulse
from workers.topics.reader import KafkaRecord


def exported(operator, *words):
    return [json.loads(line) for line in operator.quarantine("export", *words).stdout.splitlines()]


@pytest.fixture
def replay_with(operator, tmp_path):
    def replay_with(content, *options):
        path = tmp_path / "corrected.jsonl"
        lines = (
            content if isinstance(content, bytes) else "\n".join(map(json.dumps, content)).encode()
        )
        path.write_bytes(lines)
        return operator.quarantine("replay", "--corrected", str(path), *options)

    return replay_with


def test_an_export_has_each_value_to_the_digit_in_a_private_file(operator, post, topic, tmp_path):
    body = json.dumps(topic.batch(pulse("TIME", note="a\u2028\ud83d")), indent="\t")
    post(topic, body.replace('"TIME"', "1.10000000000000000001").replace("\n", "\r\n").encode())
    path = tmp_path / "out.jsonl"

    first, again = (operator.quarantine("export", "--output", str(path)) for _ in range(2))

    (line,) = path.read_text().splitlines()
    assert "1.10000000000000000001" in line and json.loads(line)["value"]["note"] == "a\u2028\ud83d"
    assert (first.exit_code, path.stat().st_mode & 0o777) == (0, 0o600)
    assert again.exit_code == 1 and "exists" in again.stderr
    assert len(operator.rows("list")) == 1


def test_corrected_entries_are_replayed_and_the_others_stay(operator, post, topic, replay_with):
    post(topic, topic.batch(pulse("one"), pulse("two")))
    post(topic, record_set([b"\x01", b"\x02"], user="u-1", project="radar"), BINARY)
    first, _, third, fourth = exported(operator)
    first["value"]["time"] = 1
    third["binary"] = base64.b64encode(pulse_bytes(3)).decode()
    fourth["value"] = pulse(4)

    result = replay_with([first, third, fourth])

    assert (result.exit_code, result.stderr) == (0, "Replayed: 3. Left: 0.\n")
    assert topic.values() == [pulse(1), pulse(3), pulse(4)]
    assert [row["value"] for row in exported(operator)] == [pulse("two")]
    again = replay_with([first])
    assert again.exit_code == 1 and first["id"] in again.stderr


def test_a_changed_value_says_so_in_a_header_and_in_the_audit(operator, post, own, replay_with):
    topic = own.topic(record_schema(a="int"))
    post(topic, topic.batch({"a": "one"}, {"a": 2, "b": "é"}))
    own.registry.register(f"{topic.name}-value", record_schema(a="int", b=("string", "")))
    changed, untouched = exported(operator)

    replay_with([changed | {"value": {"a": 1}}, untouched], "--by", "Pat", "--reason", "A typo")

    first, second = (message.headers() for message in topic.messages())
    ((name, trace),), (action,) = first, audit(operator)
    assert (name, second) == ("sluicegate.corrected", None)
    assert json.loads(trace) == {
        "by": "Pat",
        "at": action["at"],
        "reason": "A typo",
        "fault": changed["reason"],
    }
    assert (action["action"], action["by"], action["reason"]) == ("correct", "Pat", "A typo")
    assert abs(datetime.fromisoformat(action["at"]).timestamp() - time.time()) < 60


def test_a_record_without_a_value_can_be_given_one_and_is_never_a_tombstone(
    own, post, topic, replay_with, tmp_path
):
    post(topic, topic.batch(records=[{"key": key()}]))
    operator = Operator(tmp_path, own.gateway_file(topics={"*": {"tombstones": True}}))

    assert "it is missing" in operator.quarantine("replay").stdout
    (row,) = exported(operator)
    assert "value" not in row and replay_with([row | {"value": pulse()}]).exit_code == 0
    assert topic.values() == [pulse()]


def test_a_corrected_file_may_be_saved_as_an_editor_would(operator, post, own, replay_with):
    topic = own.topic(record_schema(a="int"))
    post(topic, topic.batch({"a": "x"}, {"a": "y"}))
    texts = [json.dumps(row | {"value": {"a": 1}}, indent=2) for row in exported(operator)]

    replay_with("\n\n".join(texts).replace("\n", "\r\n").encode("utf-8-sig"))

    assert topic.values() == [{"a": 1}] * 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda row: [row | {"user": "u-2", "value": pulse()}], "Only value"),
        (lambda row: [row | {"topic": "other", "value": pulse()}], "Only value"),
        (lambda row: [row, row], "Object 2 of"),
        (lambda row: [{"id": row["id"]}], "neither value nor binary"),
        (lambda row: [{"value": pulse()}], "not an exported entry"),
        (lambda row: json.dumps(row)[:-1].encode(), "on line 1: It lacks a closing brace"),
        (lambda row: json.dumps(row).encode("utf-16"), "on line 1: It is not UTF-8. Save"),
        (lambda row: json.dumps(row).encode("utf-16-le"), "on line 1: It is not UTF-8. Save"),
        (lambda row: b'\n\n{"id": "a",\n"value": "\xe9"}', "on line 3: It is not UTF-8. Save"),
        (lambda row: json.dumps(row).encode() + b"\r\n\r\nDone", "line 3: The file must hold only"),
    ],
)
def test_a_bad_correction_changes_nothing(operator, post, topic, replay_with, change, cause):
    post(topic, topic.batch(pulse("a")))

    result = replay_with(change(*exported(operator)))

    assert result.exit_code == 1 and cause in result.output
    assert (topic.messages(), len(operator.rows("list")), audit(operator)) == ([], 1, [])


def test_discard_asks_first_and_takes_only_the_chosen_project(operator, post, topic):
    for project in ("radar", "other"):
        post(topic, topic.batch(pulse("a"), key=key(project=project)))

    declined = operator.quarantine("discard", "--project", "other", input="n\n")
    assert (declined.exit_code, len(operator.rows("list"))) == (1, 2)
    accepted = operator.quarantine("discard", "--project", "other", input="y\n")

    assert accepted.stderr.endswith("Discarded: 1.\n")
    assert [row["project"] for row in operator.rows("list")] == ["radar"]
    assert operator.rows("list", "--project", "other") == []


def test_the_audit_says_who_discarded_and_blocked_but_keeps_no_users_id(operator, post, own, topic):
    post(topic, topic.batch(pulse("a"), pulse("b"), key=key("ana-1234")))

    operator.quarantine("discard", "--yes", "--user", "ana-1234", "--reason", "Test data")
    for user in ("ana-1234", "ben"):
        operator.run("block", "add", "--user", user, "--reason", "Left", "--by", "Pat")
    operator.run("block", "remove", "--user", "ana-1234", "--by", "Sam")

    actions = audit(operator, "--about", "ana-1234")
    assert [(each["action"], each["by"], each["reason"]) for each in actions] == [
        ("discard", f"{getpass.getuser()}@{socket.gethostname()}", "Test data"),
        ("block", "Pat", "Left"),
        ("unblock", "Sam", None),
    ]
    assert actions[0]["what"].startswith("2 entries") and len(audit(operator)) == 4
    assert operator.run("audit").stdout.endswith(": no reason was given\n")
    assert not any(
        b"ana-1234" in message.value() for message in own.broker.read("_sluicegate_audit")
    )


def test_list_opens_with_a_line_for_each_topic_and_field(operator, post, own, topic):
    other = own.topic(record_schema(steps={"type": "array", "items": "int"}))
    post(other, other.batch({"steps": ["a"]}, {"steps": [1, "b"]}))
    for user in ("ana", "ben", "cem"):
        post(topic, topic.batch(pulse(), pulse("a"), pulse("b"), key=key(user)))

    lines = operator.quarantine("list").stdout.splitlines()

    assert lines[0].startswith(f"{topic.name}  value.time  entries: 6  users: 3  20")
    assert lines[0].endswith("expected a double (a number)")
    assert lines[1].startswith(f"{other.name}  value.steps[]  entries: 2  users: 1  ")
    assert (lines[2], len(lines)) == ("", 11)
    assert operator.quarantine("list", "--summary").stdout.splitlines() == lines[:2]


@pytest.mark.parametrize(
    "words", ["quarantine list", "quarantine replay", "erase --user u-1 --yes"]
)
def test_a_terminal_shows_progress(operator, post, topic, words):
    post(topic, topic.batch(pulse("a")))
    terminal, its_other_end = pty.openpty()
    command = [SLUICEGATE, *words.split(), str(operator.config)]

    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=its_other_end, timeout=60)

    shown = os.read(terminal, 65536)
    os.close(terminal), os.close(its_other_end)
    assert b"Reading entries: 0%\r" in shown and b"%" not in result.stdout


def test_one_entry_is_chosen_by_its_id(operator, post, topic):
    post(topic, topic.batch(pulse("a"), pulse("b")))
    first, second = operator.rows("list")

    operator.quarantine("discard", "--yes", "--id", first["id"])

    assert operator.rows("list") == [second]


def test_a_providers_subject_and_a_participant_of_that_name_are_told_apart():
    def held(user, **token):
        entry = SimpleNamespace(topic="t", token=TokenFacts(**token))
        return QuarantineEntry(KafkaRecord(0, 0, None, None), Place(b""), entry, Owner(user=user))

    own = held("ana")
    for_her = held("ana", subject="connector", provider="https://other")
    namesake = held(None, subject="ana", provider="https://other")
    everyone = (own, for_her, namesake)

    assert list(filter(Selection(user="ana").has, everyone)) == [own, for_her]
    assert list(filter(Selection(user="ana", provider="https://other").has, everyone)) == [namesake]


def test_erase_says_when_it_has_never_seen_the_id(operator, post, topic):
    post(topic, topic.batch(pulse("a")))

    result = operator.run("erase", "--user", "U-1", "--yes")

    assert result.exit_code == 0 and "never seen this user" in result.stdout
    assert len(operator.rows("list")) == 1


def test_two_erasures_at_once_both_succeed(operator, post, topic):
    for user in ("ana", "ben", "cem"):
        post(topic, topic.batch(pulse("a"), key=key(user)))
    command = [SLUICEGATE, "erase", operator.config, "--yes", "--user"]

    both = [
        subprocess.Popen([*command, user], stdout=subprocess.DEVNULL) for user in ("ana", "ben")
    ]

    assert [process.wait(60) for process in both] == [0, 0]
    assert [row["user"] for row in operator.rows("list")] == ["cem"]
    assert (
        "never seen" not in operator.run("block", "add", "--user", "ana", "--reason", "Left").output
    )
