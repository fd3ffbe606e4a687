"""Seeded damage to valid requests: none may give a 5xx, and only a 200 may write."""

import gzip
import json
import random
import zlib
from collections import Counter

import lzfse
import pytest

from app.codec.binary.recordset import read_record_set
from tests.codec.generated import damaged, random_schema
from tests.support.samples import Sampler, avro_datum, record_set
from tests.support.site import BINARY, JSON_V2, OBSERVATION_KEY, key

ROUNDS = 1500
_SPLINTERS = (
    *(b"", b'"', b"\\", b"{", b"}", b"[", b"]", b",", b"\0", b"\xff", b"\x80" * 11, b"nan"),
    *(b"\\ud800", b"1e999", b"-", b"null", b"9" * 5000, b"\xef\xbb\xbf"),
)
_CODINGS = {"gzip": gzip.compress, "deflate": zlib.compress, "lzfse": lzfse.compress}


def splintered(data, pick):
    at = pick.randrange(len(data) + 1)
    return (
        data[:at] + pick.choice((*_SPLINTERS, pick.randbytes(1))) + data[at + pick.randrange(3) :]
    )


def batch(topic, sampler, pick):
    body = topic.batch(sampler.sample()[0], sampler.sample()[0])
    body["records"][0]["partition"] = 0
    return json.dumps(damaged(body, pick)).encode(), JSON_V2, ""


def bytes_of_a_batch(topic, sampler, pick):
    return splintered(json.dumps(topic.batch(sampler.sample()[0])).encode(), pick), JSON_V2, ""


def inline_schemas(topic, sampler, pick):
    side, schema = pick.choice((("key", OBSERVATION_KEY), ("value", topic.value_schema)))
    named = {f"{side}_schema_id": None, f"{side}_schema": json.dumps(damaged(schema, pick))}
    return json.dumps(topic.batch(sampler.sample()[0], **named)).encode(), JSON_V2, ""


def binary(topic, sampler, pick):
    body = record_set([sampler.sample()[1] for _ in range(2)], project="radar")
    return splintered(body, pick), BINARY, ""


def compressed(topic, sampler, pick):
    coding = pick.choice(list(_CODINGS))
    body = _CODINGS[coding](json.dumps(topic.batch(*[sampler.sample()[0]] * 20)).encode())
    return splintered(body, pick) if pick.random() < 0.9 else body, JSON_V2, coding


@pytest.fixture
def topics(site):
    schemas = [random_schema(random.Random(seed)) for seed in range(8)]
    return [(site.topic(schema), Sampler(schema, 0)) for schema in schemas]


@pytest.mark.parametrize("make", [batch, bytes_of_a_batch, inline_schemas, binary, compressed])
def test_no_body_gives_a_5xx(site, topics, make_client, make):
    client, pick, statuses, written = make_client(), random.Random(0), Counter(), 0
    token = site.headers()
    for _ in range(ROUNDS):
        topic, sampler = pick.choice(topics)
        body, media_type, coding = make(topic, sampler, pick)
        headers = token | {"Content-Type": media_type, "Content-Encoding": coding}
        reply = client.post(f"/kafka/topics/{topic.name}", data=body, headers=headers)
        assert reply.status_code < 500, body
        statuses[reply.status_code == 200] += 1
        if reply.status_code == 200:
            if make is binary:
                written += len(read_record_set(body, 1000).values)
            else:
                written += 2 if media_type == BINARY else len(reply.json["offsets"])
            written -= len(reply.json.get("quarantined", ()))
    assert min(statuses[True], statuses[False]) > 20
    stored = [(topic, message) for topic, _ in topics for message in topic.messages()]
    assert len(stored) == written
    for topic, message in stored:
        avro_datum(topic.value_schema, message.value())
        assert avro_datum(OBSERVATION_KEY, message.key())["userId"] == "u-1"


def test_no_stream_gives_a_5xx(site, topics, make_client):
    client, pick, codes, headers = make_client(), random.Random(0), Counter(), site.headers()
    for _ in range(ROUNDS):
        topic, sampler = pick.choice(topics)
        entry = {
            "partition_id": 0,
            "headers": [{"name": "a", "value": "AA=="}],
            "timestamp": "2024-01-02T03:04:05Z",
            "key": {"data": key(), "schema_id": topic.key_id},
            "value": {"data": sampler.sample()[0], "schema_version": 1, "type": "AVRO"},
        }
        body = json.dumps(damaged(entry, pick)).encode() + splintered(
            json.dumps(entry).encode(), pick
        )
        url = f"/kafka/v3/clusters/c/topics/{topic.name}/records"
        with client.post(url, data=body, headers=headers) as reply:
            codes.update(json.loads(line)["error_code"] for line in reply.data.splitlines())
    assert not [code for code in codes if str(code).startswith("5")]
    assert sum(len(topic.messages()) for topic, _ in topics) == codes[200] > 100
