"""The manual's job runs, and its table names the properties that the code reads."""

import re

from app.tokens.job import load_job
from tests.support.shared import ROOT
from tests.tokens.home import dec
from tests.tokens.provider import Rotating

MANUAL = (ROOT / "docs" / "token-job.md").read_text("utf-8")


def test_the_first_job_runs_as_described(home, provider, monkeypatch):
    text = re.search(r"(?s)# api\.pull\n(.*?)```", MANUAL)[1]
    text, count = re.subn("https://[^/]+", provider.url, text)
    assert count == 1
    job = home.path / "api.pull"
    job.write_text(text)
    provider.answers(Rotating())
    encrypted = home.run("token-encrypt", job, input="refresh-token-0").stdout.strip()
    monkeypatch.setenv("FIRST_REFRESH_TOKEN", encrypted)

    assert home.refresh(job).stderr == ""
    assert home.file() == home.path / "store/api/token.avro"
    assert dec(home.record()["access_token"]) == "access-token-1"
    assert home.run("token-get", job).stdout == "access-token-1\n"


def test_the_manual_lists_exactly_our_own_properties(home):
    read = {key for key in load_job(home.job()).settings if key.startswith("sluicegate.")}
    assert set(re.findall(r"`(sluicegate(?:\.[a-z]+){2,})`", MANUAL)) == read
