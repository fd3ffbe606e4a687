"""The manual's examples work, and its tables name what the code has.

Its first section runs against Keycloak in `test_keycloak.py`.
"""

import os
import re
import stat
import subprocess

import pytest
import yaml

from app.tokens import PublishedToken, bp
from app.tokens.job import load_job
from tests.ops.operator import SLUICEGATE
from tests.support.shared import ROOT
from tests.support.tools import require
from tests.tokens.home import AUTHORISE_AGAIN, TRY_LATER, refreshing
from tests.tokens.provider import Answer, Rotating, token
from tests.tokens.study import enrol, state_files

GUIDE, REFERENCE = (
    (ROOT / "docs" / part / "token-job.md").read_text("utf-8") for part in ("guides", "reference")
)
CRON_JOB, ALERTS = re.findall(r"(?s)```yaml\n(.*?)```", GUIDE)


def test_the_manual_lists_exactly_our_own_properties(home):
    read = {key for key in load_job(home.job()).settings if key.startswith("sluicegate.")}
    assert set(re.findall(r"`(sluicegate(?:\.[a-z]+){2,})`", REFERENCE)) == read


def test_the_manual_lists_every_command():
    assert set(re.findall(r"(?m)^\| `(token-\w+)", REFERENCE)) == set(bp.cli.commands)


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
    assert set(re.findall(r"sluicegate_token_\w+", GUIDE + REFERENCE)) == names

    promtool = require("promtool")
    subprocess.run([promtool, "check", "metrics"], input=text, text=True, check=True)
    (rules := home.path / "rules.yml").write_text(ALERTS)
    subprocess.run([promtool, "check", "rules", rules], check=True)


@pytest.mark.external
@pytest.mark.parametrize("status", [204, 302, 401])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Oura", ("GET", "/oauth/revoke?access_token=access-ana-1", None)),
        ("Garmin", ("DELETE", "/wellness-api/rest/user/registration", "Bearer access-ana-1")),
    ],
)
def test_a_providers_own_revocation_erases_only_after_it_has_succeeded(
    home, provider, participant, name, expected, status
):
    require("curl")
    enrol(home, participant(changes={"sluicegate.revocation.uri": None}))
    provider.answers(Answer(b"", status, {"Location": "/login"}))
    [script] = re.findall(rf"(?s)```sh\n# {name}\n(.*?)```", GUIDE)
    script, count = re.subn("https://[^/]+", provider.url, script.replace("jobs/", ""))
    assert count == 1, "the script would reach a real provider"
    path = f"{os.path.dirname(SLUICEGATE)}:{os.environ['PATH']}"
    run = subprocess.run(["sh", "-c", script], cwd=home.path, env={"PATH": path}, timeout=120)
    [sent] = provider.requests[1:]
    assert (sent.method, sent.target, sent.headers["Authorization"]) == expected
    assert (run.returncode == 0, state_files(home) == set()) == (status == 204, status == 204)


def test_the_groups_recipe_works_after_enrolment_and_gives_it_no_refresh_token(home, participant):
    enrol(home, participant(changes={"ms.encryption.fields": ["access_token"]}))
    [recipe] = re.findall(r"(?s)```properties\n(writer\..*?)```", GUIDE)
    group = 4242 if os.geteuid() == 0 else os.getegid()
    job = participant()
    job.write_text(job.read_text() + recipe.replace("connectors", str(group)))
    assert "republished" in home.refresh(job).stdout

    found = [path.stat() for path in (home.root, home.root / "ana", home.file())]
    assert [stat.S_IMODE(each.st_mode) for each in found] == [0o750, 0o750, 0o640]
    assert {each.st_gid for each in found} == {group}
    assert PublishedToken(home.root / "ana").token() == "access-ana-1"
    assert home.record()["refresh_token"] == ""
    assert home.run("token-get", job, "--force").stdout == "access-ana-2\n"


@pytest.mark.parametrize(
    ("rotates", "is_used", "code"),
    [(False, True, 0), (True, False, 0), (True, True, AUTHORISE_AGAIN)],
)
def test_a_whole_backup_saves_what_the_guide_says_and_no_more(
    home, provider, rotates, is_used, code
):
    provider.answers(Rotating() if rotates else token())
    home.refresh(job := home.job(refreshing()))
    restores = [home.back_up(home.state), home.back_up(home.root)]
    if is_used:
        home.refresh(job, "--force")
    for restore in restores:
        restore()
    assert home.run("token-refresh", job, "--force").exit_code == code
