"""A command whose `kafka.topicPrefix` is not the gateways' must not report a success."""

import pytest
import requests
from confluent_kafka.admin import AdminClient

from app.demo.broker import Broker
from app.demo.issuer import Issuer
from app.demo.registry import Registry
from tests.ops.operator import Operator
from tests.support.gateway import Gateway, gateway_file, wait_for
from tests.support.site import Site, pulse

PREFIX = {"topicPrefix": "gate."}
BLOCK = ["block", "add", "--user", "u-1", "--reason", "Withdrew"]


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    """A cluster on which a gateway with its own prefix has quarantined a record."""
    with Broker() as broker, Registry() as registry, Issuer() as issuer:
        site = Site(broker, registry, issuer)
        topic = site.topic()
        with Gateway(
            tmp_path_factory.mktemp("gateway"), site.gateway_file(kafka=PREFIX)
        ) as gateway:
            body, url = topic.batch(pulse("invalid")), f"{gateway.url}/topics/{topic.name}"
            assert requests.post(url, json=body, headers=site.headers()).json()["quarantined"]
            wait_for(lambda: "gate.retries" in topics_of(site), "the shared topics")
        yield site


def topics_of(site):
    return set(AdminClient({"bootstrap.servers": site.broker.bootstrap}).list_topics().topics)


@pytest.mark.parametrize(
    "command",
    [
        BLOCK,
        ["block", "list"],
        ["erase", "--user", "u-1", "--yes"],
        ["quarantine", "list"],
        ["quarantine", "export"],
        ["quarantine", "migrate"],
        ["audit"],
        ["status"],
    ],
    ids=lambda words: " ".join(words[:2]),
)
def test_without_the_prefix_a_command_fails_names_it_and_creates_nothing(used, tmp_path, command):
    result = Operator(tmp_path, used.gateway_file()).run(*command)

    assert result.exit_code == 1 and "have kafka.topicPrefix gate." in result.stderr
    assert [name for name in topics_of(used) if name.startswith("_sluicegate_")] == []


def test_with_the_prefix_the_commands_find_the_gateways_topics(used, tmp_path):
    operator = Operator(tmp_path, used.gateway_file(kafka=PREFIX))

    assert operator.run(*BLOCK).exit_code == 0
    assert [row["user"] for row in operator.rows("list")] == ["u-1"]


def test_a_block_list_that_only_a_command_has_made_is_no_sign_of_a_gateway(tmp_path):
    with Broker() as broker:
        content = gateway_file(broker.bootstrap, "http://127.0.0.1:1", "http://127.0.0.1:1")
        operator = Operator(tmp_path, content)
        assert operator.run(*BLOCK).exit_code == 0
        for name in ("gate.blocks", "gate.retries"):
            broker.create_topic(name)

        assert "have kafka.topicPrefix gate." in operator.run(*BLOCK).stderr
