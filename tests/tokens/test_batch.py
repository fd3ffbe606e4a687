"""Many jobs in one run. Providers hold their replies back, so that no test depends on timing."""

import hashlib
import os
import pty
import re
import subprocess
import sys
import threading
from contextlib import closing, suppress

import pytest

from app.tokens import TokenAuth
from app.tokens.grants import batch
from app.tokens.store import statefile
from tests.support.shared import ROOT
from tests.tokens.home import BAD_CONFIGURATION, TRY_LATER, refreshing
from tests.tokens.provider import HANG_UP, Answer, Provider, token


def write_jobs(home, count, prefix="p", changes=lambda number: {}):
    return [
        home.job(
            refreshing(f"{prefix}{n}") | {"extract.table.name": f"{prefix}{n}"} | changes(n),
            f"{prefix}{n:03}.pull",
        )
        for n in range(count)
    ]


def sent(provider):
    return [request.form["refresh_token"] for request in provider.requests]


@pytest.fixture
def patient(monkeypatch):
    """On a loaded machine, a first request may take longer than the second that it has alone."""
    monkeypatch.setattr(batch, "_FIRST_REQUEST_ALONE_S", 60)


def test_eight_jobs_of_a_provider_run_at_once_and_no_more(home, provider, patient):
    eight, in_flight, seen = threading.Barrier(8), [], []

    def answer(request):
        in_flight.append(request)
        eight.wait(60)
        seen.append(len(in_flight))
        eight.wait(60)
        in_flight.remove(request)
        return token()

    provider.answers(token(), answer)
    write_jobs(home, 25)
    summary = home.refresh(home.path).stdout.splitlines()[-1]
    assert re.fullmatch(r"25 jobs in \S+ s: 25 refreshed", summary)
    assert max(seen) == 8


def test_the_earliest_expiry_goes_first(home, provider, clock, monkeypatch):
    monkeypatch.setattr(batch, "MAX_PER_PROVIDER", 1)
    lives = {"p0": 3000, "p1": 1000, "p2": 2000, "p3": 9000}
    provider.answers(lambda request: token(expires_in=lives[request.form["refresh_token"]]))
    write_jobs(home, 4)
    home.refresh(home.path)
    clock.seconds = 3000
    assert home.refresh(home.path).stdout.endswith("3 refreshed, 1 fresh\n")
    assert sent(provider)[4:] == ["p1", "p2", "p0"]


@pytest.mark.parametrize("own_state", [False, True])
def test_a_rate_limit_holds_for_all_jobs_and_across_runs(home, provider, clock, patient, own_state):
    provider.answers(Answer(b"", 429, {"Retry-After": "3600"}), token())
    jobs = write_jobs(home, 20, changes=lambda n: {"sluicegate.state.dir": f"s{n * own_state}"})
    with closing(Provider()) as other:
        write_jobs(home, 2, "q", lambda n: {"ms.source.uri": other.url})
        result = home.run("token-refresh", home.path)
    assert result.exit_code == TRY_LATER
    assert result.stdout.endswith("20 try later, 2 refreshed\n")
    clock.seconds = 3500
    assert "asked for no request" in home.fails(TRY_LATER, jobs[-1])
    assert len(provider.requests) == 1

    clock.seconds = 3601
    home.refresh(*jobs)
    assert sent(provider)[1] != "p0", "the job that hit the limit could starve the others"


def test_force_asks_once_despite_an_earlier_limit(home, provider, patient):
    provider.answers(Answer(b"", 429, {"Retry-After": "3600"}))
    write_jobs(home, 5)
    for _ in range(2):
        home.run("token-refresh", home.path, "--force")
    assert len(provider.requests) == 2


def test_a_limit_that_names_no_time_stops_the_run_after_one_jobs_retries(home, provider, patient):
    provider.answers(Answer(b"", 429))
    write_jobs(home, 10)
    home.run("token-refresh", home.path)
    assert sent(provider) == ["p0"] * 3


def test_a_hung_provider_delays_no_other(home, provider):
    others_done, released = threading.Event(), []
    provider.answers(lambda request: released.append(others_done.wait(60)) or token())
    write_jobs(home, 10, "a")
    with closing(Provider()) as other:
        other.answers(*[token()] * 19, lambda request: others_done.set() or token())
        write_jobs(home, 20, "b", lambda n: {"ms.source.uri": other.url})
        home.refresh(home.path)
    assert released == [True] * 10


def test_a_provider_that_never_answers_is_not_sent_every_token(home, provider):
    provider.answers(HANG_UP)
    write_jobs(home, 20)
    assert home.run("token-refresh", home.path).stderr.count("not sent, because") == 12
    home.run("token-refresh", home.path)
    assert len(set(sent(provider))) == len(provider.requests) == 16


def test_a_directory_stands_for_the_job_files_under_it(home):
    for name in ("jobs/team", "jobs/..data", "empty"):
        (home.path / name).mkdir(parents=True)
    names = ["a.pull", "team/b.JOB", "..data/a.pull", ".#a.pull", "a.pull~", "template.inc"]
    for number, name in enumerate(names):
        home.job({"extract.table.name": f"t{number}", "encrypt.key.loc": None}, f"jobs/{name}")
    result = home.refresh(home.path / "jobs", home.path / "jobs/a.pull")
    assert result.stdout.splitlines()[-1].startswith("2 jobs")
    assert "holds no *.pull" in home.refresh(home.path / "empty").stderr
    assert "No such file" in home.fails(BAD_CONFIGURATION, home.path / "absent")
    assert home.run("token-rekey", home.path / "empty").exit_code == BAD_CONFIGURATION


def test_a_job_that_reads_another_store_gets_the_token_of_this_run(home, provider):
    source = {"path": "store/outer", "fields": ["access_token"], "category": "authentication"}
    home.job({"ms.secondary.input": [source]}, "a.pull")
    home.job({"extract.table.name": "outer"}, "b.pull")
    for number in (1, 3):
        home.refresh(home.path, "--force")
        assert provider.requests[-1].form["access_token"] == f"access-token-{number}"


def test_a_templates_warning_is_given_once(home):
    write_jobs(home, 5, changes=lambda n: {"data.publisher.replace.final.dir": None})
    _, rest = home.refresh(home.path).stderr.splitlines()
    assert rest.startswith("4 more jobs: warning: data.publisher.replace.final.dir")


@pytest.mark.parametrize("generated", [False, True])
def test_jobs_enrolled_one_at_a_time_cost_one_key_derivation(home, monkeypatch, generated):
    if generated:
        home.key_file.unlink()
        home.run("token-keygen", home.key_file)
    for job in write_jobs(home, 4, changes=lambda n: {"sluicegate.state.dir": f"s{n * generated}"}):
        TokenAuth(job).token()
    statefile._derive.cache_clear()
    derivations, scrypt = [], hashlib.scrypt
    monkeypatch.setattr(hashlib, "scrypt", lambda *a, **k: derivations.append(1) or scrypt(*a, **k))
    assert home.refresh(home.path).stdout.endswith("4 fresh\n")
    assert len(derivations) == 1


def test_a_terminal_shows_progress(home):
    write_jobs(home, 3)
    terminal, device = pty.openpty()
    command = [sys.executable, "-m", "flask", "token-refresh", home.path]
    subprocess.run(command, cwd=ROOT, stdout=device, stderr=device, check=True, timeout=120)
    os.close(device)
    shown = b""
    with suppress(OSError):
        while piece := os.read(terminal, 4096):
            shown += piece
    os.close(terminal)
    assert re.findall(rb"(\d)/3 jobs\r\x1b\[K", shown) == [b"0", b"1", b"2", b"3"]
    assert shown.endswith(b": 3 refreshed\r\n")


def test_the_benchmark_keeps_working():
    """Its figures are not judged here."""
    options = ["--due", "2", "--fresh", "3", "--rounds", "1"]
    command = [sys.executable, "-m", "benchmarks.tokens", *options]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=180)
    assert run.stderr == ""
    assert "| 2 due jobs" in run.stdout
    assert "| 3 jobs, none due" in run.stdout
