"""What only shows on a real connection to gunicorn."""

import gzip
import json
import time

import pytest
import requests

from tests.proxy.caller import pulse_bytes, refusal, v3_record
from tests.server.connection import Wire, chunk, head
from tests.support.gateway import Gateway
from tests.support.samples import record_set
from tests.support.site import BINARY, JSON_V2, pulse

CHUNKED = {"Transfer-Encoding": "chunked"}


@pytest.fixture(scope="module")
def spare_topics(site):
    """Made before the gateway starts, so that no test waits for it to notice one."""
    return [site.topic() for _ in range(40)]


@pytest.fixture(scope="module")
def gateway(site, spare_topics, tmp_path_factory):
    content = site.gateway_file(auth={"leeway": 0})
    with Gateway(tmp_path_factory.mktemp("wire"), content, env={"WEB_CONCURRENCY": "1"}) as gateway:
        yield gateway


@pytest.fixture
def topic(spare_topics):
    return spare_topics.pop()


@pytest.fixture
def wire(gateway):
    with Wire(gateway.port) as wire:
        yield wire


@pytest.fixture
def post_head(site, topic):
    def post_head(headers, **claims):
        return head("POST", f"/topics/{topic.name}", site.headers(**claims) | headers)

    return post_head


@pytest.fixture
def stream_head(site, topic):
    def stream_head(**claims):
        path = f"/v3/clusters/c/topics/{topic.name}/records"
        return head("POST", path, site.headers("application/json", **claims) | CHUNKED)

    return stream_head


def batch_bytes(topic, time=1):
    return json.dumps(topic.batch(pulse(time))).encode()


def record_chunk(time):
    return chunk(json.dumps(v3_record(time)).encode())


@pytest.mark.parametrize("content_type", [JSON_V2, BINARY], ids=["json", "binary"])
@pytest.mark.parametrize("coding", ["identity", "gzip"])
def test_a_body_may_come_in_chunks_of_one_byte(wire, topic, post_head, content_type, coding):
    body = record_set([pulse_bytes()]) if content_type == BINARY else batch_bytes(topic)
    body = gzip.compress(body) if coding == "gzip" else body
    headers = CHUNKED | {"Content-Type": content_type, "Content-Encoding": coding}

    wire.send(post_head(headers), *(chunk(bytes([byte])) for byte in body), chunk(b""))

    assert wire.reply().status_code == 200
    assert topic.values() == [pulse()]


def test_chunk_extensions_and_trailers_are_passed_over(wire, topic, post_head):
    body = chunk(batch_bytes(topic)).replace(b"\r\n", b";a=b\r\n", 1) + b"0\r\nX-Sum: 1\r\n\r\n"

    wire.send(post_head(CHUNKED), body, head("GET", "/", {}))

    assert (wire.reply().status_code, wire.reply().text) == (200, "{}")
    assert topic.values() == [pulse()]


@pytest.mark.parametrize(
    "frame",
    [
        lambda body: ({"Content-Length": len(body) + 1}, body),
        lambda body: (CHUNKED, chunk(body)),
        lambda body: (CHUNKED, chunk(body + b" ")[:-3]),
        lambda body: (CHUNKED, chunk(body) + b"zz\r\n"),
        lambda body: (CHUNKED, chunk(body)[:-2] + b"!!" + chunk(b"")),
    ],
    ids=["short", "no last chunk", "inside a chunk", "bad size", "bad end of chunk"],
)
def test_a_cut_body_is_refused_even_if_what_arrived_is_a_whole_batch(wire, topic, post_head, frame):
    headers, body = frame(batch_bytes(topic))

    wire.send(post_head(headers), body)
    wire.stop_sending()

    assert refusal(wire.reply()) == (400, "bad_content", 400)
    assert topic.messages() == []


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    ("headers", "claims", "status"),
    [({}, {"exp": 1}, 401), ({}, {"scope": ["NONE"]}, 403), ({"Content-Type": "a/b"}, {}, 415)],
)
def test_a_client_that_sends_a_large_body_first_still_reads_its_refusal(
    wire, post_head, headers, claims, status, chunked
):
    body = b" " * 20_000_000
    framing = CHUNKED if chunked else {"Content-Length": len(body)}

    wire.send(post_head(headers | framing, **claims), chunk(body) + chunk(b"") if chunked else body)

    assert refusal(wire.reply())[0] == status


def test_one_connection_serves_heartbeats_posts_and_refusals(wire, topic, post_head):
    body = batch_bytes(topic)
    length = {"Content-Length": len(body)}

    wire.send(head("HEAD", "/", {"Content-Type": BINARY, "Content-Encoding": "gzip"}))
    statuses = [wire.reply_head().status_code]
    for request in (
        post_head(length) + body,
        post_head(length, exp=1) + body,
        post_head(CHUNKED) + chunk(b"{") + chunk(b""),
        post_head(CHUNKED) + chunk(body) + chunk(b""),
    ):
        wire.send(request)
        statuses.append(wire.reply().status_code)

    assert statuses == [200, 200, 401, 400, 200]
    assert topic.values() == [pulse()] * 2


def test_an_unread_body_is_never_taken_for_the_next_request(wire, topic, post_head):
    body = batch_bytes(topic)
    inner = post_head({"Content-Length": len(body)}) + body

    wire.send(head("GET", "/", {"Content-Length": len(inner)}), inner)
    wire.stop_sending()

    assert (wire.reply().text, wire.rest()) == ("{}", b"")
    assert topic.messages() == []


def test_a_client_that_expects_100_continue_is_told_to_go_on(wire, topic, post_head):
    body = batch_bytes(topic)

    wire.send(post_head({"Content-Length": len(body), "Expect": "100-continue"}))
    assert wire.reply_head().status_code == 100
    wire.send(body)

    assert wire.reply().status_code == 200


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"not HTTP\r\n\r\n",
        head("GET", "/topics", {"Authorization Bearer private": ""}),
        head("GET", "/topics", {"Authorization": "Bearer private\0"}),
        head("POST", "/topics/t", {"Content-Length": "private"}),
        head("POST", "/topics/t", {"Content-Length": 5} | CHUNKED),
    ],
    ids=["request line", "header name", "header value", "length", "two framings"],
)
def test_malformed_http_gets_the_error_body_and_is_not_quoted(gateway, wire, request_bytes):
    wire.send(request_bytes)

    reply = wire.reply()

    assert refusal(reply) == (400, "bad_request", 400)
    assert "private" not in reply.text + gateway.log.read_text()


def test_a_token_with_hundreds_of_sources_fits_in_its_header(site, gateway, topic):
    headers = site.headers(sources=["s-1", *(f"{n:036}" for n in range(400))])

    reply = requests.post(f"{gateway.url}/topics/{topic.name}", batch_bytes(topic), headers=headers)

    assert reply.status_code == 200


def test_a_stream_answers_each_record_while_the_request_is_open(wire, topic, stream_head):
    wire.send(stream_head(), record_chunk(0))
    assert wire.reply_head().status_code == 200
    assert wire.entry()["offset"] == 0
    assert topic.values() == [pulse(0)]

    wire.send(record_chunk("bad"))
    assert wire.entry()["error_code"] == 400
    wire.send(record_chunk(1))
    assert wire.entry()["offset"] == 1
    wire.send(chunk(b""))
    assert wire.entry() is None


def test_a_stream_that_is_cut_keeps_what_it_answered(wire, topic, stream_head):
    wire.send(stream_head(), record_chunk(0), record_chunk(1)[:40])
    wire.stop_sending()

    wire.reply_head()
    assert [entry["error_code"] for entry in iter(wire.entry, None)] == [200, 400]
    assert topic.values() == [pulse(0)]


@pytest.mark.parametrize("keeps_sending", [False, True])
def test_a_stream_ends_when_its_token_expires(wire, topic, stream_head, keeps_sending):
    expires_at = int(time.time()) + 3
    wire.send(stream_head(exp=expires_at), record_chunk(0))
    wire.reply_head()
    assert wire.entry()["error_code"] == 200

    if keeps_sending:
        time.sleep(max(0, expires_at + 0.05 - time.time()))
        wire.send(record_chunk(1))

    assert [entry["error_code"] for entry in iter(wire.entry, None)] == [40101]
    assert topic.values() == [pulse(0)]
