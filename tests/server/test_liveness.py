"""A gateway either serves, mends itself, or says that it cannot."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
import requests
import yaml
from flask import url_for

from app import create_app
from tests.support.daemon import accepts_connections, unused_port
from tests.support.gateway import ROOT, Gateway, wait_for
from tests.support.memory_kafka import MemoryKafka
from tests.support.site import pulse


@pytest.mark.parametrize(("is_alive", "status"), [(True, 200), (False, 503)])
def test_liveness_follows_the_pool(settings_with, is_alive, status):
    kafka = MemoryKafka()
    kafka.is_alive = lambda: is_alive
    client = create_app(settings_with(), kafka).test_client()
    assert client.get("/kafka/health/live").status_code == status


def test_flask_builds_the_urls_of_the_routes(settings_with):
    with create_app(settings_with(), MemoryKafka()).test_request_context():
        assert url_for("proxy.publish", topic="steps") == "/kafka/topics/steps"


def test_the_gateway_exits_with_1_when_its_pool_has_ended(site, tmp_path):
    with Gateway(tmp_path, site.gateway_file()) as gateway:
        os.kill(*gateway.processes()["supervisor"], signal.SIGKILL)
        assert gateway.master.wait(30) == 1
    assert "supervisor has ended" in gateway.log.read_text()


def test_posts_and_metrics_need_no_temporary_folder(site, topic, tmp_path):
    folder, address = tmp_path / "temporary", f"127.0.0.1:{unused_port()}"
    folder.mkdir()
    content = site.gateway_file(server={"metricsAddress": address})
    with Gateway(tmp_path, content, env={"TMPDIR": str(folder)}) as gateway:
        url, body = f"{gateway.url}/topics/{topic.name}", topic.batch(pulse())

        def is_stored():
            return requests.post(url, json=body, headers=site.headers(), timeout=60).ok

        assert is_stored() and not list(folder.iterdir())
        shutil.rmtree(folder)
        old = gateway.processes()
        for pid in old["web"] + old["producer"]:
            os.kill(pid, signal.SIGKILL)
        wait_for(is_stored, "new processes", 60)
        counted = f'sluicegate_records_total{{topic="{topic.name}"}}'
        wait_for(lambda: counted in requests.get(f"http://{address}").text, "the metrics")


def test_output_that_nobody_reads_blocks_no_reply(site, topic, tmp_path):
    address, config = f"127.0.0.1:{unused_port()}", tmp_path / "gateway.yml"
    content = site.gateway_file(server={"threads": 8, "metricsAddress": address})
    config.write_text(yaml.safe_dump(content))
    url = content["server"]["baseUri"]
    unread, output = os.pipe()
    os.set_blocking(output, False)
    with pytest.raises(BlockingIOError):
        while True:
            os.write(output, bytes(4096))
    os.set_blocking(output, True)
    gunicorn = [sys.executable, "-m", "gunicorn", "-c", "gunicorn.conf.py", "--access-logfile=-"]
    env = os.environ | {"GATEWAY_CONFIG": str(config), "WEB_CONCURRENCY": "1"}
    master = subprocess.Popen(
        [*gunicorn, "wsgi:app"], stdout=output, stderr=output, cwd=ROOT, env=env
    )
    try:
        wait_for(lambda: accepts_connections(int(url.split(":")[2].split("/")[0])), "a port", 60)
        with requests.Session() as session:
            # With gunicorn's access log, each request makes two lines.
            assert all(session.get(url, timeout=60).ok for _ in range(2600))
            body, headers = topic.batch(pulse()), site.headers()
            assert session.post(
                f"{url}topics/{topic.name}", json=body, headers=headers, timeout=60
            ).ok
        lines = requests.get(f"http://{address}", timeout=60).text.splitlines()
        (dropped,) = (line for line in lines if line.startswith("sluicegate_dropped_log_lines"))
        assert float(dropped.split()[1]) > 100
        master.terminate()
        assert master.wait(60) == 0
    finally:
        master.kill()
        os.close(unread)
        os.close(output)
