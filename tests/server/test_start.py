"""The commands that serve the gateway."""

import os
import signal
import subprocess
import sys

import pytest
import requests
import yaml

from tests.support.daemon import Daemon, accepts_connections, unused_port
from tests.support.gateway import ROOT, Gateway
from tests.support.site import pulse

GUNICORN = [sys.executable, "-m", "gunicorn", "-c", "gunicorn.conf.py", "wsgi:app"]
FLASK_RUN = [sys.executable, "-m", "flask", "run", "--port"]


def environment(directory, content):
    path = directory / "gateway.yml"
    if content is not None:
        path.write_text(yaml.safe_dump(content))
    return os.environ | {"GATEWAY_CONFIG": str(path)}


def last_words(command, env):
    """What a command that must fail prints."""
    result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=60)
    assert result.returncode != 0
    return (result.stdout + result.stderr).splitlines()


@pytest.mark.parametrize(
    ("sections", "named"),
    [
        (None, "gateway.yml"),
        ({"kafka": {"producer": None}}, "bootstrap.servers"),
        ({"kafka": {"serialization": None}}, "schema.registry.url"),
        ({"auth": None}, "auth.managementPortalUrl"),
        ({"server": {"maxRequestSize": "big"}}, "server.maxRequestSize"),
        ({"auth": {"checkSourceID": False}}, "checkSourceID"),
        ({"kafka": {"producer": {"acks": 1}}}, "acks"),
        ({"kafka": {"producer": {"no.such.property": 1}}}, "no.such.property"),
        ({"kafka": {"producer": {"compression.type": "rar"}}}, "compression"),
        ({"kafka": {"admin": {"no.such.property": 1}}}, "kafka.admin"),
    ],
)
def test_a_missing_or_wrong_setting_stops_gunicorn_with_one_line(site, tmp_path, sections, named):
    env = environment(tmp_path, sections and site.gateway_file(**sections))

    (line,) = (line for line in last_words(GUNICORN, env) if "[INFO]" not in line)

    assert line.startswith("sluicegate: ") and named in line


def test_flask_run_starts_a_pool_of_its_own(site, topic, tmp_path):
    port, env = unused_port(), environment(tmp_path, site.gateway_file())
    server = Daemon([*FLASK_RUN, str(port)], tmp_path / "flask.log", cwd=ROOT, env=env)
    try:
        server.wait_until(lambda: accepts_connections(port), timeout_s=60)
        url = f"http://127.0.0.1:{port}/kafka/topics/{topic.name}"
        reply = requests.post(url, json=topic.batch(pulse()), headers=site.headers())
        server.send_signal(signal.SIGINT)
        server.wait(30)
    finally:
        server.kill()

    assert reply.status_code == 200
    assert topic.values() == [pulse()]


def test_an_ignored_setting_is_named_once_however_many_workers_there_are(site, tmp_path):
    with Gateway(tmp_path, site.gateway_file(kafka={"poolSize": 20})) as gateway:
        gateway.wait_for_workers()
        assert gateway.log.read_text().count("kafka.poolSize") == 1
