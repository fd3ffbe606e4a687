"""The findings of `check` about Apache Kafka. Its printed commands are run with Kafka's tools."""

import re

import pytest
import requests

from tests.ops.advice import Check
from tests.ops.operator import Operator, scram_logins
from tests.proxy.caller import record_schema
from tests.quarantine.stock import LimitedSite
from tests.support.gateway import Gateway, wait_for
from tests.support.kafka import Cluster
from tests.support.kafka_security import Account
from tests.support.services import Registry
from tests.support.site import Site, pulse
from workers.topics.shared import SHARED_TOPICS

pytestmark = pytest.mark.external

OF_SHARED_TOPICS = "Create, Describe, DescribeConfigs, Read and Write on topics with the prefix"


@pytest.fixture
def registry():
    with Registry() as registry:
        yield registry


@pytest.fixture
def real(site, apache_kafka, registry):
    apache_kafka.reset()
    return Site(apache_kafka, registry, site.issuer)


@pytest.fixture
def check(real, tmp_path):
    return Check(real, tmp_path)


def create_shared_topics(broker, **changed):
    """A topic that is named gets those settings in place of its own."""
    for topic in SHARED_TOPICS:
        settings = changed.get(topic.suffix, topic.settings)
        broker.create_topic(f"_sluicegate_{topic.suffix}", config=settings)


def test_the_login(check, real):
    security = real.broker.security
    check.set(kafka=scram_logins(security, producer=Account("gateway", "hunter2")))

    with check.mending("kafka_login_refused") as found:
        assert found["fix"].endswith("under kafka.producer.")
        check.set(kafka=scram_logins(security))


def test_certificates(check, real, tmp_path):
    security, own = real.broker.security, tmp_path / "own.pem"
    producer = {"bootstrap.servers": security.tls_bootstrap, "security.protocol": "SSL"}
    producer |= {"ssl.keystore.type": "PEM", "ssl.keystore.location": str(own)}
    check.set(kafka={"producer": producer, "admin": {"default.api.timeout.ms": 2000}})
    security.write_client_pem(own, "gateway", days=0)

    with check.mending("untrusted_server", "certificate_expired") as (found, _):
        for client, name in re.findall(r"Set kafka\.(\w+)\.(\S+) to", found["fix"]):
            check.set(kafka={client: {name: str(security.ca_pem)}})
        security.write_client_pem(own, "gateway", days=7)
    with check.mending("certificate_expires"):
        security.write_client_pem(own, "gateway", days=90)


def test_rights(real, tmp_path):
    real = LimitedSite(real.broker, real.registry, real.issuer)
    check, first = Check(real, tmp_path), real.topic()

    with check.mending("all_topics_closed", "settings_hidden", "shared_topic_refused") as found:
        assert OF_SHARED_TOPICS in found[2]["fix"]
        real.grant(["WRITE"], first.name)
        real.grant(["DESCRIBE_CONFIGS", "CREATE"])
    create_shared_topics(real.broker)
    with check.mending("topics_closed", "shared_topic_refused") as (closed, shared):
        assert first.name not in closed["text"].split() and OF_SHARED_TOPICS in shared["fix"]
        real.grant(["READ", "WRITE"])


def test_topics_that_would_lose_acknowledged_records(check, real):
    compact = {"config": {"cleanup.policy": "compact"}}
    phones = [real.topic(**compact), real.topic(config={"cleanup.policy": "compact,delete"})]
    states = real.topic(key=record_schema(userId="string"), **compact)
    brief = [real.topic(config={f"retention.{unit}": 3_600_000}) for unit in ("ms", "bytes")]
    real.topic(config={"retention.ms": 7 * 86_400_000})

    with check.mending("compacted_data", "compacted_topic", "short_retention") as found:
        assert [each["level"] for each in found] == ["problem", "warning", "warning"]
        assert [set(each["text"].partition(": ")[2].split(", ")) for each in found] == [
            {topic.name for topic in topics} for topics in (phones, [states], brief)
        ]
        check.run(found[0], found[2])
        check.set(topics={states.name: {"tombstones": True}})


def test_shared_topics_that_somebody_else_has_created(check, real):
    small = SHARED_TOPICS[1].settings | {"max.message.bytes": 1000}
    slow = {"cleanup.policy": "compact", "max.message.bytes": 2**23}
    create_shared_topics(real.broker, blocks={}, retries=small, activity={}, quarantine=slow)

    with check.mending("shared_topic_settings") as found:
        named = [line.partition(":")[0] for line in found["text"].splitlines()]
        assert named == [
            f"_sluicegate_{n}" for n in ("blocks", "retries", "activity", "quarantine")
        ]
        check.run(found)


def test_the_quarantine_of_an_earlier_version(check, real, tmp_path):
    def delete(topic):
        check.run(
            {"commands": [f'kafka-topics.sh --bootstrap-server "$BROKER" --delete --topic {topic}']}
        )

    real.broker.create_topic("sluicegate_quarantine")
    with check.mending("old_quarantine"):
        migrated = Operator(tmp_path, check.content).quarantine("migrate")
        assert "you can delete that topic" in migrated.stdout
        delete("sluicegate_quarantine")

    real.broker.create_topic("own_quarantine")
    check.set(kafka={"topicPrefix": "own_"}, quarantine={"topic": "own_quarantine"})
    with check.mending("old_quarantine_in_use") as found:
        assert found["commands"] == []
        delete("own_quarantine")


def test_following_all_advice_on_three_brokers_leaves_nothing_to_find(site, registry, tmp_path):
    careless = {"default.replication.factor": 1, "min.insync.replicas": 1}
    with Cluster(tmp_path / "kafka", brokers=3, settings=careless) as kafka:
        site = Site(kafka, registry, site.issuer)
        check, topic = Check(site, tmp_path), site.topic()
        create = 'kafka-topics.sh --bootstrap-server "$BROKER" --create --partitions 3 --topic one'
        check.run({"commands": [create]})
        registry.register("one-key", topic.key_schema)
        registry.register("one-value", topic.value_schema)
        kafka.kill(2)
        kafka.wait_until_missed()

        with check.mending("no_leader"):
            kafka.start(2)
        with Gateway(tmp_path, check.content) as gateway:
            wait_for(lambda: "shared_topic_missing" not in str(check.faults()), "the topics", 60)
            with check.mending("one_replica", "shared_topic_replicas") as found:
                check.run(*found)
            with check.mending("lossy_failover") as found:
                check.run(found)
            assert check.faults() == []

            url, body = f"{gateway.url}/topics/{topic.name}", topic.batch(pulse(), pulse("invalid"))
            assert requests.post(url, json=body, headers=site.headers()).status_code == 200
            erased = Operator(tmp_path, check.content).run("erase", "--user", "u-1", "--yes")
            assert erased.exit_code == 0 and "Quarantine entries erased: 1" in erased.stdout
        assert topic.values() == [pulse()]

        kafka.change_topic(topic.name, min_insync_replicas=3)
        kafka.kill(2)
        kafka.wait_until_missed()
        with check.mending("too_few_in_sync"):
            kafka.start(2)
