"""Signing keys, from DER and from the key sets that servers publish."""

from dataclasses import dataclass, field

import msgspec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from joserfc.errors import JoseError
from joserfc.jwk import ECKey, RSAKey

from app.config import public_key_der, signing_algorithm

RSA_ALGORITHMS = ("RS256", "RS384", "RS512")
ALGORITHMS = ("ES256", "ES384", "ES512", *RSA_ALGORITHMS)
#: A forged token is tried against every key, so their number has a limit.
MAX_KEYS = 64


class KeySetError(Exception):
    """Why a source gave no keys. The text never holds its URL, which may carry credentials."""


@dataclass(frozen=True, slots=True)
class SigningKey:
    #: The key fixes the algorithm; a token's header only has to agree.
    algorithm: str
    der: bytes = field(repr=False)
    jwk: ECKey | RSAKey = field(repr=False, compare=False)


class _KeySet(msgspec.Struct):
    keys: list[msgspec.Raw]


class _Entry(msgspec.Struct):
    kty: str | None = None
    alg: str | None = None
    use: str | None = None
    key_ops: list[str] | None = None
    #: ManagementPortal sends a PEM block in place of the standard members.
    value: str | None = None
    n: str = ""
    e: str = ""
    crv: str = ""
    x: str = ""
    y: str = ""


def key_from_der(der: bytes, rsa_algorithm: str | None = None) -> SigningKey:
    algorithm = signing_algorithm(der)
    if algorithm not in RSA_ALGORITHMS:
        return SigningKey(algorithm, der, ECKey.import_key(der))
    if rsa_algorithm not in (None, *RSA_ALGORITHMS):
        raise ValueError("the key is for another algorithm")
    return SigningKey(rsa_algorithm or algorithm, der, RSAKey.import_key(der))


def parse_key_set(body: bytes) -> frozenset[SigningKey]:
    """Return the usable keys of a reply, and skip the others."""
    try:
        entries = msgspec.json.decode(body, type=_KeySet).keys
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise KeySetError('the reply is not a key set, {"keys":[...]}') from None
    keys = set()
    for entry in entries:
        try:
            keys.add(_key(msgspec.json.decode(entry, type=_Entry)))
        except (msgspec.DecodeError, JoseError, ValueError, KeyError):
            continue
        if len(keys) > MAX_KEYS:
            raise KeySetError(f"the reply has more than {MAX_KEYS} keys")
    return frozenset(keys)


def _key(entry: _Entry) -> SigningKey:
    if entry.use not in (None, "sig") or (entry.key_ops and "verify" not in entry.key_ops):
        raise ValueError("the key is not for signatures")
    if entry.value is not None:
        # Beside a PEM block, `alg` may be Java's name for the algorithm.
        return key_from_der(public_key_der(entry.value))
    # The standard forbids padding, but some servers add it and Java's libraries take it.
    n, e, x, y = (number.rstrip("=") for number in (entry.n, entry.e, entry.x, entry.y))
    jwk: ECKey | RSAKey
    if entry.kty == "RSA":
        jwk = RSAKey.import_key({"kty": "RSA", "n": n, "e": e})
    elif entry.kty == "EC":
        jwk = ECKey.import_key({"kty": "EC", "crv": entry.crv, "x": x, "y": y})
    else:
        raise ValueError("the key is neither RSA nor EC")
    der = jwk.public_key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return key_from_der(der, entry.alg)
