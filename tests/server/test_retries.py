"""Idempotency-Key, and the setting that makes a key of the body."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from tests.support.gateway import Gateway, wait_for
from tests.support.site import key, pulse
from workers.messages import Cause, Delivered, Failed, Retry
from workers.pool.idempotency import MAX_BYTES, Ledger


@pytest.fixture
def post(site, topic, make_client):
    def post(retry_key, *values, to=topic, user="u-1", **sections):
        """Each call is a web worker of its own."""
        headers = site.headers(sub=user) | ({"Idempotency-Key": retry_key} if retry_key else {})
        body = json.dumps(to.batch(*values or [pulse()], key=key(user)))
        return make_client(**sections).post(f"/kafka/topics/{to.name}", data=body, headers=headers)

    return post


def test_a_repeat_gets_the_first_reply_and_writes_nothing(post, topic):
    first, *repeats = (post("k", pulse(1), pulse(2)) for _ in range(4))
    assert first.status_code == 200
    assert [repeat.json for repeat in repeats] == [first.json] * 3
    assert len(topic.messages()) == 2


def test_a_repeat_reports_the_ids_that_were_stored_though_the_schema_has_changed(site, post, topic):
    first = post("k")
    added = {"name": "added", "type": "int", "default": 0}
    newer = topic.value_schema | {"fields": [*topic.value_schema["fields"], added]}
    site.registry.register(f"{topic.name}-value", newer)
    assert post("k").json == first.json
    assert post("other").json["value_schema_id"] != topic.value_id


def test_the_same_key_with_another_body_is_422(post, topic):
    post("k", pulse(1))
    reply = post("k", pulse(2))
    assert (reply.status_code, reply.json["error"]) == (422, "idempotency_key_reused")
    assert len(topic.messages()) == 1


def test_a_key_belongs_to_one_sender_and_one_topic(site, post, topic):
    other = site.topic()
    replies = [post("k"), post("k", user="u-2"), post("k", to=other)]
    assert [reply.status_code for reply in replies] == [200] * 3
    assert (len(topic.messages()), len(other.messages())) == (2, 1)


def test_a_refused_attempt_does_not_use_up_its_key(post, topic):
    assert [post("k", {"time": "bad"}).status_code, post("k").status_code] == [422, 200]
    assert len(topic.messages()) == 1


def test_an_overlong_key_is_400(post, topic):
    assert post("k" * 256).status_code == 400
    assert not topic.messages()


@pytest.mark.parametrize(("from_body", "stored"), [(False, 3), (True, 2)])
def test_with_no_header_repeats_are_stored_unless_the_body_is_the_key(
    post, topic, from_body, stored
):
    for time in (1, 1, 2):
        assert post(None, pulse(time), retries={"keyFromBody": from_body}).status_code == 200
    assert len(topic.messages()) == stored


def test_repeats_across_workers_write_once_while_the_first_is_in_flight(site, topic, tmp_path):
    content = site.gateway_file(kafka={"producers": 2, "producer": {"linger.ms": 500}})
    with Gateway(tmp_path, content) as gateway, ThreadPoolExecutor(8) as threads:
        url, headers = (
            f"{gateway.url}/topics/{topic.name}",
            site.headers() | {"Idempotency-Key": "k"},
        )

        def post(_=None):
            return requests.post(url, json=topic.batch(pulse()), headers=headers)

        replies = list(threads.map(post, range(8)))
        old = gateway.processes()["web"]
        for pid in old:
            os.kill(pid, signal.SIGKILL)
        wait_for(lambda: len(set(gateway.processes()["web"]) - set(old)) == 2, "new workers")
        replies.append(post())
    assert {(reply.status_code, reply.text) for reply in replies} == {(200, replies[0].text)}
    assert len(topic.messages()) == 1


def test_a_failed_delivery_fails_its_waiting_repeats_and_is_then_forgotten():
    ledger, retry, answers = Ledger(60), Retry(b"key", b"digest", b"memo"), []
    end_first = ledger.begin(retry, answers.append)
    assert ledger.begin(retry, answers.append) is None
    end_first(failure := Failed(Cause.TIMEOUT, "late"))
    assert answers == [failure, failure]
    assert ledger.begin(retry, answers.append) is not None


def test_the_ledger_forgets_the_oldest_when_it_is_full():
    ledger, memo = Ledger(60), bytes(MAX_BYTES // 10)
    retries = [Retry(bytes([n]), b"digest", memo) for n in range(12)]
    for retry in retries:
        ledger.begin(retry, lambda _: None)(Delivered([]))
    assert ledger.begin(retries[-1], lambda _: None) is None
    assert ledger.begin(retries[0], lambda _: None) is not None


def test_the_ledger_forgets_after_its_window():
    ledger, retry = Ledger(0.05), Retry(b"key", b"digest", b"")
    ledger.begin(retry, lambda _: None)(Delivered([]))
    wait_for(lambda: ledger.begin(retry, lambda _: None), "the window to pass", 2)
