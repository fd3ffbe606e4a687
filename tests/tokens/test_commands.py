"""`token-refresh`, `token-get` and `token-encrypt`, and when a token counts as fresh."""

import json
import subprocess
import sys
import time

import pytest

from tests.support.shared import ROOT
from tests.tokens.home import (
    AUTHORISE_AGAIN,
    BAD_CONFIGURATION,
    TRY_LATER,
    application,
    dec,
    enc,
    parameters,
    refreshing,
)
from tests.tokens.provider import Answer, Rotating, token

REVOKED = Answer({"error": "invalid_grant"}, 400)


@pytest.mark.parametrize(
    ("expires_in", "age_s", "options", "refreshes"),
    [
        (3600, 2600, [], False),
        (3600, 2800, [], True),
        (600, 200, [], False),
        (600, 400, [], True),
        (3600, 0, ["--force"], True),
        (3600, 3400, ["--min-valid", 0], False),
        (3600, 700, ["--min-valid", 3000], True),
        (3600, -7200, [], True),
        (0, 0, [], True),
        ("soon", 0, [], True),
        (10**400, 0, [], True),
        (1e300, 10**6, [], False),
    ],
    ids=lambda value: str(value)[:12],
)
def test_when_a_token_is_refreshed(home, provider, clock, expires_in, age_s, options, refreshes):
    provider.answers(token(expires_in=expires_in))
    job = home.job()
    home.refresh(job)
    clock.seconds = age_s
    home.refresh(job, *options)
    assert len(provider.requests) == 1 + refreshes


@pytest.mark.parametrize("expiry", [{"expires_on": "2000000000"}, {"expiresAt": 2 * 10**12}])
def test_an_absolute_expiry_is_understood(home, provider, clock, expiry):
    clock.seconds = 2 * 10**9 - 3600 - time.time()
    provider.answers({"access_token": "t"} | expiry)
    assert "expires 2033-05-18T03:33:20Z" in home.refresh(home.job()).stdout


def test_a_lifetime_counts_from_when_the_request_was_sent(home, provider, clock):
    def slow(request):
        clock.seconds += 3000
        return token()

    provider.answers(slow)
    job = home.job()
    home.refresh(job)
    home.refresh(job)
    assert len(provider.requests) == 2


@pytest.mark.parametrize("command", ["token-refresh", "token-get"])
def test_a_margin_that_no_token_meets_is_a_failure_and_the_token_is_kept(home, provider, command):
    provider.answers(Rotating())
    result = home.run(command, job := home.job(refreshing()), "--min-valid", 86400)
    assert result.exit_code == BAD_CONFIGURATION
    assert (
        "--min-valid: a new token is published, but even it lasts less than 86400 s"
        in result.stderr
    )
    assert "access-token" not in result.output
    assert home.record()["access_token"] == "access-token-1"
    assert home.run("token-status", job).exit_code == 0
    assert home.run(command, job, "--min-valid", 3600).exit_code == 0


def test_a_jobs_own_margin_that_no_token_meets_needs_a_person(home):
    job = home.job({"sluicegate.min.valid.seconds": 7200})
    assert "sluicegate.min.valid.seconds" in home.fails(BAD_CONFIGURATION, job)
    assert home.status(job)[0]["needs_person"]


@pytest.mark.parametrize(
    ("stated", "due_after_s"),
    [
        ({"refresh_expires_in": 1800}, 900),
        ({"refresh_token_expires_in": "600"}, 300),
        ({"x_refresh_token_expires_in": 7200}, 6300),
        ({"refreshTokenExpiresAt": 2 * 10**9 + 600}, 300),
        ({"refresh_expires_in": 0}, 85500),
        ({"refresh_expires_in": 10**30}, 85500),
    ],
)
def test_whichever_token_ends_first_decides_when_a_grant_is_due(
    home, provider, monkeypatch, stated, due_after_s
):
    provider.answers(Rotating(shape=lambda reply: reply | {"expires_in": 86400} | stated))
    job = home.job(refreshing())
    for age_s, requests in ((0, 1), (due_after_s - 1, 1), (due_after_s + 1, 2)):
        monkeypatch.setattr(time, "time", lambda age_s=age_s: 2e9 + age_s)
        home.refresh(job)
        assert len(provider.requests) == requests


def test_no_margin_lets_a_refresh_token_expire_and_an_unused_one_makes_nothing_due(
    home, provider, clock
):
    provider.answers(lambda sent: token(refresh_token="next", refresh_expires_in=600))
    user, service = home.job(refreshing()), home.job({"extract.table.name": "s"}, "s.pull")
    assert "but its refresh token expires" in home.refresh(user).stdout
    home.refresh(service)
    clock.seconds = 400
    assert "refreshed" in home.refresh(user, "--min-valid", 0).stdout
    assert "fresh," in home.refresh(service).stdout


def test_changed_credentials_force_a_refresh(home):
    home.refresh(home.job())
    changed = home.job({"ms.parameters": parameters(grant_type="client_credentials", scope="x")})
    assert "outdated" in home.run("token-status", changed).stdout
    assert home.run("token-get", changed).stdout == "access-token-2\n"


def test_one_jobs_failure_does_not_stop_the_others(home, provider):
    once = {"sluicegate.max.attempts": 1}
    busy, revoked, good = (
        home.job(
            once | {"extract.table.name": name, "ms.parameters": parameters(scope=name)},
            f"{name}.pull",
        )
        for name in "abc"
    )
    answers = {"a": Answer(b"", 503), "b": REVOKED, "c": token()}
    provider.answers(lambda request: answers[request.form["scope"]])
    result = home.run("token-refresh", busy, revoked, good)
    assert result.exit_code == AUTHORISE_AGAIN
    assert [line.split(": ")[1] for line in result.stderr.splitlines()] == [
        "try later",
        "authorise again",
    ]
    assert result.stdout.startswith(f"{good}: refreshed")
    assert home.run("token-refresh", "absent\n.pull", good).exit_code == BAD_CONFIGURATION


def test_a_fault_of_ours_shows_no_message_that_could_hold_a_secret(home, monkeypatch):
    def broken(*arguments, **options):
        raise KeyError("hush")

    monkeypatch.setattr("app.tokens.job.read_properties", broken)
    result = application().test_cli_runner().invoke(args=["token-refresh", "a.pull", "b.pull"])
    assert result.exit_code == 70
    assert result.stderr.count("internal error: KeyError") == 2
    assert "hush" not in result.output


def test_token_get_outlasts_an_outage_while_the_token_is_valid(home, provider, clock):
    job = home.job({"ms.encryption.fields": ["access_token"]})
    assert home.run("token-get", job).output == "access-token-1\n"
    provider.answers(Answer(b"", 503))
    clock.seconds = 3000
    result = home.run("token-get", job)
    assert (result.exit_code, result.stdout) == (0, "access-token-1\n")
    assert "HTTP 503" in result.stderr
    home.fails(TRY_LATER, job)

    assert home.run("token-get", job, "--min-valid", 1000).exit_code == TRY_LATER
    clock.seconds = 3601
    result = home.run("token-get", job)
    assert (result.exit_code, result.stdout) == (TRY_LATER, "")


def test_token_status_follows_a_tokens_life_without_showing_it(home, provider, clock):
    job = home.job(refreshing())

    def status():
        result, text = home.run("token-status", job, "--json"), home.run("token-status", job)
        report = json.loads(result.stdout)
        assert text.stdout.startswith(f"{job}: {report['token']}")
        assert "-token-" not in result.output + text.output
        return result.exit_code, report["token"], report["last_outcome"]

    assert status() == (TRY_LATER, "missing", None)
    assert not home.state.exists()
    provider.answers(Rotating(), REVOKED)
    home.refresh(job)
    assert status() == (0, "valid", "ok")
    clock.seconds = 3601
    assert status() == (TRY_LATER, "expired", "ok")
    home.fails(AUTHORISE_AGAIN, job)
    assert status() == (AUTHORISE_AGAIN, "refused", "authorise again")
    assert len(provider.requests) == 2


@pytest.mark.parametrize("typed", [" pä ss ", " pä ss \n", "\ufeff pä ss \r\n"])
def test_token_encrypt_reads_standard_input(home, typed):
    unfinished = home.path / "new.pull"
    unfinished.write_text("encrypt.key.loc=master.key\nencrypt.use.strong.encryptor=true")
    with_job = home.run("token-encrypt", unfinished, input=typed).stdout
    with_key = home.run("token-encrypt", "--key-file", home.key_file, input=typed).stdout
    assert dec(with_job.strip(), strong=True) == dec(with_key.strip()) == " pä ss "


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("\n", "empty"),
        ("hush\nhush", "line break"),
        (b"hush\xff", "encoded"),
        ("x" * 70000, "long"),
        (enc("hush") + "\n", "already an ENC(..) value"),
    ],
    ids=lambda value: value[:4],
)
def test_token_encrypt_refuses_what_could_not_be_decrypted(home, typed, cause):
    result = home.run("token-encrypt", home.job(), input=typed)
    assert (result.exit_code, result.stdout) == (BAD_CONFIGURATION, "")
    assert cause in result.stderr
    assert "hush" not in result.stderr


def test_importing_the_package_loads_none_of_the_machinery():
    script = "import sys, app.tokens; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    assert "app.tokens.commands" in loaded
    assert {"avro", "authlib", "cryptography", "requests", "workers"}.isdisjoint(loaded)
