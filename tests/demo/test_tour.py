import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import requests

from tests.ops.operator import SLUICEGATE
from tests.support.daemon import Daemon, accepts_connections, unused_port
from tests.support.gateway import descendants, wait_for
from tests.support.tools import require


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def simulated_reasons(output):
    """Open the printed link, and return the call list once every phone's posts have arrived."""
    link = re.search(r"http\S+secret=\S+", output)[0]
    with requests.Session() as browser:
        wait_for(lambda: browser.get(link, timeout=30).ok, "the console", 60)
        assert "simulated study" in browser.get(link, timeout=30).text

        def rows():
            return browser.get(link.replace("/project?", "/api/status?"), timeout=30).json()["rows"]

        wait_for(
            lambda: any(row["stuck"] and row["topic"] == "watch_pulse" for row in rows()),
            "the phones",
            60,
        )
        return {(row["user"][-2:], reason) for row in rows() for reason in row["attention"]}


@pytest.fixture
def environment(tmp_path_factory):
    """With a proxy and a Kafka setting, as a shell may have. The demo must use neither."""
    nowhere = f"127.0.0.1:{unused_port()}"
    inherited = {name: v for name, v in os.environ.items() if name.lower() != "no_proxy"}
    return inherited | {
        "TMPDIR": str(tmp_path_factory.mktemp("t")),
        "http_proxy": f"http://{nowhere}",
        "KAFKA_PRODUCER_BOOTSTRAP_SERVERS": nowhere,
        "SERVER_REHEARSAL": "true",
    }


@pytest.mark.parametrize("ending", ["Ctrl-C", "kill"])
@pytest.mark.external
def test_the_curl_line_works_and_stopping_leaves_nothing(environment, tmp_path, ending):
    require("curl")
    port = unused_port()
    demo = Daemon([SLUICEGATE, "demo", "--port", str(port)], tmp_path / "out", env=environment)
    try:
        demo.wait_until(lambda: "until Ctrl-C" in demo.log.read_text(), timeout_s=60)
        (line,) = [line for line in demo.log.read_text().splitlines() if line.startswith("curl ")]
        pasted = subprocess.run(line, shell=True, capture_output=True, env=environment, timeout=60)
        reasons = simulated_reasons(demo.log.read_text())
        family = descendants(demo.pid)

        if ending == "Ctrl-C":
            # A terminal signals the whole group, but not the guard that a Daemon adds to it.
            for pid in [demo.pid, *(p for p in family if os.getpgid(p) == os.getpgid(demo.pid))]:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGINT)
        else:
            demo.send_signal(signal.SIGTERM)

        assert demo.wait(120) == 0
        # multiprocessing's resource tracker ends a moment after the processes that it watches.
        deadline = time.monotonic() + 30
        while any(map(is_running, family)) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert len(family) >= 5 and not any(map(is_running, family))
    finally:
        demo.kill()
    assert json.loads(pasted.stdout)["offsets"][0]["offset"] == 4
    assert reasons == {
        ("07", "refused"),
        ("02", "quarantined"),
        ("09", "wrong_clock"),
        ("04", "stopped"),
        ("12", "never_sent"),
    }
    assert "Traceback" not in demo.log.read_text()
    assert not accepts_connections(port) and os.listdir(environment["TMPDIR"]) == []


def test_a_busy_port_is_one_clear_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        command = [SLUICEGATE, "demo", "--once", "--port", str(port)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)

    assert result.returncode == 1
    assert result.stderr == f"Error: Port {port} is in use. Choose another with --port.\n"


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("issuer._SCOPES = ('SUBJECT.READ',)", "Expected status 200"),
        ("issuer.Issuer._grant = lambda *_: ({}, 400)", "The round trip failed"),
        ("broker.Broker.read = lambda *_: []", "Kafka does not hold what was posted"),
    ],
    ids=["post refused", "no token", "records lost"],
)
def test_a_failed_round_trip_is_a_failure(environment, fault, said):
    script = f"from app import cli; from app.demo import broker, issuer; {fault}; cli.main()"
    command = [sys.executable, "-c", script, "demo", "--once", "--port", str(unused_port())]

    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)

    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and said in line
    assert "round trip worked" not in result.stdout
    assert os.listdir(environment["TMPDIR"]) == []
