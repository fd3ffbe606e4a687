"""The package in an environment of its own, run away from the checkout."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import requests
import yaml

from app.demo.issuer import Issuer
from app.demo.stage import write_job
from tests.deploy.commands import answers, participant_page, run
from tests.support.daemon import Daemon, unused_port
from tests.support.gateway import ROOT
from tests.support.site import pulse
from tests.support.tools import require

# pip fetches the dependencies from the package index.
pytestmark = pytest.mark.external

PIP = (sys.executable, "-m", "pip")
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def wheel(directory):
    # A build writes into its source.
    source = directory / "source"
    litter = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build")
    shutil.copytree(ROOT, source, ignore=litter)
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", directory, source)
    shutil.rmtree(source)
    return next(directory.glob("sluicegate-*.whl"))


def git_url(directory):
    require("git")
    return f"git+{ROOT.as_uri()}"


@pytest.fixture(scope="module", params=[wheel, git_url])
def sluicegate(request, tmp_path_factory):
    return install(request.param, tmp_path_factory.mktemp("installed"))


def install(source, directory):
    """Return the path of the command."""
    target, environment = source(directory), directory / "a venv"
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    options = ("--no-compile", "--constraint", ROOT / "requirements.txt")
    run(*PIP, "--python", environment / "bin" / "python", "install", *options, target)
    return str(environment / "bin" / "sluicegate")


@pytest.fixture
def elsewhere(tmp_path):
    """A working directory with modules that are named like ours."""
    for name in ("app", "workers", "schemas"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    return {"cwd": tmp_path, "env": ENVIRONMENT}


def test_the_alerts_the_dashboard_and_the_openapi_file_are_installed(sluicegate):
    shared = Path(sluicegate).parents[1] / "share" / "sluicegate"

    assert sorted(os.listdir(shared)) == ["alerts.yml", "grafana-dashboard.json", "openapi.yaml"]


def test_the_demo_makes_its_round_trip(sluicegate, elsewhere):
    output = run(sluicegate, "demo", "--once", "--port", unused_port(), **elsewhere)

    assert "The round trip worked" in output


def test_serve_stores_a_record_that_the_console_then_shows(
    sluicegate, elsewhere, site, topic, tmp_path
):
    content = site.gateway_file()
    (tmp_path / "gateway.yml").write_text(yaml.safe_dump(content))
    url = content["server"]["baseUri"]

    gateway = Daemon([sluicegate, "serve"], tmp_path / "gateway.log", **elsewhere)
    try:
        gateway.wait_until(lambda: answers(f"{url}health/ready"), timeout_s=60)
        body = json.dumps(topic.batch(pulse()))
        requests.post(f"{url}topics/{topic.name}", body, headers=site.headers(), timeout=30)
        gateway.send_signal(signal.SIGTERM)
        assert gateway.wait(120) == 0
    finally:
        gateway.kill()

    assert topic.values() == [pulse()]
    console = Daemon([sluicegate, "console", "--port", "0"], tmp_path / "console.log", **elsewhere)
    try:
        assert topic.name in participant_page(console)
    finally:
        console.kill()


def test_without_the_extra_the_tracing_variables_are_named(sluicegate, site, tmp_path):
    (tmp_path / "gateway.yml").write_text(yaml.safe_dump(site.gateway_file()))
    env = ENVIRONMENT | {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}

    check = subprocess.run(
        [sluicegate, "check"], input="", capture_output=True, text=True, cwd=tmp_path, env=env
    )

    assert "sluicegate[otel] is not installed: OTEL_EXPORTER_OTLP_ENDPOINT" in check.stdout


def test_token_refresh_fetches_and_stores_a_token(sluicegate, elsewhere, tmp_path):
    with Issuer() as issuer:
        first = issuer.refresh_token
        job = write_job(tmp_path, issuer)
        run(sluicegate, "token-refresh", job, **elsewhere)

    assert issuer.refresh_token != first
    assert run(sluicegate, "token-get", job, **elsewhere).startswith("eyJ")
