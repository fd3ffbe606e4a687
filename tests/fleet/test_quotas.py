"""Quotas, on a clock that the tests move."""

import os
from functools import partial
from types import SimpleNamespace

import pytest

from app import services
from app.auth.permissions import Grants
from app.auth.sender import Sender
from app.config import ConfigError, Quota, load_settings
from app.publish.model import EncodedBatch, Submission
from app.quotas import Buckets, QuotaExceeded, WithinQuota
from tests.proxy.caller import CLIENT, entry_codes, refusal, v3_record
from tests.support.site import key, pulse
from workers.messages import Cause, Failed, PoolError

EXCEEDED = (429, "quota_exceeded", 429)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(services, "WithinQuota", partial(WithinQuota, clock=lambda: clock.now))
    return clock


@pytest.fixture
def caller(clock, make_caller):
    return make_caller(quotas={"recordsPerMinute": 10})


@pytest.fixture
def post(caller, topic):
    def post(records, user="u-1", **options):
        batch = topic.batch(*[pulse()] * records, key=key(user))
        return caller.post(topic, batch, **{"sub": user, "user_name": user} | options)

    return post


def test_the_excess_is_refused_until_retry_after_has_passed(post, topic, clock):
    assert post(5).status_code == post(5).status_code == 200
    refused = post(3)
    assert refusal(refused) == EXCEEDED
    assert refused.headers["Retry-After"] == "18"
    assert len(topic.messages()) == 10
    assert post(10, "u-2").status_code == 200
    clock.now += 17
    assert refusal(post(3)) == EXCEEDED
    clock.now += 1
    assert post(3).status_code == 200


def test_bytes_count_as_kafka_gets_them(clock, make_caller, topic):
    batch = topic.batch(pulse())
    assert make_caller().post(topic, batch).status_code == 200
    (stored,) = topic.messages()
    caller = make_caller(quotas={"bytesPerMinute": 3 * len(stored.key() + stored.value())})
    assert [caller.post(topic, batch).status_code for _ in range(4)] == [200, 200, 200, 429]


def test_a_batch_above_the_quota_passes_even_behind_a_small_one_and_is_paid_off(post, clock):
    for _ in range(3):
        assert post(1).status_code == post(99).status_code == 200
        assert post(1).headers["Retry-After"] == "546"
        clock.now += 600


def test_what_is_not_written_uses_no_quota(post, caller, kafka, topic, monkeypatch):
    def fail(*_):
        raise PoolError(Failed(Cause.TIMEOUT, "Kafka did not answer."))

    retry = {"Idempotency-Key": "k"}
    for _ in range(3):
        assert post(5, path="/validate").status_code == 200
        assert post(5, headers=retry).status_code == 200
        assert caller.post(topic, topic.batch(pulse(), pulse(time="x"))).status_code == 422
        with monkeypatch.context() as patch:
            patch.setattr(kafka, "produce", fail)
            assert post(5).status_code == 504
    assert post(5).status_code == 200
    assert refusal(post(1)) == EXCEEDED
    assert post(5, headers=retry).status_code == post(5, path="/validate").status_code == 200


def test_a_stream_is_counted_record_by_record(caller, topic):
    assert entry_codes(caller.stream(topic, *[v3_record()] * 12)) == [200] * 10 + [429] * 2


def test_a_client_has_no_quota_unless_its_rule_sets_one(clock, make_caller, topic):
    rules = [
        {"when": {"client_id": "fitbit"}, "topics": ["*"], "quotas": {"recordsPerMinute": 4}},
        {"when": {"client_id": "demo"}, "topics": ["*"]},
    ]
    caller = make_caller(quotas={"recordsPerMinute": 1}, auth={"rules": rules})

    def statuses(**claims):
        batch = topic.batch(pulse(), pulse())
        return [caller.post(topic, batch, **claims).status_code for _ in range(3)]

    assert statuses(**CLIENT) == [200, 200, 200]
    assert statuses(**CLIENT, client_id="fitbit") == [200, 200, 429]
    assert statuses() == [200, 429, 429]


def test_the_settings(settings_with, tmp_path):
    assert settings_with().quotas == Quota(2_000_000, 2 * 1024**3)
    lifted = settings_with(quotas={"bytesPerMinute": "unlimited"})
    assert lifted.quotas == Quota(2_000_000, float("inf"))
    from_environ = load_settings(tmp_path / "gateway.yml", {"QUOTAS_RECORDS_PER_MINUTE": "7"})
    assert from_environ.quotas == Quota(7, float("inf"))
    with pytest.raises(ConfigError, match=r"quotas\.recordsPerMinute must be"):
        settings_with(quotas={"recordsPerMinute": 0})


def takes(rule, identity, records):
    sender = Sender(identity, 0, Grants())
    try:
        rule.check_batch(Submission("topic", sender), EncodedBatch([], [], [], records))
    except QuotaExceeded:
        return False
    return True


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_shares_the_buckets():
    rule = WithinQuota(Quota(10), Buckets(), lambda: 1000.0)
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if takes(rule, "ana", 10) else 1)
        finally:
            # After an exception, the child must not go on to run the other tests.
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert not takes(rule, "ana", 1)


def test_ten_thousand_senders_are_each_counted():
    rule = WithinQuota(Quota(10), Buckets(), lambda: 1000.0)
    senders = [f"u-{number}" for number in range(10_000)]
    assert all(takes(rule, sender, 10) for sender in senders)
    # Python salts its hashes anew in each run, so a few senders may find their slots taken.
    assert sum(takes(rule, sender, 1) for sender in senders) < 10


def test_a_full_table_refuses_nobody_and_keeps_the_heaviest_sender():
    rule = WithinQuota(Quota(10), Buckets(slots=16), lambda: 1000.0)
    assert takes(rule, "flood", 10)
    assert all(takes(rule, f"u-{number}", 5) for number in range(1000))
    assert not takes(rule, "flood", 1)
