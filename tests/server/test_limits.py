"""Small requests that ask for a lot, against real gunicorn under a cap on memory."""

import gzip
import json
import resource
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lzfse
import pytest
import requests

from app.codec.binary.wire import VARINTS
from tests.codec.support import array, record
from tests.support.gateway import Gateway, descendants
from tests.support.samples import record_set
from tests.support.site import BINARY, JSON_V2, key, pulse

MIB = 1024 * 1024
#: This only ends a test that hangs. How soon a reply comes depends on the machine's other work.
TIMEOUT_S = 120
AT_ONCE = 200
CONNECTOR = {"grant_type": "client_credentials"}
MAX_RESIDENT_MIB = 350
#: A producer holds the batches of two web workers at once, each until it is answered.
MAX_PRODUCER_MIB = 500
ADDRESS_SPACE_MIB = 768


@pytest.fixture(scope="module")
def topics(site):
    tree = record("Tree", nulls=(array("null"), []), trees=(array("Tree"), []))
    return {"plain": site.topic(), "tree": site.topic(tree), "valid": site.topic()}


@pytest.fixture(scope="module")
def gateway(site, topics, tmp_path_factory):
    content = site.gateway_file(quotas={"recordsPerMinute": "unlimited"})
    with Gateway(tmp_path_factory.mktemp("gateway"), content) as gateway:
        gateway.wait_for_workers()
        for pid in descendants(gateway.master.pid):
            resource.prlimit(pid, resource.RLIMIT_AS, (ADDRESS_SPACE_MIB * MIB,) * 2)
        yield gateway


@pytest.fixture(autouse=True)
def no_process_grows_or_dies(gateway):
    before = descendants(gateway.master.pid)
    yield
    assert descendants(gateway.master.pid) == before
    producers = gateway.processes()["producer"]
    for pid in before:
        peak_kib = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        assert int(peak_kib) < (MAX_PRODUCER_MIB if pid in producers else MAX_RESIDENT_MIB) * 1024


def around(topic, value):
    return json.dumps(topic.batch("@")).encode().replace(b'"@"', value)


@pytest.fixture(scope="module")
def bombs(topics):
    """Each is a topic, a media type, a coding, a body, and its status and cause."""
    plain, tree, zeros = topics["plain"], topics["tree"], bytes(400 * MIB)

    def packed(topic, body, status, cause, media_type=JSON_V2):
        return topic, media_type, "gzip", gzip.compress(body, 1), status, cause

    def records(text):
        return json.dumps(plain.batch()).encode().replace(b"[]", b"[%b]" % text)

    # One block, repeated. Compressing so many zeros would take minutes.
    lzfse_bomb = lzfse.compress(bytes(MIB)).removesuffix(b"bvx$") * 400 + b"bvx$"
    inline = json.dumps(record("Big", **{f"m{n}": "int" for n in range(5000)}))
    many = record_set([])[:-1] + VARINTS[5_000_000] + bytes(5_000_001)
    return {
        "gzip": packed(plain, zeros, 413, "maxRequestSize"),
        "deflate": (plain, JSON_V2, "deflate", zlib.compress(zeros, 1), 413, "maxRequestSize"),
        "lzfse": (plain, BINARY, "lzfse", lzfse_bomb, 413, "maxRequestSize"),
        "empty records": packed(plain, records(b"{}," * 7_000_000 + b"{}"), 413, "maxRecords"),
        "numbers as records": packed(plain, records(b"0," * 9_000_000 + b"0"), 422, "records[0]"),
        "empty binary records": packed(plain, many, 413, "maxRecords", BINARY),
        "a billion nulls": packed(
            tree, record_set([VARINTS[10**9] + b"\0\0"]), 422, "items", BINARY
        ),
        "empty items": packed(
            tree, around(tree, b'{"trees":[%b{}]}' % (b"{}," * 7_000_000)), 422, "items"
        ),
        "empty strings": packed(
            tree, around(tree, b'{"other":[%b""]}' % (b'"",' * 7_000_000)), 422, "items"
        ),
        "nesting": packed(
            tree, around(tree, b'{"trees":[' * 100_000 + b"]}" * 100_000), 422, "nesting"
        ),
        "binary nesting": packed(tree, record_set([b"\0\2" * 200_000]), 422, "nesting", BINARY),
        "bare nan": packed(plain, records(b"nan," * 5_000_000 + b"nan"), 422, "records[0]"),
        "inline schema": packed(
            plain,
            json.dumps(plain.batch(pulse(), value_schema_id=None, value_schema=inline)).encode(),
            413,
            "inline schema",
        ),
    }


def send(site, gateway, bomb, **claims):
    topic, media_type, coding, body, *_ = bomb
    headers = site.headers(media_type, **claims) | {"Content-Encoding": coding}
    url = f"{gateway.url}/topics/{topic.name}"
    return requests.post(url, body, headers=headers, timeout=TIMEOUT_S)


def test_each_is_refused_with_its_cause(site, gateway, topics, bombs):
    for name, bomb in bombs.items():
        reply = send(site, gateway, bomb, **CONNECTOR)
        assert reply.status_code == bomb[-2], (name, reply.text)
        assert bomb[-1] in reply.json()["message"], name
    assert not topics["plain"].messages() and not topics["tree"].messages()


#: What a participant gets in place of 422. Its value is held, unless an entry cannot be so large.
FOR_A_PHONE = {
    "a billion nulls": 200,
    "empty items": 413,
    "empty strings": 413,
    "binary nesting": 200,
}


@pytest.mark.parametrize("claims", [CONNECTOR, {}], ids=["connectors", "phones"])
def test_hundreds_at_once_are_all_answered(site, gateway, topics, bombs, claims):
    with ThreadPoolExecutor(AT_ONCE) as threads:
        for name, bomb in bombs.items():
            senders = [f"i-{n}" for n in range(AT_ONCE)]
            sent = [
                threads.submit(send, site, gateway, bomb, iss=each, **claims) for each in senders
            ]
            statuses = {each.result().status_code for each in sent}
            due = bomb[-2] if claims else FOR_A_PHONE.get(name, bomb[-2])
            assert due in statuses and statuses <= {due, 503}, name
    assert not topics["plain"].messages() and not topics["tree"].messages()


def largest(topic, sources):
    """With two sources in turn, every record is a run of its own."""
    records = [
        {"key": key(source=f"s-{1 + at % sources}", project=None), "value": pulse(at)}
        for at in range(195_000)
    ]
    body = json.dumps(topic.batch(records=records), separators=(",", ":")).encode()
    assert 22 * MIB < len(body) <= 24 * MIB
    return topic, JSON_V2, "gzip", gzip.compress(body, 1)


@pytest.mark.parametrize("sources", [1, 2])
def test_the_largest_legal_batches_are_taken(site, gateway, topics, sources):
    reply = send(site, gateway, largest(topics["valid"], sources))
    assert reply.status_code == 200, reply.text[:300]
    assert len({(o["partition"], o["offset"]) for o in reply.json()["offsets"]}) == 195_000


@pytest.mark.parametrize("sources", [1, 2])
def test_many_of_the_largest_at_once_are_taken_or_put_off(site, gateway, topics, sources):
    batch = largest(topics["valid"], sources)
    with ThreadPoolExecutor(8) as threads:
        sent = [threads.submit(send, site, gateway, batch, iss=f"i-{n}") for n in range(8)]
    statuses = {each.result().status_code for each in sent}
    assert 200 in statuses and statuses <= {200, 503}


def test_a_large_batch_of_invalid_records_is_held(site, gateway, topics):
    body = record_set([b"\xff"] * 150_000)
    reply = send(site, gateway, (topics["valid"], BINARY, "identity", body))
    assert (reply.status_code, len(reply.json()["quarantined"])) == (200, 150_000)


def test_a_record_set_whose_key_would_multiply_is_refused(site, gateway, topics):
    body = record_set([b"\0\0"] * 100_000, source="s" * 500_000)
    reply = send(
        site, gateway, (topics["tree"], BINARY, "identity", body), grant_type="client_credentials"
    )
    assert (reply.status_code, "as Avro" in reply.text) == (413, True)


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_over_the_limit_before_decompression_is_413(site, gateway, topics, chunked):
    body = b" " * (24 * MIB + 1)
    reply = send(site, gateway, (topics["plain"], JSON_V2, "", iter([body]) if chunked else body))
    assert reply.status_code == 413
