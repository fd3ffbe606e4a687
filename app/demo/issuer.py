"""A token issuer that answers as ManagementPortal does, with a fresh key of its own."""

import base64
import secrets
import time
from collections.abc import Mapping
from urllib.parse import parse_qsl, unquote_plus

from joserfc import jwt
from joserfc.jwk import ECKey

from app.demo.service import Reply, Request, Service

LIFETIME_S = 12 * 3600
_SCOPES = ("MEASUREMENT.CREATE", "SUBJECT.READ", "SUBJECT.UPDATE")


class Issuer(Service):
    def __init__(self) -> None:
        super().__init__()
        self.client_id = "demo"
        self.client_secret = secrets.token_hex(16)
        #: The only refresh token that works. Each use replaces it.
        self.refresh_token = secrets.token_hex(16)
        self.rotate()

    def rotate(self) -> None:
        """Sign with a new key from now on, and withdraw the old one."""
        self._key = ECKey.generate_key("P-256")

    @property
    def public_pem(self) -> str:
        return self._key.as_pem(private=False).decode()

    def token(self, **claims: object) -> str:
        """A participant's token, with `claims` replacing its own. None leaves a claim out."""
        now = int(time.time())
        participant = {
            "iss": "ManagementPortal",
            "aud": ["res_gateway"],
            "sub": "u-1",
            "user_name": "u-1",
            "client_id": self.client_id,
            "grant_type": "authorization_code",
            "iat": now,
            "exp": now + LIFETIME_S,
            "scope": list(_SCOPES),
            "roles": ["radar:ROLE_PARTICIPANT"],
            "authorities": ["ROLE_PARTICIPANT"],
            "sources": ["s-1", "s-2"],
        }
        return self.sign(participant | claims)

    def sign(self, claims: Mapping[str, object]) -> str:
        """A token with only these claims. With `url` as its `iss`, it is another provider's."""
        payload = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode({"alg": "ES256"}, payload, self._key)

    def answer(self, request: Request) -> Reply:
        match request.method, request.path:
            case "GET", ("oauth", "token_key"):
                # The portal writes the key on one line, and RADAR's own services read only that.
                body = "".join(self.public_pem.splitlines()[1:-1])
                pem = f"-----BEGIN EC PUBLIC KEY-----\n{body}\n-----END EC PUBLIC KEY-----"
                return 200, {"keys": [{"alg": "ES256", "kty": "EC", "value": pem}]}
            case "GET", (".well-known", "jwks.json"):
                extra = {"alg": "ES256", "use": "sig", "kid": self._key.thumbprint()}
                return 200, {"keys": [{**self._key.as_dict(private=False), **extra}]}
            case "GET", (".well-known", "openid-configuration"):
                return 200, {"issuer": self.url, "jwks_uri": f"{self.url}/.well-known/jwks.json"}
            case "POST", ("oauth", "token"):
                return self._grant(request)
            case _:
                return 404, {"error": "not_found"}

    def _grant(self, request: Request) -> Reply:
        if request.headers.get_content_type() != "application/x-www-form-urlencoded":
            return 400, {"error": "invalid_request", "error_description": "Send a form"}
        form = dict(parse_qsl(request.body.decode(errors="replace")))
        client_id, client_secret = _client(request, form)
        if client_id != self.client_id or not _same(client_secret, self.client_secret):
            return 401, {"error": "invalid_client"}
        if form.get("grant_type") != "refresh_token":
            return 400, {"error": "unsupported_grant_type"}
        if not _same(form.get("refresh_token", ""), self.refresh_token):
            return 400, {"error": "invalid_grant"}
        self.refresh_token = secrets.token_hex(16)
        return 200, {
            "access_token": self.token(),
            "token_type": "bearer",
            "expires_in": LIFETIME_S,
            "refresh_token": self.refresh_token,
            "scope": " ".join(_SCOPES),
        }


def _client(request: Request, form: dict[str, str]) -> tuple[str, str]:
    """The client's credentials, from Basic authentication or else from the form."""
    scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return form.get("client_id", ""), form.get("client_secret", "")
    try:
        name, _, secret = base64.b64decode(encoded).decode().partition(":")
    except ValueError:
        return "", ""
    return unquote_plus(name), unquote_plus(secret)


def _same(given: str, expected: str) -> bool:
    return secrets.compare_digest(given.encode(), expected.encode())
