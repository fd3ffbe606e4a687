"""The registry and the key server go down, and the registry comes back with other ids."""

import json
import socket
import time

import pytest

from app.demo.issuer import Issuer
from tests.support.gateway import wait_for
from tests.support.services import Registry
from tests.support.site import HEART_RATE, OBSERVATION_KEY, Site, pulse

REFRESH_S = 1


@pytest.fixture
def own(site):
    """A registry and an issuer that a test may stop."""
    with Registry() as registry, Issuer() as issuer:
        yield Site(site.broker, registry, issuer)


@pytest.fixture
def connect(own, make_client):
    def connect(registry_url=own.registry.url):
        kafka = {"serialization": {"schema.registry.url": registry_url}, "schemaRefresh": REFRESH_S}
        client = make_client(kafka=kafka, auth={"managementPortalUrl": own.issuer.url})

        def post(topic, **members):
            body = topic.batch(pulse(), **members)
            return client.post(f"/kafka/topics/{topic.name}", json=body, headers=own.headers())

        return post

    return connect


def test_with_the_registry_down_cached_schemas_work_and_others_are_502(own, connect):
    known, unseen = own.topic(), own.topic()
    post = connect()
    assert post(known).status_code == 200
    own.registry.stop()
    time.sleep(REFRESH_S * 1.1)

    assert [post(known).status_code, post(unseen).status_code] == [200, 502]
    assert post(known, value_schema_id=99).status_code == 502
    assert not unseen.messages()
    own.registry.start()
    wait_for(lambda: post(unseen).status_code == 200, "the registry to be used again")


def test_a_registry_that_never_answers_is_502(own, connect):
    topic = own.topic()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        reply = connect(f"http://127.0.0.1:{silent.getsockname()[1]}")(topic)
    assert (reply.status_code, reply.json["error"]) == (502, "bad_gateway")


def test_with_the_key_server_down_known_keys_work_and_a_fresh_gateway_is_503(own, connect):
    topic = own.topic()
    warm, cold = connect(), connect()
    assert warm(topic).status_code == 200
    own.issuer.stop()
    assert [warm(topic).status_code, cold(topic).status_code] == [200, 503]


def test_a_registry_restored_with_other_ids_is_noticed_within_the_refresh_interval(own, connect):
    topic = own.topic()
    post = connect()
    assert post(topic).status_code == 200
    own.registry.clear(first_id=100)
    key_id = own.registry.register(f"{topic.name}-key", json.dumps(OBSERVATION_KEY))
    value_id = own.registry.register(f"{topic.name}-value", json.dumps(HEART_RATE))
    time.sleep(REFRESH_S)

    assert post(topic).status_code == 422
    assert post(topic, key_schema_id=key_id, value_schema_id=value_id).status_code == 200
    ids = [int.from_bytes(message.value()[1:5]) for message in topic.messages()]
    assert sorted(ids) == [topic.value_id, value_id]
