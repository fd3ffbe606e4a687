"""Whom a block stops, and whom it leaves alone."""

import math
import time

import pytest
from confluent_kafka import KafkaError

from app.auth.sender import OPERATOR
from app.blocks import block_list as blocks
from app.blocks.block_list import Blocked, BlockList, NotBlocked
from app.blocks.format import Block, block_key, block_value
from app.codec.binary.stored_key import StoredKey
from app.publish.model import Submission
from tests.proxy.caller import CLIENT, PROJECT_ADMIN, entry_codes, refusal, v3_record
from tests.support.site import key, pulse
from workers.topics.shared import BLOCKS, SharedTopicError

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


def test_no_post_is_served_before_the_list_is_read(kafka, caller, topic, post, monkeypatch):
    monkeypatch.setattr(blocks, "_WAIT_S", 0.05)
    monkeypatch.setattr(kafka, "follow", lambda _, replica: kafka.replicas.append(replica))
    assert refusal(post()) == UNREADABLE
    assert caller.get("/health/ready").status_code == 503
    assert topic.messages() == []
    kafka.replicas[0].caught_up(time.monotonic())
    assert post().status_code == caller.get("/health/ready").status_code == 200


def test_a_list_that_stays_unreadable_is_an_outage(kafka, post):
    assert post().status_code == 200
    (replica,) = kafka.replicas
    error = SharedTopicError(BLOCKS.name, "read", KafkaError(KafkaError._TIMED_OUT))
    replica.caught_up(time.monotonic())
    replica.fell_behind(error)
    assert post().status_code == 200
    replica.caught_up(time.monotonic() - blocks.MAX_AGE_S)
    replica.fell_behind(error)
    assert refusal(post()) == UNREADABLE


def test_a_list_that_is_reset_just_after_its_check_still_stops_a_key(monkeypatch):
    blocks = BlockList(None)
    blocks.cutoffs["user"]["ben"] = math.inf
    monkeypatch.setattr(blocks, "require_current", blocks.reset)

    with pytest.raises(Blocked):
        NotBlocked(blocks, None).check_key(
            Submission("steps", OPERATOR), StoredKey(b"", {"userId": "ben"})
        )
