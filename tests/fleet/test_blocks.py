"""Whom a block stops, and whom it leaves alone."""

import time

import pytest

from app.blocks.format import Block, block_key, block_value
from tests.proxy.caller import CLIENT, PROJECT_ADMIN, entry_codes, refusal, v3_record
from tests.support.gateway import wait_for
from tests.support.site import key, pulse
from workers.messages import Blocks
from workers.pool.blocks import BlockReplica
from workers.topics.reader import KafkaRecord

BLOCKED = (403, "blocked", 40301)
UNREADABLE = (503, "blocks_unavailable", 50003)
TWO_PROJECTS = {"roles": ["radar:ROLE_PARTICIPANT", "other:ROLE_PARTICIPANT"]}


@pytest.fixture
def block(kafka):
    def block(kind, id_, issued_before=None):
        kafka.share(block_key(kind, id_), block_value(Block(kind, id_, "why", 1, issued_before)))

    return block


@pytest.fixture
def post(caller, topic):
    def post(ids=None, **claims):
        return caller.post(topic, topic.batch(pulse(), key=ids or key()), **claims)

    return post


@pytest.mark.parametrize("claims", [{}, CLIENT, PROJECT_ADMIN], ids=["own", "connector", "staff"])
@pytest.mark.parametrize("named", [("user", "u-1"), ("source", "s-1"), ("project", "radar")])
def test_a_block_stops_the_record_whoever_sends_it(kafka, topic, post, block, named, claims):
    assert post(**claims).status_code == 200
    block(*named)
    assert refusal(post(**claims)) == BLOCKED
    assert len(topic.messages()) == 1
    kafka.share(block_key(*named), None)
    assert post(**claims).status_code == 200


@pytest.mark.parametrize(
    ("named", "claims"),
    [
        (("user", "u-1"), {}),
        (("client", "demo"), {}),
        (("client", "demo"), CLIENT),
        (("source", "s-1"), {"sources": ["s-1"]}),
        (("project", "radar"), {}),
        (("project", "radar"), PROJECT_ADMIN),
    ],
)
def test_a_blocked_token_is_refused_before_its_body_is_read(caller, topic, block, named, claims):
    block(*named)
    assert refusal(caller.post(topic, b"not JSON", **claims)) == BLOCKED
    assert refusal(caller.stream(topic, v3_record(), **claims)) == BLOCKED


def test_a_token_keeps_its_other_sources_and_projects(post, block):
    block("source", "s-1")
    block("project", "radar")
    assert post(key(source="s-2", project="other"), **TWO_PROJECTS).status_code == 200
    assert refusal(post(key(source="s-1", project="other"), **TWO_PROJECTS)) == BLOCKED
    assert refusal(post(key(source="s-2", project=None), **TWO_PROJECTS)) == BLOCKED


def test_one_blocked_key_refuses_a_batch_but_only_its_own_entry_of_a_stream(caller, topic, block):
    block("user", "u-2")
    keys = [key("u-1"), key("u-2"), key("u-3")]
    batch = topic.batch(records=[{"key": each, "value": pulse()} for each in keys])
    assert refusal(caller.post(topic, batch, **CLIENT)) == BLOCKED
    assert topic.messages() == []
    records = [v3_record(key={"data": each}) for each in keys]
    assert entry_codes(caller.stream(topic, *records, **CLIENT)) == [200, 40301, 200]


@pytest.mark.parametrize(
    "named", [("user", "u-1"), ("source", "s-2"), ("project", "radar"), ("client", "demo")]
)
def test_issued_before_stops_older_tokens_and_lets_the_next_login_through(post, block, named):
    cutoff = int(time.time()) - 60
    block(*named, cutoff)
    assert refusal(post(iat=cutoff - 1)) == refusal(post(iat=None)) == BLOCKED
    assert post(iat=cutoff).status_code == 200


@pytest.mark.parametrize("named", [("user", "u-1"), ("source", "s-1"), ("project", "radar")])
def test_issued_before_leaves_connectors_alone(post, block, named):
    block(*named, int(time.time()))
    assert post(**CLIENT, sources=None, iat=1000).status_code == 200


def test_issued_before_finds_a_source_that_only_the_key_names(make_caller, topic, block):
    caller = make_caller(auth={"checkSourceId": False})
    block("source", "s-1", int(time.time()) - 60)
    assert refusal(caller.post(topic, topic.batch(pulse()), sources=[], iat=1000)) == BLOCKED
    assert caller.post(topic, topic.batch(pulse()), sources=[]).status_code == 200


def test_ids_are_exact_text(post, block):
    for id_ in ("U-1", "u-1 ", "u-*", "u-", "e\u0301", "a:b"):
        block("user", id_)
    block("source", "u-1")
    assert post().status_code == post(key("\u00e9"), **CLIENT).status_code == 200
    assert refusal(post(key("a:b"), **CLIENT)) == refusal(post(key("e\u0301"), **CLIENT)) == BLOCKED


@pytest.mark.parametrize(
    "value", [b"", b"\xff", b'{"version":2,"reason":"","addedAt":1,"issuedBefore":1}']
)
def test_a_block_in_an_unknown_format_stops_everything(kafka, post, value):
    for junk in (None, b"\xff", b"planet:earth"):
        kafka.share(junk, b"{}")
    assert post().status_code == 200
    kafka.share(b"user:u-1", value)
    assert refusal(post()) == BLOCKED


def test_no_post_is_served_before_the_list_is_read(kafka, make_caller, topic, monkeypatch):
    monkeypatch.setattr(kafka, "watch_blocks", kafka.watchers.append)
    caller, batch = make_caller(server={"requestTimeout": 0.5}), topic.batch(pulse())
    wait_for(lambda: refusal(caller.post(topic, batch)) == UNREADABLE, "the keys and topics")
    assert caller.get("/health/ready").status_code == 503
    assert topic.messages() == []
    kafka.watchers[0](Blocks(1, {}, time.monotonic()))
    assert caller.get("/health/ready").status_code == 200
    wait_for(lambda: caller.post(topic, batch).status_code == 200, "the schemas")


def test_a_copy_is_used_for_five_minutes_without_kafkas_confirmation(kafka, block, post):
    block("user", "u-2")
    assert post().status_code == 200
    (update,) = kafka.watchers

    update(Blocks(0, None, time.monotonic() - 290, "timed out"))
    assert post().status_code == 200
    assert refusal(post(key("u-2"), sub="u-2")) == BLOCKED
    update(Blocks(0, None, time.monotonic() - 300, "timed out"))
    assert refusal(post()) == UNREADABLE


def test_a_new_producer_that_has_not_read_the_list_lifts_no_block(kafka, block, post):
    block("user", "u-1")
    assert refusal(post()) == BLOCKED
    kafka.watchers[0](BlockReplica().since(0))
    assert refusal(post()) == BLOCKED


def test_a_list_that_is_read_again_lifts_nothing_before_its_end_and_names_its_losses(caplog):
    replica = BlockReplica()
    replica.apply([KafkaRecord(0, 0, name, b"{}") for name in (b"kept", b"lifted", b"lost")])
    replica.caught_up(1.0)
    replica.reset()
    replica.apply([KafkaRecord(0, 0, b"kept", b"{}"), KafkaRecord(0, 1, b"lifted", None)])
    assert len(replica.since(-1).records) == 3
    replica.caught_up(2.0)
    assert list(replica.since(-1).records) == [b"kept"]
    assert "1 blocks were lost" in caplog.text
