"""Idempotency-Key, and the setting that makes a key of the body."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from tests.support.gateway import Gateway, wait_for
from tests.support.site import key, pulse
from workers.messages import Cause, Delivered, Failed, IdempotencyKey
from workers.pool.idempotency import MAX_BYTES, IdempotencyCache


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
    assert [
        post("k", pulse("bad"), quarantine={"enabled": False}).status_code,
        post("k").status_code,
    ] == [422, 200]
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


def test_with_the_body_as_the_key_a_grown_batch_stores_only_what_is_new(post, topic):
    values = [pulse(time) for time in range(350)]
    first, grown = (post(None, *values[:n], retries={"keyFromBody": True}) for n in (50, 350))
    assert grown.json["offsets"][:50] == first.json["offsets"]
    assert [value["time"] for value in topic.values()] == list(range(350))


def test_a_batch_with_a_key_of_its_own_is_no_repeat_of_one_with_the_same_body(post, topic):
    for given in (None, "k", "l"):
        assert post(given, retries={"keyFromBody": True}).status_code == 200
    assert len(topic.messages()) == 3


def cache_of(window_s):
    return IdempotencyCache(window_s, replicate=lambda name, reply: None)


def begin(cache, name=b"key", rest=b"", respond=lambda _: None):
    return cache.begin(IdempotencyKey(name, b"digest"), rest, respond)


def test_a_failed_delivery_fails_its_waiting_repeats_and_is_then_forgotten():
    cache, answers = cache_of(60), []
    end_first = begin(cache, respond=answers.append)
    assert begin(cache, respond=answers.append) is None
    end_first(failure := Failed(Cause.TIMEOUT, "late"))
    assert answers == [failure, failure]
    assert begin(cache) is not None


def test_the_cache_forgets_the_oldest_when_it_is_full():
    cache, names = cache_of(60), [bytes([n]) for n in range(12)]
    for name in names:
        begin(cache, name, bytes(MAX_BYTES // 10))(Delivered([]))
    assert begin(cache, names[-1]) is None
    assert begin(cache, names[0]) is not None


def test_the_cache_forgets_after_its_window():
    cache = cache_of(0.5)
    begin(cache)(Delivered([]))
    assert begin(cache) is None
    wait_for(lambda: begin(cache), "the window to pass", 5)
