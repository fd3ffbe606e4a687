"""What the embedded broker cannot show: rights, deletion from disk, and a large topic."""

import json
import subprocess
import sys
from contextlib import suppress

import pytest
import requests
from confluent_kafka import Producer, TopicPartition, admin

from tests.ops.operator import SLUICEGATE, Operator, new_quarantine, scram_logins
from tests.ops.test_real_kafka import allow
from tests.quarantine.support import TEXT_TIME
from tests.support.gateway import Gateway, wait_for
from tests.support.samples import avro_bytes, avro_datum, framed
from tests.support.site import Site, key, pulse

# A child inherits its parent's peak, so a small process must be the one to start the command.
PEAK_KIB = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


@pytest.fixture(scope="module")
def disk(apache_kafka):
    return apache_kafka.directory


@pytest.fixture(scope="module")
def real(site, apache_kafka):
    return Site(apache_kafka, site.registry, site.issuer)


@pytest.fixture
def operator_of(real, tmp_path):
    def operator_of(held, **accounts):
        kafka = scram_logins(real.broker.security, **accounts)
        return Operator(tmp_path, real.gateway_file(kafka=kafka, quarantine={"topic": held}))

    return operator_of


def hold(real, held, topic, times, user="u"):
    """Write entries in the documented format."""
    producer = Producer({"bootstrap.servers": real.broker.bootstrap})
    stored_key = framed(
        topic.key_id, avro_bytes(topic.key_schema, {"userId": user, "sourceId": "s"})
    )
    for index, time in enumerate(times):
        entry = {"type": "quarantined", "format": 1, "topic": topic.name, "request_id": "r"}
        entry |= {"index": index, "time_ms": 1, "path": "p", "reason": "r"}
        producer.produce(held, json.dumps(entry | {"json": json.dumps(pulse(time))}), stored_key)
    assert producer.flush(120) == 0


def stored_times(topic):
    return [avro_datum(TEXT_TIME, message.value())["time"] for message in topic.messages()]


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
    limited = real.broker.security.describer
    allow(real, limited, held, admin.AclOperation.READ)
    operator = operator_of(held, admin=limited)
    assert f"needs the Delete right on {held}" in operator.quarantine("replay").stderr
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


def is_on_disk(disk, held, text):
    for path in disk.glob(f"**/{held}-*/*.log*"):
        with suppress(FileNotFoundError):
            if text.encode() in path.read_bytes():
                return True
    return False


def prompt_quarantine(real, **config):
    config |= {"file.delete.delay.ms": 0, "compression.type": "uncompressed"}
    return new_quarantine(real.broker, config=config)


def segment_setting(real, held):
    resource = admin.ConfigResource("topic", held)
    client = admin.AdminClient({"bootstrap.servers": real.broker.bootstrap})
    return client.describe_configs([resource])[resource].result(30)["segment.ms"].value


@pytest.mark.parametrize(("config", "kept"), [({}, "604800000"), ({"segment.ms": 60_000}, "60000")])
def test_replayed_content_leaves_the_disk_and_what_waits_stays(
    real, disk, operator_of, config, kept
):
    topic, held = real.topic(TEXT_TIME), prompt_quarantine(real, **config)
    hold(real, held, topic, [["first to wait"], "replayed value", ["second to wait"]])
    operator = operator_of(held)
    before = [row["id"] for row in operator.rows("list")]
    assert is_on_disk(disk, held, "replayed value")

    assert operator.quarantine("replay").stderr == "Replayed: 1. Left: 2.\n"

    wait_for(lambda: not is_on_disk(disk, held, "replayed value"), "the file to go", 60)
    assert [row["id"] for row in operator.rows("list")] == [before[0], before[2]]
    wait_for(lambda: segment_setting(real, held) == kept, "the topic's own setting")


def test_without_the_right_to_begin_a_segment_the_command_says_what_stays(real, operator_of):
    topic, held = real.topic(), prompt_quarantine(real)
    hold(real, held, topic, ["a"])
    limited = real.broker.security.describer
    for right in (admin.AclOperation.READ, admin.AclOperation.DELETE):
        allow(real, limited, held, right)

    result = operator_of(held, admin=limited).quarantine("discard", "--yes")

    assert result.exit_code == 0 and "AlterConfigs" in result.stderr
    assert [m for m in real.broker.read(held) if m.key()] == []


def test_erase_removes_one_participant_from_quarantine_and_activity(real, disk, tmp_path):
    topic, held = real.topic(), prompt_quarantine(real)
    content = real.gateway_file(quarantine={"topic": held})
    operator = Operator(tmp_path, content)
    with Gateway(tmp_path, content) as gateway:
        for user in ("ana", "anaïs"):
            batch = topic.batch(pulse(), pulse(f"secret of {user[-1]}"), key=key(user))
            url, headers = f"{gateway.url}/topics/{topic.name}", real.headers(sub=user)
            assert requests.post(url, json.dumps(batch), headers=headers, timeout=30).ok

        declined = operator.run("erase", "--user", "ana", input="n\n")
        assert (declined.exit_code, len(operator.rows("list"))) == (1, 2)
        result = operator.run("erase", "--user", "ana", "--yes")

    assert result.exit_code == 0, result.output
    assert "Quarantine entries erased: 1." in result.stdout and "within 6 minutes" in result.stdout
    assert "will have left Kafka's disks by 20" in result.stdout and "Not touched" in result.stdout
    wait_for(lambda: not is_on_disk(disk, held, "secret of a"), "the file to go", 60)
    assert [row["user"] for row in operator.rows("list")] == ["anaïs"]
    rows = map(json.loads, operator.run("status", "--json").stdout.splitlines())
    assert [row["user"] for row in rows if row["topic"] == topic.name] == ["anaïs"]
    assert len(topic.messages()) == 2
