"""`private_key_jwt` and the JWT-bearer grant."""

import json

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from joserfc import jwt
from joserfc.jwk import ECKey, OKPKey, RSAKey

from app.tokens.oauth.assertions import JWT_BEARER
from tests.tokens.home import BAD_CONFIGURATION, enc, parameters, pem
from tests.tokens.provider import Answer, token

RSA = rsa.generate_private_key(65537, 2048)
SIGNED_CLIENT = {
    "ms.parameters": parameters(grant_type="client_credentials", client_id="app"),
    "sluicegate.client.auth.method": "private_key_jwt",
    "sluicegate.jwt.key.loc": "signing",
}
SIGNED_GRANT = {
    "ms.parameters": parameters(grant_type=JWT_BEARER, scope="sleep"),
    "sluicegate.jwt.key.loc": "signing",
}


@pytest.mark.parametrize(
    ("key", "kind", "algorithm", "header"),
    [
        (RSA, RSAKey, "RS256", {}),
        (RSA, RSAKey, "PS256", {"alg": "PS256", "x5t#S256": "thumb"}),
        (ec.generate_private_key(ec.SECP384R1()), ECKey, "ES384", {"kid": "k"}),
        (ed25519.Ed25519PrivateKey.generate(), OKPKey, "Ed25519", {}),
    ],
)
def test_the_client_signs_anew_for_each_request(home, provider, key, kind, algorithm, header):
    (home.path / "signing").write_text(pem(key))
    provider.answers(Answer(b"", 503), token())
    job = home.job(SIGNED_CLIENT | {"sluicegate.jwt.header": header})
    home.refresh(job)
    assert "fresh," in home.refresh(job).stdout

    public = kind.import_key(key.public_key())
    first, second = (
        jwt.decode(sent.form["client_assertion"], public, [algorithm]) for sent in provider.requests
    )
    assert first.claims.pop("jti") != second.claims.pop("jti")
    assert 0 < second.claims.pop("exp") - second.claims["iat"] < 60
    del second.claims["iat"]
    assert second.claims == {"iss": "app", "sub": "app", "aud": f"{provider.url}/token"}
    assert header.items() <= second.header.items()


def test_a_service_account_file_gives_the_issuer_and_the_key_id(home, provider):
    account = {"client_email": "robot@example.org", "private_key": pem(RSA), "private_key_id": "7"}
    (home.path / "signing").write_text(json.dumps(account, indent=2))
    home.refresh(home.job(SIGNED_GRANT | {"sluicegate.jwt.claims": {"sub": "ana"}}))
    [sent] = provider.requests
    assertion = jwt.decode(sent.form["assertion"], RSAKey.import_key(RSA.public_key()))
    assert sent.form["grant_type"] == JWT_BEARER
    assert assertion.header["kid"] == "7"
    wanted = {"iss": "robot@example.org", "sub": "ana", "scope": "sleep"}
    assert wanted.items() <= assertion.claims.items()


def test_a_refused_assertion_is_tried_again_on_the_next_run(home, provider):
    (home.path / "signing").write_text(pem(RSA, serialization.BestAvailableEncryption(b"hush")))
    provider.answers(Answer({"error": "invalid_grant"}, 400), token())
    changes = {"sluicegate.jwt.claims": {"iss": "app"}, "sluicegate.jwt.key.password": enc("hush")}
    job = home.job(SIGNED_GRANT | changes)
    assert "the clock" in home.fails(BAD_CONFIGURATION, job)
    home.refresh(job)


@pytest.mark.parametrize(
    ("content", "changes", "cause"),
    [
        ("hush", {}, "no private key"),
        ('{"private_key": ["hush"]}', {}, "service-account"),
        (None, {"sluicegate.jwt.key.loc": None}, "is required"),
        (None, {"sluicegate.client.auth.method": None}, "nothing is signed"),
        (None, {"sluicegate.jwt.header": {"alg": "ES256"}}, "cannot sign"),
        (None, {"sluicegate.jwt.header": {"alg": "none"}}, "cannot sign"),
        (None, {"sluicegate.jwt.claims": {"jti": "same"}}, "made anew"),
        (None, {"ms.parameters": []}, "needs client_id"),
    ],
)
def test_a_bad_key_or_setting_is_named_before_any_request(home, provider, content, changes, cause):
    (home.path / "signing").write_text(content or pem(RSA))
    line = home.fails(BAD_CONFIGURATION, home.job(SIGNED_CLIENT | changes))
    assert cause in line
    assert "hush" not in line
    assert provider.requests == []


def claims_in(assertion):
    return jwt.decode(assertion, RSAKey.import_key(RSA.public_key())).claims


def test_a_grants_assertion_is_as_short_lived_and_as_unique_as_box_wants(home, provider):
    (home.path / "signing").write_text(pem(RSA))
    box = {"iss": "app", "sub": "7", "box_sub_type": "enterprise"}
    home.refresh(home.job(SIGNED_GRANT | {"sluicegate.jwt.claims": box}))
    claims = claims_in(provider.requests[0].form["assertion"])
    assert box.items() <= claims.items()
    assert 0 < claims["exp"] - claims["iat"] < 60
    assert 16 <= len(claims["jti"]) <= 128


@pytest.mark.parametrize("wanted", ["/revoke", "/token"], ids=["Okta", "Keycloak"])
def test_revocation_finds_the_audience_that_the_provider_wants(home, provider, wanted):
    def revoke(sent):
        is_right = claims_in(sent.form["client_assertion"])["aud"] == provider.url + wanted
        return b"" if is_right else Answer({"error": "invalid_client"}, 401)

    (home.path / "signing").write_text(pem(RSA))
    provider.answers(token(), revoke)
    job = home.job(SIGNED_CLIENT | {"sluicegate.revocation.uri": f"{provider.url}/revoke"})
    home.refresh(job)
    assert "revoked 1 token" in home.run("token-revoke", job).stdout
