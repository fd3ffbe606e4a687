"""The registry's bearer tokens and certificates, under the names of Confluent's client.

Each reader removes the properties that it has used.
"""

import re

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from msgspec.structs import replace

from app.config.errors import ConfigError
from app.config.settings import BearerSettings, OAuthClient, RegistrySettings
from app.config.stores import check_certificates, open_private_key, translate_stores
from app.config.values import Value

_BEARER = "bearer.auth."
_OAUTH_NAMES = ("issuer.endpoint.url", "client.id", "client.secret")
#: Confluent Cloud needs these beside the token.
_HEADERS = {
    "logical.cluster": "target-sr-cluster",
    "identity.pool.id": "Confluent-Identity-Pool-Id",
}
#: The gateway does not look inside the token, and renews it halfway through its life.
UNUSED_BEARER_PROPERTIES = {
    f"{_BEARER}{name}"
    for name in ("scope.claim.name", "sub.claim.name", "cache.expiry.buffer.seconds")
}


def read_bearer(properties: dict[str, Value], section_name: str) -> BearerSettings | None:
    def take(name: str) -> Value | None:
        return properties.pop(_BEARER + name, None)

    def require(name: str) -> Value:
        if (value := take(name)) is None:
            raise ConfigError(f"{section_name}.{_BEARER}{name} is missing")
        return value

    if not any(name.startswith(_BEARER) for name in properties.keys() - UNUSED_BEARER_PROPERTIES):
        return None
    source = take("credentials.source")
    implied = "STATIC_TOKEN" if f"{_BEARER}token" in properties else "OAUTHBEARER"
    kind = source.word().upper() if source else implied
    if source and kind not in ("STATIC_TOKEN", "OAUTHBEARER"):
        needed = ", ".join(_BEARER + name for name in _OAUTH_NAMES)
        raise source.error(f"must be STATIC_TOKEN, or OAUTHBEARER with {needed}")
    headers = {header: _header(value) for name, header in _HEADERS.items() if (value := take(name))}
    login: str | OAuthClient
    if kind == "STATIC_TOKEN":
        login = _header(require("token"))
    else:
        url, client_id, secret = map(require, _OAUTH_NAMES)
        scope = value.text if (value := take("scope")) else None
        login = OAuthClient(url.url().geturl(), client_id.text, secret.text, scope)
    for name in ("token", "scope", *_OAUTH_NAMES):
        if other := take(name):
            raise other.error(f"does not go with the credentials source {kind}")
    return BearerSettings(login, headers)


def _header(value: Value) -> str:
    if not re.fullmatch(r"[!-~]+", value.text):
        raise value.error("must be one word of ASCII characters")
    return value.text


def with_certificates(settings: RegistrySettings, properties: dict[str, Value]) -> RegistrySettings:
    """Add the trust store and the key store, which take the same forms as Kafka's."""
    translate_stores(properties)
    if location := properties.pop("ssl.ca.location", None):
        check_certificates(location, location.file())
        settings = replace(settings, ca_file=str(location.path()))
    elif inline := properties.pop("ssl.ca.pem", None):
        check_certificates(inline, inline.text.encode())
        settings = replace(settings, ca_pem=inline.text)
    return replace(settings, client_pem=_client_pem(properties))


def _client_pem(properties: dict[str, Value]) -> bytes | None:
    chain, key = _pem(properties, "ssl.certificate"), _pem(properties, "ssl.key")
    if chain is None:
        if key:
            raise key[0].error("is set without a certificate")
        return None
    # Confluent's Python client also takes one file that holds both.
    key, password = key or chain, properties.pop("ssl.key.password", None)
    private_key = open_private_key(*key, password)
    try:
        certificates = x509.load_pem_x509_certificates(chain[1])
    except ValueError:
        raise chain[0].error("holds no readable PEM certificate") from None
    if certificates[0].public_key() != private_key.public_key():
        raise chain[0].error("does not start with the certificate of its private key")
    parts = [private_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())]
    return b"".join(parts + [each.public_bytes(Encoding.PEM) for each in certificates])


def _pem(properties: dict[str, Value], name: str) -> tuple[Value, bytes] | None:
    if location := properties.pop(f"{name}.location", None):
        return location, location.file()
    inline = properties.pop(f"{name}.pem", None)
    return (inline, inline.text.encode()) if inline else None
