"""A broker that refuses some topic names and settings, as hosted clusters do by their docs."""

import re
from pathlib import Path

import pytest
import requests

from tests.ops.advice import Check
from tests.ops.operator import Operator
from tests.support import kafka_node
from tests.support.gateway import Gateway, wait_for
from tests.support.java import _compiled, classpath
from tests.support.kafka import Cluster
from tests.support.services import Registry
from tests.support.site import Site, pulse

pytestmark = pytest.mark.external

POLICY = Path(__file__).parents[1] / "java" / "HostedPolicy.java"
REFUSED = r" --config (segment|max\.compaction|delete\.retention|min\.cleanable)\S+"
CLIENT = {"grant_type": "client_credentials"}


@pytest.fixture(scope="module")
def hosted(site, tmp_path_factory):
    jars = classpath(*kafka_node.LIBRARIES)
    settings = {"create.topic.policy.class.name": "HostedPolicy"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kafka_node, "classpath", lambda *_: f"{jars}:{_compiled(POLICY, jars)}")
        with (
            Cluster(tmp_path_factory.mktemp("kafka"), settings=settings) as kafka,
            Registry() as registry,
        ):
            yield Site(kafka, registry, site.issuer)


def post(site, gateway, topic, *values, to=None, **claims):
    url = f"{gateway.url}/topics/{to or topic.name}"
    return requests.post(url, json=topic.batch(*values), headers=site.headers(**claims)).status_code


@pytest.mark.parametrize(
    ("prefix", "reason"),
    [("_sluicegate_", "A name must begin with a letter"), ("x" * 245, "longer than the max")],
    ids=["by its policy", "as invalid"],
)
def test_where_kafka_refuses_the_names_posts_are_stored_and_its_reason_is_given(
    hosted, tmp_path, prefix, reason
):
    topic = hosted.topic()
    with Gateway(tmp_path, hosted.gateway_file(kafka={"topicPrefix": prefix})) as gateway:
        assert post(hosted, gateway, topic, pulse()) == 200
        wait_for(lambda: "Serving without" in gateway.log.read_text(), "the warning")

    log = gateway.log.read_text()
    assert reason in log and "kafka.topicPrefix" in log and "accounts need" not in log


def test_under_another_prefix_and_without_the_refused_settings_all_but_erasure_works(
    hosted, tmp_path
):
    check, topic = Check(hosted, tmp_path), hosted.topic()
    with check.mending("shared_topic_refused") as found:
        assert "A name must begin with a letter" in found["text"]
        check.set(kafka={"topicPrefix": "gate.", "producer": {"compression.type": "gzip"}})
        (*refused,) = (row for row in check.faults() if row["code"] == "shared_topic_refused")
        assert all("does not let you set" in row["text"] for row in refused)
        commands = [re.sub(REFUSED, "", each) for row in refused for each in row["commands"]]
        check.run({"commands": commands})
    operator = Operator(tmp_path, check.content)
    hosted.registry.register("gate.blocks-value", topic.value_schema)

    with Gateway(tmp_path, check.content) as gateway:
        assert post(hosted, gateway, topic, pulse(), pulse("invalid")) == 200
        assert post(hosted, gateway, topic, pulse(), to="gate.blocks", **CLIENT) == 404
        wait_for(lambda: "u-1" in operator.run("status").stdout, "the activity", 60)
        reason = "Withdrew consent. " * 50
        assert operator.run("block", "add", "--user", "u-1", "--reason", reason).exit_code == 0
        wait_for(lambda: post(hosted, gateway, topic, pulse()) == 403, "the block")
        # Another prefix would lift every block, so a reload does not take one.
        gateway.config.write_text(gateway.config.read_text().replace("gate.", "other."))
        gateway.reload()
        assert post(hosted, gateway, topic, pulse()) == 403
        assert post(hosted, gateway, topic, pulse(), to="gate.blocks", **CLIENT, sub="c") == 404

    assert len(operator.rows("list")) == 1 and "block user" in operator.run("audit").stdout
    (segment,) = hosted.broker.directory.glob("node-0/data/gate.blocks-0/*.log")
    # The low three bits of a record batch's attributes name its compression, and 1 is gzip.
    assert segment.read_bytes()[22] & 7 == 1
    assert "may keep what is erased on its disks" in str(check.faults())
    assert operator.run("erase", "--user", "u-1", "--yes").exit_code == 1
