"""Every way to lose a rotated refresh token. `Rotating` revokes the grant on any reuse."""

import base64
import errno
import json
import os
import shutil
from pathlib import Path

import pytest

from tests.tokens.home import (
    BAD_CONFIGURATION,
    KEY,
    TRY_LATER,
    column,
    dec,
    enc,
    parameters,
    refreshing,
)
from tests.tokens.provider import Answer, Rotating, token

ACCESS_ONLY = {"ms.output.schema": [column("access_token")]}


@pytest.fixture(autouse=True)
def grant(provider):
    provider.answers(rotating := Rotating())
    return rotating


def sent(provider):
    return [request.form["refresh_token"] for request in provider.requests]


def grant_file(home):
    [path] = home.state.glob("grants/*.json")
    return path


@pytest.mark.parametrize("key", ["master.key", None])
def test_the_token_is_kept_though_the_schema_omits_it(home, provider, key):
    job = home.job(refreshing() | ACCESS_ONLY | {"encrypt.key.loc": key})
    for _ in range(3):
        home.refresh(job, "--force")
    assert home.record() == {"access_token": "access-token-3"}
    assert ("refresh-token" in home.readable_without_key()) == (key is None)


@pytest.mark.parametrize(
    "mistake",
    [
        {"ms.output.schema": [column("access_token"), column("absent")]},
        {"ms.encryption.fields": ["acess_token"]},
        {"ms.data.field": "body"},
        {"ms.http.statuses": {"success": [201]}},
        {"sluicegate.access.token.field": "jwt"},
    ],
)
def test_a_reply_that_the_job_misreads_is_published_once_the_job_is_corrected(
    home, provider, mistake
):
    home.refresh(home.job(refreshing()))
    good = home.file().read_bytes()
    home.fails(BAD_CONFIGURATION, home.job(refreshing() | mistake), "--force")
    assert home.file().read_bytes() == good
    assert "refresh-token" not in home.readable_without_key()

    job = home.job(refreshing())
    assert "republished" in home.refresh(job).stdout
    assert home.record()["access_token"] == "access-token-2"
    home.refresh(job, "--force")
    assert sent(provider) == [f"refresh-token-{n}" for n in range(3)]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda reply: json.dumps(reply).encode()[:-1],
        lambda reply: json.dumps(reply | {"x": float("nan")}).encode(),
        lambda reply: json.dumps(reply | {"x": "é"}, ensure_ascii=False).encode("latin-1"),
        lambda reply: reply | {"padding": "x" * 2**20},
        lambda reply: Answer(reply, headers={"Content-Length": 9999}),
        lambda reply: Answer(reply, headers={"Content-Type": "text/html"}),
        lambda reply: Answer(reply, 500),
        lambda reply: f"access_token=a&refresh_token={reply['refresh_token']}".encode(),
        lambda reply: {"result": [reply]},
        lambda reply: {"refreshToken": reply["refresh_token"]},
    ],
)
def test_the_token_is_taken_from_a_reply_that_cannot_be_used(home, provider, grant, spoil):
    job = home.job(refreshing())
    grant.shape = spoil
    assert home.run("token-refresh", job).exit_code in (BAD_CONFIGURATION, TRY_LATER)
    grant.shape = dict
    home.refresh(job)
    assert sent(provider) == ["refresh-token-0", "refresh-token-1"]


@pytest.mark.parametrize(
    "answer",
    [
        token(refresh_token=""),
        token(refresh_token=None),
        token(authed_user={"access_token": "other", "refresh_token": "other"}),
        {"refresh_token": "is required"},
        {"error": {"refresh_token": "invalid"}},
        {"paths": {"example": {"refresh_token": "string"}}},
        Answer({"refresh_token": "invalid"}, 422),
        Answer(b'<pre>{"refresh_token": "example"}</pre>', headers={"Content-Type": "text/html"}),
        Answer(b"access_token=a&refresh_token=cut", headers={"Content-Length": 99}),
    ],
)
def test_other_text_never_replaces_the_token(home, provider, grant, answer):
    job = home.job(refreshing())
    provider.answers(grant, answer, grant)
    home.refresh(job)
    home.run("token-refresh", job, "--force")
    home.refresh(job, "--force")
    assert sent(provider)[-1] == "refresh-token-1"


def test_a_new_token_in_the_job_wins_and_the_earlier_grant_survives(home, provider, grant):
    provider.answers(grant, Rotating("another-grant"), grant)
    home.refresh(home.job(refreshing()))
    home.refresh(home.job(refreshing("another-grant")))
    home.refresh(home.job(refreshing()))
    assert sent(provider) == ["refresh-token-0", "another-grant", "refresh-token-1"]


@pytest.mark.parametrize(
    "edit",
    [
        refreshing(client_secret="changed"),
        refreshing(enc("refresh-token-0")),
        {"extract.table.name": "renamed"},
        {"data.publisher.final.dir": "link"},
        {"data.publisher.final.dir": "elsewhere", "sluicegate.state.dir": "store.state"},
    ],
)
def test_an_edited_or_second_job_follows_the_same_grant(home, provider, edit):
    (home.path / "link").symlink_to("store")
    first = home.job(refreshing() | ACCESS_ONLY)
    second = home.job(refreshing() | ACCESS_ONLY | edit, "second.pull")
    home.refresh_in_turn(first, second, first, second)
    assert sent(provider) == [f"refresh-token-{n}" for n in range(4)]


def test_a_second_state_directory_for_the_same_store_and_grant_is_refused(home, provider):
    home.refresh(home.job(refreshing()))
    same_leaf = {
        "data.publisher.final.dir": "store/api",
        "data.publisher.appendExtractToFinalDir": False,
    }
    for change in (same_leaf, {"sluicegate.state.dir": "moved"}):
        job = home.job(refreshing() | change)
        assert "name the state directory" in home.fails(BAD_CONFIGURATION, job, "--force")
    shutil.copytree(home.state, home.path / "moved", dirs_exist_ok=True)
    home.refresh(job, "--force")
    assert sent(provider) == ["refresh-token-0", "refresh-token-1"]


def test_a_job_whose_token_is_emptied_follows_the_grant_of_its_store(home, provider):
    first = home.job(refreshing() | ACCESS_ONLY)
    emptied = home.job(refreshing("") | ACCESS_ONLY, "emptied.pull")
    home.refresh_in_turn(first, emptied, first, emptied)
    assert sent(provider) == [f"refresh-token-{n}" for n in range(4)]


@pytest.mark.parametrize(
    ("query", "changes"),
    [
        ("?refresh_token=first%2Ftoken", {}),
        ("?refresh_token={{t}}", {"ms.parameters": parameters(t="first/token")}),
        ("", {"ms.parameters": parameters(refreshToken="first/token")}),
        (
            "",
            {"ms.parameters": parameters(refresh_token="first/token", copy="<{{refresh_token}}>")},
        ),
        (
            "",
            {
                "ms.parameters": parameters(renewal="first/token"),
                "sluicegate.refresh.token.parameter": "renewal",
            },
        ),
        (
            "",
            {
                "ms.http.request.headers": None,
                "ms.parameters": [
                    {"name": "a", "type": "jsonobject", "value": {"refresh_token": "first/token"}}
                ],
            },
        ),
    ],
)
def test_the_token_is_replaced_wherever_the_job_sends_it(home, provider, query, changes):
    provider.answers(token(refresh_token="second"))
    job = home.job({"ms.source.uri": f"{provider.url}/{query}"} | changes)
    home.refresh_in_turn(job, job)
    first, second = (request.target + request.body.decode() for request in provider.requests)
    assert "first" in first
    assert second == first.replace("first/token", "second").replace("first%2Ftoken", "second")


def test_a_rotated_token_is_sent_as_plain_text(home, provider):
    provider.answers(token(refresh_token="ENC({{grant_type}}&${a})"))
    job = home.job(refreshing())
    home.refresh_in_turn(job, job)
    assert sent(provider)[1] == "ENC({{grant_type}}&${a})"


def test_an_empty_refresh_token_continues_from_an_authorization_code(home, provider, grant):
    provider.answers(token(refresh_token="refresh-token-0"), grant)
    code = {"ms.parameters": parameters(grant_type="authorization_code", code="once")}
    home.refresh(home.job(code | ACCESS_ONLY))
    home.refresh(home.job(refreshing("")))
    assert dec(home.record()["refresh_token"]) == "refresh-token-1"


def test_one_run_moves_everything_to_a_new_key_without_a_request(home, provider):
    job = home.job(refreshing() | {"ms.encryption.fields": ["access_token"]})
    home.refresh(job)
    old_key = home.key_file.rename(f"{home.key_file}.1")
    home.key_file.write_text("a new key of some length")
    home.refresh(job)
    old_key.unlink()

    assert dec(home.record()["access_token"], "a new key of some length") == "access-token-1"
    assert home.refresh(job, "--force").stderr == ""
    assert sent(provider) == ["refresh-token-0", "refresh-token-1"]


def test_adding_a_key_seals_what_was_stored_in_clear(home, provider):
    home.refresh(home.job(refreshing() | {"encrypt.key.loc": None}))
    home.refresh(home.job(refreshing()))
    assert "refresh-token" not in home.readable_without_key()
    assert len(provider.requests) == 1


def test_a_lost_key_stops_the_job_until_it_is_restored(home, provider):
    job = home.job(refreshing())
    home.refresh(job)
    home.key_file.write_text("a new key of some length")
    assert "no key at encrypt.key.loc opens" in home.fails(BAD_CONFIGURATION, job, "--force")
    Path(f"{home.key_file}.1").write_text(KEY)
    home.refresh(job, "--force")
    assert sent(provider) == ["refresh-token-0", "refresh-token-1"]


def _flip_a_bit(envelope):
    data = bytearray(base64.b64decode(envelope["data"]))
    data[20] ^= 1
    return envelope | {"data": base64.b64encode(data).decode()}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (_flip_a_bit, "altered"),
        (lambda envelope: envelope | {"nonce": ""}, "damaged"),
        (lambda envelope: [], "damaged"),
        (lambda envelope: {"version": envelope["version"] + 1}, "format version 2"),
    ],
)
def test_a_grant_that_cannot_be_read_is_neither_replaced_nor_bypassed(
    home, provider, change, cause
):
    job = home.job(refreshing())
    home.refresh(job)
    path = grant_file(home)
    changed = json.dumps(change(json.loads(path.read_text())))
    path.write_text(changed)
    assert cause in home.fails(BAD_CONFIGURATION, job, "--force")
    assert path.read_text() == changed
    assert len(provider.requests) == 1


def test_a_damaged_history_costs_only_a_request(home, provider):
    job = home.job(refreshing() | ACCESS_ONLY)
    home.refresh(job)
    next(home.state.glob("stores/*.json")).write_text("junk")
    assert "is damaged" in home.refresh(job).stderr
    assert sent(provider) == ["refresh-token-0", "refresh-token-1"]


@pytest.mark.parametrize("lost", ["store", "store.state"])
def test_either_the_store_or_the_state_may_be_lost(home, provider, lost):
    job = home.job(refreshing())
    home.refresh(job)
    shutil.rmtree(home.path / lost)
    home.refresh(job, "--force")
    assert sent(provider) == ["refresh-token-0", "refresh-token-1"]


def test_a_disk_error_at_any_one_step_loses_nothing(home, provider, grant, monkeypatch):
    job = home.job(refreshing() | ACCESS_ONLY)
    home.refresh(job)
    countdown = 0

    def failing(call):
        def wrapper(*arguments, **options):
            nonlocal countdown
            countdown -= 1
            if countdown == 0:
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            return call(*arguments, **options)

        return wrapper

    for name in ("open", "fsync", "replace"):
        monkeypatch.setattr(os, name, failing(getattr(os, name)))
    for step in range(1, 100):
        countdown = step
        result = home.run("token-refresh", job, "--force")
        if countdown > 0:
            break
        assert result.exit_code == TRY_LATER, result.output
        assert home.record()["access_token"]
        home.refresh(job, "--force")
    assert result.exit_code == 0
    assert step > 20
    assert grant.live is not None
