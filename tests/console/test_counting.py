"""Whose row each kind of post changes, through the routes and with Kafka in memory."""

import time
from dataclasses import replace

import pytest
from msgspec.structs import replace as changed

from app import create_app
from app.activity.observer import increments
from app.auth.permissions import Grants
from app.auth.sender import Sender
from app.blocks.format import ERASED_VALUE, Block, block_key, block_value, erased_key
from app.demo.issuer import Issuer
from app.publish.model import Outcome, Owner, Tally
from app.publish.refusal import Refusal
from tests.console.support import load, parts_of, pick, rows_in
from tests.ops.operator import for_everybody
from tests.proxy.caller import CLIENT, Caller, pulse_bytes, v3_record
from tests.support.memory_kafka import MemoryKafka
from tests.support.samples import record_set
from tests.support.site import BINARY, Site, key, pulse
from workers.messages import UNKNOWN

CONNECTOR = Sender("connector", 0, Grants(unrestricted=True), is_client=True)
WHO = ("project", "user", "source")


@pytest.fixture
def site(site):
    return Site(MemoryKafka(), site.registry, site.issuer)


@pytest.fixture
def make_caller(site, topic, tmp_path):
    def make(**sections):
        app = create_app(site.settings(tmp_path, **sections), site.broker)
        return Caller(site, app.test_client())

    return make


@pytest.fixture
def caller(make_caller):
    return make_caller()


@pytest.fixture
def rows(site):
    return lambda **options: rows_in(load(parts_of(site.broker.activity)), **options)


def of_users(topic, *users):
    return topic.batch(records=[{"key": key(user), "value": pulse()} for user in users])


def test_batches_record_sets_and_streams_add_up(caller, topic, rows):
    caller.post(topic, topic.batch(pulse(1), pulse(2)))
    caller.post(topic, record_set([pulse_bytes()] * 3), BINARY)
    caller.stream(topic, v3_record(), v3_record())

    assert pick(rows(), *WHO, "topic", "records") == [("radar", "u-1", "s-1", topic.name, 7)]
    assert len(topic.messages()) == 7


def test_every_owner_in_a_connectors_batch_is_counted(caller, topic, rows):
    caller.post(topic, of_users(topic, "ana", "ben", "ana"), **CLIENT)

    assert pick(rows(), "user", "records") == [("ana", 2), ("ben", 1)]


def test_a_refusal_has_its_check_and_path_but_not_the_value(caller, site, topic, rows):
    caller.post(topic, topic.batch(pulse(1), pulse("private")))

    (row,) = rows()
    assert (row["records"], row["refusals"], row["stuck"]) == (0, 1, True)
    assert row["last_refusal"]["check"] == "invalid_record"
    assert row["last_refusal"]["path"] == "records[1].value.time"
    assert b"private" not in parts_of(site.broker.activity)[0][1]


def test_quarantined_records_are_counted_apart(make_caller, site, topic, rows):
    caller = make_caller(quarantine=for_everybody(site.broker))

    caller.post(topic, topic.batch(pulse(1), pulse("soon"), pulse(3)))

    assert pick(rows(), "records", "quarantined", "refusals") == [(2, 1, 0)]


def test_a_foreign_key_counts_against_its_sender_and_names_nobody_else(caller, topic, rows):
    assert caller.post(topic, of_users(topic, "ben")).status_code == 403

    assert pick(rows(), *WHO, "refusals_by_check") == [("radar", "u-1", None, {"forbidden": 1})]


@pytest.mark.parametrize("has_listed_topics", [False, True])
def test_an_expired_token_counts_for_its_user_until_a_post_succeeds(
    caller, topic, rows, has_listed_topics
):
    if has_listed_topics:
        caller.get("/topics")
    caller.post(topic, topic.batch(pulse()), exp=int(time.time()) - 3600)
    assert pick(rows(), "user", "topic", "stuck") == [("u-1", topic.name, True)]

    time.sleep(0.002)
    caller.post(topic, topic.batch(pulse()))
    assert pick(rows(), "refusals", "stuck") == [(0, False), (1, False)]


@pytest.mark.parametrize("expiry", [3600, -3600], ids=["current", "expired"])
def test_a_forged_token_changes_nothing(caller, topic, rows, expiry):
    forged = Issuer().token(exp=int(time.time()) + expiry)

    reply = caller.post(topic, topic.batch(pulse()), headers={"Authorization": f"Bearer {forged}"})

    assert reply.status_code == 401 and rows() == []


def test_a_refused_client_is_no_participant(caller, topic, rows):
    caller.post(topic, b"{", **CLIENT | {"client_id": "u-1", "sub": "u-1"})

    assert pick(rows(), *WHO) == [(None, None, "u-1")]


def test_validation_reads_and_repeats_are_not_traffic(caller, topic, rows):
    for _ in range(2):
        caller.post(topic, topic.batch(pulse()), headers={"Idempotency-Key": "once"})
    caller.post(topic, topic.batch(pulse()), path="/validate")
    caller.post(topic, topic.batch(pulse("soon")), path="/validate")
    caller.get("/topics/nothing")

    assert pick(rows(), "records", "refusals") == [(1, 0)]


def test_one_sender_cannot_make_rows_without_end(make_caller, topic, rows):
    caller = make_caller(auth={"checkSourceId": False})
    for number in range(50):
        caller.request("POST", f"/topics/missing_{number}", {})
        caller.request("POST", f"/topics/<b>{number}", {})
        caller.post(topic, topic.batch(pulse(), key=key(source=f"{number}" * 1000)))
    many = [{"key": key(source=f"x{number}"), "value": pulse()} for number in range(500)]
    caller.post(topic, topic.batch(records=many))

    assert len(rows()) <= 42 and max(len(row["source"] or "") for row in rows()) <= 255
    assert "missing_0" in {row["topic"] for row in rows()}
    assert sum(row["refusals"] for row in rows()) == 100
    assert sum(row["records"] for row in rows()) == 550


def test_recording_can_be_turned_off(make_caller, topic, rows):
    reply = make_caller(activity={"enabled": False}).post(topic, topic.batch(pulse()))

    assert reply.status_code == 200 and rows() == []


def test_a_failure_to_record_does_not_fail_the_post(make_caller, site, topic):
    site.broker.count_activity = lambda _: 1 / 0

    assert make_caller().post(topic, topic.batch(pulse())).status_code == 200


def counted(*outcomes):
    now_ms = int(time.time() * 1000)
    return rows_in(load(parts_of(i for each in outcomes for i in increments(each, False, now_ms))))


def stored_by(sender, records=1):
    tallies = [Tally(Owner("radar", "ana", "s-1"), records)]
    return Outcome("steps", sender, topic_exists=True, tallies=tallies)


def test_another_providers_user_is_its_subject_and_not_radars_namesake():
    radars = replace(CONNECTOR, is_client=False, grants=replace(CONNECTOR.grants, user="ana"))
    namesake = replace(radars, is_radar=False, issuer="https://other")
    stranger = replace(namesake, grants=replace(radars.grants, user="zed"))

    rows = counted(stored_by(radars), stored_by(namesake, 2), stored_by(stranger, 3))

    assert pick(rows, "user", "issuer", "records") == [
        ("ana", "https://other", 2),
        ("ana", None, 1),
        ("zed", "https://other", 3),
    ]


def test_an_expired_token_cannot_invent_topics_without_end(caller, topic, rows):
    for number in range(100):
        caller.request("POST", f"/topics/invented_{number}", b"{}", exp=1)
    caller.post(topic, topic.batch(pulse()))

    assert len(rows()) == 10 and sum(row["refusals"] for row in rows()) == 100
    assert (topic.name, 1) in pick(rows(), "topic", "records")


def test_no_refusal_of_an_erased_user_is_recorded(site, caller, topic, rows):
    site.broker.share(erased_key("u-1", ""), ERASED_VALUE)
    site.broker.share(
        block_key("project", "radar"), block_value(Block("project", "radar", "Ended"))
    )

    for claims in ({}, {"exp": 1}, CLIENT, {"sub": "ben"}):
        assert caller.post(topic, topic.batch(pulse()), **claims).status_code in (401, 403)

    assert "u-1" not in {row["user"] for row in rows()} and ("ben",) in pick(rows(), "user")


def test_the_stored_part_of_a_failed_batch_is_counted_once_with_its_resend():
    failure, spans = Refusal("kafka_failed", "Failed"), [(0, 7, 3), (UNKNOWN, UNKNOWN, 2)]
    resend = stored_by(CONNECTOR, 5)

    rows = counted(changed(resend, refusal=failure, spans=spans), resend)

    assert pick(rows, "records", "refusals") == [(5, 1)]


def test_the_records_that_a_grown_batch_repeats_are_counted_once():
    first, grown = (stored_by(CONNECTOR, count) for count in (50, 350))

    assert pick(counted(first, changed(grown, repeated_records=50)), "records") == [(350,)]


class TestRehearsal:
    @pytest.fixture
    def held(self, site):
        site.broker.create_quarantine()
        return "_sluicegate_quarantine"

    @pytest.fixture
    def caller(self, make_caller, held):
        return make_caller(server={"rehearsal": True})

    def test_no_post_succeeds_and_nothing_is_stored(self, caller, site, topic, held):
        replies = [
            caller.post(topic, topic.batch(pulse())),
            caller.post(topic, topic.batch()),
            caller.post(topic, topic.batch(pulse("soon"))),
            caller.post(topic, topic.batch(pulse()), path="/partitions/0"),
            caller.post(topic, topic.batch(pulse()), path="/validate"),
            caller.post(topic, record_set([pulse_bytes()]), BINARY),
            stream := caller.stream(topic, v3_record(), v3_record()),
        ]

        assert [reply.status_code for reply in replies] == [503] * 7
        assert stream.text.count('"error_code":50003') == 2
        assert topic.messages() == site.broker.read(held) == []

    def test_retry_keys_are_neither_kept_nor_answered(self, caller, make_caller, topic):
        def post(to):
            return to.post(topic, topic.batch(pulse()), headers={"Idempotency-Key": "once"})

        statuses = [post(to).status_code for to in (caller, make_caller(), caller)]

        assert statuses == [503, 200, 503] and len(topic.messages()) == 1

    def test_it_is_counted_apart_from_real_traffic(self, caller, topic, rows):
        caller.post(topic, topic.batch(pulse(), pulse("soon")))
        caller.post(topic, topic.batch(pulse()), path="/validate")
        assert caller.post(topic, topic.batch(pulse()), sub="ben").status_code == 403
        caller.post(topic, topic.batch(pulse()), headers={"Authorization": "Bearer ana"})

        assert rows() == []
        members = "user", "records", "would_store", "would_quarantine", "refusals_by_check"
        assert pick(rows(rehearsal=True), *members) == [
            ("ben", 0, 0, 0, {"forbidden": 1}),
            ("u-1", 0, 1, 1, {}),
            (None, 0, 0, 0, {"token_rejected": 1}),
        ]
