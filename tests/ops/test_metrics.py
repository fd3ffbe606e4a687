"""Under gunicorn, with two web workers and two producers."""

import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from app.demo.registry import Registry
from tests.ops.operator import for_everybody
from tests.support.daemon import accepts_connections, unused_port
from tests.support.gateway import ROOT, Gateway
from tests.support.site import HEART_RATE, Site, key, pulse

UNIT = {"name": "unit", "type": "string", "default": "bpm"}


class Watched:
    def __init__(self, site, directory):
        self.site, self.port = site, unused_port()
        self.topic = site.topic(HEART_RATE | {"fields": [*HEART_RATE["fields"], UNIT]})
        content = site.gateway_file(
            server={"metricsAddress": f"127.0.0.1:{self.port}"},
            kafka={"producers": 2, "schemaRefresh": 1},
            quarantine=for_everybody(site.broker),
            topics={self.topic.name: {"unknownMembers": "drop"}},
        )
        self.gateway = Gateway(directory, content)
        self.headers = site.headers()

    def post(self, *values, path=None, **members):
        url = f"{self.gateway.url}/topics/{path or self.topic.name}"
        body = json.dumps(self.topic.batch(*values, **members))
        return requests.post(url, body, headers=self.headers, timeout=30).status_code

    def load(self, posts):
        """Returns how many records were acknowledged."""
        with ThreadPoolExecutor(8) as threads:
            statuses = threads.map(lambda _: self.post(*[pulse(unit="Hz")] * 3), range(posts))
            return 3 * list(statuses).count(200)

    def text(self):
        return requests.get(f"http://127.0.0.1:{self.port}/metrics", timeout=30).text

    def value(self, name, **labels):
        samples = [s for f in text_string_to_metric_families(self.text()) for s in f.samples]
        chosen = [s for s in samples if s.name == f"sluicegate_{name}"]
        return sum(s.value for s in chosen if labels.items() <= s.labels.items())

    def counts(self):
        return (
            self.value("records_total", topic=self.topic.name),
            self.value("requests_total", route="publish", status="200"),
        )

    def wait_until(self, condition):
        self.gateway.master.wait_until(condition, timeout_s=60)

    def await_replacement(self, role, old):
        def replaced():
            now = self.gateway.processes()[role]
            return len(now) == 2 and not set(now) & set(old)

        self.wait_until(replaced)
        # Posts take the producers in turn.
        self.wait_until(lambda: self.load(8) == 24)


@pytest.fixture(scope="module")
def watched(site, tmp_path_factory):
    with Registry() as registry:
        watched = Watched(Site(site.broker, registry, site.issuer), tmp_path_factory.mktemp("m"))
        with watched.gateway:
            watched.wait_until(lambda: len(watched.gateway.processes()["web"]) == 2)
            yield watched


def assert_exact_under_load(watched):
    records, posts = watched.counts()
    assert watched.load(40) == 120
    assert watched.counts() == (records + 120, posts + 40)
    assert watched.counts()[0] == len(watched.topic.messages())
    assert watched.value("queue_records") == 0


def test_every_process_is_counted(watched):
    workers = watched.gateway.processes()["web"]
    before = watched.counts()

    # With one worker paused, the other must take the posts.
    for paused in workers:
        os.kill(paused, signal.SIGSTOP)
        try:
            assert watched.load(10) == 30
        finally:
            os.kill(paused, signal.SIGCONT)

    assert watched.counts() == (before[0] + 60, before[1] + 20)
    assert_exact_under_load(watched)
    timed = watched.value("request_seconds_count", route="publish")
    assert timed == watched.value("requests_total", route="publish")


@pytest.mark.parametrize("role", ["web", "producer"])
def test_counts_survive_a_killed_process_which_is_itself_counted(watched, role):
    watched.load(20)
    before, restarts = watched.counts(), watched.value("restarts_total")
    victim = watched.gateway.processes()[role][0]

    os.kill(victim, signal.SIGKILL)
    watched.await_replacement(role, [victim])

    assert watched.counts()[0] > before[0] and watched.counts()[1] > before[1]
    assert watched.value("restarts_total") == restarts + 1
    assert watched.value("restarts_total", process=role) == 1
    assert_exact_under_load(watched)


def test_counts_survive_a_reload_which_is_no_restart(watched):
    watched.load(20)
    restarts, old = watched.value("restarts_total"), watched.gateway.processes()["web"]

    watched.gateway.master.send_signal(signal.SIGHUP)
    watched.await_replacement("web", old)

    assert watched.counts()[1] * 3 >= len(watched.topic.messages()) - 3
    assert watched.value("restarts_total") == restarts
    assert_exact_under_load(watched)


def test_refusals_and_leniencies_are_counted_but_not_a_validation(watched):
    topic = watched.topic.name
    values = (pulse(a=1, b=2), pulse("x", unit="Hz"))

    assert watched.post(*values, path=f"{topic}/validate") == 422
    assert watched.post(pulse(), key=key("u-2")) == 403
    assert watched.post(*values) == 200

    assert watched.value("refusals_total", reason="forbidden", topic=topic) == 1
    assert watched.value("refusals_total", reason="invalid_record") == 0
    assert watched.value("ignored_members_total", topic=topic) == 2
    assert watched.value("defaulted_values_total", topic=topic) == 1
    assert watched.value("quarantined_records_total", topic=topic) == 1
    assert watched.counts()[0] == len(watched.topic.messages())
    watched.post(pulse("x"))
    rules = (ROOT / "docker" / "alerts.yml").read_text()
    assert [n for n in re.findall(r"sluicegate_\w+", rules) if f"\n{n}" not in watched.text()] == []


def test_no_client_text_is_a_label_and_no_token_or_value_is_logged(watched):
    url, token = watched.gateway.url, watched.headers["Authorization"][7:]
    watched.post(pulse(), path="stranger")
    watched.post(pulse(), key=key("stranger", "stranger", "stranger"))
    watched.post(pulse("private", stranger="private"), key=key() | {"userId": ["private"]})
    watched.post(pulse(), value_schema_id=None, value_schema='{"type": "stranger"}')
    stream = f"{url}/v3/clusters/stranger/topics/{watched.topic.name}/records"
    requests.post(stream, '{"value": private}', headers=watched.headers, timeout=30)
    requests.get(f"{url}/stranger?access_token={token}", timeout=30)
    requests.request("STRANGER", f"{url}/topics", timeout=30)
    for headers in ({"Authorization": f"Bearer {token}x"}, {f"Bearer {token}": "x"}):
        with suppress(requests.ConnectionError):
            requests.get(f"{url}/topics/stranger", headers=headers, timeout=30)

    assert watched.value("refusals_total", reason="unknown_topic", topic="") == 1
    assert "stranger" not in watched.text().lower()
    log = watched.gateway.log.read_text()
    assert "stranger" in log and "private" not in log
    assert not any(part in log for part in token.split(".")[1:])


def test_cache_health_follows_an_outage(watched):
    def health_is(expected):
        watched.load(8)
        return watched.value("cache_healthy", cache="schemas") == expected

    watched.site.registry.stop()
    try:
        watched.wait_until(lambda: health_is(0))
        assert watched.value("cache_healthy", cache="topics") == 1
    finally:
        watched.site.registry.start()
    watched.wait_until(lambda: health_is(1))


def test_metrics_are_not_on_the_public_address(watched):
    root = watched.gateway.url.removesuffix("/kafka")

    for path in ("/metrics", "/kafka/metrics"):
        assert requests.get(root + path, timeout=30).status_code == 404


def test_a_busy_metrics_address_stops_start_up(watched, site, tmp_path):
    assert accepts_connections(watched.port)
    content = site.gateway_file(server={"metricsAddress": f"127.0.0.1:{watched.port}"})

    with pytest.raises(RuntimeError, match=r"server\.metricsAddress: Address already in use"):
        Gateway(tmp_path, content).start()
