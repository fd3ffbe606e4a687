import json
import re
import sys
from bisect import bisect
from pathlib import Path

import pytest
import requests
import yaml

from app.config import ConfigError, ServerSettings, load_settings
from tests.deploy.commands import run
from tests.support.gateway import ROOT, Gateway
from tests.support.nginx import SHIPPED_CONFIGURATION, Nginx
from tests.support.services import Registry
from tests.support.site import HEART_RATE, OBSERVATION_KEY, pulse
from tests.support.tools import require

DOCKER = ROOT / "docker"


@pytest.fixture(scope="module")
def services():
    command = [require("docker-compose"), "--file", DOCKER / "compose.yml", "config"]
    return yaml.safe_load(run(*command))["services"]


@pytest.fixture
def settings(tmp_path):
    """The shipped gateway.yml, once its user has named a source of keys."""
    content = yaml.safe_load((DOCKER / "gateway.yml").read_text())
    content["auth"]["managementPortalUrl"] = "http://127.0.0.1:1/managementportal"
    (tmp_path / "gateway.yml").write_text(yaml.safe_dump(content))
    return load_settings(tmp_path / "gateway.yml", environ={})


@pytest.mark.external
def test_every_file_that_compose_names_exists(services):
    mounts = [v for service in services.values() for v in service.get("volumes", ())]
    files = [Path(mount["source"]) for mount in mounts if mount["type"] == "bind"]
    build = services["gateway"]["build"]

    assert len(files) == 6 and all(path.is_file() for path in files)
    assert Path(build["context"], build["dockerfile"]) == DOCKER / "Dockerfile"


@pytest.mark.external
def test_ports_are_published_only_on_loopback(services):
    ports = [(n, port["host_ip"]) for n, s in services.items() for port in s.get("ports", ())]

    assert sorted(ports) == [(name, "127.0.0.1") for name in ("console", "nginx", "prometheus")]


@pytest.mark.external
def test_the_broker_keeps_its_records_on_a_volume_and_never_expires_them(services):
    kafka = services["kafka"]

    assert kafka["environment"]["KAFKA_LOG_DIRS"] in [each["target"] for each in kafka["volumes"]]
    assert kafka["environment"]["KAFKA_LOG_RETENTION_MS"] == "-1"


def test_the_gateway_trusts_nobody_until_its_user_says_whom():
    with pytest.raises(ConfigError, match="auth"):
        load_settings(DOCKER / "gateway.yml", environ={})


@pytest.mark.external
def test_the_files_agree_on_names_and_ports(services, settings):
    nginx, server = SHIPPED_CONFIGURATION.read_text(), settings.server
    registry_port = services["schema-registry"]["environment"]["SCHEMA_REGISTRY_LISTENERS"][-4:]
    advertised = services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]

    upstreams = re.findall(r"server ([\w-]+):(\d+)", nginx)
    assert upstreams == [("gateway", str(server.port)), ("schema-registry", registry_port)]
    assert f"listen {services['nginx']['ports'][0]['target']};" in nginx
    assert settings.registry.urls == (f"http://schema-registry:{registry_port}",)
    assert advertised == f"PLAINTEXT://{settings.kafka.producer['bootstrap.servers']}"
    probe = services["gateway"]["healthcheck"]["test"][-1]
    assert probe.endswith(f":{server.port}{server.prefix}/health/ready")
    (job,) = yaml.safe_load((DOCKER / "prometheus.yml").read_text())["scrape_configs"]
    assert job["static_configs"] == [{"targets": [f"gateway:{server.metrics_address[1]}"]}]
    (published,) = services["console"]["ports"]
    assert int(published["published"]) == published["target"] == settings.console.address[1]


class WritableRegistry(Registry):
    def answer(self, request):
        match request.method, request.path:
            case "POST", ("subjects", subject, "versions"):
                return 200, {"id": self.register(subject, json.loads(request.body)["schema"])}
        return super().answer(request)


@pytest.mark.external
def test_the_schema_set_up_registers_both_sides_of_a_topic_that_compose_creates(services):
    topic = services["schemas"]["command"][-1]

    with WritableRegistry() as registry:
        run(sys.executable, DOCKER / "register-schemas.py", registry.url, topic)
        urls = [f"{registry.url}/subjects/{topic}-{side}/versions/1" for side in ("key", "value")]
        found = [json.loads(requests.get(url, timeout=30).json()["schema"]) for url in urls]

    assert found == [OBSERVATION_KEY, HEART_RATE]
    assert f"--topic {topic} " in services["topics"]["command"][0]


@pytest.mark.external
def test_nginx_has_the_gateways_body_limit_and_compresses_replies(site, topic, tmp_path):
    body = json.dumps(topic.batch(*[pulse()] * 50)).encode()
    largest = body.ljust(ServerSettings().max_request_bytes)

    with (
        Gateway(tmp_path, site.gateway_file()) as gateway,
        Nginx(tmp_path, [gateway.port]) as nginx,
    ):
        url = f"{nginx.url}/kafka/topics/{topic.name}"
        fits = requests.post(url, largest, headers=site.headers(), timeout=60)
        over = requests.post(url, largest + b" ", headers=site.headers(), timeout=60)

    assert (fits.status_code, fits.headers["Content-Encoding"]) == (200, "gzip")
    assert len(fits.json()["offsets"]) == len(topic.messages()) == 50
    # With no request id, it is nginx that refused.
    assert over.status_code == 413 and "X-Request-Id" not in over.headers


@pytest.mark.external
def test_nginx_passes_every_token_that_the_gateway_takes(site, topic, tmp_path):
    def status(url, chars):
        headers = site.headers(padding="x" * (chars * 3 // 4))
        body = json.dumps(topic.batch(pulse()))
        reply = requests.post(f"{url}/topics/{topic.name}", body, headers=headers, timeout=30)
        return reply.status_code

    with (
        Gateway(tmp_path, site.gateway_file()) as gateway,
        Nginx(tmp_path, [gateway.port]) as nginx,
    ):
        sizes = range(9000, 100_000)
        taken = bisect(sizes, False, key=lambda chars: status(gateway.url, chars) != 200)
        largest = sizes[taken - 1]

        assert 30_000 < largest < sizes[-1]
        assert [status(f"{nginx.url}/kafka", chars) for chars in (9000, largest)] == [200, 200]
