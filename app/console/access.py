"""Who is reading, and which projects they may see.

There are three ways in: the secret link, a login through OpenID Connect, and for the JSON route a
bearer token. The link works only where no login is configured.
"""

import logging
import math
import secrets
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

import msgspec
import requests
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.flask_client import OAuth
from cachetools import TTLCache
from flask import Flask, abort, request, session
from joserfc import jws
from joserfc.errors import JoseError
from werkzeug import Response

from app.auth.claims import audiences
from app.auth.errors import KeysUnavailable, TokenRejected
from app.auth.radar_tokens import RadarTokens
from app.auth.sender import Sender
from app.auth.verifier import Verifier
from app.config import AuthSettings, OidcSettings, Settings

log = logging.getLogger(__name__)

#: After this the provider is asked again, so a role that was withdrawn ends within this time.
SESSION_S = 3600
_MAX_SESSIONS = 10_000
_PROVIDER_TIMEOUT_S = 10
_PROVIDER_IS_DOWN = "The login service cannot be reached. Try again in a moment."


@dataclass(frozen=True, slots=True)
class Reader:
    #: None means all of them, and also the activity that has no project.
    projects: tuple[str, ...] | None
    name: str | None = None
    #: The ids that are checked against the block list, and when the token was issued.
    user: str | None = None
    client_id: str | None = None
    issued_at_epoch_s: float = -math.inf

    @classmethod
    def of(cls, *senders: Sender, name: str | None = None) -> "Reader":
        """Join the roles in one person's tokens."""
        first, own = senders[0], [sender for sender in senders if sender.is_radar]
        projects = {project for sender in own for project in sender.staff_projects}
        is_admin = any(sender.is_system_admin for sender in own)
        visible = None if is_admin else tuple(sorted(projects))
        return cls(visible, name, first.user, first.client_id, first.issued_at_epoch_s or -1.0)

    def may_see(self, project: str) -> bool:
        return self.projects is None or project in self.projects


class Access:
    def __init__(self, app: Flask, settings: Settings, secret: str | None) -> None:
        self._secret = secret
        self._verifier = Verifier(settings.auth)
        oidc = settings.console.oidc
        self.login = Login(app, oidc, settings.auth) if oidc else None

    def reader_of_page(self) -> Reader | None:
        if self.login:
            return self.login.reader()
        if self._is_secret(request.args.get("secret", "")):
            session["has_secret"] = True
        return Reader(None) if session.get("has_secret") else None

    def reader_of_token(self, token: str) -> Reader:
        if self._is_secret(token):
            return Reader(None)
        try:
            sender = self.login and self.login.holder_of(token)
            return Reader.of(sender or self._verifier.verify(token))
        except TokenRejected as error:
            abort(401, str(error))
        except KeysUnavailable as error:
            abort(503, str(error))

    def _is_secret(self, given: str) -> bool:
        secret = self._secret
        return secret is not None and secrets.compare_digest(given.encode(), secret.encode())


class Login:
    """The authorization code flow with PKCE. The cookie holds only the name of a session."""

    def __init__(self, app: Flask, oidc: OidcSettings, auth: AuthSettings) -> None:
        self._oidc = oidc
        self._auth = auth
        options = {"code_challenge_method": "S256", "default_timeout": _PROVIDER_TIMEOUT_S}
        self._client: Any = OAuth(app).register(
            "provider",
            client_id=oidc.client_id,
            client_secret=oidc.client_secret,
            server_metadata_url=f"{oidc.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={"scope": oidc.scope, **options},
        )
        self._sessions: TTLCache[str, tuple[Reader, str]] = TTLCache(_MAX_SESSIONS, SESSION_S)
        self._lock = threading.Lock()

    @cached_property
    def _verifier(self) -> Verifier:
        metadata = self._metadata()
        return Verifier(
            AuthSettings(
                resource_name=self._oidc.client_id,
                issuers=(metadata["issuer"],),
                leeway_s=self._auth.leeway_s,
                key_urls=(metadata["jwks_uri"],),
            )
        )

    def holder_of(self, token: str) -> Sender | None:
        """Take the provider's access token, if it has the console's client as its audience."""
        claims = _unverified_claims(token)
        is_own = str(claims.get("iss")).rstrip("/") == self._oidc.issuer.rstrip("/")
        if not (is_own and self._oidc.client_id in audiences(claims)):
            return None
        self._verifier.verify(token)
        return self._holder(claims)

    def reader(self) -> Reader | None:
        with self._lock:
            found = self._sessions.get(session.get("id", ""))
        return found[0] if found else None

    def begin(self, callback_url: str) -> Response:
        self._metadata()
        redirection: Response = self._client.authorize_redirect(callback_url)
        return redirection

    def finish(self) -> None:
        try:
            tokens = self._client.authorize_access_token()
            # authlib puts the ID token's claims here, once it has verified them.
            claims = tokens["userinfo"]
            senders = [self._holder(claims)]
            # Many providers put roles only in the access token. This one came with the ID token,
            # straight from the provider.
            if (more := _unverified_claims(tokens["access_token"])).get("sub") == claims["sub"]:
                senders.append(self._holder(more))
        except requests.RequestException:
            abort(502, _PROVIDER_IS_DOWN)
        except (AuthlibBaseError, JoseError, KeyError, TokenRejected) as error:
            log.warning("A login failed: %r", getattr(error, "error", type(error).__name__))
            abort(401, "The login did not succeed.")
        name = claims.get("name") or claims.get("preferred_username") or claims["sub"]
        session["id"] = id_ = secrets.token_urlsafe(32)
        with self._lock:
            self._sessions[id_] = Reader.of(*senders, name=str(name)), tokens["id_token"]

    def end(self) -> str | None:
        """Return where the provider ends its own session, if it can."""
        with self._lock:
            found = self._sessions.pop(session.get("id", ""), None)
        session.clear()
        if not (found and (url := self._metadata().get("end_session_endpoint"))):
            return None
        return f"{url}{'&' if '?' in url else '?'}{urlencode({'id_token_hint': found[1]})}"

    def _holder(self, claims: Mapping[str, Any]) -> Sender:
        # Keycloak lists a user's roles here, unless a mapper is added.
        if isinstance(realm := claims.get("realm_access"), dict):
            claims = {"roles": realm.get("roles"), **claims}
        return RadarTokens(self._auth).holder(claims)

    def _metadata(self) -> Mapping[str, Any]:
        try:
            metadata: Mapping[str, Any] = self._client.load_server_metadata()
        except requests.RequestException as error:
            log.error("console.oidc.issuer cannot be read: %s", error)
            abort(502, _PROVIDER_IS_DOWN)
        if str(metadata.get("issuer")).rstrip("/") != self._oidc.issuer.rstrip("/"):
            log.error("console.oidc.issuer calls itself %r", metadata.get("issuer"))
            abort(502, "The login service is not the one that the console is set up for.")
        return metadata


def _unverified_claims(token: str) -> dict[str, Any]:
    """A token that is not a JWT has no claims."""
    try:
        payload = jws.extract_compact(token.encode()).payload
        return msgspec.json.decode(payload, type=dict[str, Any])
    except (JoseError, ValueError, TypeError, RecursionError):
        return {}
