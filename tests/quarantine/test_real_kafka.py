"""What the embedded broker cannot show: rights, deletion from disk, and a large topic."""

import json
import re
import subprocess
import sys
import time
from datetime import datetime

import pytest
import requests

from tests.console.support import event, status_rows
from tests.ops.operator import SLUICEGATE, Operator
from tests.quarantine.stock import QUICK, STOCK_RIGHTS
from tests.quarantine.support import PARTITIONS, TEXT_TIME, audit, fix, times, write_entries
from tests.support.gateway import Gateway, wait_for
from tests.support.site import key, pulse
from workers.topics.shared import QUARANTINE, SHARED_TOPICS

HELD = "_sluicegate_quarantine"
# A child inherits its parent's peak, so a small process must be the one to start the command.
PEAK_KIB = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


@pytest.fixture
def operator(real, tmp_path):
    return Operator(tmp_path, real.gateway_file())


def post(real, gateway, topic, *values, user="u-1", **claims):
    body = json.dumps(topic.batch(*values, key=key(user)))
    url, headers = f"{gateway.url}/topics/{topic.name}", real.headers(sub=user, **claims)
    return requests.post(url, body, headers=headers, timeout=30).status_code


def create_quarantine(real, **changes):
    real.broker.create_topic(HELD, PARTITIONS, QUARANTINE.settings)
    if changes:
        real.broker.change_topic(HELD, **changes)


def test_by_default_a_phones_record_goes_through_quarantine_to_its_topic(real, operator, tmp_path):
    real.grant()
    topic, large = real.topic(), "x" * 900_000 + "\u00e9" * 70_000
    assert re.search(f"not created yet.*{HELD}", operator.check().stdout)
    with Gateway(tmp_path, real.gateway_file()) as gateway:
        assert post(real, gateway, topic, pulse("a"), pulse(large), pulse("b")) == 200
    fix(real, topic)

    assert max(len(message.value()) for message in real.broker.read(HELD)) > 1_300_000
    assert "Problems: 0." in operator.check().stdout
    assert [operator.quarantine("replay").exit_code for _ in range(2)] == [0, 0]
    assert times(topic) == ["a", large, "b"]


@pytest.mark.parametrize(
    ("lacking", "cause"),
    [
        ("CREATE", "cannot be created"),
        ("WRITE", "may not write"),
        ("DESCRIBE_CONFIGS", "cannot be described"),
        (None, "deletes its old records"),
    ],
)
def test_where_the_topic_cannot_be_had_a_phone_gets_422_and_the_operator_the_cause(
    real, operator, tmp_path, lacking, cause
):
    topic = real.topic()
    real.grant(set(STOCK_RIGHTS) - {lacking})
    real.grant(topic=topic.name)
    if lacking is None:
        create_quarantine(real, cleanup_policy="compact,delete", retention_ms=10**9)

    with Gateway(tmp_path, real.gateway_file()) as gateway:
        assert post(real, gateway, topic, pulse(), pulse("a")) == 422
        assert topic.messages() == []
        wait_for(lambda: re.search(f"not held.*{cause}", gateway.log.read_text()), "the log")

    assert re.search(f"problem  shared topics: .*{HELD}", operator.check().stdout)


def test_an_entry_is_removed_only_once_its_record_is_stored(real, operator):
    topic = real.topic(TEXT_TIME)
    create_quarantine(real)
    write_entries(real.broker, HELD, topic, ["a"])

    unread = operator.quarantine("list")
    assert unread.exit_code == 1 and "authorization failed" in unread.stderr

    # Reading takes no right to a consumer group.
    real.grant(["READ"], HELD)
    # Kafka starts an idempotent producer only for an account that may write somewhere.
    real.grant(["WRITE"], "elsewhere")
    unsent = operator.quarantine("replay")
    assert unsent.exit_code == 1 and "authorization failed" in unsent.stderr
    assert (times(topic), len(operator.rows("list"))) == ([], 1)

    real.grant(["WRITE"], topic.name)
    kept = operator.quarantine("replay")
    assert kept.exit_code == 1 and "stored but are still in quarantine" in kept.stderr
    assert (times(topic), len(operator.rows("list"))) == (["a"], 1)


def test_a_record_too_large_for_its_topic_is_left(real, operator):
    real.grant()
    topic = real.topic(TEXT_TIME, config={"max.message.bytes": 2000})
    create_quarantine(real)
    write_entries(real.broker, HELD, topic, ["a" * 1000, "b" * 3000, "c" * 1000, "d" * 1000])

    rows = operator.rows("replay")

    assert "holds records of at most" in rows[1]["why"]
    assert [time[0] for time in times(topic)] == ["a", "c", "d"]


def test_memory_does_not_grow_with_the_values(real, operator):
    real.grant()
    topic = real.topic(TEXT_TIME)
    create_quarantine(real)

    def peaks_mib(entries):
        write_entries(real.broker, HELD, topic, ["x" * 10_000] * entries)
        for command in ("list", "replay"):
            words = [SLUICEGATE, "quarantine", command, str(operator.config)]
            result = subprocess.run([sys.executable, "-c", PEAK_KIB, *words], capture_output=True)
            assert f": {entries}.".encode() in result.stderr
            yield int(result.stdout) / 1024

    # The second round holds 100 MB more.
    small, large = list(peaks_mib(1000)), list(peaks_mib(11_000))
    assert max(after - before for before, after in zip(small, large, strict=True)) < 30


def test_a_blocked_participant_is_erased_stays_erased_and_leaves_only_the_block(
    real, operator, start_heartbeat, tmp_path
):
    real.grant()
    topic, ana, ben = real.topic(), "Qz7-xW3vKp9", "Jy4_hB8nTc2"
    for shared in SHARED_TOPICS:
        real.broker.create_topic(
            f"_sluicegate_{shared.suffix}",
            1,
            {**shared.settings, "compression.type": "uncompressed"},
        )
    with Gateway(tmp_path, real.gateway_file()) as gateway:
        for user in (ana, ben):
            assert post(real, gateway, topic, pulse(), pulse(f"secret of {user}"), user=user) == 200
        wait_for(
            lambda: [row["records"] for row in status_rows(operator)] == [1, 1], "the activity"
        )
        mistyped = operator.run("block", "add", "--user", ana.lower(), "--reason", "Withdrew")
        blocked = operator.run("block", "add", "--user", ana, "--reason", "Withdrew")
        declined = operator.run("erase", "--user", ana, input="n\n")
        assert (declined.exit_code, len(operator.rows("list"))) == (1, 2)

        result = operator.run("erase", "--user", ana, "--yes", "--by", "Pat")

        assert [post(real, gateway, topic, pulse(), user=ana, **c) for c in ({}, {"exp": 1})] == [
            403,
            401,
        ]
        assert post(real, gateway, topic, pulse(), user=ben) == 200
        wait_for(lambda: [row["records"] for row in status_rows(operator)] == [2], "later activity")

    assert "never seen this user" in mistyped.stderr and "never" not in blocked.stderr
    assert result.exit_code == 0, result.output
    gone_by = re.search(r"Quarantine entries erased: 1\. .* by (\S+),", result.stdout)[1]
    assert 8 < (datetime.fromisoformat(gone_by).timestamp() - time.time()) / 3600 < 8.2
    assert f"shows: {topic.name}.\n" in result.stdout and "not blocked" not in result.stdout
    assert [row["user"] for row in operator.rows("list") + status_rows(operator)] == [ben, ben]
    erasure = audit(operator, "--about", ana)[-1]
    assert (erasure["action"], erasure["by"], erasure["reason"]) == ("erase", "Pat", "Withdrew")

    assert real.topics_on_disk_with(ana) == {
        topic.name,
        "_sluicegate_blocks",
        "_sluicegate_activity",
        HELD,
    }
    for name in (HELD, "_sluicegate_activity"):
        real.broker.change_topic(name, **QUICK)
    start_heartbeat()
    wait_for(
        lambda: real.topics_on_disk_with(ana) == {topic.name, "_sluicegate_blocks"},
        "compaction",
        90,
    )
    assert real.topics_on_disk_with(f"secret of {ben}") == {HELD}
    assert real.topics_on_disk_with("Pat") == {"_sluicegate_audit"}


def test_erase_does_not_say_erased_of_what_may_stay_on_disk(real, operator):
    real.grant()
    topic = real.topic()
    create_quarantine(real, cleanup_policy="delete", retention_ms=-1)
    write_entries(real.broker, HELD, topic, ["a"], "ana")

    result = operator.run("erase", "--user", "ana", "--yes")

    assert result.exit_code == 1 and "erased" not in result.stdout
    assert "removed: 1." in result.stdout and "cleanup.policy=compact" in result.stdout
    assert f"problem  shared topics: {HELD}: its cleanup.policy is not" in operator.check().stdout


def test_erase_finds_the_shipped_old_topic_and_succeeds_once_that_is_migrated_and_deleted(
    real, operator, start_heartbeat
):
    """The file has no `quarantine` section, as when Helm set the old topic by a variable."""
    real.grant()
    topic, old = real.topic(), "sluicegate_quarantine"
    real.broker.create_topic(old, PARTITIONS, {"file.delete.delay.ms": 0})
    create_quarantine(real, compression_type="uncompressed", **QUICK)
    for user in ("ana", "ben"):
        write_entries(real.broker, old, topic, [f"secret of {user}"], user, version=1)
    assert "quarantine migrate" in operator.check().stdout
    assert "you can delete that topic" in operator.quarantine("migrate").stdout

    early = operator.run("erase", "--user", "ana", "--yes")
    assert early.exit_code == 1 and f"The bytes of 1 stay in {old}" in early.stdout
    client = real.broker._admin()
    client.delete_topics([old])[old].result(30)
    start_heartbeat()
    late = operator.run("erase", "--user", "ana", "--yes")

    assert late.exit_code == 0 and "erased before" in late.stdout
    assert [row["user"] for row in operator.rows("list")] == ["ben"]
    wait_for(lambda: not real.topics_on_disk_with("secret of ana"), "compaction", 90)
    assert real.topics_on_disk_with("secret of ben") == {HELD}


def test_the_heartbeat_reaches_each_partition_even_if_no_activity_may_be_written(
    real, start_heartbeat
):
    create_quarantine(real)
    real.grant(topic=HELD)

    start_heartbeat().add([event("ana", records=1)])

    wait_for(lambda: len({m.partition() for m in real.broker.read(HELD)}) == PARTITIONS, "it", 60)
