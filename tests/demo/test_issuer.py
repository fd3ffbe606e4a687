import pytest
import requests
from joserfc import jwt
from joserfc.errors import BadSignatureError
from joserfc.jwk import ECKey, KeySet

from tests.support.services import Issuer


@pytest.fixture
def issuer():
    with Issuer() as running:
        yield running


def claims(issuer, token):
    return jwt.decode(token, ECKey.import_key(issuer.public_pem)).claims


def refresh(issuer, auth=None, **changes):
    form = {"grant_type": "refresh_token", "refresh_token": issuer.refresh_token}
    if auth is None:
        form |= {"client_id": issuer.client_id, "client_secret": issuer.client_secret}
    return requests.post(issuer.url + "/oauth/token", form | changes, auth=auth, timeout=10)


def test_the_default_token_is_a_participants_and_none_leaves_a_claim_out(issuer):
    found = claims(issuer, issuer.token(iss=None, jti="1"))
    assert (found["sub"], found["roles"]) == ("u-1", ["radar:ROLE_PARTICIPANT"])
    assert (found["sources"], found["jti"]) == (["s-1", "s-2"], "1")
    assert "iss" not in found


def test_only_the_current_public_key_is_published(issuer):
    old = issuer.token()
    issuer.rotate()
    standard = requests.get(issuer.url + "/.well-known/jwks.json", timeout=10).json()
    assert "d" not in standard["keys"][0]
    (key,) = KeySet.import_key_set(standard).keys
    assert jwt.decode(issuer.token(), key).claims["sub"] == "u-1"
    with pytest.raises(BadSignatureError):
        jwt.decode(old, key)
    (portal,) = requests.get(issuer.url + "/oauth/token_key", timeout=10).json()["keys"]
    assert portal["value"].startswith("-----BEGIN EC PUBLIC KEY-----\n")
    assert portal["value"].splitlines()[1:-1] == ["".join(issuer.public_pem.splitlines()[1:-1])]


def test_a_refresh_token_works_once(issuer):
    first = issuer.refresh_token
    reply = refresh(issuer).json()
    assert claims(issuer, reply["access_token"])["sub"] == "u-1"
    assert reply["refresh_token"] == issuer.refresh_token != first
    assert refresh(issuer, refresh_token=first).json() == {"error": "invalid_grant"}
    assert refresh(issuer, auth=(issuer.client_id, issuer.client_secret)).ok


@pytest.mark.parametrize(
    ("changes", "status", "error"),
    [
        ({"client_secret": "é"}, 401, "invalid_client"),
        ({"client_id": "other"}, 401, "invalid_client"),
        ({"auth": ("demo", "wrong")}, 401, "invalid_client"),
        ({"grant_type": "password"}, 400, "unsupported_grant_type"),
    ],
)
def test_a_refused_request_leaves_the_refresh_token_as_it_was(issuer, changes, status, error):
    before = issuer.refresh_token
    response = refresh(issuer, **changes)
    assert (response.status_code, response.json()["error"]) == (status, error)
    assert issuer.refresh_token == before
