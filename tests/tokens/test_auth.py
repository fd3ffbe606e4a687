"""`TokenAuth`, against an API of the test's own."""

import traceback

import pytest
import requests

from app.tokens import AuthoriseAgain, TokenAuth, TryLater
from app.tokens.grants.refresh import RefreshOptions, refresh_job
from app.tokens.job import load_job
from tests.tokens.home import enc, refreshing
from tests.tokens.provider import HANG_UP, Answer, Provider, Rotating


@pytest.fixture
def api():
    endpoint = Provider()
    yield endpoint
    endpoint.close()


@pytest.fixture
def call(api, home):
    auth = TokenAuth(home.job())
    return lambda **options: requests.post(api.url, auth=auth, timeout=30, **options)


def bearers(api):
    return [request.headers["Authorization"] for request in api.requests]


def test_the_token_is_reused_until_it_is_due(call, api, clock):
    call()
    call()
    clock.seconds = 3000
    call()
    assert bearers(api) == ["Bearer access-token-1"] * 2 + ["Bearer access-token-2"]


@pytest.mark.parametrize("life_s", [86400, None])
def test_a_refresh_token_that_ends_first_is_used_in_time(home, provider, clock, life_s):
    lives = {"expires_in": life_s, "refresh_expires_in": 600}
    provider.answers(Rotating(shape=lambda reply: reply | lives))
    auth = TokenAuth(home.job(refreshing()))
    assert [auth.token(), auth.token()] == ["access-token-1"] * 2
    clock.seconds = 400
    assert auth.token() == "access-token-2"


def test_a_token_of_unknown_life_serves_until_it_is_refused(call, api, provider):
    provider.answers({"access_token": "one"}, {"access_token": "two"})
    api.answers({}, Answer(b"", 401), {})
    call()
    assert call(data=b"body").status_code == 200
    assert bearers(api) == ["Bearer one", "Bearer one", "Bearer two"]
    assert api.requests[-1].body == b"body"


def test_an_api_that_refuses_every_token_costs_one_refresh_for_each_pause(
    call, api, provider, clock
):
    api.answers(Answer(b"", 401))
    assert [call().status_code for _ in range(4)] == [401] * 4
    assert len(provider.requests) == 2
    clock.seconds = 31
    call()
    assert len(provider.requests) == 3


def test_a_streamed_body_is_not_sent_again(call, api, home):
    api.answers(Answer(b"", 401), {})
    with home.key_file.open("rb") as stream:
        assert call(data=stream).status_code == 401
    call()
    assert bearers(api) == ["Bearer access-token-1", "Bearer access-token-2"]


def test_the_target_of_a_redirect_gets_no_token(call, api):
    elsewhere = Provider()
    elsewhere.answers(Answer(b"", 401))
    api.answers(Answer(b"", 307, {"Location": elsewhere.url}))
    call()
    elsewhere.close()
    assert bearers(elsewhere) == [None]


def test_in_an_outage_a_valid_token_serves_without_asking_each_time(call, api, provider, clock):
    call()
    provider.answers(Answer(b"", 503))
    clock.seconds = 3000
    call()
    asked = len(provider.requests)
    call()
    assert len(provider.requests) == asked
    assert bearers(api) == ["Bearer access-token-1"] * 3
    clock.seconds = 3601
    with pytest.raises(TryLater):
        call()


def test_a_revoked_grant_is_raised_from_the_request(call, api, provider):
    provider.answers(Answer({"error": "invalid_grant"}, 400))
    with pytest.raises(AuthoriseAgain, match=r"job\.pull: authorise again"):
        call()
    assert api.requests == []


def test_no_repr_or_traceback_holds_a_secret(home, provider):
    job = home.job(refreshing("hush-0", secret=enc("hush")) | {"ms.http.request.method": "GET"})
    provider.answers(HANG_UP, Rotating("hush-0"))
    with pytest.raises(TryLater) as failure:
        TokenAuth(job).token()
    shown = [
        *traceback.format_exception(failure.value),
        load_job(job),
        refresh_job(job, RefreshOptions()),
    ]
    for secret in ("hush", "horse", "access-token", "refresh-token"):
        assert secret not in repr(shown)
