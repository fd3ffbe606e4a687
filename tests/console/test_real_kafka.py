"""Activity on Apache Kafka: a fleet's counts, an outage, and bytes that leave the disk."""

import http.client
import json
import random
import re
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from datetime import datetime

import pytest
import requests
import yaml
from confluent_kafka import OFFSET_END, TopicPartition

from tests.console.running import running_console
from tests.console.support import event, pick, status_rows
from tests.ops.operator import Operator, scram_logins
from tests.proxy.caller import CLIENT
from tests.quarantine.stock import LimitedSite
from tests.support.gateway import Gateway, descendants, is_running, thread_count, wait_for
from tests.support.kafka_security import Account
from tests.support.portal import Portal
from tests.support.site import Site, key, pulse
from workers.telemetry.activity import recorder
from workers.telemetry.pipe import PipeReader, PipeWriter, socket_pair
from workers.topics.shared import ACTIVITY


@pytest.fixture(scope="module")
def home(apache_kafka):
    return apache_kafka.directory


@pytest.fixture(scope="module")
def own_site(site, apache_kafka):
    return Site(apache_kafka, site.registry, site.issuer)


def test_three_gateways_and_a_rolling_restart_count_what_kafka_holds(own_site, operator, tmp_path):
    topics, done = [own_site.topic(), own_site.topic()], threading.Event()
    headers, answered = own_site.headers(**CLIENT), Counter()

    def post_until_done(seed):
        draw = random.Random(seed)
        while not done.wait(0.02):
            topic, gateway = draw.choice(topics), draw.choice(gateways)
            owners = [key(f"u{draw.randrange(30)}", project="fleet") for _ in range(5)]
            body = topic.batch(records=[{"key": owner, "value": pulse()} for owner in owners])
            connection = http.client.HTTPConnection("127.0.0.1", gateway.port, timeout=60)
            with closing(connection), suppress(ConnectionError):
                connection.request("POST", f"/kafka/topics/{topic.name}", json.dumps(body), headers)
                answered[gateway.port] += connection.getresponse().status == 200

    def stop(gateway):
        gateway.master.send_signal(signal.SIGTERM)
        assert gateway.master.wait(90) == 0

    def wait_for_posts(gateway):
        wanted = answered[gateway.port] + 30
        wait_for(lambda: answered[gateway.port] >= wanted, "posts", 60)

    with ExitStack() as stack:
        gateways = [
            stack.enter_context(Gateway(tmp_path / f"{number}", own_site.gateway_file()))
            for number in range(3)
        ]
        senders = stack.enter_context(ThreadPoolExecutor()).map(post_until_done, range(3))
        stack.callback(done.set)
        for gateway in gateways:
            wait_for_posts(gateway)
            stop(gateway)
            gateway.start()
            wait_for_posts(gateway)
        for gateway in gateways:
            stop(gateway)
        done.set()
        list(senders)

    held = Counter((each["userId"], topic.name) for topic in topics for each in topic.keys())  # noqa: SIM118
    rows = status_rows(operator, "--project", "fleet")
    assert {(row["user"], row["topic"]): row["records"] for row in rows if row["user"]} == held
    assert held.total() >= 900


@pytest.fixture
def count(config, monkeypatch):
    """Hands increments to a recorder in this process, whose heartbeat is quick."""
    monkeypatch.setattr(recorder, "HEARTBEAT_S", 1)
    ours, theirs = socket_pair()
    with closing(recorder.Recorder(config, PipeReader(theirs))), closing(PipeWriter(ours)) as pipe:
        yield lambda *increments: pipe.add(increments)


def test_counts_outlast_an_outage_and_are_not_doubled(own_site, operator, count, caplog):
    def counts():
        return pick(status_rows(operator, "--project", "outage"), "records")

    count(event("ana", records=1, project="outage"))
    wait_for(lambda: counts() == [(1,)], "the first count", 60)
    own_site.broker.pause(0)
    try:
        count(event("ana", records=10, project="outage"))
        wait_for(lambda: "kept in memory" in caplog.text, "the failure", 60)
        count(event("ana", records=100, project="outage"))
    finally:
        own_site.broker.resume(0)

    wait_for(lambda: counts() == [(111,)], "the rest", 60)


def test_a_record_that_is_too_large_for_the_topic_does_not_stop_the_rest(
    own_site, operator, count, record, caplog
):
    record()
    own_site.broker.change_topic("_sluicegate_activity", max_message_bytes="5000")
    draw = random.Random(0)
    try:
        count(
            *(
                event("big", records=1, topic=draw.randbytes(100).hex(), project="sizes")
                for _ in range(100)
            )
        )
        wait_for(lambda: "are not recorded" in caplog.text, "the refusal", 60)
        count(event("small", records=1, project="sizes"))
        wait_for(lambda: status_rows(operator, "--project", "sizes"), "the next count", 60)
    finally:
        own_site.broker.change_topic(
            "_sluicegate_activity", max_message_bytes=ACTIVITY.settings["max.message.bytes"]
        )

    assert pick(status_rows(operator, "--project", "sizes"), "user") == [("small",)]


def test_erased_and_expired_bytes_leave_the_disk_of_an_idle_gateway(
    own_site, operator, config, record, home, request
):
    names = {"erased": "Qz7-xW3vKp9-Lm", "expired": "Jy4_hB8nTc2_Rf", "kept": "Gd6.sV1uNe5.Xa"}

    def on_disk():
        content = b""
        for path in home.rglob("_sluicegate_*/*"):
            with suppress(FileNotFoundError):
                content += path.read_bytes()
        return {role for role, name in names.items() if name.encode() in content}

    # Expiry reads from the topic's start, so the other tests' newer records must not be there.
    record()
    admin = own_site.broker._admin()
    for deleted in admin.delete_records(
        [TopicPartition("_sluicegate_activity", 0, OFFSET_END)]
    ).values():
        deleted.result()
    # Without compression, the ids can be found in the files.
    own_site.broker.change_topic("_sluicegate_activity", compression_type="uncompressed")
    record(event(names["expired"], 24 * 92, records=1))
    record(
        *(
            event(names[role], days * 24, records=1)
            for role in ("erased", "kept")
            for days in (1, 0)
        )
    )
    assert on_disk() == {"erased", "expired", "kept"}

    erased = operator.run("erase", "--user", names["erased"], "--yes")

    gone_by = re.search(r"Activity rows erased: 2\. .* by (\S+),", erased.stdout)[1]
    assert 8 < (datetime.fromisoformat(gone_by).timestamp() - time.time()) / 3600 < 8.2
    own_site.broker.change_topic(
        "_sluicegate_activity", segment_ms="1000", max_compaction_lag_ms="1000"
    )
    request.getfixturevalue("count")
    wait_for(lambda: on_disk() == {"kept"}, "compaction", 90)
    assert pick(status_rows(operator, "--user", names["kept"]), "records") == [(2,)]


def test_a_console_takes_a_new_kafka_password_from_its_file_and_keeps_its_link(
    own_site, record, tmp_path
):
    record(event("ana", records=1, project="rotation"))
    security = own_site.broker.security
    wrong = Account(security.writer.username, "the-old-password")
    logins = scram_logins(security, producer=wrong, admin=wrong)
    config = Operator(tmp_path, own_site.gateway_file(kafka=logins)).config
    with running_console(config, "--port", "0", wait_s=0) as console, requests.Session() as browser:
        wait_for(lambda: "Waiting for Kafka" in browser.get(console.link).text, "the notice", 60)

        config.write_text(yaml.safe_dump(own_site.gateway_file(kafka=scram_logins(security))))

        page = f"{console.url}/participant?project=rotation&user=ana"
        wait_for(lambda: browser.get(page).ok, "the page", 60)
        (worker,) = [pid for pid in descendants(console.daemon.pid) if thread_count(pid) > 4]
        console.daemon.send_signal(signal.SIGHUP)
        wait_for(lambda: not is_running(worker), "the reload", 60)
        wait_for(lambda: browser.get(page).ok, "the page after a reload", 60)


def test_the_roster_outlasts_the_portal_on_the_rights_of_radars_account(own_site, tmp_path):
    with Portal() as portal:
        portal.enrol("unpaired", project="roster")
        stock = LimitedSite(own_site.broker, own_site.registry, own_site.issuer)
        stock.grant()
        content = stock.gateway_file(console={"portal": portal.section()})
        operator = Operator(tmp_path, content)
        assert pick(status_rows(operator, "--project", "roster"), "user") == [("unpaired",)]

    (row,) = status_rows(operator, "--project", "roster")

    assert row["user"] == "unpaired" and "so the roster of" in row["warnings"][-1]
