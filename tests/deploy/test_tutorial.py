"""The tutorial's commands, as written, with the installed wheel, Apache Kafka and Apicurio."""

import json
import re
import signal
import textwrap
from pathlib import Path

import pytest

from tests.deploy.commands import run
from tests.deploy.test_install import install, wheel
from tests.support.daemon import Daemon, accepts_connections
from tests.support.gateway import ROOT
from tests.support.kafka_tools import with_kafka_tools
from tests.support.registry import RealRegistry
from tests.support.samples import avro_datum
from tests.support.tools import require, unavailable

pytestmark = pytest.mark.external

FIRST_PART, SECOND_PART = (
    (ROOT / "docs/start/tutorial.md").read_text().split("\n## On a real Kafka")
)


def blocks(text, language="sh"):
    found = re.findall(rf"^( *)```{language}\n(.*?)^\1```", text, re.MULTILINE | re.DOTALL)
    return [textwrap.dedent(block) for _, block in found]


def test_from_an_empty_folder_to_a_record_in_a_real_kafka(apache_kafka, tmp_path):
    assert all(map(require, ("curl", "jq", "openssl")))
    if accepts_connections(8090):
        unavailable("The tutorial's port 8090 is in use")
    programs = Path(install(wheel, tmp_path)).parent
    environment = with_kafka_tools(tmp_path, apache_kafka.bootstrap)
    environment |= {"PATH": f"{programs}:{environment['PATH']}", "no_proxy": "127.0.0.1"}
    environment.pop("PYTHONPATH", None)
    (folder := tmp_path / "empty").mkdir()
    terminal = {"cwd": folder, "env": environment}
    write_schema, serve, post = blocks(FIRST_PART)

    run("bash", "-ec", write_schema, **terminal)
    demo = Daemon(["bash", "-c", serve], tmp_path / "demo.log", **terminal)
    try:
        demo.wait_until(lambda: "until Ctrl-C" in demo.log.read_text(), timeout_s=60)
        assert json.loads(run("bash", "-ec", post, **terminal))["offsets"][0]["offset"] == 0
        assert blocks(FIRST_PART, "text")[0] in demo.log.read_text()
        demo.send_signal(signal.SIGTERM)
        assert demo.wait(60) == 0
    finally:
        demo.kill()

    addresses, *steps = blocks(SECOND_PART)
    with RealRegistry() as registry:
        addresses = addresses.replace("localhost:9092", apache_kafka.bootstrap)
        script = "".join([addresses.replace("http://localhost:8081", registry.url), *steps, "wait"])
        shell = Daemon(
            ["bash", "-eo", "pipefail", "-c", script], tmp_path / "shell.log", **terminal
        )
        try:
            assert shell.wait(300) == 0, shell.log.read_text()
        finally:
            shell.kill()

    said = shell.log.read_text()
    assert "Problems: 0. Warnings: 1." in said and "one replica" in said
    (message,) = apache_kafka.read("steps")
    key, value = (json.loads((folder / f"steps-{s}.avsc").read_text()) for s in ("key", "value"))
    assert avro_datum(key, message.key())["userId"] == "u-1"
    assert avro_datum(value, message.value()) == {"time": 1767225600, "count": 42}
