"""Public keys that may sign tokens, as operators and ManagementPortal write them."""

import base64
import re

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    PublicFormat,
    load_der_public_key,
)

_CURVES = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512", "secp256k1": "ES256K"}
_RSA_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
ALGORITHMS = (*_CURVES.values(), *_RSA_ALGORITHMS, "EdDSA", "Ed25519", "Ed448")
_MIN_RSA_BITS = 2048


def public_key_der(pem: str) -> bytes:
    """The SubjectPublicKeyInfo in one PEM block. Raises ValueError."""
    # cryptography refuses ManagementPortal's label, `EC PUBLIC KEY`, so the labels are cut off.
    body = re.sub(r"-----(BEGIN|END) (EC |RSA )?PUBLIC KEY-----|\s", "", pem)
    try:
        key = load_der_public_key(base64.b64decode(body, validate=True))
    except (ValueError, UnsupportedAlgorithm):
        raise ValueError("is not one public key in PEM form") from None
    return key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)


def signing_algorithms(der: bytes) -> tuple[str, ...]:
    """The JWS algorithms that a key can be used with. Raises ValueError if there are none."""
    key = load_der_public_key(der)
    if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name in _CURVES:
        return (_CURVES[key.curve.name],)
    if isinstance(key, rsa.RSAPublicKey) and key.key_size >= _MIN_RSA_BITS:
        return _RSA_ALGORITHMS
    if isinstance(key, ed25519.Ed25519PublicKey):
        return "EdDSA", "Ed25519"
    if isinstance(key, ed448.Ed448PublicKey):
        return "EdDSA", "Ed448"
    curves = "P-256, P-384, P-521, secp256k1, Ed25519, Ed448"
    raise ValueError(f"must be a {curves} or RSA key ({_MIN_RSA_BITS} bits or more)")
