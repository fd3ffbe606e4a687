"""Logging in and out, through an OpenID provider or ManagementPortal's own OAuth2 server.

Both use the authorization code flow. The session's cookie holds only the name of an account in
memory. Each login that is under way has a cookie of its own, so tabs cannot disturb each other.
"""

import logging
import secrets
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec
import requests
from authlib.common.errors import AuthlibBaseError
from authlib.common.urls import add_params_to_uri
from authlib.integrations.flask_client import OAuth
from cachetools import TTLCache
from flask import Flask, abort, redirect, request, session, url_for
from itsdangerous import BadData, URLSafeSerializer
from joserfc import jws
from joserfc.errors import JoseError
from werkzeug import Response

from app.auth.claims import Claims, audiences
from app.auth.errors import KeysUnavailable, TokenRejected
from app.auth.key_fetching import discovery_url
from app.auth.radar_tokens import RadarTokens
from app.auth.sender import Sender
from app.auth.verifier import Verifier
from app.config import AuthSettings, OidcSettings, PortalSettings
from app.roster.portal import AUDIENCE

log = logging.getLogger(__name__)

#: After this the provider is asked again, so a role that was withdrawn ends within this time.
SESSION_S = 3600
_MAX_SESSIONS = 10_000
_PROVIDER_TIMEOUT_S = 10
_PROVIDER_IS_DOWN = "The login service cannot be reached, or has failed. Try again in a moment."
_REFUSALS = (AuthlibBaseError, JoseError, TokenRejected, KeyError, TypeError, ValueError)


@dataclass(frozen=True, slots=True)
class Account:
    name: str
    senders: tuple[Sender, ...]
    id_token: str | None = field(default=None, repr=False)


class Login(ABC):
    def __init__(self, app: Flask, auth: AuthSettings, **client: Any) -> None:
        self._auth = auth
        options = {"code_challenge_method": "S256", "default_timeout": _PROVIDER_TIMEOUT_S}
        options["scope"] = client.pop("scope", None)
        self._client: Any = OAuth(app).register("provider", client_kwargs=options, **client)
        self._signer = URLSafeSerializer(app.config["SECRET_KEY"], "login")
        self._is_secure = app.config["SESSION_COOKIE_SECURE"]
        self._accounts: TTLCache[str, Account] = TTLCache(_MAX_SESSIONS, SESSION_S)
        self._lock = threading.Lock()

    def account(self) -> Account | None:
        with self._lock:
            return self._accounts.get(session.get("id", ""))

    def begin(self, callback_url: str, next_path: str) -> Response:
        self._metadata()
        # After a logout the provider may still have its own session. It is asked to show its form
        # all the same, so that the next person at this browser does not get the last one's account.
        more = {"prompt": "login"} if session.get("has_logged_out") else {}
        begun = self._client.create_authorization_url(callback_url, **more)
        response = redirect(begun.pop("url"))
        pending = self._signer.dumps(begun | {"callback_url": callback_url, "next": next_path})
        response.set_cookie(
            f"login_{begun['state']}",
            pending,
            max_age=SESSION_S,
            path=url_for("login.callback"),
            secure=self._is_secure,
            httponly=True,
            samesite="Lax",
        )
        return response

    def finish(self) -> Response:
        """Somebody who is logged in can come here again by the Back button, and stays logged in."""
        cookie, next_path = f"login_{request.args.get('state')}", url_for("pages.projects")
        try:
            pending = self._signer.loads(request.cookies.get(cookie, ""))
            next_path = pending["next"]
            tokens = self._client.fetch_access_token(
                pending["callback_url"],
                code=request.args["code"],
                code_verifier=pending["code_verifier"],
            )
            self._open(self._account_of(tokens, pending.get("nonce")))
        except (requests.RequestException, KeysUnavailable, BadData, *_REFUSALS) as error:
            if self.account() is None:
                log.warning("A login failed: %r", getattr(error, "error", type(error).__name__))
                if isinstance(error, requests.RequestException | KeysUnavailable):
                    abort(502, _PROVIDER_IS_DOWN)
                abort(401, "The login did not succeed.")
        response = redirect(next_path)
        if cookie in request.cookies:
            response.delete_cookie(cookie, path=request.path)
        return response

    def end(self) -> str | None:
        """Return where the provider ends its own session, which may outlive ours."""
        account = self._close()
        session["has_logged_out"] = True
        return self._logout_url(account)

    @abstractmethod
    def holder_of(self, token: str) -> Sender | None:
        """Verify a bearer token, if the provider has issued it for the console."""

    @abstractmethod
    def _account_of(self, tokens: Mapping[str, Any], nonce: str | None) -> Account: ...

    @abstractmethod
    def _logout_url(self, account: Account | None) -> str | None: ...

    def _open(self, account: Account) -> None:
        self._close()
        session["id"] = id_ = secrets.token_urlsafe(32)
        with self._lock:
            self._accounts[id_] = account

    def _close(self) -> Account | None:
        with self._lock:
            account = self._accounts.pop(session.get("id", ""), None)
        session.clear()
        return account

    def _metadata(self) -> Mapping[str, Any]:
        try:
            metadata: Mapping[str, Any] = self._client.load_server_metadata()
        except (requests.RequestException, AuthlibBaseError, AttributeError) as error:
            log.error("console.oidc.issuer cannot be used: %s", error)
            abort(502, _PROVIDER_IS_DOWN)
        return metadata

    def _verifier_for(self, audience: str, keys_url: str, *issuers: str) -> Verifier:
        leeway_s = self._auth.leeway_s
        return Verifier(AuthSettings(audience, issuers, leeway_s=leeway_s, key_urls=(keys_url,)))


class OidcLogin(Login):
    def __init__(self, app: Flask, oidc: OidcSettings, auth: AuthSettings) -> None:
        self._oidc = oidc
        super().__init__(
            app,
            auth,
            client_id=oidc.client_id,
            client_secret=oidc.client_secret,
            server_metadata_url=discovery_url(oidc.issuer),
            scope=oidc.scope,
        )

    @cached_property
    def _verifier(self) -> Verifier:
        metadata = self._metadata()
        return self._verifier_for(self._oidc.client_id, metadata["jwks_uri"], metadata["issuer"])

    def holder_of(self, token: str) -> Sender | None:
        claims = _unverified_claims(token)
        is_own = str(claims.get("iss")).rstrip("/") == self._oidc.issuer.rstrip("/")
        if not (is_own and self._oidc.client_id in audiences(claims)):
            return None
        self._verifier.verify(token)
        return self._holder(claims)

    def _account_of(self, tokens: Mapping[str, Any], nonce: str | None) -> Account:
        # authlib would keep the first reply from the key URL for good, even a useless one.
        self._client.fetch_jwk_set(force=True)
        claims = self._client.parse_id_token(tokens, nonce)
        subject, senders = claims["sub"], [self._holder(claims)]
        # Many providers put roles only in the access token. This one came with the ID token,
        # straight from the provider.
        if (more := _unverified_claims(tokens["access_token"])).get("sub") == subject:
            senders.append(self._holder(more))
        names = (claims.get(name) for name in ("name", "preferred_username", "email", "sub"))
        return Account(str(next(filter(None, names))), tuple(senders), tokens["id_token"])

    def _logout_url(self, account: Account | None) -> str | None:
        if not (url := self._metadata().get("end_session_endpoint")):
            return None
        hint = {"id_token_hint": account.id_token} if account else {}
        return str(add_params_to_uri(url, {"client_id": self._oidc.client_id, **hint}))

    def _holder(self, claims: Claims) -> Sender:
        if name := self._oidc.roles_claim:
            claims = {**claims, "roles": _claim(claims, name) or [], "authorities": []}
        elif roles := _claim(claims, "realm_access.roles"):
            # Keycloak lists a user's roles here, unless a mapper is added.
            claims = {"roles": roles, **claims}
        return RadarTokens(self._auth).holder(claims)


class PortalLogin(Login):
    """The portal gives no ID token. Its access token says who has logged in, and their roles."""

    def __init__(self, app: Flask, portal: PortalSettings, auth: AuthSettings) -> None:
        super().__init__(
            app,
            auth,
            client_id=portal.client_id,
            client_secret=portal.client_secret,
            authorize_url=f"{portal.url}/oauth/authorize",
            access_token_url=f"{portal.url}/oauth/token",
        )
        self._portal = portal
        self._verifier = self._verifier_for(AUDIENCE, f"{portal.url}/oauth/token_key")

    def holder_of(self, token: str) -> Sender | None:
        is_own = _unverified_claims(token).get("client_id") == self._portal.client_id
        return self._verifier.verify(token) if is_own else None

    def _account_of(self, tokens: Mapping[str, Any], nonce: str | None) -> Account:
        sender = self._verifier.verify(tokens["access_token"])
        return Account(sender.user or "?", (sender,))

    def _logout_url(self, account: Account | None) -> str:
        return f"{self._portal.url}/api/logout"


def _claim(claims: Claims, name: str) -> object:
    """A name may have dots in it, as Auth0's URLs do, or be a path into objects."""
    if name in claims:
        return claims[name]
    outer, _, rest = name.partition(".")
    return _claim(inner, rest) if isinstance(inner := claims.get(outer), dict) else None


def _unverified_claims(token: str) -> dict[str, Any]:
    """A token that is not a JWT has no claims."""
    try:
        payload = jws.extract_compact(token.encode()).payload
        return msgspec.json.decode(payload, type=dict[str, Any])
    except (JoseError, ValueError, TypeError, RecursionError):
        return {}
