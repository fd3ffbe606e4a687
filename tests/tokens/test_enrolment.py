"""`token-authorize` and `token-import`."""

import base64
import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl, urlsplit

import pytest
import requests
from joserfc import jwt
from joserfc.jwk import OctKey

from app.tokens import AuthoriseAgain, PublishedToken, TokenAuth
from app.tokens.oauth import authorization
from tests.tokens.home import (
    AUTHORISE_AGAIN,
    BAD_CONFIGURATION,
    TRY_LATER,
    enc,
    refreshing,
    start_flask,
)
from tests.tokens.provider import Answer, token
from tests.tokens.study import at, enrol, revoked, state_files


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
    assert len(home.status(job, "--unused")) == 1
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


def test_a_wrong_token_does_not_displace_a_live_grant(home, accounts, participant):
    enrol(home, job := participant())
    accounts.lost.add("ben")
    assert enrol(home, job, "ben", "--force").exit_code == AUTHORISE_AGAIN
    assert home.run("token-get", job, "--force").stdout == "access-ana-2\n"


def test_a_slip_in_pasting_does_not_cost_the_login(participant, paste):
    right = "http://127.0.0.1/callback?code=refresh-ana-0&state=s"
    result = paste(participant(), f"code=refresh-ana-0&sta\n\n{right}")
    assert result.exit_code == 0
    assert result.stderr.count("Paste the address") == 3


def signed(**claims):
    return jwt.encode({"alg": "HS256"}, claims, OctKey.generate_key())


NAMINGS = {
    "Fitbit": (lambda reply, who: reply | {"user_id": who}, {}),
    "Withings": (
        lambda reply, who: {"status": 0, "body": reply | {"userid": who}},
        {"ms.data.field": "body"},
    ),
    "Polar": (lambda reply, who: reply | {"x_user_id": who}, {}),
    "Strava": (lambda reply, who: reply | {"athlete": {"id": who}}, {}),
    "an ID token": (lambda reply, who: reply | {"id_token": signed(sub=who)}, {}),
    "a signed access token": (lambda reply, who: reply | {"access_token": signed(sub=who)}, {}),
    "the job": (
        lambda reply, who: reply | {"user_id": "same", "owner": {"uid": who}},
        {"sluicegate.account.field": "owner.uid"},
    ),
}


@pytest.fixture
def logins(provider, accounts):
    """Gives Ana's account a second grant, `again`, and lets the test say how replies name it."""
    accounts.live["again"] = 0

    def logins(shape=NAMINGS["Fitbit"][0]):
        def answer(sent):
            reply = b"" if sent.target == "/revoke" else accounts(sent)
            if not isinstance(reply, dict):
                return reply
            return shape(reply, 22 if "-ben-" in reply["access_token"] else 11)

        provider.answers(answer)

    return logins


@pytest.mark.parametrize("naming", NAMINGS)
def test_an_account_that_another_job_has_is_refused(home, participant, paste, logins, naming):
    shape, changes = NAMINGS[naming]
    logins(shape)
    ana, ben = participant("ana", changes), participant("ben", changes)
    assert f"{ana}: account 11;" in paste(ana, "code=refresh-ana-0&state=s").stdout

    refused = paste(ben, "code=refresh-again-0&state=s", "--force")
    assert refused.exit_code == AUTHORISE_AGAIN
    assert f"account 11 belongs to {ana}" in refused.stderr
    assert not (home.root / "ben").exists()
    assert "none is stored" in home.fails(AUTHORISE_AGAIN, ben)

    assert paste(ben, "code=refresh-ben-0&state=s").exit_code == 0
    home.refresh(ana, ben, "--force")
    assert [row["account"] for row in home.status(ana, ben)] == ["11", "22"]


def test_an_imported_token_of_another_jobs_account_is_refused(home, participant, logins):
    logins()
    enrol(home, ana := participant())
    assert f"belongs to {ana}" in enrol(home, participant("ben"), "again").stderr
    assert not (home.root / "ben").exists()


def test_a_token_imported_in_an_outage_has_its_account_checked_at_its_first_use(
    home, provider, participant, logins
):
    logins()
    enrol(home, ana := participant())
    provider.answers(Answer(b"", 502))
    assert "the token is saved" in enrol(home, ben := participant("ben"), "again").stderr
    logins()
    for _ in range(2):
        assert f"belongs to {ana}" in home.fails(AUTHORISE_AGAIN, ben)
    assert not (home.root / "ben").exists()
    assert "revoked 2 tokens" in home.run("token-revoke", ana).stdout


def test_two_enrolments_of_one_account_at_once_give_it_to_one_job(home, participant, logins):
    logins()
    jobs = {"ana": participant(), "again": participant("ben")}

    def run(name):
        with start_flask("token-import", jobs[name], stdin=-1) as process:
            process.communicate(f"refresh-{name}-0", timeout=120)
        return process.returncode

    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(run, jobs)) == [0, AUTHORISE_AGAIN]


def test_a_refused_login_saves_the_job_whose_grant_it_has_ended(
    home, accounts, participant, paste, logins
):
    logins()
    paste(ana := participant(), "code=refresh-ana-0&state=s")
    paste(participant("ben"), "code=refresh-again-0&state=s")
    accounts.lost.add("ana")
    assert home.run("token-get", ana, "--force").stdout == "access-again-2\n"
    assert home.status(home.path, "--unused") == []


def test_a_refused_login_is_revoked_with_its_account_and_not_before(
    home, provider, participant, paste, logins
):
    logins()
    ana, ben = participant(), participant("ben")
    for job, name in ((ana, "ana"), (ben, "again"), (ben, "ben")):
        paste(job, f"code=refresh-{name}-0&state=s")
    assert [row["account"] for row in home.status(home.path, "--unused")] == ["11"]
    for job in (ben, ana):
        assert home.run("token-revoke", job).exit_code == 0
    assert revoked(provider) == ["refresh-ben-1", "refresh-ana-1", "refresh-again-1"]


def test_withdrawal_spares_an_earlier_grant_whose_account_is_now_another_jobs(
    home, provider, participant, paste, logins
):
    logins()
    ana, ben = participant(), participant("ben")
    for job, name in ((ben, "again"), (ben, "ben"), (ana, "ana")):
        assert paste(job, f"code=refresh-{name}-0&state=s", "--force").exit_code == 0
    assert f"now that of {ana}" in home.run("token-revoke", ben).stderr
    assert revoked(provider) == ["refresh-ben-1"]


def test_every_refused_login_is_kept(home, accounts, participant, paste, logins):
    logins()
    accounts.live["third"] = 0
    paste(ana := participant(), "code=refresh-ana-0&state=s")
    for name in ("again", "third"):
        assert paste(participant("ben"), f"code=refresh-{name}-0&state=s").exit_code != 0
    assert "revoked 3 tokens" in home.run("token-revoke", ana).stdout


def test_a_login_is_kept_if_the_job_was_enrolled_while_it_waited(home, provider, participant):
    with start_flask("token-authorize", "--paste", job := participant(), stdin=-1) as run:
        state = dict(parse_qsl(urlsplit(run.stdout.readline().strip()).query))["state"]
        enrol(home, job)
        _, said = run.communicate(f"/callback?code=refresh-ben-0&state={state}\n", timeout=120)
    assert (run.returncode, "meanwhile" in said) == (BAD_CONFIGURATION, True)
    assert home.record("ana")["access_token"] == "access-ana-1"
    [unused] = home.status(job, "--unused")
    home.run("token-revoke", job, "--grant", unused["grant"])
    assert revoked(provider) == ["refresh-ben-1"]


def test_one_id_at_two_providers_is_two_accounts(home, elsewhere, participant, logins):
    logins()
    enrol(home, participant())
    elsewhere.answers(token(user_id=11))
    assert enrol(home, participant("cleo", at(elsewhere)), "cleo").exit_code == 0


def test_a_job_may_log_in_again_and_is_told_if_its_account_changes(participant, paste, logins):
    logins()
    paste(job := participant(), "code=refresh-ana-0&state=s")
    again = paste(job, "code=refresh-again-0&state=s", "--force")
    assert (again.exit_code, "warning" in again.stderr) == (0, False)
    other = paste(job, "code=refresh-ben-0&state=s", "--force")
    assert "earlier grant was for another account, 11" in other.stderr


def test_enrolment_does_not_claim_an_account_or_scopes_that_it_was_not_told(participant, paste):
    said = paste(participant(), "code=refresh-ana-0&state=s").stdout
    assert "the provider names no account" in said
    assert "scopes: not named" in said


@pytest.mark.parametrize(
    ("in_reply", "in_redirect", "missing"),
    [
        ({"scope": "sleep"}, "", ["steps"]),
        ({"scope": ["steps"]}, "", ["sleep"]),
        ({"scope": ""}, "", ["sleep", "steps"]),
        ({}, "&scope=read,sleep", ["steps"]),
        ({"scope": "sleep steps"}, "&scope=steps", ["sleep"]),
        ({"scope": "steps,sleep,more"}, "", []),
        ({}, "", []),
    ],
)
def test_scopes_that_were_not_granted_are_named_at_once_and_in_the_status(
    home, provider, accounts, participant, paste, in_reply, in_redirect, missing
):
    provider.answers(lambda sent: accounts(sent) | in_reply, accounts)
    job = participant(changes={"sluicegate.authorization.scope": "sleep offline_access steps"})
    result = paste(job, f"code=refresh-ana-0&state=s{in_redirect}")
    home.refresh(job, "--force")
    assert home.status(job)[0]["missing_scopes"] == missing
    for said in (result.stderr, home.run("token-status", job).stdout):
        assert (f"scopes not granted: {' '.join(missing)}" in said) == bool(missing)


@pytest.fixture
def polar(provider, participant, paste):
    """A job whose login gave a token for a year, and no refresh token."""
    provider.answers(token(expires_in=365 * 86400, x_user_id=7), b"")
    result = paste(job := participant(), "code=c&state=s")
    assert result.exit_code == 0
    assert "the grant ends when this token expires" in result.stderr
    return job


def test_a_token_with_no_refresh_token_is_served_until_it_expires(home, provider, polar, clock):
    reader = PublishedToken(home.root / "ana")
    assert "use --force" in home.run("token-authorize", polar).stderr
    clock.seconds = 365 * 86400 - 300
    home.refresh(polar, "--force")
    assert reader.token() == TokenAuth(polar).token() == "access-token-1"
    assert home.run("token-status", polar).exit_code == 0

    clock.seconds += 301
    assert home.status(polar)[0]["needs_person"]
    assert "no refresh token" in home.fails(AUTHORISE_AGAIN, polar)
    with pytest.raises(AuthoriseAgain):
        reader.token()
    assert "Paste" in home.run("token-authorize", "--paste", polar, input="").stderr
    assert len(provider.requests) == 1


@pytest.mark.parametrize("lost", ["store", "store.state/grants", "store.state/stores"])
def test_such_a_token_outlasts_a_lost_file_and_a_new_client_secret(home, participant, polar, lost):
    shutil.rmtree(home.path / lost)
    participant(changes=refreshing("", client_id="app", client_secret="new"))
    home.refresh(polar)
    assert home.record("ana")["access_token"] == "access-token-1"


def test_such_a_token_is_revoked_even_after_another_has_replaced_it(home, provider, polar, paste):
    provider.answers(token(2, x_user_id=7), b"")
    assert paste(polar, "code=c&state=s", "--force").exit_code == 0
    assert home.run("token-revoke", polar).exit_code == 0
    assert revoked(provider) == ["access-token-2", "access-token-1"]
    assert state_files(home) == set()


def test_a_login_that_the_job_cannot_read_is_kept_until_the_job_is_corrected(
    home, provider, participant, paste
):
    provider.answers({"data": token()})
    job = participant()
    assert paste(job, "code=c&state=s").exit_code == BAD_CONFIGURATION
    assert "ms.data.field" in home.fails(BAD_CONFIGURATION, job)
    assert (
        home.run("token-get", participant(changes={"ms.data.field": "data"})).stdout
        == "access-token-1\n"
    )
