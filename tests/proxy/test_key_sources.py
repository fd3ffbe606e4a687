"""From each way of naming a key in gateway.yml to a stored record."""

from datetime import UTC, datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs12
from joserfc import jws
from joserfc.jwk import RSAKey

from tests.proxy.caller import STORED_KEY, refusal
from tests.support.services import Issuer
from tests.support.site import key, pulse

NO_PORTAL = {"managementPortalUrl": None}
HEADER_MODE = "org.radarbase.gateway.inject.EcdsaJwtEnhancerFactory"


@pytest.fixture
def issuer():
    with Issuer() as issuer:
        yield issuer


def post(caller, topic, token):
    return caller.post(topic, topic.batch(pulse()), headers={"Authorization": f"Bearer {token}"})


def key_store(issuer, directory):
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "portal")])
    public_key = serialization.load_pem_public_key(issuer.public_pem.encode())
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, public_key, 1, now, now)
    certificate = builder.sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
    entry = pkcs12.PKCS12Certificate(certificate, b"portal")
    encryption = serialization.BestAvailableEncryption(b"secret")
    path = directory / "keystore.p12"
    path.write_bytes(pkcs12.serialize_key_and_certificates(None, None, None, [entry], encryption))
    return {"keyStore": {"path": str(path), "alias": "portal", "password": "secret"}}


SOURCES = {
    "portal": lambda issuer, _: {"managementPortalUrl": issuer.url},
    "key set": lambda issuer, _: {"publicKeyUrls": [f"{issuer.url}/.well-known/jwks.json"]},
    "pem": lambda issuer, _: {"publicKeys": {"ecdsa": [issuer.public_pem]}},
    "key store": key_store,
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_source_admits_its_own_tokens_only(site, make_caller, topic, issuer, tmp_path, source):
    caller = make_caller(auth=NO_PORTAL | SOURCES[source](issuer, tmp_path))

    assert post(caller, topic, issuer.token()).status_code == 200
    assert post(caller, topic, site.issuer.token()).status_code == 401
    assert topic.keys() == [STORED_KEY]


def test_a_hydra_token_signed_with_rsa_works_beside_the_portals(site, make_caller, topic):
    rsa = RSAKey.generate_key(2048)
    caller = make_caller(auth={"publicKeys": {"rsa": [rsa.as_pem(private=False).decode()]}})
    stock_hydra = site.issuer.token(
        **dict.fromkeys(("scope", "roles", "sources", "authorities", "grant_type", "user_name")),
        scp=["MEASUREMENT.CREATE"],
        ext={"roles": ["radar:ROLE_PARTICIPANT"], "sources": ["s-1"]},
    )
    claims = jws.extract_compact(stock_hydra.encode()).payload
    token = jws.serialize_compact({"alg": "RS256", "kid": "k"}, claims, rsa)

    assert post(caller, topic, token).status_code == 200
    assert post(caller, topic, site.issuer.token()).status_code == 200
    assert topic.keys() == [STORED_KEY] * 2


@pytest.mark.parametrize("source", ["portal", "key set"])
def test_a_rotated_key_works_at_once_and_ends_the_old_one(make_caller, topic, issuer, source):
    caller = make_caller(auth=NO_PORTAL | SOURCES[source](issuer, None))
    old = issuer.token()
    assert post(caller, topic, old).status_code == 200

    issuer.rotate()

    assert post(caller, topic, issuer.token()).status_code == 200
    assert post(caller, topic, old).status_code == 401
    assert len(topic.messages()) == 2


def test_while_a_source_fails_known_keys_work_and_others_are_not_blamed(make_caller, topic, issuer):
    caller = make_caller(auth={"managementPortalUrl": issuer.url})
    assert post(caller, topic, issuer.token()).status_code == 200
    unseen = issuer.token(jti="signed with the known key")
    issuer.stop()
    issuer.rotate()

    assert refusal(post(caller, topic, issuer.token())) == (503, "keys_unavailable", 50003)
    assert post(caller, topic, unseen).status_code == 200


def test_the_cookie_counts_only_if_it_is_allowed(site, make_caller, topic):
    def status(caller):
        caller.client.set_cookie("authorizationBearer", site.issuer.token())
        return caller.post(topic, topic.batch(pulse()), headers={"Authorization": None}).status_code

    assert status(make_caller()) == 401
    assert status(make_caller(auth={"allowCookie": True})) == 200


def test_the_project_header_counts_only_in_its_mode(make_caller, topic):
    usual, special = make_caller(), make_caller(resourceConfig=HEADER_MODE)
    batch, headers = topic.batch(pulse(), key=key(project="named")), {"RADAR-Project": "named"}

    assert usual.post(topic, batch, headers=headers).status_code == 403
    assert refusal(special.post(topic, batch)) == (401, "token_invalid", 40101)
    assert special.post(topic, batch, headers=headers).status_code == 200
    assert topic.keys() == [STORED_KEY | {"projectId": "named"}]
