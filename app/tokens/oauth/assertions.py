"""Signed assertions (RFC 7523): `private_key_jwt` for the client, and the JWT-bearer grant."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import msgspec
from authlib.oauth2.rfc7523 import JWTBearerClientAssertion, JWTBearerGrant, private_key_jwt_sign
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from joserfc.errors import JoseError
from joserfc.jwk import ECKey, Key, OKPKey, RSAKey

from app.tokens.dil.master_keys import MasterKeys
from app.tokens.dil.properties import Properties
from app.tokens.errors import BadConfiguration, as_config_error
from app.tokens.files import read_text

JWT_BEARER = "urn:ietf:params:oauth:grant-type:jwt-bearer"

_KEY = "sluicegate.jwt.key.loc"
_MAX_KEY_FILE_CHARACTERS = 64 * 1024
# Box refuses an assertion that is valid for more than a minute by its own clock.
_LIFETIME_S = 45
_BY_CURVE = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}


class _ServiceAccount(msgspec.Struct):
    private_key: str
    client_email: str = ""
    private_key_id: str = ""


class Assertion(msgspec.Struct, frozen=True):
    issuer: str
    audience: Any
    claims: dict[str, Any]


@dataclass(frozen=True, slots=True, repr=False)
class Signer:
    pem: str
    password: str
    header: dict[str, Any] = field(default_factory=dict)
    client: Assertion | None = None
    grant: Assertion | None = None

    def client_fields(self, audience: str = "") -> dict[str, str]:
        if self.client is None:
            return {}
        client = msgspec.structs.replace(self.client, audience=audience or self.client.audience)
        return {
            "client_assertion_type": JWTBearerClientAssertion.CLIENT_ASSERTION_TYPE,
            "client_assertion": self._sign(private_key_jwt_sign, client),
        }

    def grant_fields(self) -> dict[str, str]:
        return {"assertion": self._sign(JWTBearerGrant.sign, self.grant)} if self.grant else {}

    def _sign(self, sign: Any, assertion: Assertion) -> str:
        with as_config_error(_KEY):
            key, algorithm = _private_key(self.pem, self.password)
        try:
            return str(
                sign(
                    key,
                    assertion.issuer,
                    assertion.audience,
                    claims=assertion.claims,
                    header=self.header,
                    alg=self.header.get("alg", algorithm),
                    expires_in=_LIFETIME_S,
                )
            )
        except (JoseError, ValueError, TypeError) as error:
            raise BadConfiguration(
                f"sluicegate.jwt.header: cannot sign with this header and key "
                f"({type(error).__name__})"
            ) from None


# Checking an RSA key is slow, so it happens only when a request is due, and once in a run.
@lru_cache(maxsize=32)
def _private_key(pem: str, password: str) -> tuple[Key, str]:
    """Return the key with the usual algorithm for its kind."""
    try:
        key = load_pem_private_key(pem.encode(), password.encode() or None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise ValueError(
            "holds no private key in PEM form, or sluicegate.jwt.key.password does not fit it"
        ) from None
    if isinstance(key, rsa.RSAPrivateKey):
        return RSAKey.import_key(key), "RS256"
    if isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name in _BY_CURVE:
        return ECKey.import_key(key), _BY_CURVE[key.curve.name]
    if isinstance(key, ed25519.Ed25519PrivateKey):
        return OKPKey.import_key(key), "Ed25519"
    raise ValueError("must hold an RSA, P-256, P-384, P-521 or Ed25519 key")


def load_signer(
    properties: Properties,
    master_keys: MasterKeys,
    *,
    token_url: Callable[[], str],
    client_id: str,
    scope: str,
    signs_grant: bool,
) -> Signer | None:
    method = properties.choice("sluicegate.client.auth.method", ("job", "private_key_jwt"), "job")
    signs_client = method == "private_key_jwt"
    location = properties.path(_KEY)
    header = properties.json("sluicegate.jwt.header", dict[str, Any], "{}")
    claims = properties.json("sluicegate.jwt.claims", dict[str, Any], "{}")
    with as_config_error("sluicegate.jwt.key.password"):
        password = master_keys.decrypt(properties.text("sluicegate.jwt.key.password"))
    if not (signs_client or signs_grant):
        if location:
            raise BadConfiguration(
                f"{_KEY}: nothing is signed with it; set sluicegate.client.auth.method to "
                f"private_key_jwt, or the parameter grant_type to {JWT_BEARER}"
            )
        return None
    if location is None:
        raise BadConfiguration(f"{_KEY}: is required to sign the assertion")
    if header.get("alg") == "none":
        raise BadConfiguration("sluicegate.jwt.header: cannot sign with the algorithm none")
    if fixed := claims.keys() & {"iat", "exp", "jti"}:
        raise BadConfiguration(f"sluicegate.jwt.claims: {min(fixed)} is made anew for each request")
    with as_config_error(f"{_KEY}: {location}"):
        account = _account(read_text(location, _MAX_KEY_FILE_CHARACTERS))
    if account.private_key_id:
        header = {"kid": account.private_key_id} | header

    client = grant = None
    if signs_grant:
        issuer = claims.get("iss") or account.client_email or client_id
        if not issuer:
            raise BadConfiguration("sluicegate.jwt.claims: needs iss, as the job has no client_id")
        # Google reads the scope from the assertion, and takes `sub` for a user to act as.
        defaults = {"sub": issuer}
        if account.client_email:
            defaults = {"scope": scope} if scope else {}
        grant = Assertion(issuer, token_url(), defaults | claims)
    if signs_client:
        if not client_id:
            raise BadConfiguration("ms.parameters: private_key_jwt needs client_id")
        client = Assertion(client_id, token_url(), {} if signs_grant else claims)
    return Signer(account.private_key, password, header, client, grant)


def _account(text: str) -> _ServiceAccount:
    if not text.lstrip().startswith("{"):
        return _ServiceAccount(text)
    try:
        return msgspec.json.decode(text, type=_ServiceAccount)
    except msgspec.MsgspecError:
        raise ValueError("is not a service-account file with a private_key") from None
