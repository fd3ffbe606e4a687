"""A stop signal that arrives while the provider is rotating the token."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.shared import ROOT
from tests.support.tools import require
from tests.tokens.home import refreshing
from tests.tokens.provider import Accounts

SETUP = """
import signal, sys, threading, time
from app.tokens import TokenAuth
def fetch(): TokenAuth(sys.argv[1]).token()
def beside(target): threading.Thread(target=target, daemon=True).start()
def idle(): time.sleep(100)
"""
PROGRAMS = {
    "in the main thread": ("beside(idle); fetch(); idle()", -signal.SIGTERM),
    "in a second thread": ("beside(fetch); idle()", -signal.SIGTERM),
    "under a handler": ("signal.signal(15, lambda *_: sys.exit(3)); beside(fetch); idle()", 3),
}


def write_jobs(home, names):
    return [
        home.job(refreshing(f"refresh-{name}-0") | {"extract.table.name": name}, f"{name}.pull")
        for name in names
    ]


def run_and_signal(command, provider, accounts, target=lambda process: process.pid):
    def answer(request):
        os.kill(target(process), signal.SIGTERM)
        # If the signal were not held back, this is long enough for it to end the process.
        time.sleep(0.3)
        return accounts(request)

    provider.answers(answer, accounts)
    process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    try:
        return process.communicate(timeout=90)[0], process.returncode
    finally:
        process.kill()


@pytest.mark.parametrize("where", PROGRAMS)
def test_token_auth_saves_the_reply_and_the_program_then_stops(home, provider, where):
    [job], (program, exit_code) = write_jobs(home, ["ana"]), PROGRAMS[where]
    command = [sys.executable, "-c", SETUP + program, job]
    assert run_and_signal(command, provider, Accounts("ana"))[1] == exit_code
    assert home.run("token-get", job, "--force").stdout == "access-ana-2\n"


@pytest.mark.external
def test_the_reply_is_saved_in_a_container_that_ends_with_the_program(home, provider):
    """A helper process could not promise this, because the container's end would kill it."""
    [job], (program, _) = write_jobs(home, ["ana"]), PROGRAMS["in a second thread"]
    init = ["sh", "-c", '"$@"; exit', "sh"]
    command = [*_container(), *init, sys.executable, "-c", SETUP + program, job]
    _, code = run_and_signal(
        command, provider, Accounts("ana"), lambda run: _only_child(_only_child(run.pid))
    )
    assert code == 128 + signal.SIGTERM
    assert home.run("token-get", job, "--force").stdout == "access-ana-2\n"


def test_a_program_that_ends_waits_for_the_request_of_a_daemon_thread(home, provider):
    [job], accounts = write_jobs(home, ["ana"]), Accounts("ana")
    provider.answers(lambda sent: (run.stdin.close(), time.sleep(0.5), accounts(sent))[2], accounts)
    command = [sys.executable, "-c", SETUP + "beside(fetch); sys.stdin.read()", job]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE) as run:
        assert run.wait(90) == 0
    assert home.run("token-get", job, "--force").stdout == "access-ana-2\n"


@pytest.mark.parametrize("as_process_1", [False, pytest.param(True, marks=pytest.mark.external)])
def test_a_run_finishes_the_jobs_in_flight_and_starts_no_more(home, provider, as_process_1):
    accounts = Accounts(*(f"p{n}" for n in range(20)))
    write_jobs(home, accounts.live)
    command = [sys.executable, "-m", "flask", "token-refresh", home.path]
    if as_process_1:
        output, code = run_and_signal(
            [*_container(), *command], provider, accounts, lambda run: _only_child(run.pid)
        )
    else:
        output, code = run_and_signal(command, provider, accounts)
    assert code == (128 + signal.SIGTERM if as_process_1 else -signal.SIGTERM)
    started = len(provider.requests)
    assert started <= 8
    assert f"{started} refreshed" in output
    assert f"{20 - started} not started" in output
    home.refresh(home.path, "--force")
    assert accounts.lost == set()


def _container():
    namespace = [require("unshare"), "--map-root-user", "--pid", "--fork", "--kill-child"]
    if subprocess.run([*namespace, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no PID namespace")
    return namespace


def _only_child(pid):
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
