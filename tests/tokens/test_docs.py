"""The manual's examples work, and its tables name what the code has.

Its first section runs against Keycloak in `test_keycloak.py`.
"""

import re
import subprocess

import pytest
import yaml

from app.tokens import bp
from app.tokens.job import load_job
from tests.support.shared import ROOT
from tests.support.tools import require
from tests.tokens.home import TRY_LATER
from tests.tokens.provider import Answer, token

FILES, OPERATIONS = (
    (ROOT / "docs" / f"token-{name}.md").read_text("utf-8") for name in ("job-files", "operations")
)
CRON_JOB, ALERTS = re.findall(r"(?s)```yaml\n(.*?)```", OPERATIONS)


def test_the_manual_lists_exactly_our_own_properties(home):
    read = {key for key in load_job(home.job()).settings if key.startswith("sluicegate.")}
    assert set(re.findall(r"`(sluicegate(?:\.[a-z]+){2,})`", FILES)) == read


def test_the_manual_lists_every_command():
    assert set(re.findall(r"(?m)^\| `(token-\w+)", OPERATIONS)) == set(bp.cli.commands)


def test_the_cron_jobs_command_runs_on_a_directory_mounted_as_kubernetes_does(home):
    pod = yaml.safe_load(CRON_JOB)["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    _, command, directory = container["command"]
    assert {each["name"] for each in container["volumeMounts"]} == {
        each["name"] for each in pod["volumes"]
    }
    mount = home.path / directory.lstrip("/")
    places = {"encrypt.key.loc": str(home.key_file), "data.publisher.final.dir": str(home.root)}
    mount.mkdir(parents=True)
    (mount / "ana.pull").symlink_to("..data/ana.pull")
    for version, action in (("..1", "refreshed"), ("..2", "fresh")):
        (mount / version).mkdir()
        home.job(places, mount / version / "ana.pull")
        (mount / "..data").unlink(missing_ok=True)
        (mount / "..data").symlink_to(version)
        assert home.run(command, mount).stdout.endswith(f"s: 1 {action}\n")


@pytest.mark.external
def test_prometheus_takes_the_gauges_and_the_alerts_that_the_manual_shows(home, provider):
    provider.answers(token(), Answer(b"", 502))
    home.refresh(job := home.job())
    home.fails(TRY_LATER, job, "--force")
    text = home.run("token-status", "--prometheus", job).stdout
    names = set(re.findall(r"(?m)^sluicegate_token_\w+", text))
    assert set(re.findall(r"sluicegate_token_\w+", OPERATIONS)) == names

    promtool = require("promtool")
    subprocess.run([promtool, "check", "metrics"], input=text, text=True, check=True)
    (rules := home.path / "rules.yml").write_text(ALERTS)
    subprocess.run([promtool, "check", "rules", rules], check=True)
