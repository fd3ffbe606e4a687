"""Where gunicorn's threaded worker needs our help, and where it must be left alone."""

import json
import os
import resource
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import requests

from tests.proxy.caller import v3_record
from tests.server.connection import Wire, chunk, head
from tests.support.gateway import Gateway, thread_count, wait_for
from tests.support.site import pulse

THREADS = 8
ORIGIN = "https://app.example.org"
PROMPT_S = 4
ONE_WORKER = {"WEB_CONCURRENCY": "1"}
STOCK = ["--worker-class", "gthread"]


@pytest.fixture(scope="module")
def topic(site):
    return site.topic()


@pytest.fixture(scope="module")
def start(site, topic, tmp_path_factory):
    def start(options=(), threads=THREADS, **server):
        content = site.gateway_file(server={"threads": threads} | server)
        return Gateway(tmp_path_factory.mktemp("worker"), content, env=ONE_WORKER, options=options)

    return start


@pytest.fixture(scope="module")
def gateway(start):
    with start() as gateway:
        yield gateway


def connect(stack, gateway, sent=b""):
    sock = stack.enter_context(socket.create_connection(("127.0.0.1", gateway.port), PROMPT_S))
    sock.sendall(sent)
    return sock


def post(site, topic, gateway):
    url, body = f"{gateway.url}/topics/{topic.name}", topic.batch(pulse())
    return requests.post(url, json=body, headers=site.headers(), timeout=PROMPT_S).status_code


def leave_headers_unfinished(site, topic, gateway, stack):
    for sent in (b"", b"POST /kafka/topics/x HTTP/1.1\r\nHost: x\r\n") * 2 * THREADS:
        connect(stack, gateway, sent)
    assert post(site, topic, gateway) == 200


def leave_closing_connections_open(site, topic, gateway, stack):
    for _ in range(THREADS):
        connect(stack, gateway, head("GET", "/", {"Connection": "close"}))
    time.sleep(0.5)
    assert post(site, topic, gateway) == 200


def send_one_record_of_a_stream(site, topic, gateway, stack):
    headers = site.headers("application/json") | {"Transfer-Encoding": "chunked"}
    path = f"/v3/clusters/c/topics/{topic.name}/records"
    sent = head("POST", path, headers) + chunk(json.dumps(v3_record(0)).encode())
    assert connect(stack, gateway, sent).recv(12) == b"HTTP/1.1 200"


GAPS = [leave_headers_unfinished, leave_closing_connections_open, send_one_record_of_a_stream]


@pytest.mark.parametrize("client", GAPS)
def test_a_gap_of_the_stock_worker_is_closed(site, topic, gateway, client):
    with ExitStack() as stack:
        client(site, topic, gateway, stack)


@pytest.mark.parametrize("client", GAPS)
def test_the_stock_worker_still_has_that_gap(site, topic, start, client):
    """Once gunicorn has closed one, our code for it can go."""
    with start(STOCK) as stock:
        assert post(site, topic, stock) == 200
        with ExitStack() as stack, pytest.raises((TimeoutError, requests.Timeout)):
            client(site, topic, stock, stack)
        stock.master.kill()


def test_headers_may_arrive_in_pieces_and_behind_another_request(gateway):
    request = head("GET", "/", {})
    with Wire(gateway.port) as wire:
        for part in (request[:5], request[5:-1], request[-1:] + request[:9], request[9:]):
            wire.send(part)
            time.sleep(0.05)
        assert [wire.reply().text, wire.reply().text] == ["{}", "{}"]


def test_headers_that_never_end_are_refused_at_their_limit(gateway):
    with Wire(gateway.port) as wire:
        wire.send(head("GET", "/", {f"X-{n}": "x" * 1000 for n in range(90)}))
        assert wire.reply().status_code == 431


def test_a_reply_before_the_end_of_its_body_says_that_the_connection_closes(gateway, topic):
    with Wire(gateway.port) as wire:
        wire.send(head("POST", f"/topics/{topic.name}", {"Content-Length": 1000}), b"{")
        reply = wire.reply()
    assert (reply.status_code, reply.headers["Connection"]) == (401, "close")


def test_clients_that_never_read_their_replies_block_nobody(site, topic, start):
    with start(threads=1536) as gateway, ExitStack() as stack:
        batch = json.dumps(topic.batch(*[pulse()] * 2)).encode()
        for _ in range(40):
            sock = stack.enter_context(socket.socket())
            # So small a window fills after a few replies.
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 256)
            sock.connect(("127.0.0.1", gateway.port))
            sock.sendall(head("GET", "/brokers", {}) * 500)

        def have_stalled():
            return len(gateway.request_lines()) == len(gateway.request_lines())

        wait_for(have_stalled, "the replies to fill their buffers", 120)
        assert len(gateway.request_lines()) < 40 * 500
        url = f"{gateway.url}/topics/{topic.name}"
        assert requests.post(url, batch, headers=site.headers(), timeout=PROMPT_S).ok


@pytest.mark.parametrize("sent", [b"", head("GET", "/", {})], ids=["silent", "kept alive"])
def test_more_connections_than_descriptors_cost_only_the_longest_idle(site, topic, start, sent):
    with start() as gateway, ExitStack() as stack:
        resource.prlimit(gateway.master.pid, resource.RLIMIT_NOFILE, (128, 128))
        os.kill(*gateway.processes()["web"], signal.SIGKILL)
        wait_for(lambda: gateway.log.read_text().count("Booting worker") == 2, "a new worker")
        assert requests.get(f"{gateway.url}/health/ready", timeout=60).ok
        workers = gateway.processes()["web"]
        for _ in range(300):
            connect(stack, gateway, sent)
        assert post(site, topic, gateway) == 200
        assert gateway.processes()["web"] == workers


def test_busy_connections_take_turns_if_no_further_thread_can_start(site, tmp_path):
    app, served = "tests.server.few_threads:app", [0] * 6

    def ask_until_all_are_served(number):
        with Wire(gateway.port) as wire:
            while min(served) < 50:
                wire.send(head("GET", "/health/live", {}))
                assert wire.reply().status_code == 200
                served[number] += 1

    with (
        Gateway(tmp_path, site.gateway_file(), env=ONE_WORKER, app=app) as gateway,
        ThreadPoolExecutor(len(served)) as threads,
    ):
        list(threads.map(ask_until_all_are_served, range(len(served))))


def test_the_threads_of_a_burst_end_while_an_upload_goes_on(site, topic, start):
    body, path = json.dumps(topic.batch(pulse())).encode(), f"/topics/{topic.name}"

    with start(threads=256) as gateway, ExitStack() as stack:
        (worker,) = gateway.processes()["web"]
        before = thread_count(worker)
        slow, *burst = wires = [stack.enter_context(Wire(gateway.port)) for _ in range(100)]
        for wire in wires:
            wire.send(head("POST", path, site.headers() | {"Transfer-Encoding": "chunked"}))
        wait_for(lambda: thread_count(worker) > before + 90, "a thread for each upload")
        for wire in burst:
            wire.send(chunk(body) + chunk(b""))
            assert wire.reply().status_code == 200

        def is_thinned_out():
            slow.send(chunk(b" " * 1000))
            return thread_count(worker) < before + 10

        wait_for(is_thinned_out, "the idle threads to end", timeout_s=40)
        slow.send(chunk(body) + chunk(b""))
        assert slow.reply().status_code == 200


def send_to_stopped_worker(gateway, stack, sent, stopped_s):
    """Return a connection for each of the texts, once the worker runs again."""
    (worker,) = gateway.processes()["web"]
    os.kill(worker, signal.SIGSTOP)
    wires = [stack.enter_context(Wire(gateway.port)) for _ in sent]
    for wire, text in zip(wires, sent, strict=True):
        wire.send(text)
    time.sleep(stopped_s)
    os.kill(worker, signal.SIGCONT)
    return wires


def test_under_overload_a_post_is_refused_unread_with_all_the_usual_headers(site, topic, start):
    body, path = json.dumps(topic.batch(pulse())).encode(), f"/topics/{topic.name}"
    own = {"Origin": ORIGIN, "X-Request-Id": "mine-1"}
    headers = site.headers() | own | {"Content-Length": len(body)}
    whole, probe = head("POST", path, headers) + body, head("GET", "/health/live", {})
    with start(threads=64, corsOrigins=[ORIGIN]) as gateway, ExitStack() as stack:
        (burst,) = send_to_stopped_worker(gateway, stack, [whole], 0.7)
        assert (taken := burst.reply()).status_code == 200
        before = len(topic.messages())
        # The next posts arrive more than an interval after the first was late, and are late too.
        time.sleep(1.1)
        prober, kept, cut = send_to_stopped_worker(gateway, stack, [probe, whole, whole[:-50]], 0.7)

        assert prober.reply().status_code == 200
        replies = [kept.reply(), cut.reply()]
        for reply in replies:
            assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
            assert json.loads(reply.text)["error"] == "overloaded"
            for name in ("Access-Control-Allow-Origin", "Access-Control-Expose-Headers", "Vary"):
                assert reply.headers[name] == taken.headers[name] is not None
            assert reply.headers["X-Request-Id"] == "mine-1"
        assert [reply.headers["Connection"] for reply in replies] == ["keep-alive", "close"]
        wait_for(lambda: gateway.log.read_text().count("mine-1") == 3, "a line for each")
        assert len(topic.messages()) == before

        kept.send(whole)
        assert kept.reply().status_code == 200


def test_web_workers_share_connections_that_are_opened_at_once(site, tmp_path):
    def connections(pid):
        return len(os.listdir(f"/proc/{pid}/fd"))

    with Gateway(tmp_path, site.gateway_file()) as gateway:
        gateway.wait_for_workers()
        workers, shares = gateway.processes()["web"], []
        for _ in range(10):
            before = list(map(connections, workers))
            with ExitStack() as stack:
                wires = [stack.enter_context(Wire(gateway.port)) for _ in range(64)]
                for wire in wires:
                    wire.send(head("GET", "/", {}))
                assert {wire.reply().status_code for wire in wires} == {200}
                shares.append(
                    min(connections(pid) - n for pid, n in zip(workers, before, strict=True))
                )
            time.sleep(0.1)
    # On a busy machine one worker can be kept from the CPU for a whole burst.
    assert max(shares) >= 16, shares


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
@pytest.mark.parametrize("workers", [1, 2])
def test_each_web_worker_keeps_to_one_cpu_only_if_there_is_one_for_each(site, tmp_path, workers):
    allowed = os.sched_getaffinity(0)
    two = sorted(allowed)[:2]
    expected = [two] if workers == 1 else [two[:1], two[1:]]

    def cpus_of_workers():
        return sorted(sorted(os.sched_getaffinity(pid)) for pid in gateway.processes()["web"])

    with ExitStack() as stack:
        os.sched_setaffinity(0, two)
        stack.callback(os.sched_setaffinity, 0, allowed)
        env = {"WEB_CONCURRENCY": str(workers)}
        gateway = stack.enter_context(Gateway(tmp_path, site.gateway_file(), env=env))
        wait_for(lambda: cpus_of_workers() == expected, "the workers to start")
        os.kill(killed := max(gateway.processes()["web"]), signal.SIGKILL)
        wait_for(lambda: not os.path.exists(f"/proc/{killed}"), "the worker to end")
        wait_for(lambda: cpus_of_workers() == expected, "its replacement")
        assert os.sched_getaffinity(gateway.processes()["producer"][0]) == set(two)


def test_gunicorns_own_options_work(site, topic, start, tmp_path):
    access_log = tmp_path / "access.log"
    with start(["--access-logfile", str(access_log), "--max-requests", "4"]) as gateway:
        first = gateway.processes()["web"]
        url, body = f"{gateway.url}/topics/{topic.name}", topic.batch(pulse())
        replies = [requests.post(url, json=body, headers=site.headers()) for _ in range(5)]
        assert [reply.status_code for reply in replies] == [200] * 5
        assert gateway.processes()["web"] != first
        posted = f'"POST /kafka/topics/{topic.name} HTTP/1.1" 200'
        wait_for(lambda: access_log.read_text().count(posted) == 5, "the access log")
