"""Java's trust stores and key stores, as the properties that librdkafka takes."""

import re
import textwrap
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
    pkcs12,
)

from app.config.values import Value

_JKS_AND_JCEKS_MAGIC = (b"\xfe\xed\xfe\xed", b"\xce\xce\xce\xce")
_PEM_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]+)-----([A-Za-z0-9+/=\s]+)-----END \1-----")


def open_pkcs12(location: Value, password: Value | None) -> pkcs12.PKCS12KeyAndCertificates:
    content = location.file()
    if content.startswith(_JKS_AND_JCEKS_MAGIC):
        raise location.error(
            "is a JKS store; convert it with: keytool -importkeystore -srckeystore store.jks "
            "-destkeystore store.p12 -deststoretype PKCS12"
        )
    try:
        with warnings.catch_warnings():
            # Java writes some stores in BER, which cryptography reads but warns about.
            warnings.simplefilter("ignore")
            return pkcs12.load_pkcs12(content, password.text.encode() if password else None)
    except (ValueError, UnsupportedAlgorithm) as error:
        if _is_old_java_certificate(error):
            raise location.error(
                "holds a malformed certificate, as old versions of keytool wrote them; use PEM "
                "instead: keytool -exportcert -rfc -keystore STORE -alias ALIAS gives the "
                "certificate, and openssl x509 -pubkey -noout its public key"
            ) from None
        cause = f"{password.name} is wrong" if password else "its password is missing"
        raise location.error(f"is not a PKCS#12 store, or {cause}") from None


def _is_old_java_certificate(error: Exception) -> bool:
    """Old keytool put a stray NULL in EC certificates. OpenSSL allows it; cryptography does not."""
    return "TbsCertificate::signature_alg" in str(error)


def is_pem(location: Value) -> bool:
    # Java opens PKCS#12 under the type JKS too, so the declared type says little.
    return b"-----BEGIN " in location.file()


def check_certificates(value: Value, content: bytes) -> None:
    try:
        x509.load_pem_x509_certificates(content)
    except ValueError as error:
        if not _is_old_java_certificate(error):
            raise value.error("holds no readable PEM certificate") from None


def certificate_expiry_epoch_s(*clients: Mapping[str, str]) -> float | None:
    """When the first certificate expires that these librdkafka clients present, if any."""
    times: list[float] = []
    for properties in clients:
        # librdkafka reports a file that cannot be used, and names the cause better.
        with suppress(OSError, ValueError):
            location = properties.get("ssl.certificate.location")
            inline = properties.get("ssl.certificate.pem", "").encode()
            chain = x509.load_pem_x509_certificates(
                Path(location).read_bytes() if location else inline
            )
            times += (certificate.not_valid_after_utc.timestamp() for certificate in chain)
    return min(times, default=None)


def translate_stores(properties: dict[str, Value]) -> None:
    """Replace Java's `ssl.truststore.*` and `ssl.keystore.*` among these properties."""
    for kind in ("ssl.truststore.type", "ssl.keystore.type"):
        value = properties.pop(kind, None)
        if value and value.word().upper() not in ("PEM", "PKCS12", "JKS"):
            raise value.error("must be PEM or PKCS12")
    for key, value in (_trust(properties) | _identity(properties)).items():
        if key in properties:
            raise value.conflict(properties[key])
        properties[key] = value


def _trust(properties: dict[str, Value]) -> dict[str, Value]:
    location, password, inline = (
        properties.pop(f"ssl.truststore.{part}", None)
        for part in ("location", "password", "certificates")
    )
    if location and inline:
        raise location.conflict(inline)
    if inline:
        return {"ssl.ca.pem": _inline_certificates(inline)}
    if location is None:
        if password:
            raise password.error("is set without ssl.truststore.location")
        return {}
    if is_pem(location):
        check_certificates(location, location.file())
        return {"ssl.ca.location": Value(location.name, str(location.path()))}
    store = open_pkcs12(location, password)
    entries = [entry for entry in (store.cert, *store.additional_certs) if entry]
    if not entries:
        raise location.error("holds no certificate")
    pem = b"".join(entry.certificate.public_bytes(Encoding.PEM) for entry in entries)
    return {"ssl.ca.pem": Value(location.name, pem.decode())}


def _identity(properties: dict[str, Value]) -> dict[str, Value]:
    location, password, key, chain = (
        properties.pop(f"ssl.keystore.{part}", None)
        for part in ("location", "password", "key", "certificate.chain")
    )
    if inline := key or chain:
        if location:
            raise location.conflict(inline)
        if not (key and chain):
            raise inline.error("needs both ssl.keystore.key and ssl.keystore.certificate.chain")
        key = _rewrapped(key)
        open_private_key(key, key.text.encode(), properties.get("ssl.key.password"))
        return {"ssl.key.pem": key, "ssl.certificate.pem": _inline_certificates(chain)}
    if location is None:
        if password:
            raise password.error("is set without ssl.keystore.location")
        return {}
    if is_pem(location):
        path = Value(location.name, str(location.path()))
        check_certificates(location, location.file())
        open_private_key(location, location.file(), properties.get("ssl.key.password"))
        return {"ssl.key.location": path, "ssl.certificate.location": path}
    properties.pop("ssl.key.password", None)
    return _pkcs12_identity(location, password)


def _pkcs12_identity(location: Value, password: Value | None) -> dict[str, Value]:
    """librdkafka's OpenSSL lacks RC2, with which older Java encrypts its stores, so it gets PEM."""
    store = open_pkcs12(location, password)
    if store.key is None or store.cert is None:
        raise location.error("holds no private key with its certificate")
    chain = [store.cert.certificate]
    others = {entry.certificate.subject: entry.certificate for entry in store.additional_certs}
    while chain[-1].issuer != chain[-1].subject and chain[-1].issuer in others:
        chain.append(others.pop(chain[-1].issuer))
    key = store.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    certificates = b"".join(certificate.public_bytes(Encoding.PEM) for certificate in chain)
    return {
        "ssl.key.pem": Value(location.name, key.decode()),
        "ssl.certificate.pem": Value(location.name, certificates.decode()),
    }


def open_private_key(value: Value, pem: bytes, password: Value | None) -> PrivateKeyTypes:
    # Without its password, OpenSSL would prompt on the terminal and hold up the start.
    secret = password.text.encode() if password and b"ENCRYPTED" in pem else None
    try:
        return load_pem_private_key(pem, secret)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise value.error("holds no private key, or ssl.key.password does not open it") from None


def _inline_certificates(value: Value) -> Value:
    value = _rewrapped(value)
    check_certificates(value, value.text.encode())
    return value


def _rewrapped(value: Value) -> Value:
    """Java takes PEM on one line, as in an environment variable. OpenSSL needs the line breaks."""
    blocks = _PEM_BLOCK.findall(value.text)
    if not blocks or value.text.count("-----BEGIN ") != len(blocks):
        raise value.error("is not in PEM form")
    lines = []
    for label, body in blocks:
        wrapped = textwrap.wrap("".join(body.split()), 64)
        lines += [f"-----BEGIN {label}-----", *wrapped, f"-----END {label}-----"]
    return Value(value.name, "\n".join(lines) + "\n")
