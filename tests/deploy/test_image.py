import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
import requests
import yaml
from confluent_kafka import admin

from app.config import ServerSettings
from tests.deploy.commands import answers, participant_page, run
from tests.deploy.image import Image
from tests.ops.operator import Operator
from tests.quarantine.stock import LimitedSite
from tests.support.daemon import Daemon, unused_port
from tests.support.gateway import ROOT, descendants, wait_for
from tests.support.services import Registry
from tests.support.site import Site, pulse
from tests.support.tools import require

DOCKER = ROOT / "docker"
OVERLAY = yaml.safe_load((DOCKER / "helm-values.yml").read_text())
CONSOLE_OVERLAY = yaml.safe_load((DOCKER / "helm-console.yml").read_text())
SETTINGS, KAFKA_USER, POD_MONITOR = yaml.safe_load_all((DOCKER / "kubernetes.yml").read_text())


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return Image(tmp_path_factory.mktemp("image"))


def chart_file(site, port, extra_server_properties):
    """The settings that the radar-gateway chart renders by default, with hosts on loopback."""
    client = {
        "bootstrap.servers": site.broker.security.scram_bootstrap,
        "sasl.mechanism": "SCRAM-SHA-512",
        "security.protocol": "SASL_PLAINTEXT",
    }
    server = {
        "baseUri": f"http://127.0.0.1:{port}/kafka/",
        # Helm holds every number as a float.
        "maxRequestSize": 2.5165824e07,
        "requestTimeout": 30,
    }
    return {
        "server": server | extra_server_properties,
        "kafka": {
            "producer": client | {"compression.type": "lz4"},
            "admin": client,
            "serialization": {"schema.registry.url": site.registry.url},
        },
        "auth": {"managementPortalUrl": site.issuer.url, "checkSourceId": True},
    }


def variables(overlay):
    """Resolve them as Kubernetes would, with the ConfigMap's example taken out of its comments."""
    found = {}
    for entry in overlay["extraEnvVars"]:
        if reference := entry.get("valueFrom", {}).get("configMapKeyRef"):
            assert reference["name"] == SETTINGS["metadata"]["name"]
            example = SETTINGS["data"][reference["key"]].replace("# ", "")
            found[entry["name"]] = example.replace("android_", "topic_")
        else:
            found[entry["name"]] = entry["value"]
    return found


def grant_as_strimzi_would(kafka, acls):
    """Give these rights, and no others, to the account that is not a superuser."""
    client, principal = kafka._admin(), f"User:{kafka.security.describer.username}"
    held = admin.AclBindingFilter("ANY", None, "ANY", principal, None, "ANY", "ANY")
    client.delete_acls([held])[held].result()
    bindings = [
        admin.AclBinding(
            acl["resource"]["type"],
            acl["resource"]["name"],
            acl["resource"]["patternType"].replace("prefix", "prefixed"),
            principal,
            "*",
            operation.replace("Configs", "_Configs"),
            acl.get("type", "allow"),
        )
        for acl in acls
        for operation in acl["operations"]
    ]
    for created in client.create_acls(bindings).values():
        created.result()
    wait_for(lambda: set(client.describe_acls(held).result()) == set(bindings), "the rights")


def test_the_overlay_names_the_kafka_user_and_lets_a_forced_exporter_start():
    logins = {client["jaas"]["name"] for client in OVERLAY["secret"].values()}

    assert logins == {KAFKA_USER["metadata"]["name"]}
    # A container's own security context overrides the pod's.
    assert (OVERLAY["podSecurityContext"] | OVERLAY["securityContext"])["runAsNonRoot"] is False


@pytest.mark.parametrize("right", ["Write", "DescribeConfigs", "Create", "Read"])
def test_the_kafka_user_needs_each_of_its_rights(site, apache_kafka, tmp_path, right):
    apache_kafka.reset()
    with Registry() as registry:
        site = LimitedSite(apache_kafka, registry, site.issuer)
        site.topic()
        apache_kafka.create_topic("_sluicegate_blocks", config={"cleanup.policy": "compact"})
        acls = KAFKA_USER["spec"]["authorization"]["acls"]
        fewer = [acl | {"operations": set(acl["operations"]) - {right}} for acl in acls]
        grant_as_strimzi_would(apache_kafka, fewer)

        assert Operator(tmp_path, site.gateway_file()).check().returncode == 1


def test_the_overlays_agree_on_ports():
    port = OVERLAY["serverProperties"]["metricsAddress"].rpartition(":")[2]
    (endpoint,) = POD_MONITOR["spec"]["podMetricsEndpoints"]

    assert endpoint["relabelings"][0]["replacement"] == f"$1:{port}"
    console_port = CONSOLE_OVERLAY["service"]["port"]
    assert variables(CONSOLE_OVERLAY)["CONSOLE_ADDRESS"] == f"0.0.0.0:{console_port}"


@pytest.mark.external
def test_the_first_process_is_an_init_process(image):
    assert "tini" in image.packages and require("tini")
    command = image.command(*image.entry_point, "cat", "/proc/1/comm", first_process=True)

    assert run(*command) == "tini\n"


@pytest.mark.external
def test_the_image_holds_the_tested_versions_and_no_tools(image):
    installed = {path.stem.lower() for path in image.opt.rglob("site-packages/*.dist-info")}
    pins = (ROOT / "requirements.txt").read_text().lower().replace("-", "_").replace("==", "-")

    names = {name.partition("-")[0] for name in installed}
    assert {"sluicegate", "gunicorn", "opentelemetry_sdk"} <= names
    assert not names & {"pytest", "pytest_flask", "hypothesis", "pip"}
    assert {name.partition("-")[0] for name in installed - set(pins.split())} == {"sluicegate"}
    assert image.port == ServerSettings().port


@pytest.mark.external
def test_the_image_runs_as_a_user_who_can_write_only_shared_memory(image):
    script = "id -u; for d in / /opt /tmp /var/tmp /dev/shm; do test -w $d && echo $d; done"

    assert run(*image.command("sh", "-c", script)).split() == ["10001", "/dev/shm"]


@pytest.mark.external
def test_with_no_settings_it_says_where_they_belong(image):
    # The machine's own /etc shows through, and its settings would name real servers.
    assert not Path("/etc/radar-gateway/gateway.yml").exists()

    result = subprocess.run(image.command(*image.default_command), capture_output=True, text=True)

    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and "/etc/radar-gateway/gateway.yml" in line


def console_page(image, env, directory):
    """Run the console as its overlay does, and return its page for the issuer's participant."""
    port = unused_port()
    local = {"CONSOLE_ADDRESS": f"127.0.0.1:{port}", "TMPDIR": "/dev/shm"}
    env = env | variables(CONSOLE_OVERLAY) | local
    command = image.command("radar-gateway", "/opt/gateway.yml", env=env, first_process=True)
    console, url = Daemon(command, directory / "console.log"), f"http://127.0.0.1:{port}"
    try:
        probe = url + CONSOLE_OVERLAY["customLivenessProbe"]["httpGet"]["path"]
        console.wait_until(lambda: answers(probe), timeout_s=60)
        return participant_page(console)
    finally:
        console.kill()


@pytest.fixture
def registry():
    with Registry() as registry:
        yield registry


def test_it_serves_under_the_charts_command_settings_and_probe(
    image, site, apache_kafka, registry, tmp_path
):
    port, metrics_port = unused_port(), unused_port()
    assert "curl" in image.packages and require("curl")
    # The chart's probes come down to this.
    fetch = f"curl -s --max-time 4 localhost:{port}/kafka/health"
    probe = image.command("/bin/sh", "-c", f"""{fetch} | grep -Fq '"kafka":{{"status":"UP"'""")

    apache_kafka.reset()
    site = Site(apache_kafka, registry, site.issuer)
    topic = site.topic()
    apache_kafka.create_topic("registry-schemas")
    grant_as_strimzi_would(apache_kafka, KAFKA_USER["spec"]["authorization"]["acls"])
    extra = dict.fromkeys(OVERLAY["serverProperties"], f"127.0.0.1:{metrics_port}")
    (image.opt / "gateway.yml").write_text(yaml.safe_dump(chart_file(site, port, extra)))
    (image.opt / "gateway.yml").chmod(0o644)
    env = {
        "JAVA_OPTS": "-XX:GCTimeRatio=19",
        "SENTRY_ENABLED": "false",
        "KAFKA_PRODUCER_SASL_JAAS_CONFIG": apache_kafka.security.describer.jaas(),
        "KAFKA_ADMIN_SASL_JAAS_CONFIG": apache_kafka.security.describer.jaas(),
    } | variables(OVERLAY)
    command = image.command("radar-gateway", "/opt/gateway.yml", env=env, first_process=True)
    gateway, url = Daemon(command, tmp_path / "gateway.log"), f"http://127.0.0.1:{port}"
    try:
        gateway.wait_until(lambda: subprocess.run(probe).returncode == 0, timeout_s=60)
        reply = requests.post(
            f"{url}/kafka/topics/{topic.name}",
            json.dumps(topic.batch(pulse(), pulse("no time"))),
            headers=site.headers(),
            timeout=30,
        )
        assert (reply.status_code, topic.values()) == (200, [pulse()])
        assert len(apache_kafka.read("_sluicegate_quarantine")) == 1
        metrics = requests.get(f"http://127.0.0.1:{metrics_port}/metrics", timeout=30).text
        assert f'sluicegate_records_total{{topic="{topic.name}"}} 1.0' in metrics
        report = run(*image.command("sluicegate", "check", "/opt/gateway.yml", env=env))
        assert "Problems: 0." in report and "ok       shared topics" in report
        assert (
            "matches no topic with questionnaire_*" in report and "registry-schemas" not in report
        )
        assert topic.name in console_page(image, env, tmp_path)
        erase = "sluicegate", "erase", "/opt/gateway.yml", "--user", "u-1", "--yes"
        assert "Quarantine entries erased: 1" in run(*image.command(*erase, env=env))

        apache_kafka.kill(0)
        gateway.wait_until(lambda: subprocess.run(probe).returncode != 0, timeout_s=60)
        assert answers(url + OVERLAY["customLivenessProbe"]["httpGet"]["path"])

        first = descendants(gateway.pid)[0]
        assert Path(f"/proc/{first}/comm").read_text() == "tini\n"
        os.kill(first, signal.SIGTERM)
        assert gateway.wait(120) == 0
    finally:
        gateway.kill()
    assert "Traceback" not in gateway.log.read_text()
