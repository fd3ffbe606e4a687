"""What the embedded broker cannot show: logins, rights, topic settings and a large topic."""

import json
import subprocess
import sys

import pytest
import requests
from confluent_kafka import Producer, TopicPartition, admin

from tests.ops.operator import SLUICEGATE, Operator, heart_rate, new_quarantine
from tests.support.gateway import Gateway
from tests.support.kafka import Cluster
from tests.support.kafka_security import Account
from tests.support.samples import avro_bytes, avro_datum, framed
from tests.support.site import Site, pulse

TEXT_TIME = heart_rate(time="string")
# A child inherits its parent's peak, so a small process must be the one to start the command.
PEAK_KIB = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


@pytest.fixture(scope="module")
def real(site, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("kafka")) as kafka:
        yield Site(kafka, site.registry, site.issuer)


@pytest.fixture
def operator_of(real, tmp_path):
    def operator_of(held, **accounts):
        kafka = {
            client: {
                "bootstrap.servers": real.broker.security.scram_bootstrap,
                "security.protocol": "SASL_PLAINTEXT",
                "sasl.mechanism": "SCRAM-SHA-512",
                "sasl.jaas.config": accounts.get(client, real.broker.security.writer).jaas(),
            }
            for client in ("producer", "admin")
        }
        return Operator(tmp_path, real.gateway_file(kafka=kafka, quarantine={"topic": held}))

    return operator_of


def hold(real, held, topic, times):
    """Write entries in the documented format."""
    producer = Producer({"bootstrap.servers": real.broker.bootstrap})
    key = framed(topic.key_id, avro_bytes(topic.key_schema, {"userId": "u", "sourceId": "s"}))
    for index, time in enumerate(times):
        entry = {"type": "quarantined", "format": 1, "topic": topic.name, "request_id": "r"}
        entry |= {"index": index, "time_ms": 1, "path": "p", "reason": "r"}
        producer.produce(held, json.dumps(entry | {"json": json.dumps(pulse(time))}), key)
    assert producer.flush(120) == 0


def stored_times(topic):
    return [avro_datum(TEXT_TIME, message.value())["time"] for message in topic.messages()]


def allow(real, account, topic, operation):
    binding = admin.AclBinding(
        admin.ResourceType.TOPIC,
        topic,
        admin.ResourcePatternType.LITERAL,
        f"User:{account.username}",
        "*",
        operation,
        admin.AclPermissionType.ALLOW,
    )
    client = admin.AdminClient({"bootstrap.servers": real.broker.bootstrap})
    client.create_acls([binding])[binding].result(30)


def test_a_record_goes_from_a_post_through_quarantine_to_its_topic(real, operator_of, tmp_path):
    topic, held = real.topic(), new_quarantine(real.broker, partitions=3)
    with Gateway(tmp_path, real.gateway_file(quarantine={"topic": held})) as gateway:
        body = json.dumps(topic.batch(pulse("a"), pulse("b")))
        requests.post(
            f"{gateway.url}/topics/{topic.name}", body, headers=real.headers(), timeout=30
        )
    real.registry.register(f"{topic.name}-value", TEXT_TIME)
    operator = operator_of(held)

    assert [operator.quarantine("replay").exit_code for _ in range(2)] == [0, 0]
    assert stored_times(topic) == ["a", "b"]


def test_markers_still_count_after_older_records_are_deleted(real, operator_of):
    topic, held = real.topic(TEXT_TIME), new_quarantine(real.broker)
    hold(real, held, topic, ["a", "b", "c", [], "d"])
    operator = operator_of(held)
    operator.quarantine("replay")
    client = admin.AdminClient({"bootstrap.servers": real.broker.bootstrap})
    (deleted,) = client.delete_records([TopicPartition(held, 0, 2)]).values()
    deleted.result(30)

    assert [row["entry"] for row in operator.rows("list")] == ["0:3"]


def test_an_entry_is_marked_only_once_its_record_is_stored(real, operator_of):
    topic, held = real.topic(TEXT_TIME), new_quarantine(real.broker)
    hold(real, held, topic, ["a"])
    limited = real.broker.security.describer
    operator = operator_of(held, producer=limited, admin=limited)

    unread = operator.quarantine("list")
    assert unread.exit_code == 1 and "authorization failed" in unread.stderr

    # Reading takes no right to a consumer group.
    allow(real, limited, held, admin.AclOperation.READ)
    # Kafka starts an idempotent producer only for an account that may write somewhere.
    allow(real, limited, "elsewhere", admin.AclOperation.WRITE)
    unsent = operator.quarantine("replay")
    assert unsent.exit_code == 1 and "authorization failed" in unsent.stderr
    assert (stored_times(topic), len(operator.rows("list"))) == ([], 1)

    allow(real, limited, topic.name, admin.AclOperation.WRITE)
    unmarked = operator.quarantine("replay")
    assert unmarked.exit_code == 1 and "stored but not marked" in unmarked.stderr
    assert (stored_times(topic), len(operator.rows("list"))) == (["a"], 1)


def test_a_record_too_large_for_its_topic_is_left(real, operator_of):
    topic = real.topic(TEXT_TIME, config={"max.message.bytes": 2000})
    held = new_quarantine(real.broker)
    hold(real, held, topic, ["a" * 1000, "b" * 3000, "c" * 1000, "d" * 1000])

    rows = operator_of(held).rows("replay")

    assert "holds records of at most" in rows[1]["why"]
    assert [time[0] for time in stored_times(topic)] == ["a", "c", "d"]


@pytest.mark.parametrize("command", ["list", "replay"])
def test_memory_does_not_grow_with_the_topic(real, operator_of, command):
    def peak_mib(entries):
        topic, held = real.topic(TEXT_TIME), new_quarantine(real.broker)
        hold(real, held, topic, ["x" * 10_000] * entries)
        words = [SLUICEGATE, "quarantine", command, str(operator_of(held).config)]
        result = subprocess.run([sys.executable, "-c", PEAK_KIB, *words], capture_output=True)
        assert f": {entries}.".encode() in result.stderr
        return int(result.stdout) / 1024

    # The larger topic holds 100 MB more.
    assert peak_mib(11_000) < peak_mib(1000) + 30


@pytest.mark.parametrize("client", ["admin", "producer"])
def test_check_names_the_client_whose_login_is_refused(real, operator_of, client):
    operator = operator_of(None, **{client: Account("gateway", "hunter2")})

    result = operator.check()

    assert result.returncode == 1
    assert f"kafka.{client}: the login is refused" in result.stdout
    assert "hunter2" not in result.stdout


@pytest.mark.parametrize(
    ("config", "status", "said"),
    [
        ({"cleanup.policy": "compact"}, 1, "is compacted"),
        ({"retention.ms": 604_800_000}, 0, "after 7 days"),
        ({"retention.ms": -1}, 0, "ok       quarantine"),
    ],
)
def test_check_says_if_kafka_would_discard_entries(real, operator_of, config, status, said):
    result = operator_of(new_quarantine(real.broker, config=config)).check()

    assert result.returncode == status and said in result.stdout


def test_check_names_the_topics_that_the_producer_may_not_write(real, operator_of):
    opened, closed, held = real.topic(), real.topic(), new_quarantine(real.broker)
    limited = real.broker.security.describer
    allow(real, limited, opened.name, admin.AclOperation.WRITE)

    result = operator_of(held, producer=limited).check()

    (problem,) = [line for line in result.stdout.splitlines() if line.startswith("problem")]
    named = set(problem.partition("may not write to ")[2].split(", "))
    assert {closed.name, held} <= named and opened.name not in named
