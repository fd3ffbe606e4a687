"""The dashboard and the alerts, in a real Prometheus that scrapes a running gateway."""

import json
import re
import shutil

import pytest
import requests
import yaml

from app.errors import Reason
from tests.deploy.commands import answers
from tests.ops.operator import for_everybody
from tests.support.daemon import Daemon, unused_port
from tests.support.gateway import ROOT, Gateway
from tests.support.site import HEART_RATE, key, pulse
from tests.support.tools import require

pytestmark = pytest.mark.external

DOCKER = ROOT / "docker"
DASHBOARD = json.loads((DOCKER / "grafana-dashboard.json").read_text())
QUERIES = {
    f"{panel['title']} {target['refId']}": target
    for panel in DASHBOARD["panels"]
    for target in panel["targets"]
}
ALERTS = yaml.safe_load((DOCKER / "alerts.yml").read_text())["groups"][0]["rules"]
#: The traffic below gives every other query a value above zero.
MAY_BE_ZERO = (
    "Records that wait",
    "Fullest producer queue",
    "Restarts",
    "Taken over",
    "Refused by a cap",
)
UNIT = {"name": "unit", "type": "string", "default": "bpm"}


class Prometheus:
    """The shipped settings, with a local target and a short interval."""

    def __init__(self, directory, metrics_address):
        settings = yaml.safe_load((DOCKER / "prometheus.yml").read_text())
        settings["global"]["scrape_interval"] = "1s"
        settings["scrape_configs"][0]["static_configs"] = [{"targets": [metrics_address]}]
        (directory / "prometheus.yml").write_text(yaml.safe_dump(settings))
        shutil.copy(DOCKER / "alerts.yml", directory)
        address = f"127.0.0.1:{unused_port()}"
        self.url = f"http://{address}"
        options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        command = [require("prometheus"), *options, f"--web.listen-address={address}"]
        self.daemon = Daemon(command, directory / "prometheus.log")

    def get(self, path, **parameters):
        reply = requests.get(f"{self.url}/api/v1/{path}", parameters, timeout=30)
        assert reply.ok, reply.text
        return reply.json()["data"]

    def query(self, text):
        text = text.replace("$job", "sluicegate").replace("$__rate_interval", "5m")
        return self.get("query", query=text)["result"]


def send_traffic(site, gateway, topic, unreadable_id):
    """Something of each kind that the gateway counts."""
    headers = site.headers()

    def post(*values, headers=headers, **members):
        url, body = f"{gateway.url}/topics/{topic.name}", topic.batch(*values, **members)
        return requests.post(url, json.dumps(body), headers=headers, timeout=30).status_code

    repeated = headers | {"Idempotency-Key": "again"}
    assert post(pulse(), pulse("no time"), pulse(unit="\ud83d", extra=1)) == 200
    assert post(pulse(), headers=repeated) == post(pulse(), headers=repeated) == 200
    assert post(pulse(), key=key("someone else")) == 403
    assert post(pulse(), value_schema_id=unreadable_id) == 502


@pytest.fixture(scope="module")
def prometheus(site, tmp_path_factory):
    directory, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{unused_port()}"
    topic = site.topic(HEART_RATE | {"fields": [*HEART_RATE["fields"], UNIT]})
    unreadable_id = site.registry.register("not-a-topic", '{"type": "record"}')
    content = site.gateway_file(
        server={"metricsAddress": address},
        quarantine=for_everybody(site.broker),
        topics={topic.name: {"unknownMembers": "drop"}},
        auth={"reportOnly": True, "rules": [{"when": {"sub": "nobody"}, "topics": ["*"]}]},
    )
    with Gateway(directory, content) as gateway:
        server = Prometheus(directory, address)
        try:
            server.daemon.wait_until(lambda: answers(f"{server.url}/-/ready"), timeout_s=60)
            # A rate needs two samples that differ.
            for rounds in (1, 2, 3):
                send_traffic(site, gateway, topic, unreadable_id)
                seen = f'sum(sluicegate_requests_total{{status="502"}}) == {rounds}'
                server.daemon.wait_until(lambda seen=seen: server.query(seen), timeout_s=60)
            yield server
        finally:
            server.daemon.kill()


@pytest.mark.parametrize("title", QUERIES)
def test_each_query_shows_the_gateways_traffic(prometheus, title):
    series = prometheus.query(QUERIES[title]["expr"])

    largest = max(float(each["value"][1]) for each in series)
    assert largest > 0 or (largest == 0 and title.startswith(MAY_BE_ZERO))
    legend = set(re.findall(r"{{(\w+)}}", QUERIES[title].get("legendFormat", "")))
    assert all(legend <= each["metric"].keys() for each in series)


def test_the_job_can_be_chosen(prometheus):
    query = DASHBOARD["templating"]["list"][1]["query"]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", query).groups()

    assert prometheus.get(f"label/{label}/values", **{"match[]": metric}) == ["sluicegate"]


def test_the_alerts_are_loaded_and_use_real_metrics_and_checks(prometheus):
    (group,) = prometheus.get("rules")["groups"]
    expressions = " ".join(alert["expr"] for alert in ALERTS)

    assert len(group["rules"]) == len(ALERTS)
    used = set(re.findall(r"sluicegate_\w+", expressions))
    assert used <= set(prometheus.get("label/__name__/values"))
    for pattern in "|".join(re.findall(r'reason=~?"(.*?)"', expressions)).split("|"):
        assert any(re.fullmatch(pattern, check) for check in Reason), pattern
