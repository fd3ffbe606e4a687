"""The shipped lines that mirror live traffic to a rehearsal, under real nginx."""

import gzip
import json
from contextlib import contextmanager

import pytest
import requests
import yaml

from tests.console.running import nginx_with
from tests.console.support import pick, status_rows
from tests.ops.operator import Operator
from tests.support.daemon import unused_port
from tests.support.gateway import ROOT, Gateway
from tests.support.site import key, pulse

SHIPPED = ROOT / "docker" / "mirror"


@contextmanager
def nginx(home, old_port, rehearsal_port):
    port, text = unused_port(), (SHIPPED / "nginx.conf").read_text()
    for shipped, local in {
        "radar-gateway:8090": f"127.0.0.1:{old_port}",
        "sluicegate-rehearsal:8090": f"127.0.0.1:{rehearsal_port}",
        "listen 8080": f"listen 127.0.0.1:{port}",
    }.items():
        assert shipped in text
        text = text.replace(shipped, local)
    with nginx_with(home, port, text):
        yield f"http://127.0.0.1:{port}/kafka"


@pytest.mark.external
def test_phones_get_the_old_replies_and_the_rehearsal_finds_who_would_be_refused(
    own_site, tmp_path
):
    topic, one_worker = own_site.topic(), {"WEB_CONCURRENCY": "1"}
    lenient = own_site.gateway_file(auth={"checkSourceId": False}, activity={"enabled": False})
    strict = own_site.gateway_file(server={"rehearsal": True})
    with (
        Gateway(tmp_path / "old", lenient, env=one_worker) as old,
        Gateway(tmp_path / "new", strict, env=one_worker) as new,
        nginx(tmp_path, old.port, new.port) as url,
        requests.Session() as phone,
    ):

        def post(user, source):
            body = topic.batch(*[pulse()] * 500, key=key(user, source))
            headers = own_site.headers(sub=user) | {"Content-Encoding": "gzip"}
            chunks = iter([gzip.compress(json.dumps(body).encode())])
            return phone.post(f"{url}/topics/{topic.name}", chunks, headers=headers, timeout=30)

        # A rehearsal that is still cold could be slower than the mirror waits.
        warming = f"{new.url}/topics/{topic.name}/validate"
        requests.post(warming, json=topic.batch(pulse()), headers=own_site.headers(), timeout=30)
        statuses = [post("ana", "s-1").status_code, post("ben", "unlisted").status_code]
        # nginx finishes a copy before it reads the connection's next request.
        phone.get(f"{url}/health/live", timeout=30)
        new.stop()
        statuses.append(post("ana", "s-1").status_code)

    assert statuses == [200] * 3 and len(topic.messages()) == 1500
    assert pick(status_rows(Operator(tmp_path, strict)), "user", "would_store", "stuck") == [
        ("ana", 500, False),
        ("ben", 0, True),
    ]
    assert status_rows(Operator(tmp_path, lenient)) == []


def test_the_ingress_mirrors_the_path_and_the_body():
    values = yaml.safe_load((SHIPPED / "ingress-values.yml").read_text())
    given = {name.partition("/")[2]: v for name, v in values["ingress"]["annotations"].items()}

    assert given["mirror-target"].endswith("$request_uri") and given["mirror-request-body"] == "on"
