import pytest

from tests.proxy.caller import pulse_bytes, refusal
from tests.support.samples import record_set
from tests.support.site import pulse

V1, V2, V3 = (f"application/vnd.kafka.v{version}+json" for version in (1, 2, 3))


@pytest.mark.parametrize(
    "content_type",
    [
        "application/json",
        "application/vnd.kafka.avro+json",
        "application/vnd.kafka.avro.v1+json",
        "application/vnd.kafka.avro.v2+json",
        "application/vnd.kafka.avro.v3+json",
        "Application/JSON ; charset=UTF-8",
        "*/*",
        None,
    ],
)
def test_json_types_are_all_alike(caller, topic, content_type):
    assert caller.post(topic, topic.batch(pulse()), content_type).status_code == 200
    assert topic.values() == [pulse()]


@pytest.mark.parametrize(
    "content_type",
    ["application/vnd.radarbase.avro.v1+binary", "application/vnd.radarbase.avro+binary; a=b"],
)
def test_binary_types_are_record_sets(caller, topic, content_type):
    assert caller.post(topic, record_set([pulse_bytes()]), content_type).status_code == 200
    assert topic.values() == [pulse()]


@pytest.mark.parametrize(
    "content_type",
    [
        "application/vnd.kafka.binary.v2+json",
        "application/vnd.kafka.json.v2+json",
        "application/vnd.kafka.protobuf.v2+json",
        "application/vnd.kafka.jsonschema.v2+json",
        "application/x-www-form-urlencoded",
        "text/plain",
    ],
)
def test_other_types_are_refused_before_the_token_is_asked_for(caller, topic, content_type):
    reply = caller.post(topic, topic.batch(pulse()), content_type, headers={"Authorization": None})

    assert refusal(reply) == (415, "unsupported_media_type", 415)


@pytest.mark.parametrize(
    ("accept", "chosen"),
    [
        (None, V2),
        ("", V2),
        ("*/*", V2),
        ("*", V2),
        ("application/*", V2),
        (V1, V1),
        (V3, V3),
        ("application/vnd.kafka+json", "application/vnd.kafka+json"),
        ("APPLICATION/JSON; charset=utf-8", "application/json"),
        (f"{V2};q=0.5, application/json", "application/json"),
        ("application/json, text/plain, */*", "application/json"),
        (f"{V2};q=0, */*", V1),
        # What Java's HttpURLConnection sends by default.
        ("text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2", V2),
    ],
)
def test_accept_chooses_the_replys_type_but_not_its_body(caller, topic, accept, chosen):
    posted = caller.post(topic, topic.batch(), headers={"Accept": accept})
    listed = caller.get("/topics", headers={"Accept": accept})

    assert posted.content_type == listed.content_type == chosen
    assert posted.text == caller.post(topic, topic.batch()).text


@pytest.mark.parametrize("accept", ["text/html", "text/plain", "application/json;q=0", "text/*"])
def test_an_accept_without_json_is_refused_in_json_before_anything_is_written(
    caller, topic, accept
):
    reply = caller.post(topic, topic.batch(pulse()), headers={"Accept": accept})

    assert refusal(reply) == (406, "not_acceptable", 406)
    assert topic.messages() == []


def test_replies_are_not_compressed(caller, topic):
    reply = caller.get("/topics", headers={"Accept-Encoding": "gzip, deflate"})

    assert "Content-Encoding" not in reply.headers
    assert topic.name in reply.json
