"""What the mock cannot do to a shared topic: delete it, replicate it, or ask for a login."""

import uuid
from contextlib import closing, suppress
from unittest import mock

import pytest
import requests
from confluent_kafka import admin

from tests.ops.operator import Operator
from tests.support.gateway import Gateway, wait_for
from tests.support.kafka import Cluster
from tests.support.kafka_security import Security
from tests.support.relay import Relay
from tests.support.site import Site, pulse
from tests.workers.support import config_for
from tests.workers.test_reading import Copy, write
from workers.topics.admin import Admin
from workers.topics.follower import Follower, TopicCursor
from workers.topics.shared import BLOCKS, SharedTopicError

pytestmark = pytest.mark.external


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    """One broker, whose SASL_SSL listener is 400 ms away."""
    cluster = Cluster(tmp_path_factory.mktemp("kafka"))
    usual = Security.broker_properties

    def behind_relay(security):
        relay.target_port = security.ports["SASLTLS"]
        security.sasl_tls_bootstrap = f"127.0.0.1:{relay.port}"
        listeners = (
            f"PLAINTEXT://{cluster.bootstrap},SCRAM://{security.scram_bootstrap},"
            f"SASLTLS://{security.sasl_tls_bootstrap}"
        )
        return usual(security) | {"advertised.listeners": listeners}

    with (
        Relay(0.4) as relay,
        mock.patch.object(Security, "broker_properties", behind_relay),
        cluster,
    ):
        yield cluster


@pytest.fixture
def topic(single):
    name = f"followed_{uuid.uuid4().hex[:8]}"
    create(single, name, b"old 1", b"old 2")
    return name


def create(kafka, topic, *values):
    kafka.create_topic(topic)
    write(kafka, *values, topic=topic, partition=0)


def delete(kafka, topic):
    client = admin.AdminClient({"bootstrap.servers": kafka.bootstrap})
    client.delete_topics([topic])[topic].result()
    wait_for(lambda: topic not in client.list_topics(timeout=30).topics, "the topic to go")


class TestFollowing:
    def test_over_sasl_ssl_from_far_away(self, single, topic):
        security = single.security
        login = {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(security.ca_pem),
            "sasl.mechanism": "PLAIN",
            "sasl.username": security.writer.username,
            "sasl.password": security.writer.password,
        }
        config, copy = config_for(security.sasl_tls_bootstrap, admin=login), Copy()
        Follower(config, topic, copy)
        assert copy.after_next_round() == [b"old 1", b"old 2"]
        write(single, b"new", topic=topic, partition=0)
        assert copy.after_next_round() == [b"old 1", b"old 2", b"new"]
        assert (copy.errors, copy.resets) == ([], 0)
        assert Admin(config).ensure_topic(BLOCKS) is False

    def test_a_deleted_topic_is_kept_until_it_comes_back(self, single, topic):
        Follower(config_for(single.bootstrap), topic, copy := Copy())
        copy.after_next_round()
        delete(single, topic)
        assert (copy.after_next_round(), copy.errors) == ([b"old 1", b"old 2"], [])
        create(single, topic, b"new 1", b"new 2", b"new 3")
        assert (copy.after_next_round(), copy.resets) == ([b"new 1", b"new 2", b"new 3"], 1)

    @pytest.mark.parametrize("values", [[], [b"new"]])
    def test_a_topic_that_is_replaced_between_two_rounds_is_read_again(self, single, topic, values):
        with closing(TopicCursor(config_for(single.bootstrap), topic)) as cursor:
            cursor.catch_up(copy := Copy())
            delete(single, topic)
            create(single, topic, *values)
            cursor.catch_up(copy)
        assert (copy.values, copy.resets) == (values, 1)

    def test_a_longer_topic_in_its_place_is_not_taken_for_its_continuation(self, single, topic):
        with closing(TopicCursor(config_for(single.bootstrap), topic)) as cursor:
            cursor.catch_up(copy := Copy())
            delete(single, topic)
            create(single, topic, b"new 1", b"new 2", b"new 3")
            with pytest.raises(SharedTopicError, match="deleted and created again"):
                cursor.catch_up(copy)
            cursor.catch_up(copy)
        assert (copy.values, copy.resets) == ([b"new 1", b"new 2", b"new 3"], 1)


class TestGateway:
    @pytest.fixture
    def own(self, site, single):
        return Site(single, site.registry, site.issuer)

    def test_it_starts_and_reloads_over_sasl_ssl_from_far_away(self, own, single, tmp_path):
        security, topic = single.security, own.topic()
        producer = {
            "bootstrap.servers": security.sasl_tls_bootstrap,
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(security.ca_pem),
            "sasl.mechanism": "PLAIN",
            "sasl.username": security.writer.username,
            "sasl.password": security.writer.password,
        }
        with Gateway(tmp_path, own.gateway_file(kafka={"producer": producer})) as gateway:
            wait_for(lambda: post(own, gateway, topic) == 200, "the first record")
            gateway.reload()
            wait_for(lambda: post(own, gateway, topic, 2) == 200, "the second record")
        assert [value["time"] for value in topic.values()] == [1, 2]
        assert "keeping the running" not in gateway.log.read_text()

    def test_a_reload_lifts_no_block_and_the_log_says_when_blocks_are_lost(
        self, own, single, tmp_path
    ):
        topic = own.topic()
        with Gateway(tmp_path / "first", own.gateway_file()) as first:
            operator = Operator(tmp_path, own.gateway_file())
            assert operator.run("block", "add", "--user", "u-1", "--reason", "why").exit_code == 0
            wait_for(lambda: post(own, first, topic) == 403, "the block")
            delete(single, "_sluicegate_blocks")
            # A changed setting makes the pool open new Kafka clients too.
            changed = first.config.read_text().replace("producer:", "producer:\n    client.id: new")
            first.config.write_text(changed)
            first.reload()
            assert {post(own, first, topic) for _ in range(20)} == {403}

            with Gateway(tmp_path / "second", own.gateway_file()) as second:
                wait_for(lambda: "blocks in it were lost" in second.log.read_text(), "its word")
                wait_for(lambda: "1 blocks were lost" in first.log.read_text(), "the first's word")


def post(site, gateway, topic, time=1):
    url, batch = f"{gateway.url}/topics/{topic.name}", topic.batch(pulse(time))
    return requests.post(url, json=batch, headers=site.headers()).status_code


def test_a_shared_topic_gets_the_clusters_replication_even_while_brokers_are_down(tmp_path):
    with Cluster(tmp_path / "kafka", brokers=3) as kafka:
        kafka.kill(1)
        kafka.kill(2)
        ours = Admin(config_for(kafka.bootstrap.split(",")[0]))

        def is_alone():
            return getattr(ours.cluster(), "brokers", None) == [0]

        def is_created():
            with suppress(SharedTopicError):
                return ours.ensure_topic(BLOCKS)

        wait_for(is_alone, "the others to be given up", 60)
        wait_for(is_created, "the topic", 60)
        assert len(ours.cluster().topics["_sluicegate_blocks"][0].replicas) == 3
        assert ours.settings("_sluicegate_blocks")["min.insync.replicas"] == "2"
