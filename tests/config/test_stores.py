"""Trust stores, key stores and the keys that sign tokens."""

from datetime import datetime

import pytest
from confluent_kafka import Producer
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa, x25519
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    PrivateFormat,
    PublicFormat,
    pkcs12,
)

LOCK = BestAvailableEncryption(b"0123")


def issue(name, issuer, key, signer):
    return x509.CertificateBuilder(
        x509.Name.from_rfc4514_string(f"CN={issuer}"),
        x509.Name.from_rfc4514_string(f"CN={name}"),
        key.public_key(),
        1,
        datetime(2020, 1, 1),
        datetime(2120, 1, 1),
    ).sign(signer, hashes.SHA256())


def public(key, encoding):
    return key.public_key().public_bytes(encoding, PublicFormat.SubjectPublicKeyInfo)


CA_KEY, KEY = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
CA, LEAF = issue("ca", "ca", CA_KEY, CA_KEY), issue("leaf", "ca", KEY, CA_KEY)
CA_PEM, LEAF_PEM = (certificate.public_bytes(Encoding.PEM).decode() for certificate in (CA, LEAF))
KEY_PEM = KEY.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, LOCK).decode()


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    others = [issue("stranger", "stranger", KEY, KEY), pkcs12.PKCS12Certificate(CA, b"Root")]
    for name, content in {
        "ca.pem": CA_PEM.replace("\n", "\r\n").encode(),
        "client.pem": (KEY_PEM + LEAF_PEM).encode(),
        "trust.p12": pkcs12.serialize_key_and_certificates(None, None, None, [CA], LOCK),
        "client.p12": pkcs12.serialize_key_and_certificates(b"own", KEY, LEAF, others, LOCK),
        "store.jks": b"\xfe\xed\xfe\xed\0\0\0\2",
    }.items():
        (tmp_path / name).write_bytes(content)
    monkeypatch.chdir(tmp_path)


def tls(entries):
    return {"security.protocol": "SSL"} | {f"ssl.{key}": value for key, value in entries.items()}


@pytest.mark.parametrize(
    ("java", "translated"),
    [
        ({"truststore.location": "ca.pem", "truststore.type": "PEM"}, {"ca.location": "ca.pem"}),
        ({"truststore.location": "trust.p12", "truststore.password": "0123"}, {"ca.pem": CA_PEM}),
        ({"truststore.certificates": CA_PEM.replace("\n", " ")}, {"ca.pem": CA_PEM}),
        (
            {
                "keystore.location": "client.p12",
                "keystore.password": "0123",
                "keystore.type": "JKS",
            },
            {"certificate.pem": LEAF_PEM + CA_PEM, "key.pem": "-----END PRIVATE KEY-----\n"},
        ),
        (
            {"keystore.location": "client.pem", "key.password": "0123"},
            {"key.location": "client.pem", "certificate.location": "client.pem"},
        ),
        (
            {
                "keystore.key": KEY_PEM,
                "keystore.certificate.chain": LEAF_PEM,
                "key.password": "0123",
            },
            {"key.pem": KEY_PEM, "certificate.pem": LEAF_PEM},
        ),
        ({"endpoint.identification.algorithm": ""}, {"endpoint.identification.algorithm": "none"}),
    ],
)
def test_librdkafka_accepts_each_translated_store(load, java, translated):
    kafka = load(producer=tls(java)).kafka
    for key, ending in translated.items():
        assert kafka.producer[f"ssl.{key}"].endswith(ending)
        assert kafka.admin[f"ssl.{key}"] == kafka.producer[f"ssl.{key}"]
    # With no brokers the client loads its keys and connects to nothing.
    Producer({**kafka.producer, "bootstrap.servers": "", "log_level": 0})


@pytest.mark.parametrize(
    ("java", "cause"),
    [
        ({"truststore.location": "store.jks"}, "keytool -importkeystore"),
        ({"keystore.location": "store.jks"}, "keytool -importkeystore"),
        ({"truststore.location": "absent.pem"}, "cannot be read"),
        ({"truststore.location": "trust.p12"}, "its password is missing"),
        (
            {"truststore.location": "trust.p12", "truststore.password": "hunter2"},
            "password is wrong",
        ),
        ({"truststore.location": "ca.pem", "ca.location": "x"}, "keep one"),
        ({"truststore.password": "hunter2"}, "without ssl.truststore.location"),
        ({"truststore.certificates": "hunter2"}, "not in PEM form"),
        ({"keystore.type": "PKCS11"}, "must be PEM or PKCS12"),
        ({"keystore.location": "trust.p12", "keystore.password": "0123"}, "no private key"),
        ({"keystore.location": "client.pem"}, "ssl.key.password does not open it"),
        ({"keystore.key": KEY_PEM}, "needs both"),
    ],
)
def test_a_store_that_cannot_be_used_is_refused(refusal, java, cause):
    message = refusal(producer=tls(java))
    assert message.startswith("kafka.producer.ssl.") and cause in message
    assert "hunter2" not in message


def test_the_registry_trusts_a_pem_file_and_refuses_what_it_cannot_honour(load, refusal, tmp_path):
    location, secure = (
        "schema.registry.ssl.truststore.location",
        {"schema.registry.url": "https://sr"},
    )
    registry = load(serialization={**secure, location: "ca.pem"}).registry
    assert registry.ca_file == str(tmp_path / "ca.pem")
    assert "password is missing" in refusal(serialization={**secure, location: "trust.p12"})
    assert "must start with https://" in refusal(serialization={location: "ca.pem"})


def test_static_keys_are_read_under_either_label_and_on_one_line(load):
    pem = public(KEY, Encoding.PEM).decode()
    forms = [pem, pem.replace("PUBLIC", "EC PUBLIC"), pem.replace("\n", " ")]
    auth = load(auth={"managementPortalUrl": None, "publicKeys": {"ecdsa": forms}}).auth
    assert (auth.static_keys, auth.key_urls) == ((public(KEY, Encoding.DER),), ())


@pytest.mark.parametrize(
    "pem",
    [
        KEY_PEM,
        public(rsa.generate_private_key(65537, 1024), Encoding.PEM).decode(),
        public(x25519.X25519PrivateKey.generate(), Encoding.PEM).decode(),
    ],
    ids=["private", "short", "another kind"],
)
def test_an_unusable_static_key_is_refused(refusal, pem):
    assert refusal(auth={"publicKeys": {"rsa": [pem]}}).startswith("auth.publicKeys.rsa[0] ")


@pytest.mark.parametrize(("alias", "key"), [("own", KEY), ("ROOT", CA_KEY)])
def test_the_alias_chooses_the_key_stores_certificate(load, alias, key):
    store = {"path": "client.p12", "alias": alias, "password": "overridden"}
    settings = load({"AUTH_KEYSTORE_PASSWORD": "0123"}, auth={"keyStore": store})
    assert settings.auth.static_keys == (public(key, Encoding.DER),)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"alias": "other"}, "which has: own, root"),
        ({"alias": None}, "auth.keyStore.alias is missing"),
        ({"password": None}, "auth.keyStore.password is missing"),
        ({"password": "x"}, "auth.keyStore.password is wrong"),
        ({"path": None}, "auth.keyStore.path is missing"),
    ],
)
def test_a_key_store_that_gives_no_key_is_refused(refusal, change, cause):
    store = {"path": "client.p12", "alias": "own", "password": "0123"} | change
    assert cause in refusal(auth={"keyStore": store})
