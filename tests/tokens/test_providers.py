"""The sample jobs, and each real provider's habits."""

import base64
import socket
import stat
import threading
import time
from email.utils import formatdate
from urllib.parse import unquote_plus

import pytest

from tests.tokens.home import (
    AUTHORISE_AGAIN,
    BAD_CONFIGURATION,
    TRY_LATER,
    dec,
    enc,
    parameters,
    refreshing,
)
from tests.tokens.provider import HANG_UP, Answer, Rotating, token

BASIC = {
    "ms.authentication": {"method": "basic", "encryption": "base64"},
    "source.conn.username": "client",
    "source.conn.password": enc("client-secret"),
}
BASIC_HEADER = "Basic " + base64.b64encode(b"client:client-secret").decode()
HTML = {"Content-Type": "text/html"}


def test_client_credentials_sample_sends_what_dil_sends(home, provider):
    provider.answers(token(token_type="Bearer"))
    result = home.refresh(home.sample("client-credentials-basic"))

    [request] = provider.requests
    assert request.target == "/acme/oauth2/token"
    assert request.headers["Authorization"] == "Basic cmVwb3J0aW5nLWNsaWVudDpmYWtlK3NlY3JldC89"
    assert request.body == b"grant_type=client_credentials&scope=reports.read+reports.list"
    assert home.file().parent == home.root / "reporting_token"
    record = home.record()
    assert dec(record.pop("access_token")) == "access-token-1"
    assert record == {"expires_in": 3600, "token_type": "Bearer"}
    assert result.stderr == ""


def test_google_omits_the_refresh_token_and_later_revokes_it(home, provider):
    job = home.sample("google-refresh-token")
    provider.answers(token(1, id_token="identity"), token(2, scope="mail"))
    before_ms = int(time.time() * 1000)
    home.refresh(job)
    home.refresh(job, "--force")

    assert [request.form["refresh_token"] for request in provider.requests] == [
        "1//fake-refresh-token"
    ] * 2
    assert provider.requests[0].form["client_secret"] == "fake-google-secret"
    assert home.file().parent == home.root / "com/example/auth/google_token"
    record = home.record()
    assert before_ms <= record.pop("fetched_at") <= time.time() * 1000
    assert dec(record.pop("access_token")) == "access-token-2"
    assert record == {"expires_in": 3600, "scope": "mail", "token_type": None}

    provider.answers(Answer({"error": "invalid_grant", "error_description": "Revoked."}, 400))
    assert "invalid_grant: Revoked." in home.fails(AUTHORISE_AGAIN, job, "--force")
    assert dec(home.record()["access_token"]) == "access-token-2"


def test_google_id_token_is_encrypted_though_unlisted(home, provider):
    provider.answers(token(id_token="jwt"))
    home.refresh(home.job(refreshing()))
    assert dec(home.record()["id_token"]) == "jwt"


def test_salesforce_has_no_expiry_so_every_run_refreshes(home, provider):
    job = home.sample("salesforce-password")
    reply = {"access_token": "00D!AQ", "instance_url": "https://acme.test", "issued_at": "17" * 6}
    provider.answers(reply)
    assert "expiry unknown" in home.refresh(job).stdout
    home.refresh(job)

    assert len(provider.requests) == 2
    assert provider.requests[0].form["password"] == "fake-p&ss=wordFAKESECURITYTOKEN"
    record = home.record()
    assert dec(record.pop("access_token"), strong=True) == "00D!AQ"
    assert record == {
        "instance_url": "https://acme.test",
        "token_type": None,
        "issued_at": 171717171717,
    }
    paths = [home.file(), *home.file().parents[:5]]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o640] + [0o750] * 5

    job.write_text(job.read_text() + "sluicegate.lifetime.seconds=7200\n")
    home.refresh(job)
    assert len(provider.requests) == 2


def test_withings_rotates_inside_an_envelope(home, provider):
    job = home.sample("withings-nested-body")
    provider.answers(
        Rotating(
            "fake-withings-refresh-0", lambda body: {"status": 0, "body": body | {"userid": 7}}
        )
    )
    for _ in range(3):
        home.refresh(job, "--force")

    assert provider.requests[0].form["action"] == "requesttoken"
    record = home.record()
    assert dec(record.pop("access_token")) == "access-token-3"
    assert dec(record.pop("refresh_token")) == "refresh-token-3"
    assert record == {"userid": "7", "expires_in": 3600, "scope": None, "api_status": 0}


@pytest.mark.parametrize(
    ("status", "error", "code", "requests"),
    [
        (503, "Invalid Params: invalid refresh_token", AUTHORISE_AGAIN, 1),
        (503, "Invalid Params: invalid client id/secret", BAD_CONFIGURATION, 1),
        (601, "Too Many Requests", TRY_LATER, 3),
    ],
)
def test_withings_fails_with_http_200(home, provider, status, error, code, requests):
    provider.answers({"status": status, "body": {}, "error": error})
    assert f"status {status}" in home.fails(code, home.sample("withings-nested-body"))
    assert len(provider.requests) == requests


def test_github_is_asked_for_json_but_may_answer_with_a_form(home, provider):
    form = {"Content-Type": "application/x-www-form-urlencoded; charset=utf-8"}
    job = home.job(refreshing())
    provider.answers(
        Answer(b"access_token=ghu_1&expires_in=28800&refresh_token=ghr_1&scope=", headers=form),
        Answer(b"error=bad_refresh_token&error_description=Wrong+or+expired", headers=form),
    )
    home.refresh(job)
    assert "fresh," in home.refresh(job).stdout
    assert "bad_refresh_token" in home.fails(AUTHORISE_AGAIN, job, "--force")

    assert provider.requests[0].headers["Accept"] == "application/json"
    assert provider.requests[1].form["refresh_token"] == "ghr_1"
    assert home.record()["access_token"] == "ghu_1"


def test_slack_says_ok_false_and_has_its_own_token_types(home, provider):
    job = home.job(refreshing())
    provider.answers(Rotating(shape=lambda reply: reply | {"ok": True, "token_type": "bot"}))
    home.refresh(job)
    home.refresh(job, "--force")
    provider.answers({"ok": False, "error": "invalid_refresh_token"}, token(9, ok=False))
    home.fails(AUTHORISE_AGAIN, job, "--force")
    home.fails(BAD_CONFIGURATION, job, "--force")
    assert home.record()["access_token"] == "access-token-2"


def test_fitbit_uses_basic_and_quotes_the_token_in_an_errors_array(home, provider):
    job = home.job(refreshing() | BASIC)
    provider.answers(Rotating())
    home.refresh(job)
    home.refresh(job, "--force")
    error = {"errorType": "invalid_grant", "message": "Refresh token invalid: refresh-token-2."}
    provider.answers(Answer({"errors": [error], "success": False}, 400))

    line = home.fails(AUTHORISE_AGAIN, job, "--force")
    assert "invalid_grant: Refresh token invalid: ***." in line
    assert provider.requests[0].headers["Authorization"] == BASIC_HEADER


def test_oura_keeps_its_grant_when_the_token_url_moves(home, provider):
    provider.answers(rotating := Rotating())
    home.refresh(home.job(refreshing()))
    provider.answers(Answer({"status": 400, "error": "invalid_request"}, 400), rotating)
    assert "ms.source.uri" in home.fails(BAD_CONFIGURATION, home.job(refreshing()), "--force")

    home.refresh(home.job(refreshing() | {"ms.source.uri": f"{provider.url}/v2/token"}))
    assert provider.requests[-1].target == "/v2/token"
    assert home.record()["access_token"] == "access-token-2"


def test_zoom_has_a_grant_type_of_its_own(home, provider):
    grant = parameters(grant_type="account_credentials", account_id="acct")
    home.refresh(home.job(BASIC | {"ms.parameters": grant}))
    [request] = provider.requests
    assert request.body == b"grant_type=account_credentials&account_id=acct"
    assert request.headers["Authorization"] == BASIC_HEADER


def test_microsoft_gives_numbers_as_strings_and_a_new_refresh_token(home, provider, clock):
    job = home.job(refreshing())
    provider.answers(Rotating(shape=lambda reply: reply | {"expires_in": "3599"}))
    home.refresh(job)
    home.refresh(job)
    clock.seconds = 3000
    home.refresh(job)
    sent = [request.form["refresh_token"] for request in provider.requests]
    assert sent == ["refresh-token-0", "refresh-token-1"]


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_is_honoured_in_both_forms(home, provider, waits, status):
    date = formatdate(time.time() + 25, usegmt=True)
    provider.answers(
        Answer(b"<html>Busy</html>", status, HTML | {"Retry-After": "7"}),
        Answer(b"", status, {"Retry-After": date}),
        Rotating(),
    )
    home.refresh(home.job(refreshing()))
    assert waits[0] == 7
    assert 10 < waits[1] <= 25


def test_a_long_retry_after_holds_off_later_runs_too(home, provider, waits, clock):
    job = home.job()
    provider.answers(Answer(b"", 429, {"Retry-After": "600"}), token())
    home.fails(TRY_LATER, job)
    assert "asked for no request" in home.fails(TRY_LATER, job)
    assert (len(provider.requests), waits) == (1, [])
    clock.seconds = 601
    home.refresh(job)


@pytest.mark.parametrize(
    "fault", [Answer(b"<html>", 502, HTML), Answer(b"<p>", 200, HTML), HANG_UP]
)
def test_a_doubtful_failure_is_retried_only_without_a_refresh_token(home, provider, waits, fault):
    provider.answers(fault)
    assert "outcome unknown" in home.fails(TRY_LATER, home.job(refreshing()))
    assert len(provider.requests) == 1

    assert "outcome unknown" not in home.fails(TRY_LATER, home.job())
    assert len(provider.requests) == 4
    assert 0.5 <= waits[0] <= 1 <= waits[1] <= 2


@pytest.mark.parametrize("status", [400, 401, 503])
@pytest.mark.parametrize(
    ("error", "code"), [("invalid_grant", AUTHORISE_AGAIN), ("invalid_client", BAD_CONFIGURATION)]
)
def test_a_refused_grant_or_client_is_never_retried(home, provider, status, error, code):
    provider.answers(Answer({"error": error}, status))
    assert error in home.fails(code, home.job())
    assert len(provider.requests) == 1


def test_a_timeout_after_sending_a_refresh_token_is_not_retried(home, provider):
    released = threading.Event()
    provider.answers(lambda request: released.wait(60) and HANG_UP)
    job = home.job(refreshing() | {"ms.ssl": {"socketTimeoutSeconds": 0.1}})
    line = home.fails(TRY_LATER, job)
    released.set()
    assert "outcome unknown" in line
    assert "no reply came in time" in line


def test_a_failure_to_connect_is_retried_even_with_a_refresh_token(home, waits):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        uri = f"http://127.0.0.1:{deaf.getsockname()[1]}/token?secret=hush-hush"
        line = home.fails(TRY_LATER, home.job(refreshing() | {"ms.source.uri": uri}))
    assert "cannot connect" in line
    assert "hush" not in line
    assert len(waits) == 2


def test_withings_says_how_long_to_wait_in_the_body(home, provider, clock):
    job = home.job(refreshing())
    provider.answers({"status": 601, "body": {"wait_seconds": 188}}, Rotating())
    home.fails(TRY_LATER, job)
    clock.seconds = 180
    assert "asked for no request" in home.fails(TRY_LATER, job)
    assert len(provider.requests) == 1
    clock.seconds = 189
    home.refresh(job)


def strava(resource, field):
    errors = [{"resource": resource, "field": field, "code": "invalid"}]
    return {"message": "Bad Request", "errors": errors}


def oauth(error, description):
    return {"error": error, "error_description": description}


REFUSALS = {
    "Strava": (400, strava("RefreshToken", "refresh_token"), 77, "refresh_token invalid"),
    "Strava's client": (400, strava("Application", "client_id"), 78, "client_id invalid"),
    "Withings": (200, {"status": 401, "body": {}, "error": "XRequestID: no"}, 77, "status 401"),
    "Withings' timeout": (200, {"status": 522, "body": {}}, 75, "status 522"),
    "HubSpot": (400, {"status": "BAD_REFRESH_TOKEN", "message": "Unknown"}, 77, "Unknown"),
    "Twitch": (400, {"status": 400, "message": "Invalid refresh token"}, 77, "Invalid"),
    "X": (400, oauth("invalid_request", "Value passed for the token was invalid."), 77, "Value"),
    "League": (401, oauth("invalid_request", "The refresh token is invalid."), 77, "is invalid"),
    "Zoom": (401, {"reason": "Invalid Token!", "error": "invalid_request"}, 77, "Invalid Token"),
    "Salesforce": (400, oauth("invalid_grant", "request is already being processed"), 75, "being"),
    "Fitbit": (409, {"errors": [{"errorType": "invalid_x", "message": "Concurrent"}]}, 75, "409"),
    "Auth0's client": (401, oauth("access_denied", "Unauthorized"), 78, "ms.authentication"),
    "Auth0": (403, oauth("invalid_grant", "Unknown or invalid refresh token."), 77, "Unknown"),
    "a blocked user": (403, oauth("access_denied", "user is blocked"), 77, "blocked"),
    "Hydra": (401, oauth("token_inactive", "Token is inactive."), 77, "token_inactive"),
    "a gateway": (401, {"status": 401, "message": "Unauthorized"}, 78, "Unauthorized"),
}


@pytest.mark.parametrize("who", REFUSALS)
def test_each_providers_wording_gets_its_exit_code_and_shows_the_cause(home, provider, who):
    status, body, code, cause = REFUSALS[who]
    provider.answers(Answer(body, status))
    assert cause in home.fails(code, home.job(refreshing()))


NOW = 2 * 10**9


@pytest.mark.parametrize(
    ("stated", "cap_s", "life_s"),
    [
        ({"expires_in": NOW + 600}, None, 600),
        ({"expires_in": str((NOW + 600) * 1000)}, None, 600),
        ({"expires_in": 3_600_000, "expires_in_sec": 3600}, None, 3600),
        ({"expires_at": "2033-05-18T04:33:20Z"}, None, 3600),
        ({"expires_in": 86400}, 900, 900),
        ({"expires_in": 600}, 900, 600),
        ({"expires_at": 0}, 900, 900),
        ({"expires_in": 0}, 900, 0),
        ({"expires_in": -1}, None, 0),
        ({"expires_in": NOW - 600}, None, 0),
    ],
)
def test_each_way_to_state_an_expiry(home, provider, monkeypatch, stated, cap_s, life_s):
    monkeypatch.setattr(time, "time", lambda: float(NOW))
    provider.answers({"access_token": "t"} | stated)
    job = home.job({"sluicegate.lifetime.seconds": cap_s})
    assert ("already expired" in home.refresh(job).stderr) == (life_s == 0)
    [status] = home.status(job)
    assert status["expires_at"] == time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(NOW + life_s))
    assert status["token"] == ("valid" if life_s else "expired")
    assert home.run("token-status", job).exit_code == (0 if life_s else TRY_LATER)


def test_a_server_that_decodes_basic_credentials_needs_the_property_that_the_error_names(
    home, provider
):
    def strict(request):
        pair = base64.b64decode(request.headers["Authorization"].split()[1]).decode()
        is_right = list(map(unquote_plus, pair.split(":"))) == ["client", "a+b/c="]
        return token() if is_right else Answer({"error": "invalid_client"}, 401)

    provider.answers(strict)
    changes = BASIC | {"source.conn.password": enc("a+b/c=")}
    assert "sluicegate.basic.encoding=form" in home.fails(BAD_CONFIGURATION, home.job(changes))
    assert "encoding" not in home.fails(BAD_CONFIGURATION, home.job(BASIC))
    home.refresh(home.job(changes | {"sluicegate.basic.encoding": "form"}))
