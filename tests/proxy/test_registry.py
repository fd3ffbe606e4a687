"""Registries that are protected, replicated, misaddressed, or hold references."""

import base64
import json
import socket

import pytest

from tests.proxy.caller import CLIENT, entries, pulse_bytes, record_schema, refusal, v3_record
from tests.support.gateway import wait_for
from tests.support.samples import record_set
from tests.support.services import Registry
from tests.support.site import BINARY, HEART_RATE, OBSERVATION_KEY, Site, pulse

OUTAGE = (502, "bad_gateway", 50002)
LOGIN = "gate:p@ss:wörd"


class Protected(Registry):
    def answer(self, request):
        if request.headers["Authorization"] != f"Basic {base64.b64encode(LOGIN.encode()).decode()}":
            return 401, {"error_code": 401, "message": "Unauthorized"}
        return super().answer(request)


class Referring(Registry):
    """Every schema that names `test.Unit` gets it from the soft-deleted subject `unit`."""

    def answer(self, request):
        if "unit" in request.path and request.query != "deleted=true":
            return 404, {"error_code": 40401}
        status, body = super().answer(request)
        if isinstance(body, dict) and '"test.Unit"' in body.get("schema", ""):
            body["references"] = [{"name": "test.Unit", "subject": "unit", "version": 1}]
        return status, body


class ReferringToAll(Registry):
    """The schemas of topics refer to every subject whose name starts with `part`."""

    def answer(self, request):
        status, body = super().answer(request)
        if status == 200 and '"whole"' in body["schema"]:
            parts = [subject for subject in self._subjects if subject.startswith("part")]
            body["references"] = [{"name": n, "subject": n, "version": 1} for n in parts]
        return status, body


class Fixed(Registry):
    def __init__(self, reply):
        super().__init__()
        self._reply = reply

    def answer(self, request):
        return self._reply


def topic_in(site, registry, *schemas):
    return Site(site.broker, registry, site.issuer).topic(*schemas)


def using(url, properties=None):
    return {"serialization": {"schema.registry.url": url} | (properties or {})}


@pytest.mark.parametrize("name", ["schema.registry.basic.auth.user.info", "basic.auth.user.info"])
def test_credentials_are_sent(site, make_caller, name):
    with Protected() as registry:
        topic = topic_in(site, registry)
        make_caller(kafka=using(registry.url, {name: LOGIN})).post(topic, topic.batch(pulse()))

    assert topic.values() == [pulse()]


def test_refused_credentials_are_our_fault_and_stay_secret(site, make_caller):
    with Protected() as registry:
        topic = topic_in(site, registry)
        caller = make_caller(kafka=using(registry.url.replace("//", "//gate:private@")))
        reply = caller.post(topic, topic.batch(pulse()))

    assert refusal(reply) == OUTAGE
    assert "private" not in reply.text


@pytest.mark.parametrize("joined", [list, ",".join])
def test_the_next_url_is_tried_when_one_fails(site, make_caller, topic, joined):
    with Registry() as gone:
        pass
    with Fixed((500, {})) as failing:
        caller = make_caller(kafka=using(joined([gone.url, failing.url, site.registry.url])))
        caller.post(topic, topic.batch(pulse()))

    assert topic.values() == [pulse()]


@pytest.mark.parametrize(
    "reply",
    [
        (404, {"error_code": 404, "message": "HTTP 404 Not Found"}),
        (404, "a proxy's page"),
        (403, {"error_code": 40301}),
        (200, {"welcome": True}),
    ],
)
def test_an_answer_that_says_nothing_of_the_schema_is_our_fault(make_caller, topic, reply):
    with Fixed(reply) as registry:
        caller = make_caller(kafka=using(registry.url))

        assert refusal(caller.post(topic, topic.batch(pulse()))) == OUTAGE
        assert [e["error_code"] for e in entries(caller.stream(topic, v3_record()))] == [50002]
    assert topic.messages() == []


def test_references_are_followed(site, make_caller):
    unit = {"type": "enum", "name": "Unit", "namespace": "test", "symbols": ["G", "KG"]}
    with Referring() as registry:
        registry.register("unit", json.dumps(unit))
        topic = topic_in(site, registry, record_schema(unit="test.Unit", count="int"))
        caller = make_caller(kafka=using(registry.url))
        caller.post(topic, topic.batch({"unit": "KG", "count": 3}))

    assert [message.value()[5:] for message in topic.messages()] == [b"\x02\x06"]


def post_with_parts(site, make_caller, parts, schema, value):
    with ReferringToAll() as registry:
        for number, part in enumerate(parts):
            registry.register(f"part{number}", part)
        topic = topic_in(site, registry, record_schema(whole=schema))
        reply = make_caller(kafka=using(registry.url)).post(topic, topic.batch({"whole": value}))
    return reply, [message.value()[5:] for message in topic.messages()]


@pytest.mark.parametrize(("second_type", "stored"), [("int", [b"\x02\x06"]), ("string", [])])
def test_two_references_may_define_an_inner_record_if_they_agree(
    site, make_caller, second_type, stored
):
    parts = [
        record_schema(name, inner=record_schema("Inner", n=type_))
        for name, type_ in (("A", "int"), ("B", second_type))
    ]
    value = {"test.B": {"inner": {"n": 3}}}

    reply, values = post_with_parts(site, make_caller, parts, ["test.A", "test.B"], value)

    assert values == stored
    assert stored or "test.Inner has two different definitions" in reply.json["message"]


@pytest.mark.parametrize(("count", "stored"), [(150, [b"\x06"]), (501, [])])
def test_many_references_are_followed_up_to_a_named_limit(site, make_caller, count, stored):
    parts = [record_schema(f"P{number}", n="int") for number in range(count)]

    reply, values = post_with_parts(site, make_caller, parts, f"test.P{count - 1}", {"n": 3})

    assert values == stored
    assert stored or "more than 500 references" in reply.json["message"]


def test_one_429_is_tried_again(site, make_caller):
    class Busy(Registry):
        busy = True

        def answer(self, request):
            was_busy, self.busy = self.busy, False
            return (429, {}) if was_busy else super().answer(request)

    with Busy() as registry:
        topic = topic_in(site, registry)
        body = record_set([pulse_bytes()])
        assert make_caller(kafka=using(registry.url)).post(topic, body, BINARY).status_code == 200


def test_a_stalled_first_url_does_not_hide_a_healthy_second(site, make_caller, topic):
    with socket.create_server(("127.0.0.1", 0)) as stalled:
        urls = [f"http://127.0.0.1:{stalled.getsockname()[1]}", site.registry.url]
        reply = make_caller(kafka=using(urls)).post(topic, record_set([pulse_bytes()]), BINARY)

    assert reply.status_code == 200


class OldApicurio(Registry):
    def answer(self, request):
        status, body = super().answer(request)
        return status, {"error_code": 404, "message": "No artifact"} if status == 404 else body


def test_a_plain_404_means_no_such_subject_if_the_registry_lists_its_subjects(site, make_caller):
    with OldApicurio() as registry:
        topic = topic_in(site, registry, HEART_RATE, None)
        caller = make_caller(kafka=using(registry.url))
        keyless = {"value_schema_id": topic.value_id, "records": [{"value": pulse()}]}

        assert caller.post(topic, keyless, **CLIENT).status_code == 200
        assert caller.post(topic, keyless | {"value_schema_id": 99}, **CLIENT).status_code == 422
    assert topic.values() == [pulse()]


def test_a_registry_that_is_restored_with_other_ids_is_named(site, make_caller, caplog):
    with Registry() as registry:
        topic = topic_in(site, registry)
        caller = make_caller(kafka=using(registry.url) | {"schemaRefresh": 0.1})
        assert caller.post(topic, topic.batch(pulse())).status_code == 200
        assert "has changed" not in caplog.text
        registry.clear(first_id=100)
        registry.register(f"{topic.name}-key", OBSERVATION_KEY)
        registry.register(f"{topic.name}-value", HEART_RATE)

        def names_the_new_id():
            reply = caller.post(topic, topic.batch(pulse()))
            return f"The latest id of {topic.name}-key is 100" in reply.text

        wait_for(names_the_new_id, "the refusal")

    assert f"version 1 of {topic.name}-key has changed from 1 to 100" in caplog.text
