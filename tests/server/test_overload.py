"""Too much at once: the excess is refused, and everyone else is still served."""

import json
import os
import select
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import pytest
import requests

from tests.server.connection import Wire, chunk, head
from tests.server.wire import begin_upload
from tests.support.gateway import Gateway, wait_for
from tests.support.nginx import Nginx
from tests.support.site import key, pulse

THREADS = 8
#: Three quarters of the seven posts that so many threads allow.
SHARE = 5
PROMPT_S = 3
ONE_WORKER = {"WEB_CONCURRENCY": "1"}


@pytest.fixture
def gateway(site, topic, tmp_path):
    content = site.gateway_file(server={"threads": THREADS, "uploadTimeout": 4})
    with Gateway(tmp_path, content, env=ONE_WORKER) as gateway:
        yield gateway


@pytest.fixture(
    params=[
        "direct",
        pytest.param("nginx buffering", marks=pytest.mark.external),
        pytest.param("nginx streaming", marks=pytest.mark.external),
    ]
)
def url(request, gateway, tmp_path):
    if request.param == "direct":
        yield gateway.url
        return
    with Nginx(tmp_path / "nginx", [gateway.port], buffering="buffering" in request.param) as nginx:
        yield f"{nginx.url}/kafka"


def post(site, url, topic, user, records=1, timeout_s=PROMPT_S):
    batch = topic.batch(*[pulse()] * records, key=key(user))
    headers = site.headers(sub=user)
    return requests.post(
        f"{url}/topics/{topic.name}", json=batch, headers=headers, timeout=timeout_s
    )


def assert_others_are_served(site, url, topic):
    assert requests.get(f"{url}/health/ready", timeout=PROMPT_S).status_code == 200
    assert post(site, url, topic, "someone-else").status_code == 200


def has_stopped(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return all(") T " in stat.read_text() for stat in Path(f"/proc/{pid}/task").glob("*/stat"))
    return False


@contextmanager
def stopped(pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        # On a busy machine, a process's threads run on for a while after the signal.
        wait_for(lambda: all(map(has_stopped, pids)), "every thread to stop")
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize("senders", [1, 24])
def test_more_stalled_uploads_than_threads_block_nobody(request, site, topic, url, senders):
    other_topic = site.topic()
    wait_for(lambda: post(site, url, other_topic, "u-1").ok, "the topic to be known")
    with ExitStack() as stack:
        uploads = []
        for at in range(3 * THREADS):
            user = f"u-{at % senders}"
            body = json.dumps(topic.batch(pulse(), key=key(user))).encode()
            upload = begin_upload(f"{url}/topics/{topic.name}", site.headers(sub=user), body, 20)
            uploads.append((stack.enter_context(closing(upload)), body))

        def answered():
            return select.select([upload.sock for upload, _ in uploads], [], [], 0)[0]

        excess = 0 if "buffering" in request.node.name else 3 * THREADS - SHARE
        wait_for(lambda: len(answered()) >= excess, "the excess to be refused", PROMPT_S)
        assert_others_are_served(site, url, other_topic)

        refused, statuses = answered(), []
        for upload, body in uploads:
            if upload.sock not in refused:
                upload.send(body[20:])
            reply = upload.getresponse()
            statuses.append(reply.status)
            assert reply.status == 200 or (reply.status, reply.getheader("Retry-After")) == (
                503,
                "1",
            )
    assert statuses.count(200) >= THREADS // 2
    assert len(topic.messages()) == statuses.count(200)


def test_hundreds_of_slow_uploads_are_all_stored(site, topic, tmp_path):
    body, headers = json.dumps(topic.batch(pulse())).encode(), site.headers()
    with Gateway(tmp_path, site.gateway_file(), env=ONE_WORKER) as gateway, ExitStack() as stack:
        url, uploads = f"{gateway.url}/topics/{topic.name}", []
        for _ in range(6):
            uploads += [begin_upload(url, headers, body, 20) for _ in range(50)]
            assert_others_are_served(site, gateway.url, topic)
        for upload in uploads:
            stack.enter_context(closing(upload)).send(body[20:])
        assert [upload.getresponse().status for upload in uploads] == [200] * 300
    assert len(topic.messages()) == 306


def test_idle_streams_leave_places_for_posts(site, topic, gateway):
    path = f"/v3/clusters/c/topics/{topic.name}/records"
    with ExitStack() as stack:
        statuses = []
        for at in range(THREADS):
            headers = site.headers("application/json", sub=f"u-{at}")
            wire = stack.enter_context(Wire(gateway.port))
            wire.send(head("POST", path, headers | {"Transfer-Encoding": "chunked"}), chunk(b"{"))
            statuses.append(wire.reply_head().status_code)
        assert statuses == [200] * 5 + [503] * 3

        body = json.dumps(topic.batch(pulse())).encode()
        upload = begin_upload(f"{gateway.url}/topics/{topic.name}", site.headers(), body, 20)
        time.sleep(0.4)
        stack.enter_context(closing(upload)).send(body[20:])
        assert upload.getresponse().status == 200


def test_time_in_the_kernels_queue_is_logged_and_counts_against_the_deadline(site, topic, tmp_path):
    content = site.gateway_file(server={"requestTimeout": 2})
    with Gateway(tmp_path, content, env=ONE_WORKER) as gateway, ThreadPoolExecutor(1) as threads:
        wait_for(lambda: post(site, gateway.url, topic, "u-1").ok, "the caches to fill")
        stored = len(topic.messages())
        with stopped(gateway.processes()["web"]):
            late = threads.submit(post, site, gateway.url, topic, "u-1", 1, 10)
            time.sleep(3)
        assert late.result().status_code == 503
        line = gateway.request_lines()[-1]
    assert line["check"] == "request_timeout" and line["ms"] >= line["queued_ms"] > 2000
    assert len(topic.messages()) == stored


def test_ctrl_c_stops_the_gateway_without_waiting_for_a_stalled_upload(site, topic, tmp_path):
    with Gateway(tmp_path, site.gateway_file(), env=ONE_WORKER) as gateway:
        url = f"{gateway.url}/topics/{topic.name}"
        with closing(begin_upload(url, site.headers(), b" " * 1000, 1)):
            assert_others_are_served(site, gateway.url, topic)
            gateway.master.send_signal(signal.SIGINT)
            assert gateway.master.wait(10) == 0


def test_stalled_uploads_with_no_token_are_refused_and_block_nobody(site, topic, gateway):
    with ExitStack() as stack:
        url = f"{gateway.url}/topics/{topic.name}"
        uploads = [begin_upload(url, {}, b"x" * 100, 1) for _ in range(3 * THREADS)]
        for upload in uploads:
            stack.callback(upload.close)
        assert_others_are_served(site, gateway.url, topic)
        assert {upload.getresponse().status for upload in uploads} == {401}


@pytest.mark.parametrize("drips", [False, True])
def test_an_upload_that_outlasts_its_time_is_408(site, topic, gateway, drips):
    url = f"{gateway.url}/topics/{topic.name}"
    with closing(begin_upload(url, site.headers(), b" " * 1000, 1)) as upload:
        for _ in range(16):
            if drips and not select.select([upload.sock], [], [], 0.5)[0]:
                upload.send(b" ")
        reply = upload.getresponse()
        assert reply.status == 408
        assert "4 s" in json.load(reply)["message"]


def test_one_sender_cannot_take_every_thread(site, topic, gateway, url):
    """The producer is held up, so that the posts are certain to overlap."""
    other_topic = site.topic()
    wait_for(lambda: post(site, url, other_topic, "u-1").ok, "the topic to be known")
    assert_others_are_served(site, url, topic)
    with ThreadPoolExecutor(8) as threads:
        with stopped(gateway.processes()["producer"]):
            large = [
                threads.submit(post, site, url, topic, "hog", 100, 10) for _ in range(SHARE + 1)
            ]
            wait_for(lambda: any(each.done() for each in large), "a refusal", PROMPT_S)
            assert requests.get(f"{url}/health/live", timeout=PROMPT_S).ok
            small = threads.submit(post, site, url, other_topic, "someone-else")
        replies = [each.result() for each in large]
    assert small.result().status_code == 200
    assert {reply.status_code for reply in replies} == {200, 503}
    assert any("cap: sender_posts" in reply.text for reply in replies)
    assert all(reply.headers["Retry-After"] == "1" for reply in replies if not reply.ok)
    assert len(topic.messages()) == 1 + 100 * sum(reply.ok for reply in replies)


def test_a_batch_that_waited_too_long_for_its_producer_is_dropped_whole(site, topic, tmp_path):
    content = site.gateway_file(server={"requestTimeout": 2})
    with Gateway(tmp_path, content, env=ONE_WORKER) as gateway:
        wait_for(lambda: post(site, gateway.url, topic, "u-1").ok, "the caches to fill")
        stored = len(topic.messages())
        with stopped(gateway.processes()["producer"]):
            assert post(site, gateway.url, topic, "u-1", 10, 10).status_code == 504
        assert post(site, gateway.url, topic, "u-2").status_code == 200
    assert len(topic.messages()) == stored + 1


def test_a_client_that_leaves_while_its_post_waits_gets_its_quota_back(site, topic, tmp_path):
    content = site.gateway_file(quotas={"recordsPerMinute": 100})
    body = json.dumps(topic.batch(*[pulse()] * 100)).encode()
    with Gateway(tmp_path, content, env=ONE_WORKER) as gateway:
        assert_others_are_served(site, gateway.url, topic)
        with stopped(gateway.processes()["web"]):
            url = f"{gateway.url}/topics/{topic.name}"
            begin_upload(url, site.headers(), body, len(body)).close()
            time.sleep(1)
        wait_for(lambda: gateway.request_lines()[-1].get("check") == "client_gone", "the refusal")
        assert len(topic.messages()) == 1
        assert post(site, gateway.url, topic, "u-1", 100).status_code == 200


def test_a_large_batch_is_taken_beside_slow_uploads_that_fill_its_topics_share(
    site, topic, tmp_path
):
    slow = json.dumps(topic.batch(pulse())).encode().ljust(1_300_000)
    large = json.dumps(topic.batch(*[pulse()] * 121_000)).encode()
    assert len(large) > 18_000_000
    with Gateway(tmp_path, site.gateway_file(), env=ONE_WORKER) as gateway, ExitStack() as stack:
        url = f"{gateway.url}/topics/{topic.name}"
        for at in range(50):
            upload = begin_upload(url, site.headers(sub=f"u-{at}"), slow, len(slow) - 1)
            stack.enter_context(closing(upload))
        assert requests.post(url, large, headers=site.headers(), timeout=60).status_code == 200


def test_a_batch_larger_than_the_producers_queue_is_delivered_whole(site, topic, tmp_path):
    tiny = {"buffer.memory": 16384, "queue.buffering.max.messages": 100}
    with (
        Gateway(tmp_path, site.gateway_file(kafka={"producer": tiny})) as gateway,
        ThreadPoolExecutor(3) as threads,
    ):
        replies = list(
            threads.map(lambda _: post(site, gateway.url, topic, "u-1", 1000, 10), "abc")
        )
    assert [reply.status_code for reply in replies] == [200] * 3
    assert len(topic.messages()) == 3000
