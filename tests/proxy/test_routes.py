import time

import pytest

from app.publish.topics import FRESH_S
from tests.proxy.caller import refusal, v3_record
from tests.support.site import pulse

NO_TOKEN = {"Authorization": None}
BAD_TOKEN = {"Authorization": "Bearer not.a.token"}
GUARDED = ["/topics", "/topics/{}", "/topics/{}/partitions", "/topics/{}/partitions/0", "/brokers"]


@pytest.mark.parametrize("path", ["", "/"])
@pytest.mark.parametrize("headers", [NO_TOKEN, BAD_TOKEN])
def test_the_root_answers_anyone(caller, path, headers):
    reply = caller.get(path, headers=headers)

    assert (reply.status_code, reply.text) == (200, "{}")


def test_health_has_the_exact_text_that_the_charts_probes_look_for(caller):
    reply = caller.get("/health", headers=NO_TOKEN)

    assert (reply.status_code, reply.content_type) == (200, "application/json")
    assert reply.text == '{"status":"UP","kafka":{"status":"UP"}}'


@pytest.mark.parametrize("path", ["/health", *GUARDED])
def test_head_and_a_trailing_slash_get_the_same_answer_without_a_redirect(caller, topic, path):
    path = path.format(topic.name)

    plain, slashed, head = caller.get(path), caller.get(f"{path}/"), caller.request("HEAD", path)

    assert (plain.status_code, slashed.status_code, head.status_code) == (200, 200, 200)
    assert slashed.text == plain.text
    assert (head.text, head.content_length) == ("", len(plain.data))


@pytest.mark.parametrize("path", ["/", "/partitions/1/"])
def test_a_post_may_end_in_a_slash(caller, topic, path):
    assert caller.post(topic, topic.batch(pulse()), path=path).status_code == 200
    assert topic.values() == [pulse()]


@pytest.mark.parametrize("path", GUARDED)
def test_metadata_needs_a_valid_token_but_no_right_to_write(caller, topic, path):
    path = path.format(topic.name)

    assert refusal(caller.get(path, headers=NO_TOKEN)) == (401, "token_missing", 40101)
    assert refusal(caller.get(path, headers=BAD_TOKEN)) == (401, "token_unverified", 40101)
    assert caller.get(path, scope=["SUBJECT.READ"], roles=[]).status_code == 200


def test_only_the_list_of_topics_can_be_opened_to_all(make_caller, topic):
    caller = make_caller(auth={"authorizeListTopics": False})

    assert topic.name in caller.get("/topics", headers=NO_TOKEN).json
    assert caller.get(f"/topics/{topic.name}", headers=NO_TOKEN).status_code == 401


@pytest.mark.parametrize("name", ["_schemas", "held_back"])
def test_internal_topics_and_the_quarantine_are_absent_on_every_route(
    site, make_caller, topic, name
):
    site.broker.create_topic(name)
    site.registry.register(f"{name}-key", topic.key_schema)
    site.registry.register(f"{name}-value", topic.value_schema)
    caller = make_caller(quarantine={"topic": "held_back"})
    batch = topic.batch(pulse())

    replies = [
        *(caller.get(path.format(name)) for path in GUARDED if "{}" in path),
        caller.request("POST", f"/topics/{name}", batch),
        caller.request("POST", f"/topics/{name}/partitions/0", batch),
        caller.request("POST", f"/topics/{name}/validate", batch),
        caller.request("POST", f"/v3/clusters/c/topics/{name}/records", v3_record()),
    ]

    assert [(r.status_code, r.json["error_code"]) for r in replies] == [(404, 40401)] * 7
    assert name not in caller.get("/topics").json
    assert site.broker.read(name) == []


def test_an_unknown_topic_has_upstreams_name_for_each_method_and_is_not_created(
    caller, make_caller
):
    assert refusal(caller.get("/topics/absent")) == (404, "topic_not_found", 40401)
    assert refusal(caller.request("POST", "/topics/absent", {})) == (404, "not_found", 40401)
    assert "absent" not in make_caller().get("/topics").json


def test_a_topic_is_described_with_its_partitions_and_their_brokers(caller, topic):
    (broker,) = caller.get("/brokers").json["brokers"]
    replicas = [{"broker": broker, "leader": True, "in_sync": True}]
    partitions = [{"partition": n, "leader": broker, "replicas": replicas} for n in range(4)]
    path = f"/topics/{topic.name}"

    assert caller.get(path).json == {"name": topic.name, "configs": {}, "partitions": partitions}
    assert caller.get(f"{path}/partitions").json == partitions
    assert caller.get(f"{path}/partitions/3").json == partitions[3]


@pytest.mark.parametrize("partition", [4, -1, 2**70])
def test_an_unknown_partition_is_not_found(caller, topic, partition):
    reply = caller.get(f"/topics/{topic.name}/partitions/{partition}")

    assert refusal(reply) == (404, "not_found", 40402)


def test_options_on_any_topic_tells_what_a_post_may_be(caller):
    reply = caller.request("OPTIONS", "/topics/absent", headers=NO_TOKEN)

    assert reply.status_code == 204
    assert reply.headers["Allow"] == "HEAD,GET,POST,OPTIONS"
    assert reply.headers["Accept-Encoding"] == "gzip,lzfse"
    assert reply.headers["Accept-Charset"] == "utf-8"
    assert sorted(reply.headers["Accept"].split(",")) == [
        "application/json",
        "application/vnd.kafka.avro+json",
        "application/vnd.kafka.avro.v1+json",
        "application/vnd.kafka.avro.v2+json",
        "application/vnd.kafka.avro.v3+json",
        "application/vnd.radarbase.avro+binary",
        "application/vnd.radarbase.avro.v1+binary",
    ]


@pytest.mark.parametrize(
    ("path", "allowed"),
    [
        ("/", "GET,HEAD,OPTIONS"),
        ("/topics", "GET,HEAD,OPTIONS"),
        ("/topics/", "GET,HEAD,OPTIONS"),
        ("/topics/t/partitions/0", "GET,HEAD,OPTIONS,POST"),
        ("/v3/clusters/c/topics/t/records", "OPTIONS,POST"),
    ],
)
def test_options_elsewhere_lists_the_methods(caller, path, allowed):
    reply = caller.request("OPTIONS", path, headers=NO_TOKEN)

    assert (reply.status_code, reply.headers["Allow"]) == (204, allowed)


@pytest.mark.parametrize(
    "path", ["/nothing", "/topics/t/x", "/v3/clusters/c/topics/t/records:batch"]
)
def test_an_unknown_path_gets_the_error_body(caller, path):
    assert refusal(caller.request("POST", path, {})) == (404, "not_found", 404)


@pytest.mark.parametrize(
    ("method", "path", "allowed"),
    [
        ("DELETE", "/topics/t", "GET,HEAD,OPTIONS,POST"),
        ("PUT", "/topics/t/", "GET,HEAD,OPTIONS,POST"),
        ("POST", "/topics", "GET,HEAD,OPTIONS"),
        ("POST", "/", "GET,HEAD,OPTIONS"),
    ],
)
def test_a_wrong_method_is_refused_before_the_token_is_asked_for(caller, method, path, allowed):
    reply = caller.request(method, path, headers=NO_TOKEN)

    assert refusal(reply) == (405, "method_not_allowed", 405)
    assert reply.headers["Allow"] == allowed


@pytest.mark.parametrize("prefix", ["", "/radar-gateway", "/a/b"])
def test_routes_lie_under_the_path_of_the_base_uri(site, make_client, topic, prefix):
    client = make_client(server={"baseUri": f"http://0.0.0.0:8090{prefix}/"})

    def post(under):
        url = f"{under}/topics/{topic.name}"
        return client.post(url, json=topic.batch(pulse()), headers=site.headers()).status_code

    assert (client.get(f"{prefix}/").status_code, post(prefix), post("/kafka")) == (200, 200, 404)


def test_a_new_topic_takes_records_once_its_absence_has_aged(site, caller):
    listed = caller.get("/topics").json
    topic = site.topic()
    time.sleep(FRESH_S)

    assert topic.name not in listed
    assert caller.post(topic, topic.batch(pulse())).status_code == 200
    assert topic.name in caller.get("/topics").json
