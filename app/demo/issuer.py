"""Tokens and a roster, served as ManagementPortal does, with a fresh key of its own."""

import secrets
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote_plus

from flask import request
from flask.typing import ResponseReturnValue
from joserfc import jwt
from joserfc.jwk import ECKey

from app.demo.service import Service

LIFETIME_S = 12 * 3600
_SCOPES = ("MEASUREMENT.CREATE", "SUBJECT.READ", "SUBJECT.UPDATE")


class Issuer(Service):
    def __init__(self) -> None:
        super().__init__()
        self.client_id = "demo"
        self.client_secret = secrets.token_hex(16)
        #: The only refresh token that works. Each use replaces it.
        self.refresh_token = secrets.token_hex(16)
        #: What the roster's routes give: the subjects of each project, in the portal's own form.
        self.subjects: dict[str, list[dict[str, Any]]] = {}
        self._key = ECKey.generate_key("P-256")
        self.app.get("/oauth/token_key")(self._portal_keys)
        self.app.get("/.well-known/jwks.json")(self._standard_keys)
        self.app.get("/.well-known/openid-configuration")(self._discovery)
        self.app.post("/oauth/token")(self._grant)
        self.app.get("/api/source-types")(self._source_types)
        self.app.get("/api/projects")(self._projects)
        self.app.get("/api/projects/<project>/subjects")(self._subjects)

    @property
    def public_pem(self) -> str:
        return self._key.as_pem(private=False).decode()

    def token(self, **claims: object) -> str:
        """Sign a participant's token. `claims` replace its defaults, and None leaves one out."""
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

    def client_token(self, **claims: object) -> str:
        """Sign a connector's token, which may write for anybody."""
        nobody = dict.fromkeys(("sub", "user_name", "roles", "authorities", "sources"))
        return self.token(**nobody | {"grant_type": "client_credentials"} | claims)

    def sign(self, claims: Mapping[str, object]) -> str:
        """Sign only these claims. With `url` as `iss`, this imitates an OpenID provider."""
        payload = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode({"alg": "ES256"}, payload, self._key)

    def _portal_keys(self) -> ResponseReturnValue:
        # The portal writes the key on one line, and RADAR's own services read only that form.
        body = "".join(self.public_pem.splitlines()[1:-1])
        pem = f"-----BEGIN EC PUBLIC KEY-----\n{body}\n-----END EC PUBLIC KEY-----"
        return {"keys": [{"alg": "ES256", "kty": "EC", "value": pem}]}

    def _standard_keys(self) -> ResponseReturnValue:
        extra = {"alg": "ES256", "use": "sig", "kid": self._key.thumbprint()}
        return {"keys": [{**self._key.as_dict(private=False), **extra}]}

    def _discovery(self) -> ResponseReturnValue:
        return {"issuer": self.url, "jwks_uri": f"{self.url}/.well-known/jwks.json"}

    def _source_types(self) -> ResponseReturnValue:
        return []

    def _projects(self) -> ResponseReturnValue:
        return [{"projectName": name} for name in self.subjects]

    def _subjects(self, project: str) -> ResponseReturnValue:
        last_id = request.args.get("last.id", -1, type=int)
        return [subject for subject in self.subjects[project] if subject["id"] > last_id]

    def _grant(self) -> ResponseReturnValue:
        client_id, client_secret = _client_credentials()
        if client_id != self.client_id or not _same(client_secret, self.client_secret):
            return {"error": "invalid_client"}, 401
        if request.form.get("grant_type") == "client_credentials":
            return {"access_token": self.client_token(), "token_type": "bearer"}
        if request.form.get("grant_type") != "refresh_token":
            return {"error": "unsupported_grant_type"}, 400
        with self._lock:
            if not _same(request.form.get("refresh_token", ""), self.refresh_token):
                return {"error": "invalid_grant"}, 400
            self.refresh_token = secrets.token_hex(16)
            return {
                "access_token": self.token(),
                "token_type": "bearer",
                "expires_in": LIFETIME_S,
                "refresh_token": self.refresh_token,
                "scope": " ".join(_SCOPES),
            }


def _client_credentials() -> tuple[str, str]:
    """Read the client's id and secret from Basic authentication, or else from the form."""
    if basic := request.authorization:
        return unquote_plus(basic.username or ""), unquote_plus(basic.password or "")
    return request.form.get("client_id", ""), request.form.get("client_secret", "")


def _same(given: str, expected: str) -> bool:
    return secrets.compare_digest(given.encode(), expected.encode())
