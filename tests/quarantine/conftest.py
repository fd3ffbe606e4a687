import json

import pytest

from tests.ops.operator import Operator, new_quarantine


@pytest.fixture
def held(site):
    return new_quarantine(site.broker)


@pytest.fixture
def operator(site, held, tmp_path):
    return Operator(tmp_path, site.gateway_file(quarantine={"topic": held}))


@pytest.fixture
def post(site, held, make_client):
    def post(topic, body, content_type="application/json"):
        reply = make_client(quarantine={"topic": held}).post(
            f"/kafka/topics/{topic.name}",
            data=body if isinstance(body, bytes) else json.dumps(body),
            headers=site.headers(content_type, grant_type="client_credentials"),
        )
        assert reply.json["quarantined"]
        return reply

    return post
