"""Runs that overlap, and runs that are killed."""

import itertools
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from app.tokens import TokenAuth, TokenError
from app.tokens.grants import refresh
from tests.support.shared import ROOT
from tests.tokens.home import (
    AUTHORISE_AGAIN,
    BAD_CONFIGURATION,
    TRY_LATER,
    column,
    enc,
    refreshing,
    start_flask,
)
from tests.tokens.oauth_server import CLIENT_ID, CLIENT_SECRET, FIRST_REFRESH_TOKEN, OAuthServer
from tests.tokens.provider import HANG_UP, Rotating, token


@pytest.fixture
def server():
    real = OAuthServer()
    yield real
    real.close()


def real_job(home, server, secret=CLIENT_SECRET):
    return home.job(
        refreshing(enc(FIRST_REFRESH_TOKEN))
        | {
            "ms.source.uri": f"{server.url}/token",
            "ms.authentication": {"method": "basic", "encryption": "base64"},
            "source.conn.username": CLIENT_ID,
            "source.conn.password": enc(secret),
            "ms.output.schema": [column("access_token")],
        }
    )


def test_a_real_server_keeps_issuing_tokens(home, server):
    assert "invalid_client" in home.fails(BAD_CONFIGURATION, real_job(home, server, "wrong"))
    job = real_job(home, server)
    auth = TokenAuth(job)
    for _ in range(3):
        home.refresh(job, "--force")
        assert requests.get(f"{server.url}/me", auth=auth, timeout=30).text == "ana"
    assert server.requests == 4

    shutil.rmtree(home.state)
    shutil.rmtree(home.root)
    assert "invalid_grant" in home.fails(AUTHORISE_AGAIN, job)


def test_eight_runs_started_together_make_one_request(home, server):
    job = real_job(home, server)
    runs = [start_flask("token-get", job) for _ in range(8)]
    outputs = [run.communicate(timeout=120) for run in runs]
    assert outputs == [(f"{server.access_token}\n", "")] * 8
    assert server.requests == 1


@pytest.mark.parametrize(
    ("answer", "outcome"), [({"access_token": "no-expiry"}, "no-expiry"), (HANG_UP, TRY_LATER)]
)
def test_runs_that_waited_share_the_outcome(home, provider, monkeypatch, answer, outcome):
    job = home.job(refreshing())
    provider.answers(answer)
    all_started = threading.Barrier(8)
    load_job = refresh.load_job
    monkeypatch.setattr(
        refresh, "load_job", lambda *given: (all_started.wait(60), load_job(*given))[1]
    )

    def run(_):
        try:
            return refresh.refresh_job(job, refresh.RefreshOptions(force=True)).token.secret
        except TokenError as error:
            return error.exit_code

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run, range(8))) == [outcome] * 8
    assert len(provider.requests) == 1


def test_jobs_with_one_grant_and_many_stores_take_turns(home, provider):
    provider.answers(Rotating())
    jobs = [home.job(refreshing() | {"extract.table.name": f"t{n}"}, f"{n}.pull") for n in range(6)]
    with ThreadPoolExecutor(6) as pool:
        tokens = set(pool.map(lambda job: TokenAuth(job).token(), jobs))
    assert tokens == {f"access-token-{n + 1}" for n in range(6)}


def test_waiting_for_the_lock_has_a_limit(home, provider):
    job = home.job({"sluicegate.lock.timeout.seconds": 1})
    lines = []
    provider.answers(lambda request: lines.append(home.fails(TRY_LATER, job)) or token())
    TokenAuth(job).token()
    assert "another run has held" in lines[0]


@pytest.mark.parametrize("first_run", [True, False])
def test_a_run_killed_at_any_step_leaves_a_store_and_a_grant(home, provider, first_run):
    job = home.job(
        refreshing() | {"ms.output.schema": [column("access_token")], "encrypt.key.loc": None}
    )
    command = [sys.executable, "-m", "tests.tokens.killer", str(job)]
    survived = []
    with subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as killer:
        for step in itertools.count(1):
            for directory in (home.root, home.state):
                shutil.rmtree(directory, ignore_errors=True)
            provider.answers(grant := Rotating())
            if not first_run:
                home.refresh(job)
            print(step, file=killer.stdin, flush=True)
            code = int(killer.stdout.readline())
            if code == 0:
                break
            assert code == -signal.SIGKILL
            if home.leaf.exists() or not first_run:
                assert home.record()["access_token"] in ("access-token-1", "access-token-2")

            saved = grant.live in home.readable_without_key()
            survived.append(saved)
            if saved:
                home.refresh(job)
                home.refresh(job, "--force")
                assert home.record() == {"access_token": f"access-token-{grant.issued}"}
            else:
                home.fails(AUTHORISE_AGAIN, job, "--force")
    # The one window that no client can close: the reply has arrived, and its first write has not.
    assert survived[0] is False
    assert all(survived[1:])
    assert len(survived) > 20
