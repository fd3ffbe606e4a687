import random

import pytest
import requests

from tests.faults import faults
from tests.faults.audit import audit
from tests.faults.kinds import Kind
from tests.faults.rig import CLIENT_TIMEOUT_S
from tests.faults.soak import soak
from tests.faults.traffic import Traffic, new_topics
from tests.support.gateway import Gateway, wait_for
from tests.support.site import pulse


@pytest.fixture(scope="module")
def under_load(rig):
    """Injects a fault and returns the audit. Every promise must hold, and service must return."""
    # All topics are made at once, so that no test has to wait for the gateways to notice its own.
    topics = new_topics(rig.site, len(faults.FAULTS))

    def under_load(fault, kind=None):
        urls = rig.url, rig.bystander.url
        traffic = Traffic(rig.site, [topics.pop()], *urls, 1, losing_replies=rig.losing_replies)
        with traffic, traffic.disturbed(kind or faults.FAULTS[fault]):
            fault(rig, random.Random(1))
            rig.await_service()
            traffic.await_progress()
        result = audit(traffic.phones, rig.kafka.scan)
        assert not result.violations
        return result

    return under_load


def good_statuses(result):
    """The statuses that good batches got."""
    return result.statuses.keys() - {403, 422}


@pytest.mark.parametrize(
    "fault",
    [
        faults.kill_web_worker,
        faults.kill_producer,
        faults.fatal_producer_error,
        faults.kill_leader,
        faults.kill_master,
        faults.kill_supervisor,
    ],
)
def test_a_killed_or_broken_process_loses_nothing_and_service_returns(under_load, fault):
    assert good_statuses(under_load(fault)) <= {200, 502, 503, 504}


@pytest.mark.parametrize("fault", [faults.reload_gateway, faults.terminate_gateway])
def test_a_reload_or_a_shutdown_fails_no_request(under_load, fault):
    assert good_statuses(under_load(fault)) == {200}


def test_a_registry_and_key_server_outage_blames_no_client(under_load):
    """A worker that has had no post yet has nothing cached, and gives 502 or 503."""
    assert good_statuses(under_load(faults.stop_registry_and_keys)) <= {200, 502, 503}


def test_a_lost_reply_gives_a_duplicate_only_without_a_key(under_load):
    result = under_load(faults.lose_replies)
    assert result.with_key.resent[Kind.REPLY] and not result.with_key.duplicated.total()
    assert result.without_key.duplicated[Kind.REPLY] == result.without_key.resent[Kind.REPLY] > 0


def test_a_stalled_broker_gives_no_duplicate(under_load):
    assert good_statuses(under_load(faults.stall_broker)) <= {200, 503, 504}


def test_a_stalled_kafka_gives_503_or_504_and_no_duplicate(rig, under_load):
    result = under_load(faults.stall_kafka)
    assert {200, 504} <= good_statuses(result) <= {200, 503, 504}
    assert result.with_key.resent[Kind.BROKER] and result.without_key.resent[Kind.BROKER]
    timeouts = [line for line in rig.bystander.request_lines() if line["status"] == 504]
    assert timeouts
    assert all("outcome is unknown" in line["message"] for line in timeouts)


def test_a_kafka_that_is_down_or_absent_at_start_gives_503_or_504(rig, under_load, tmp_path):
    late = Gateway(tmp_path, rig.site.gateway_file(), ready_path="/health/live")

    def statuses(gateway):
        get = {
            p: requests.get(gateway.url + p, timeout=4) for p in ("/health/live", "/health/ready")
        }
        post = requests.post(
            f"{gateway.url}/topics/{rig.probe.name}",
            json=rig.probe.batch(pulse()),
            headers=rig.site.headers(),
            timeout=CLIENT_TIMEOUT_S,
        )
        return *(reply.status_code for reply in get.values()), post.status_code

    def outage(rig, pick):
        for broker in range(3):
            rig.kafka.kill(broker)
        try:
            late.start()
            assert statuses(late) == (200, 503, 503)
            health = requests.get(f"{late.url}/health", timeout=4)
            assert health.text == '{"status":"DOWN","kafka":{"status":"DOWN"}}'
            assert health.status_code == 200
            assert statuses(rig.bystander) in ((200, 503, 503), (200, 503, 504))
        finally:
            for broker in range(3):
                rig.kafka.start(broker)
            rig.kafka.wait_ready()

    try:
        assert good_statuses(under_load(outage, Kind.BROKER)) <= {200, 503, 504}
        wait_for(lambda: statuses(late) == (200, 200, 200), "the late gateway to serve")
    finally:
        late.stop()


def test_a_short_seeded_soak_keeps_every_promise(rig):
    result = soak(rig, seed=2, seconds=6, kinds=[Kind.GATEWAY, Kind.REPLY])
    assert not result.audit.violations
    assert not result.stuck
    met = {faults.FAULTS[getattr(faults, step.fault)] for step in result.steps}
    assert met and met <= {Kind.GATEWAY, Kind.REPLY}
    assert result.audit.statuses.keys() >= {200, 403, 422} and result.audit.quarantined
    assert result.audit.versions.keys() == {1, 2}
    assert result.audit.with_key.acknowledged and result.audit.without_key.acknowledged
