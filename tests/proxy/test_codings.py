import gzip
import json
import zlib

import lzfse
import pytest

from tests.proxy.caller import pulse_bytes, refusal
from tests.support.samples import record_set
from tests.support.site import BINARY, JSON_V2, pulse

VALUES = [pulse(n) for n in range(400)]
RECORD_SET = record_set([pulse_bytes(n) for n in range(400)])


def gzip_members(body):
    return b"".join(map(gzip.compress, (body[:10], b"", body[10:])))


CODINGS = {
    "gzip": ("gzip", gzip.compress),
    "x-gzip": ("X-GZip", gzip.compress),
    "gzip members": ("gzip", gzip_members),
    "zlib": ("deflate", zlib.compress),
    "raw deflate": ("deflate", lambda body: zlib.compress(body, wbits=-15)),
    "stored raw deflate": ("deflate", lambda body: zlib.compress(body, 0, wbits=-15)),
    "lzfse": ("lzfse", lzfse.compress),
    "x-lzfse": ("x-lzfse", lzfse.compress),
}
DAMAGE = {
    "last byte missing": lambda packed, _: packed[:-1],
    "half missing": lambda packed, _: packed[: len(packed) // 2],
    "bytes follow": lambda packed, _: packed + b"more",
    "start overwritten": lambda packed, _: b"\xff" * 8 + packed[8:],
    "not compressed": lambda _, body: body,
}
both_formats = pytest.mark.parametrize("content_type", [JSON_V2, BINARY], ids=["json", "binary"])


def body_of(topic, content_type):
    return RECORD_SET if content_type == BINARY else json.dumps(topic.batch(*VALUES)).encode()


@both_formats
@pytest.mark.parametrize("coding", CODINGS)
def test_a_compressed_body_is_stored_like_a_plain_one(caller, topic, content_type, coding):
    name, compress = CODINGS[coding]
    body = compress(body_of(topic, content_type))

    reply = caller.post(topic, body, content_type, headers={"Content-Encoding": name})

    assert reply.status_code == 200
    assert [message.value()[5:] for message in topic.messages()] == [
        pulse_bytes(n) for n in range(400)
    ]


@both_formats
@pytest.mark.parametrize("coding", ["gzip", "gzip members", "zlib", "raw deflate", "lzfse"])
def test_a_damaged_stream_is_refused_whole(caller, topic, content_type, coding):
    name, compress = CODINGS[coding]
    body, headers = body_of(topic, content_type), {"Content-Encoding": name}

    refusals = {
        how: refusal(caller.post(topic, spoil(compress(body), body), content_type, headers=headers))
        for how, spoil in DAMAGE.items()
    }

    assert refusals == dict.fromkeys(DAMAGE, (400, "bad_content", 400))
    assert topic.messages() == []


@pytest.mark.parametrize(("coding", "checksum_at"), [("gzip", -8), ("zlib", -4)])
def test_a_wrong_checksum_is_refused(caller, topic, coding, checksum_at):
    name, compress = CODINGS[coding]
    packed = bytearray(compress(RECORD_SET))
    packed[checksum_at] ^= 1

    reply = caller.post(topic, bytes(packed), BINARY, headers={"Content-Encoding": name})

    assert refusal(reply) == (400, "bad_content", 400)
    assert topic.messages() == []


@both_formats
@pytest.mark.parametrize("coding", ["gzip", "zlib", "raw deflate", "lzfse"])
def test_a_second_compressed_batch_is_never_lost_behind_a_200(caller, topic, content_type, coding):
    name, compress = CODINGS[coding]
    body = 2 * compress(body_of(topic, content_type))

    reply = caller.post(topic, body, content_type, headers={"Content-Encoding": name})

    assert reply.status_code == 400
    assert topic.messages() == []


def test_a_small_lzfse_body_in_the_formats_other_block_types_is_read(caller, topic):
    bodies = [lzfse.compress(record_set([pulse_bytes()] * count)) for count in (1, 20)]
    assert [body[:4] for body in bodies] in ([b"bvx-", b"bvxn"], [b"bvxn", b"bvxn"])

    for body in bodies:
        caller.post(topic, body, BINARY, headers={"Content-Encoding": "lzfse"})

    assert topic.values() == [pulse()] * 21


def test_identity_is_no_coding(caller, topic):
    reply = caller.post(topic, topic.batch(pulse()), headers={"Content-Encoding": "identity"})

    assert (reply.status_code, topic.values()) == (200, [pulse()])


@pytest.mark.parametrize("name", ["br", "zstd", "gzip, gzip"])
def test_an_unknown_coding_is_refused(caller, topic, name):
    reply = caller.post(topic, topic.batch(pulse()), headers={"Content-Encoding": name})

    assert refusal(reply) == (415, "unsupported_media_type", 415)
    assert topic.messages() == []


@pytest.mark.parametrize("name", ["gzip", "lzfse", "br"])
def test_the_coding_of_a_request_without_a_body_is_ignored(caller, topic, name):
    headers = {"Content-Encoding": name}

    assert caller.get("/topics", headers=headers).status_code == 200
    assert caller.post(topic, b"", headers=headers).json["message"] == "The body is empty"


def test_the_token_is_checked_before_anything_is_decompressed(caller, topic):
    reply = caller.post(topic, b"not gzip", headers={"Content-Encoding": "gzip"}, exp=1)

    assert reply.status_code == 401
