"""The production command beside brokers that are slow, stalled or behind a forgetful network."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from tests.support.daemon import unused_port
from tests.support.gateway import Gateway, wait_for
from tests.support.kafka_mock import FaultyBroker
from tests.support.relay import Relay
from tests.support.site import Site, pulse
from workers.messages import PoolConfig
from workers.properties import admin_properties, producer_properties

ONE_WORKER = {"WEB_CONCURRENCY": "1"}


@pytest.fixture
def own(site):
    with FaultyBroker(brokers=2) as broker:
        yield Site(broker, site.registry, site.issuer)


def post(site, gateway, topic, time=1):
    url, batch = f"{gateway.url}/topics/{topic.name}", topic.batch(pulse(time))
    return requests.post(url, json=batch, headers=site.headers(), timeout=30)


def test_time_in_queues_and_time_for_a_stalled_broker_share_one_deadline(own, tmp_path):
    topic = own.topic()
    with Gateway(tmp_path, own.gateway_file(), env=ONE_WORKER) as gateway:
        assert post(own, gateway, topic).status_code == 200
        for number in range(4):
            own.broker.set_leader(topic.name, number, -1)
        (worker,) = gateway.processes()["web"]
        os.kill(worker, signal.SIGSTOP)
        with ThreadPoolExecutor(1) as threads:
            reply = threads.submit(post, own, gateway, topic, 2)
            time.sleep(6)
            os.kill(worker, signal.SIGCONT)
        assert reply.result().status_code == 504
        line = gateway.request_lines()[-1]
        gateway.master.kill()
    # Kafka got only what the queue had left of the deadline.
    assert line["queued_ms"] > 5500 and line["kafka_ms"] < 3500


@pytest.mark.parametrize("fault", ["slow", "down"])
def test_posts_are_stored_while_the_block_lists_broker_fails_even_after_a_reload(
    own, tmp_path, fault
):
    topic = own.topic()
    own.broker.create_topic("_sluicegate_blocks", 1)
    own.broker.set_leader("_sluicegate_blocks", 0, 2)
    with Gateway(tmp_path, own.gateway_file(), env=ONE_WORKER) as gateway:
        assert post(own, gateway, topic).status_code == 200
        if fault == "slow":
            own.broker.set_delay(2100, broker=2)
        else:
            own.broker.set_running(False, broker=2)
        # This is long enough for the list and the topics to fall due several times.
        until, statuses = time.monotonic() + 12, set()
        while time.monotonic() < until:
            statuses.add(post(own, gateway, topic).status_code)
            time.sleep(0.2)
        gateway.reload()
        assert statuses | {post(own, gateway, topic).status_code} == {200}


def test_a_gateway_starts_and_reloads_with_a_broker_a_second_away(own, tmp_path):
    topic = own.topic()
    for number in (1, 2):
        own.broker.set_delay(1000, number)
    with Gateway(tmp_path, own.gateway_file(), env=ONE_WORKER) as gateway:
        wait_for(lambda: post(own, gateway, topic).ok, "the first record", 40)
        gateway.config.write_text(
            gateway.config.read_text().replace("producer:", "producer:\n    client.id: new")
        )
        gateway.reload()
        wait_for(lambda: post(own, gateway, topic, 2).ok, "the second record", 40)
    assert [value["time"] for value in topic.values()] == [1, 2]
    assert "keeping the running" not in gateway.log.read_text()


def test_a_takeover_and_a_refusal_by_a_cap_show_in_the_metrics_and_the_log(own, tmp_path):
    topic, address = own.topic(), f"127.0.0.1:{unused_port()}"
    server = {"requestTimeout": 2, "threads": 8, "metricsAddress": address}
    with Gateway(tmp_path, own.gateway_file(server=server), env=ONE_WORKER) as gateway:
        wait_for(lambda: post(own, gateway, topic).ok, "the caches to fill")
        for number in range(4):
            own.broker.set_leader(topic.name, number, -1)
        assert post(own, gateway, topic, 2).status_code == 504
        with ThreadPoolExecutor(6) as threads:
            list(threads.map(lambda _: post(own, gateway, topic, 2), range(6)))
        for number in range(4):
            own.broker.set_leader(topic.name, number, 1)
        wait_for(lambda: post(own, gateway, topic, 2).ok, "the resend")
        scraped = requests.get(f"http://{address}/metrics", timeout=30).text
    assert f'sluicegate_taken_over_records_total{{topic="{topic.name}"}} 1.0' in scraped
    assert 'sluicegate_cap_refusals_total{cap="sender_posts"}' in scraped
    assert "(cap: sender_posts)" in gateway.log.read_text()


def test_a_connection_is_closed_before_the_network_can_forget_it(site, tmp_path):
    """The times are a hundredth of the defaults, and of the 240 s of Azure's network."""
    config, name = PoolConfig({}, {}, 1, 6, 60), "connections.max.idle.ms"
    idle_ms = max(int(each(config)[name]) for each in (producer_properties, admin_properties))
    assert 0 < idle_ms < 240_000
    with FaultyBroker() as broker, Relay(0, forget_after_s=2.4) as relay:
        relay.target_port = int(broker.bootstrap.rpartition(":")[2])
        broker.advertise(relay.port)
        own = Site(broker, site.registry, site.issuer)
        topic, content = own.topic(), own.gateway_file(kafka={"producer": {name: idle_ms // 100}})
        with Gateway(tmp_path, content, env=ONE_WORKER) as gateway:
            assert post(own, gateway, topic).status_code == 200
            time.sleep(5)
            assert post(own, gateway, topic, 2).status_code == 200
