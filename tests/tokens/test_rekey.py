"""`token-rekey`."""

import itertools
import os
import re
import stat
from pathlib import Path

import pytest

from app.tokens.grants.refresh import Refresh, RefreshOptions
from app.tokens.grants.state import locked_state
from app.tokens.job import load_job
from tests.tokens.home import BAD_CONFIGURATION, KEY, dec, enc, refreshing
from tests.tokens.provider import Accounts


@pytest.fixture
def jobs(home, provider):
    """Two participants that include a template, and have each run once."""
    provider.answers(Accounts("ana", "ben"))
    changes = refreshing("${first}", client_secret=enc("client-secret")) | {
        "extract.table.name": "${name}",
        "ms.encryption.fields": ["access_token"],
    }
    home.job(changes, "template.inc")
    for name in ("ana", "ben"):
        lines = [f"name={name}", f"first={enc(f'refresh-{name}-0')}", "include=template.inc"]
        (home.path / f"{name}.pull").write_bytes(("\ufeff" + "\r\n".join(lines)).encode())
    home.refresh(home.path)
    return [home.path / "ana.pull", home.path / "ben.pull"]


def assert_old_key_can_go(home, provider, result):
    assert (result.exit_code, result.stderr) == (0, "")
    assert "the old key can go" in result.stdout
    Path(f"{home.key_file}.1").unlink()
    key, asked = home.key_file.read_text().strip(), len(provider.requests)
    assert key != KEY
    assert dec(home.record("ana")["access_token"], key).startswith("access-ana-")
    assert home.refresh(home.path).stderr == ""
    assert len(provider.requests) == asked
    home.refresh(home.path, "--force")
    assert provider.requests[-1].form["client_secret"] == "client-secret"


def test_everything_moves_with_no_request_and_nothing_else_changes(home, provider, jobs):
    def rest_of(path):
        return re.sub(rb"ENC\(.*?\)", b"", path.read_bytes()), stat.S_IMODE(path.stat().st_mode)

    jobs[0].chmod(0o640)
    before = rest_of(jobs[0])
    result = home.run("token-rekey", *jobs)
    assert (len(provider.requests), rest_of(jobs[0])) == (2, before)
    assert_old_key_can_go(home, provider, result)


def test_a_value_that_is_escaped_and_continued_moves(home, provider, jobs):
    value = enc("refresh-ana-0").replace("=", "\\=")
    jobs[0].write_text(f"name=ana\ninclude=template.inc\nfirst={value[:12]}\\\n   {value[12:]}\n")
    assert_old_key_can_go(home, provider, home.run("token-rekey", home.path))


def test_a_job_that_was_left_out_is_named_and_moves_later(home, provider, jobs):
    result = home.run("token-rekey", jobs[0])
    assert result.exit_code == BAD_CONFIGURATION
    assert "still needed" in result.stdout
    assert result.stderr.startswith(f"{jobs[1]}: ")
    key = home.key_file.read_text()
    result = home.run("token-rekey", jobs[1])
    assert "not a new one" in result.stdout
    assert home.key_file.read_text() == key
    assert_old_key_can_go(home, provider, result)


def test_a_value_in_the_environment_is_given_back_under_the_new_key(
    home, provider, jobs, monkeypatch
):
    monkeypatch.setenv("FIRST", enc("refresh-ana-0"))
    jobs[0].write_text("name=ana\ninclude=template.inc\nfirst=${env:FIRST}\n")
    result = home.run("token-rekey", *jobs)
    assert "still needed" in result.stdout
    monkeypatch.setenv("FIRST", re.search(r"variable FIRST becomes (\S+)", result.stderr)[1])
    assert_old_key_can_go(home, provider, home.run("token-rekey", *jobs))


def test_a_grant_that_no_job_uses_moves_too(home, jobs):
    jobs[1].unlink()
    assert home.run("token-rekey", home.path).exit_code == 0
    Path(f"{home.key_file}.1").unlink()
    jobs[1].write_text("name=ben\ninclude=template.inc\nfirst=refresh-ben-0\n")
    assert home.run("token-get", jobs[1], "--force").stdout == "access-ben-2\n"


@pytest.mark.parametrize("line", ["num.encrypt.keys=1", "sluicegate.nonsense=1"])
def test_nothing_changes_if_a_job_could_not_follow(home, jobs, line):
    jobs[1].write_bytes(jobs[1].read_bytes() + f"\n{line}".encode())
    assert home.run("token-rekey", *jobs).exit_code == BAD_CONFIGURATION
    assert list(home.path.glob("master.key*")) == [home.key_file]
    assert home.key_file.read_text().strip() == KEY


def test_a_run_that_read_its_job_before_the_move_uses_the_new_key(home, provider, jobs):
    job = load_job(jobs[0])
    result = home.run("token-rekey", *jobs)
    with locked_state(job) as state:
        assert Refresh(state, RefreshOptions()).without_request().token.secret == "access-ana-1"
    assert_old_key_can_go(home, provider, result)


def test_it_may_be_interrupted_at_any_step(home, provider, jobs, monkeypatch):
    countdown = 0

    def interrupted(call):
        def wrapper(*arguments):
            nonlocal countdown
            countdown -= 1
            if countdown == 0:
                raise KeyboardInterrupt
            return call(*arguments)

        return wrapper

    for name in ("link", "replace"):
        monkeypatch.setattr(os, name, interrupted(getattr(os, name)))
    for step in itertools.count(1):
        countdown = step
        result = home.run("token-rekey", *jobs)
        if countdown > 0:
            break
        assert home.run("token-get", jobs[step % 2], "--force").exit_code == 0
        assert_old_key_can_go(home, provider, home.run("token-rekey", *jobs))
    assert result.exit_code == 0
    assert step > 10
