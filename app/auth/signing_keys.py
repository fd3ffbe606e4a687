"""Signing keys, from DER and from the key sets that servers publish."""

from dataclasses import dataclass, field

import msgspec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from joserfc.errors import JoseError
from joserfc.jwk import ECKey, OKPKey, RSAKey

from app.config import public_key_der, signing_algorithms

#: A forged token is tried against every key, so their number has a limit.
MAX_KEYS = 64


class KeySetError(Exception):
    """Why a source gave no keys. The text never holds its URL, which may carry credentials."""


@dataclass(frozen=True, slots=True)
class SigningKey:
    #: A token's header can only choose among these.
    algorithms: tuple[str, ...]
    der: bytes = field(repr=False)
    jwk: ECKey | OKPKey | RSAKey = field(repr=False, compare=False)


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


def key_from_der(der: bytes, declared: str | None = None) -> SigningKey:
    """`declared` is the `alg` that the key has in its key set.

    An RSA key can be used with six algorithms. If it declares one, only that one is accepted.
    """
    algorithms = signing_algorithms(der)
    if "EdDSA" in algorithms:
        return SigningKey(algorithms, der, OKPKey.import_key(der))
    if "RS256" not in algorithms:
        return SigningKey(algorithms, der, ECKey.import_key(der))
    if declared not in (None, *algorithms):
        raise ValueError("the key is for another algorithm")
    return SigningKey((declared,) if declared else algorithms, der, RSAKey.import_key(der))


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
    jwk: ECKey | OKPKey | RSAKey
    if entry.kty == "RSA":
        jwk = RSAKey.import_key({"kty": "RSA", "n": n, "e": e})
    elif entry.kty == "EC":
        jwk = ECKey.import_key({"kty": "EC", "crv": entry.crv, "x": x, "y": y})
    elif entry.kty == "OKP":
        jwk = OKPKey.import_key({"kty": "OKP", "crv": entry.crv, "x": x})
    else:
        raise ValueError("the key's type is not RSA, EC or OKP")
    der = jwk.public_key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return key_from_der(der, entry.alg)
