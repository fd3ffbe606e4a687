"""`token-authorize`, `token-import` and `token-revoke`."""

import base64
import hashlib
import shutil
from urllib.parse import parse_qsl, urlsplit

import pytest
import requests

from app.tokens.oauth import authorization
from tests.tokens.home import (
    AUTHORISE_AGAIN,
    BAD_CONFIGURATION,
    TRY_LATER,
    enc,
    refreshing,
    start_flask,
)
from tests.tokens.provider import Accounts, Answer, token


@pytest.fixture(autouse=True)
def accounts(provider):
    accounts = Accounts("ana", "ben")
    provider.answers(lambda sent: b"" if sent.target == "/revoke" else accounts(sent))
    return accounts


@pytest.fixture
def participant(home, provider):
    def participant(name="ana", changes=None):
        properties = refreshing("", action="x", client_id="app", client_secret=enc("hush")) | {
            "extract.table.name": name,
            "sluicegate.authorization.uri": f"{provider.url}/login?prompt=login",
            "sluicegate.authorization.scope": "sleep steps",
            "sluicegate.revocation.uri": f"{provider.url}/revoke",
        }
        return home.job(properties | (changes or {}), f"{name}.pull")

    return participant


@pytest.fixture
def paste(home, monkeypatch):
    """Runs `token-authorize --paste` with a state that is known in advance."""
    monkeypatch.setattr("authlib.oauth2.client.generate_token", lambda: "s")
    return lambda job, query, *options: home.run(
        "token-authorize", "--paste", job, *options, input=f" http://127.0.0.1/callback?{query}\r\n"
    )


def enrol(home, job, name="ana", *options):
    return home.run("token-import", job, *options, input=f"refresh-{name}-0\n")


def revoked(provider):
    return [sent.form["token"] for sent in provider.requests if sent.target == "/revoke"]


def state_files(home):
    return {path for path in home.state.glob("*/*") if path.parent.name != "providers"}


def test_a_login_through_the_loopback_redirect(home, provider, participant):
    job = participant()
    written = job.read_text()
    with start_flask("token-authorize", job) as run:
        asked = dict(parse_qsl(urlsplit(run.stdout.readline().strip()).query))
        with requests.Session() as browser:
            browser.trust_env = False
            answer = {"code": "refresh-ana-0", "state": "forged"}
            assert browser.get(asked["redirect_uri"], params=answer, timeout=60).status_code == 404
            answer["state"] = asked["state"]
            assert browser.get(asked["redirect_uri"], params=answer, timeout=60).ok
        output = "".join(run.communicate(timeout=120))
    assert run.returncode == 0, output
    assert "refresh-ana" not in output

    [form] = [sent.form for sent in provider.requests]
    challenge = hashlib.sha256(form.pop("code_verifier").encode()).digest()
    assert asked["code_challenge"] == base64.urlsafe_b64encode(challenge).decode().rstrip("=")
    assert (asked["prompt"], asked["scope"], asked["client_id"]) == ("login", "sleep steps", "app")
    assert form == {
        "grant_type": "authorization_code",
        "code": "refresh-ana-0",
        "redirect_uri": asked["redirect_uri"],
        "action": "x",
        "client_id": "app",
        "client_secret": "hush",
    }
    assert job.read_text() == written
    assert "fresh," in home.refresh(job).stdout
    assert home.run("token-get", job, "--force").stdout == "access-ana-2\n"
    assert "refresh-ana" not in home.readable_without_key()


@pytest.mark.parametrize(
    ("query", "code", "cause"),
    [
        ("code=refresh-ana-0&state=other", BAD_CONFIGURATION, "another login"),
        ("state=s", BAD_CONFIGURATION, "has no code"),
        ("error=access_denied&state=s", AUTHORISE_AGAIN, "access_denied"),
    ],
)
def test_a_wrong_url_sends_nothing(provider, participant, paste, query, code, cause):
    result = paste(participant(), query)
    assert result.exit_code == code
    assert cause in result.stderr
    assert provider.requests == []


def test_waiting_for_the_browser_has_a_limit(home, participant):
    assert home.run("token-authorize", participant(), "--timeout", 1).exit_code == TRY_LATER


def test_a_redirect_elsewhere_is_pasted(home, participant, monkeypatch):
    monkeypatch.setattr(authorization, "ThreadingTCPServer", None)
    job = participant(changes={"sluicegate.redirect.uri": "https://example.org/back"})
    assert "Paste the address" in home.run("token-authorize", job, input="\n").stderr


def test_a_login_that_gives_no_refresh_token_keeps_the_present_grant(
    home, provider, accounts, participant, paste
):
    enrol(home, job := participant())
    provider.answers(token(), accounts)
    assert "offline_access" in paste(job, "code=c&state=s", "--force").stderr
    assert home.run("token-get", job, "--force").stdout == "access-ana-2\n"


def test_a_dead_grant_is_replaced_by_a_login_even_if_the_job_names_its_token(
    home, accounts, participant, paste
):
    job = participant(changes=refreshing("refresh-ana-0", client_id="app"))
    home.refresh(job)
    accounts.lost.add("ana")
    home.fails(AUTHORISE_AGAIN, job, "--force")
    assert paste(job, "code=refresh-ben-0&state=s").exit_code == 0
    assert home.run("token-get", job, "--force").stdout == "access-ben-2\n"


def test_a_live_grant_is_replaced_only_by_force_and_is_kept(home, provider, participant):
    job = participant()
    assert "none is stored" in home.fails(AUTHORISE_AGAIN, job)
    assert enrol(home, job).exit_code == 0
    restore_state = home.back_up(home.state)
    for refused in (enrol(home, job, "ben"), home.run("token-authorize", job)):
        assert "use --force" in refused.stderr
    assert enrol(home, job, "ben", "--force").exit_code == 0
    assert home.record("ana")["access_token"] == "access-ben-1"

    [unused] = home.status(job, "--unused")
    assert home.run("token-revoke", job, "--grant", unused["grant"]).exit_code == 0
    assert revoked(provider) == ["refresh-ana-1"]
    assert home.status(job, "--unused") == []
    restore_state()
    assert home.run("token-get", job).stdout == "access-ben-2\n"


@pytest.mark.parametrize(
    "typed", ["\ufeffrefresh-ana-0 \r\n\r\n", enc("refresh-ana-0")], ids=["plain", "encrypted"]
)
def test_a_token_is_imported_however_it_was_typed(home, participant, typed):
    assert home.run("token-import", participant(), input=typed).exit_code == 0


@pytest.mark.parametrize("typed", ["", "a\nb", '{"refresh_token": "hush"}', '"hush"'])
def test_other_input_is_not_taken_for_a_token(home, provider, participant, typed):
    result = home.run("token-import", participant(), input=typed)
    assert (result.exit_code, provider.requests) == (BAD_CONFIGURATION, [])
    assert "hush" not in result.output


def test_an_imported_token_outlasts_an_outage(home, provider, accounts, participant):
    provider.answers(Answer(b"", 502), accounts)
    assert "the token is saved" in enrol(home, job := participant()).stderr
    assert home.run("token-get", job).stdout == "access-ana-1\n"


def test_a_token_is_not_imported_twice(home, provider, participant):
    enrol(home, ana := participant())
    assert "already been used" in enrol(home, ana, "ana", "--force").stderr
    assert f"belongs to the grant of {ana}" in enrol(home, participant("ben")).stderr
    assert len(provider.requests) == 1


def test_two_participants_cannot_share_a_table(home, participant):
    enrol(home, participant())
    ben = participant("ben", {"extract.table.name": "ana"})
    for result in (enrol(home, ben, "ben", "--force"), home.run("token-get", ben)):
        assert (result.exit_code, result.stdout) == (BAD_CONFIGURATION, "")


def test_revoking_erases_one_participant_and_no_other(home, provider, participant):
    enrol(home, participant("ben"), "ben")
    others = state_files(home)
    enrol(home, job := participant())
    assert home.run("token-revoke", job).exit_code == 0
    assert provider.requests[-1].form == {
        "token": "refresh-ana-1",
        "token_type_hint": "refresh_token",
        "client_id": "app",
        "client_secret": "hush",
    }
    assert state_files(home) == others
    assert list(home.root.iterdir()) == [home.root / "ben"]


def test_revoking_covers_the_jobs_earlier_grants_and_the_grants_other_stores(
    home, provider, participant
):
    home.refresh(participant(changes=refreshing("refresh-ben-0")))
    job = participant(changes=refreshing("refresh-ana-0"))
    home.refresh_in_turn(job, participant("copy", refreshing("refresh-ana-0")))
    assert "delete it" in home.run("token-revoke", job).stderr
    assert revoked(provider) == ["refresh-ana-2", "refresh-ben-1"]
    assert state_files(home) == set()
    assert list(home.root.iterdir()) == []


def test_revoking_uses_the_newest_token(home, provider, participant):
    enrol(home, job := participant())
    shutil.rmtree(home.state)
    assert home.run("token-revoke", job).exit_code == 0
    assert revoked(provider) == ["refresh-ana-1"]


def test_without_a_refresh_token_the_access_token_is_revoked(home, provider):
    provider.answers(token(), b"")
    home.refresh(job := home.job({"sluicegate.revocation.uri": f"{provider.url}/revoke"}))
    assert home.run("token-revoke", job).exit_code == 0
    assert revoked(provider) == ["access-token-1"]


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (Answer(b"", 503), TRY_LATER),
        (Answer({"error": "invalid_client"}, 401), BAD_CONFIGURATION),
        ({"error": "unsupported_token_type"}, BAD_CONFIGURATION),
        (Answer({"error": "invalid_token"}, 400), 0),
    ],
)
def test_nothing_is_erased_while_the_grant_may_live(home, provider, participant, answer, code):
    enrol(home, job := participant())
    provider.answers(answer)
    assert home.run("token-revoke", job).exit_code == code
    assert home.status(job)[0]["token"] == ("valid" if code else "missing")


def test_a_provider_with_no_endpoint_needs_local(home, provider, participant):
    enrol(home, job := participant(changes={"sluicegate.revocation.uri": None}))
    assert "--local" in home.run("token-revoke", job).stderr
    assert home.run("token-revoke", job, "--local").exit_code == 0
    assert (state_files(home), len(provider.requests)) == (set(), 1)
