"""Where a request's token and project come from."""

import threading

import pytest
from werkzeug.test import EnvironBuilder

from app.auth import TokenMissing, TokenRejected
from app.auth.bearer import Authenticator
from app.auth.permissions import describe
from app.config import AuthSettings, public_key_der
from app.demo.issuer import Issuer

ISSUER = Issuer()


def gateway(**settings):
    return Authenticator(AuthSettings(static_keys=(public_key_der(ISSUER.public_pem),), **settings))


def sender(authenticator, headers):
    return authenticator.sender(EnvironBuilder(headers=headers).get_environ())


@pytest.mark.parametrize("form", ["Bearer {}", "bearer  {} ", "BEARER {}"])
def test_the_scheme_ignores_case(form):
    assert sender(gateway(), {"Authorization": form.format(ISSUER.token())}).user == "u-1"


@pytest.mark.parametrize("header", [None, "", " ", "Bearer", "Bearer ", "Basic dTpw"])
def test_anything_but_a_bearer_token_counts_as_none(header):
    with pytest.raises(TokenMissing):
        sender(gateway(), {} if header is None else {"Authorization": header})


def test_the_cookie_counts_only_when_enabled_and_never_rescues_a_bad_header():
    cookie = {"Cookie": f"a=b; authorizationBearer={ISSUER.token()}"}
    with pytest.raises(TokenMissing):
        sender(gateway(), cookie)
    assert sender(gateway(allow_cookie=True), cookie).user == "u-1"
    with pytest.raises(TokenRejected):
        sender(gateway(allow_cookie=True), {**cookie, "Authorization": "Bearer é"})


def test_the_project_header_is_ignored_by_default():
    headers = {"Authorization": f"Bearer {ISSUER.token(roles=None)}", "RADAR-Project": "p"}
    assert sender(gateway(), headers).default_project is None


def test_in_header_mode_the_project_holds_for_that_request_alone():
    application = gateway(project_from_header=True)
    headers = {"Authorization": f"Bearer {ISSUER.token(roles=None)}"}
    for project in ("p", "étude"):
        on_the_wire = project.encode().decode("latin-1")
        who = sender(application, {**headers, "RADAR-Project": on_the_wire})
        assert describe(who.grants) == [f"project '{project}': user 'u-1', sources 's-1', 's-2'"]
    with pytest.raises(TokenRejected, match="RADAR-Project") as caught:
        sender(application, headers)
    assert caught.value.code == "token_invalid"


def test_registering_and_asking_for_health_start_nothing():
    with Issuer() as issuer:
        before = set(threading.enumerate())
        verifier = gateway(key_urls=(issuer.url + "/oauth/token_key",)).verifier
        health = [(source.name, source.keys, source.age_s) for source in verifier.sources()]
        assert set(threading.enumerate()) <= before
    assert health == [("static", 1, None), (issuer.url + "/oauth/token_key", 0, None)]
