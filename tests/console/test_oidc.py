"""Login through a small OpenID provider, for what Keycloak cannot be made to do."""

import time
from urllib.parse import parse_qsl, urlsplit

import pytest

from app.demo.issuer import Issuer

ROLES = ["radar:ROLE_PROJECT_ANALYST"]


class Provider(Issuer):
    def __init__(self):
        super().__init__()
        self.claims, self.nonce, self.bad_keys = {"roles": ROLES}, None, None

    def _discovery(self):
        ends = {
            "authorization_endpoint": f"{self.url}/auth",
            "token_endpoint": f"{self.url}/oauth/token",
        }
        return super()._discovery() | ends | {"id_token_signing_alg_values_supported": ["ES256"]}

    def _standard_keys(self):
        return super()._standard_keys() if self.bad_keys is None else self.bad_keys

    def _grant(self):
        now = int(time.time())
        claims = {"iss": self.url, "aud": "console", "sub": "rita", "iat": now, "exp": now + 60}
        id_token = self.sign(claims | {"nonce": self.nonce} | self.claims)
        return {"access_token": "opaque", "token_type": "bearer", "id_token": id_token}


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def make(study, provider):
    def make(**oidc):
        study.console["oidc"] = {"issuer": provider.url, "clientId": "console"} | oidc
        study.daily("ana", days=[0])
        return study.visitor()

    return make


def log_in(visitor, provider):
    """Return what the provider was asked, and the reply to the callback."""
    asked = dict(parse_qsl(urlsplit(visitor.get("/project?project=radar&show=all").location).query))
    provider.nonce = asked["nonce"]
    callback = f"/login/callback?code=c&state={asked['state']}"
    return asked, visitor.get(callback, follow_redirects=True)


@pytest.mark.parametrize(
    ("name", "claims"),
    [
        ("https://radar.example.org/roles", {"https://radar.example.org/roles": ROLES}),
        ("cognito:groups", {"cognito:groups": ROLES}),
        ("groups", {"groups": ["Everyone", *ROLES]}),
        ("resource_access.console.roles", {"resource_access": {"console": {"roles": ROLES}}}),
    ],
)
def test_a_setting_names_the_roles_claim_and_no_other_counts(make, provider, name, claims):
    visitor = make(rolesClaim=name)
    provider.claims = claims | {"roles": ["ROLE_SYS_ADMIN"], "authorities": ["ROLE_SYS_ADMIN"]}

    assert "user=ana" in log_in(visitor, provider)[1].text
    assert visitor.get("/project?project=other").status_code == 403


@pytest.mark.parametrize("reply", [{"error": "busy"}, {"keys": []}, "<html>", ("", 503)], ids=str)
def test_one_bad_reply_from_the_key_url_fails_only_one_login(make, provider, reply):
    visitor, provider.bad_keys = make(), reply
    assert log_in(visitor, provider)[1].status_code in (401, 502)

    provider.bad_keys = None
    assert log_in(visitor, provider)[1].status_code == 200


def test_an_id_token_for_another_login_is_refused(make, provider):
    provider.claims |= {"nonce": "another"}

    assert log_in(make(), provider)[1].status_code == 401


def test_where_the_provider_cannot_end_its_session_it_is_told_to_ask_again(make, provider):
    visitor = make()
    assert "prompt" not in log_in(visitor, provider)[0]

    assert "may still know you" in visitor.post("/logout").text

    assert log_in(visitor, provider)[0]["prompt"] == "login"
