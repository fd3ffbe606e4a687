"""The gateway's own login at the registry, over real TLS."""

import base64
import ssl
from contextlib import ExitStack
from urllib.parse import parse_qsl

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

from app.config import ConfigError, load_settings
from app.registry.client import RegistryClient
from app.registry.errors import RegistryUnavailable
from app.registry.login import Login
from tests.support.gateway import gateway_file, wait_for
from tests.support.kafka_security import _issue
from tests.support.services import Service

PEM = serialization.Encoding.PEM
AUTHORITY, STRANGER = _issue("authority", None), _issue("stranger", None)
CLIENT = _issue("gateway", AUTHORITY)
LOCKED = serialization.BestAvailableEncryption(b"hunter2")
TRUST = {"schema.registry.ssl.truststore.location": "ca.pem"}
CERTIFICATE = CLIENT.certificate.public_bytes(PEM)
LOCKED_KEY = CLIENT.key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, LOCKED)


class Server(Service):
    """Is both a registry and a token endpoint. Only its latest token is valid."""

    def __init__(self, needs_certificate):
        super().__init__()
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain("server.pem")
        self.tls.load_verify_locations("ca.pem")
        self.tls.verify_mode = ssl.CERT_REQUIRED if needs_certificate else ssl.CERT_NONE
        self.grants, self.seen = [], []
        self.valid = self.token_reply = None

    @property
    def url(self):
        return super().url.replace("http:", "https:")

    def _create_server(self):
        server = super()._create_server()
        server.socket = self.tls.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        server.handle_error = lambda *_: None
        return server

    def answer(self, request):
        if request.path == ("token",):
            self.grants.append(request)
            self.valid = f"Bearer t-{len(self.grants)}"
            return self.token_reply or (200, {"access_token": self.valid[7:], "expires_in": "100"})
        self.seen.append(request.headers)
        return (200, ["s"]) if request.headers["Authorization"] == self.valid else (401, {})


@pytest.fixture
def serve(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trusted = [pkcs12.PKCS12Certificate(AUTHORITY.certificate, b"ca")]
    files = {
        "ca.pem": AUTHORITY.certificate.public_bytes(PEM),
        "ca.p12": pkcs12.serialize_key_and_certificates(None, None, None, trusted, LOCKED),
        "server.pem": _issue("registry", AUTHORITY).pem(),
        "elsewhere.pem": _issue("registry", AUTHORITY, address="127.0.0.2").pem(),
        "stranger.pem": STRANGER.pem(),
        "client.pem": CLIENT.pem(),
        "client.crt": CERTIFICATE,
        "client.key": LOCKED_KEY,
        "client.p12": pkcs12.serialize_key_and_certificates(
            b"c", CLIENT.key, CLIENT.certificate, None, LOCKED
        ),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with ExitStack() as stack:
        yield lambda needs_certificate=False: stack.enter_context(Server(needs_certificate))


@pytest.fixture
def settings(tmp_path):
    def settings(url, properties):
        content = gateway_file("k:1", url, "http://mp", kafka={"serialization": properties})
        (tmp_path / "gateway.yml").write_text(yaml.safe_dump(content))
        registry = load_settings(tmp_path / "gateway.yml", {}).registry
        assert "hunter2" not in repr(registry) and "PRIVATE" not in repr(registry)
        return registry

    return settings


def oauth(url):
    return TRUST | {
        "bearer.auth.credentials.source": "OAUTHBEARER",
        "bearer.auth.issuer.endpoint.url": f"{url}/token",
        "bearer.auth.client.id": "gateway",
        "bearer.auth.client.secret": "hunter2",
        "bearer.auth.scope": "a b",
        "bearer.auth.logical.cluster": "lsrc-1",
        "bearer.auth.identity.pool.id": "pool-1",
        "bearer.auth.cache.expiry.buffer.seconds": 300,
    }


@pytest.mark.parametrize(
    "properties",
    [
        TRUST | {"schema.registry.ssl.keystore.location": "client.pem"},
        {
            "schema.registry.ssl.truststore.location": "ca.p12",
            "schema.registry.ssl.truststore.password": "hunter2",
            "schema.registry.ssl.keystore.type": "PKCS12",
            "schema.registry.ssl.keystore.location": "client.p12",
            "schema.registry.ssl.keystore.password": "hunter2",
            "schema.registry.ssl.key.password": "hunter2",
        },
        {
            "ssl.truststore.certificates": AUTHORITY.certificate.public_bytes(PEM).decode(),
            "ssl.keystore.certificate.chain": CERTIFICATE.decode(),
            "ssl.keystore.key": LOCKED_KEY.decode().replace("\n", " "),
            "ssl.key.password": "hunter2",
        },
        {
            "ssl.ca.location": "ca.pem",
            "ssl.certificate.location": "client.crt",
            "ssl.key.location": "client.key",
            "ssl.key.password": "hunter2",
        },
    ],
    ids=["pem", "pkcs12", "inline", "python's names"],
)
def test_a_client_certificate_opens_the_registry(serve, settings, properties):
    assert RegistryClient(settings(serve(True).url, properties)).subjects() == ["s"]


@pytest.mark.parametrize("more", [{}, {"ssl.keystore.location": "stranger.pem"}])
def test_without_a_trusted_certificate_the_registry_stays_closed(serve, settings, more):
    server = serve(True)
    with pytest.raises(RegistryUnavailable, match=r"client certificate|connection failed"):
        RegistryClient(settings(server.url, TRUST | more)).subjects()
    assert server.seen == []


def test_a_trust_store_replaces_the_default_authorities(serve, settings, monkeypatch):
    url, identity = serve(True).url, {"ssl.keystore.location": "client.pem"}
    other = {"ssl.truststore.certificates": STRANGER.certificate.public_bytes(PEM).decode()}
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "ca.pem")

    assert RegistryClient(settings(url, identity)).subjects() == ["s"]
    with pytest.raises(RegistryUnavailable, match="not trusted"):
        RegistryClient(settings(url, identity | other)).subjects()


def test_the_registrys_host_name_is_checked(serve, settings):
    server = serve()
    server.tls.load_cert_chain("elsewhere.pem")
    with pytest.raises(RegistryUnavailable, match="mismatch"):
        RegistryClient(settings(server.url, TRUST)).subjects()
    assert server.seen == []


def test_a_static_token_is_sent_as_it_is(serve, settings):
    server = serve()
    server.valid = "Bearer hunter2"
    properties = TRUST | {"bearer.auth.token": "hunter2"}

    assert RegistryClient(settings(server.url, properties)).subjects() == ["s"]


def test_one_token_is_fetched_and_sent_with_confluents_headers(serve, settings):
    server = serve(True)
    properties = oauth(server.url) | {"ssl.keystore.location": "client.pem"}
    client = RegistryClient(settings(server.url, properties))

    assert [client.subjects(), client.subjects()] == [["s"], ["s"]]
    (grant,), sent = server.grants, server.seen[0]
    assert base64.b64decode(grant.headers["Authorization"][6:]) == b"gateway:hunter2"
    assert parse_qsl(grant.body) == [(b"grant_type", b"client_credentials"), (b"scope", b"a b")]
    assert (sent["target-sr-cluster"], sent["Confluent-Identity-Pool-Id"]) == ("lsrc-1", "pool-1")


def test_a_token_is_renewed_halfway_and_serves_until_it_expires(serve, settings):
    server, now = serve(), [0]
    login = Login(settings(server.url, oauth(server.url)), lambda: now[0])

    def token(at):
        now[0] = at
        return login.headers()["Authorization"][7:]

    assert [token(0), token(49), token(50)] == ["t-1"] * 3
    wait_for(lambda: token(50) == "t-2", "the next token")
    server.token_reply = (503, {})
    assert token(149) == "t-2"
    with pytest.raises(RegistryUnavailable, match="answered 503"):
        token(150)
    server.token_reply = None
    assert token(151) == server.valid[7:]


def test_a_refused_token_is_replaced_but_not_at_every_look_up(serve, settings, monkeypatch):
    server = serve()
    client = RegistryClient(settings(server.url, oauth(server.url)))
    client.subjects()
    server.valid = "withdrawn"

    with pytest.raises(RegistryUnavailable, match="answered 401"):
        client.subjects()
    assert len(server.grants) == 1
    monkeypatch.setattr("app.registry.login._MIN_AGE_S", 0)
    assert client.subjects() == ["s"]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((401, {"error": "invalid_client"}), "answered 401 invalid_client$"),
        ((400, {"error": "hunter2 is wrong"}), "answered 400$"),
        ((200, {"access_token": "a\r\nb"}), "no access token"),
        ((200, "<html>"), "no access token"),
    ],
)
def test_a_failed_login_is_our_outage_and_says_why(serve, settings, reply, cause):
    server = serve()
    server.token_reply = reply
    with pytest.raises(RegistryUnavailable, match=cause):
        RegistryClient(settings(server.url, oauth(server.url))).subjects()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"bearer.auth.client.secret": None}, "client.secret is missing"),
        ({"bearer.auth.credentials.source": "CUSTOM"}, "must be STATIC_TOKEN, or OAUTHBEARER"),
        ({"bearer.auth.token": "hunter2"}, "does not go with"),
        ({"basic.auth.user.info": "u:hunter2"}, "keep one"),
        ({"bearer.auth.logical.cluster": "a\nb"}, "one word"),
        ({"bearer.auth.custom.provider.class": "C"}, "cannot be honoured"),
        ({"ssl.key.location": "client.key"}, "without a certificate"),
        ({"ssl.certificate.location": "client.crt"}, "holds no private key"),
        (
            {"ssl.certificate.location": "client.crt", "ssl.key.location": "stranger.pem"},
            "certificate of its private key",
        ),
    ],
)
def test_a_login_that_cannot_work_stops_start_up(serve, settings, changes, cause):
    with pytest.raises(ConfigError, match=cause) as caught:
        settings("https://sr", oauth("https://id") | changes)
    assert "hunter2" not in str(caught.value)
