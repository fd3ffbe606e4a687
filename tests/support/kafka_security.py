"""The accounts, certificates and protected listeners of the single test broker."""

import ipaddress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs12

from tests.support.daemon import unused_port
from tests.support.java import LIGHT_JVM, run_tool
from tests.support.tools import require

SCRAM_MODULE = "org.apache.kafka.common.security.scram.ScramLoginModule"
PLAIN_MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule"
OAUTH_MODULE = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
PROTOCOLS = {
    "SCRAM": "SASL_PLAINTEXT",
    "OAUTH": "SASL_PLAINTEXT",
    "TLS": "SSL",
    "MTLS": "SSL",
    "SASLTLS": "SASL_SSL",
}


@dataclass(frozen=True)
class Account:
    username: str
    password: str

    def jaas(self, module: str = SCRAM_MODULE) -> str:
        """Return the `sasl.jaas.config` with which a Java client would log in."""
        return (
            f"{module} required "
            f"username={_quoted(self.username)} password={_quoted(self.password)};"
        )


class Security:
    """What a client needs for each protected listener. Files are written to `directory`."""

    writer = Account("gateway", "p@ss \"w\\ord'; a=b,c #é")
    describer = Account("onlooker", "may-only-describe")
    store_password = "store-secret"

    def __init__(self, directory: Path) -> None:
        self.ports = {name: unused_port() for name in PROTOCOLS}
        self.scram_bootstrap = f"127.0.0.1:{self.ports['SCRAM']}"
        self.tls_bootstrap = f"127.0.0.1:{self.ports['TLS']}"
        self.mutual_tls_bootstrap = f"127.0.0.1:{self.ports['MTLS']}"
        self.sasl_tls_bootstrap = f"127.0.0.1:{self.ports['SASLTLS']}"
        self.ca_pem = directory / "ca.pem"
        self.truststore = directory / "truststore.p12"
        self.client_keystore = directory / "client.p12"
        self.client_pem = directory / "client.pem"
        self._broker_pem = directory / "broker.pem"
        self._write_stores()

    def broker_properties(self) -> dict[str, object]:
        name, password = self.writer.username, _quoted(self.writer.password)
        return {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self._broker_pem,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca_pem,
            "listener.name.mtls.ssl.client.auth": "required",
            "listener.name.scram.sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.scram.scram-sha-512.sasl.jaas.config": f"{SCRAM_MODULE} required;",
            "listener.name.sasltls.sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasltls.plain.sasl.jaas.config": (
                f"{PLAIN_MODULE} required user_{name}={password};"
            ),
            # This listener takes an unsigned token, and believes its `sub`.
            "listener.name.oauth.sasl.enabled.mechanisms": "OAUTHBEARER",
            "listener.name.oauth.oauthbearer.sasl.jaas.config": (
                f'{OAUTH_MODULE} required unsecuredLoginStringClaim_sub="broker";'
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:ANONYMOUS;User:{name};User:CN={name}",
        }

    def write_client_pem(self, path: Path, name: str, days: int) -> float:
        """Write a new key and its certificate. Return the epoch time at which that expires."""
        identity = _issue(name, self._authority, days)
        path.write_bytes(identity.pem())
        return identity.certificate.not_valid_after_utc.timestamp()

    def _write_stores(self) -> None:
        authority = self._authority = _issue("Sluicegate test CA", issuer=None)
        client = _issue(self.writer.username, authority)
        self.ca_pem.write_bytes(authority.certificate.public_bytes(serialization.Encoding.PEM))
        self._broker_pem.write_bytes(_issue("broker", authority).pem())
        self.client_pem.write_bytes(client.pem())
        encryption = serialization.BestAvailableEncryption(self.store_password.encode())
        self.client_keystore.write_bytes(
            pkcs12.serialize_key_and_certificates(
                b"client", client.key, client.certificate, [authority.certificate], encryption
            )
        )
        # Operators make trust stores with keytool, which marks entries in a way of its own.
        self.truststore.unlink(missing_ok=True)
        run_tool(
            [
                require("keytool"),
                *(f"-J{flag}" for flag in LIGHT_JVM),
                *("-importcert", "-noprompt", "-alias", "ca", "-file", str(self.ca_pem)),
                *("-keystore", str(self.truststore), "-storetype", "PKCS12"),
                *("-storepass", self.store_password),
            ]
        )


@dataclass(frozen=True)
class _Identity:
    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    def pem(self) -> bytes:
        pem = serialization.Encoding.PEM
        key = self.key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        return key + self.certificate.public_bytes(pem)


def _issue(
    common_name: str, issuer: _Identity | None, days: int = 7, address: str = "127.0.0.1"
) -> _Identity:
    """Make a key and a certificate for loopback; with no issuer, those of an authority."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])
    hosts = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address(address))]
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer.certificate.subject if issuer else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(ca=issuer is None, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(issuer.key if issuer else key, hashes.SHA256())
    )
    return _Identity(key, certificate)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
