"""Too much at once: the excess is refused, and everyone else is still served."""

import json
import os
import resource
import select
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest
import requests

from tests.server.wire import begin_upload
from tests.support.gateway import Gateway, wait_for
from tests.support.nginx import Nginx
from tests.support.site import key, pulse

THREADS = 8
PROMPT_S = 3
ONE_WORKER = {"WEB_CONCURRENCY": "1"}


@pytest.fixture
def gateway(site, topic, tmp_path):
    content = site.gateway_file(server={"threads": THREADS, "uploadTimeout": 4})
    with Gateway(tmp_path, content, env=ONE_WORKER) as gateway:
        yield gateway


@pytest.fixture(params=["direct", "nginx buffering", "nginx streaming"])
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


@contextmanager
def stopped(pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize("senders", [1, 24])
def test_more_stalled_uploads_than_threads_block_nobody(request, site, topic, url, senders):
    with ExitStack() as stack:
        uploads = []
        for at in range(3 * THREADS):
            user = f"u-{at % senders}"
            body = json.dumps(topic.batch(pulse(), key=key(user))).encode()
            upload = begin_upload(f"{url}/topics/{topic.name}", site.headers(sub=user), body, 20)
            uploads.append((stack.enter_context(closing(upload)), body))

        def answered():
            return select.select([upload.sock for upload, _ in uploads], [], [], 0)[0]

        excess = 0 if "buffering" in request.node.name else 3 * THREADS - THREADS // 2
        wait_for(lambda: len(answered()) >= excess, "the excess to be refused", PROMPT_S)
        assert_others_are_served(site, url, topic)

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
    assert statuses.count(200) >= THREADS // 2 - 1
    assert len(topic.messages()) == statuses.count(200) + 1


@pytest.mark.parametrize("sent", [b"", b"POST /kafka/topics/x HTTP/1.1\r\nHost: x\r\n"])
def test_connections_that_never_finish_their_headers_hold_no_thread(site, topic, gateway, sent):
    with ExitStack() as stack:
        for _ in range(5 * THREADS):
            stack.enter_context(socket.create_connection(("127.0.0.1", gateway.port))).sendall(sent)
        assert_others_are_served(site, gateway.url, topic)


def test_a_low_soft_limit_on_descriptors_does_not_end_a_worker(site, topic, gateway):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.prlimit(gateway.master.pid, resource.RLIMIT_NOFILE, (64, most_files))
    os.kill(*gateway.processes()["web"], signal.SIGKILL)
    wait_for(lambda: gateway.log.read_text().count("Booting worker") == 2, "a new worker")
    workers = gateway.processes()["web"]
    with ExitStack() as stack:
        for _ in range(100):
            stack.enter_context(socket.create_connection(("127.0.0.1", gateway.port)))
        assert_others_are_served(site, gateway.url, topic)
    assert gateway.processes()["web"] == workers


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
    """The producer is held up, so that the large posts are certain to overlap."""
    assert_others_are_served(site, url, topic)
    with ThreadPoolExecutor(8) as threads:
        with stopped(gateway.processes()["producer"]):
            large = [threads.submit(post, site, url, topic, "hog", 10_000, 10) for _ in range(5)]
            wait_for(lambda: any(each.done() for each in large), "a refusal", PROMPT_S)
            assert requests.get(f"{url}/health/live", timeout=PROMPT_S).ok
            small = threads.submit(post, site, url, topic, "someone-else")
        replies = [each.result() for each in large]
    assert small.result().status_code == 200
    assert {reply.status_code for reply in replies} == {200, 503}
    assert all(reply.headers["Retry-After"] == "1" for reply in replies if not reply.ok)
    assert len(topic.messages()) == 2 + 10_000 * sum(reply.ok for reply in replies)


def test_a_batch_that_waited_too_long_for_its_producer_is_dropped_whole(site, topic, gateway):
    assert_others_are_served(site, gateway.url, topic)
    with ThreadPoolExecutor(1) as threads, stopped(gateway.processes()["producer"]):
        late = threads.submit(post, site, gateway.url, topic, "u-1", 10, 10)
        time.sleep(2.5)
        os.kill(gateway.processes()["producer"][0], signal.SIGCONT)
        assert late.result().status_code == 503
    assert len(topic.messages()) == 1


def test_a_batch_larger_than_the_producers_queue_is_delivered_whole(site, topic, tmp_path):
    tiny = {"buffer.memory": 16384, "queue.buffering.max.messages": 100}
    with (
        Gateway(tmp_path, site.gateway_file(kafka={"producer": tiny})) as gateway,
        ThreadPoolExecutor(3) as threads,
    ):
        replies = list(
            threads.map(lambda _: post(site, gateway.url, topic, "u-1", 5000, 10), "abc")
        )
    assert [reply.status_code for reply in replies] == [200] * 3
    assert len(topic.messages()) == 15_000
