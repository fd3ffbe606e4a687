"""How the gateway proves to the registry who it is: a password, a bearer token, a certificate."""

import math
import secrets
import ssl
import tempfile
import time
from collections.abc import Callable, Mapping

from cryptography import x509
from cryptography.hazmat.primitives import serialization

from app.cache import RefreshingCache
from app.client_token import DEFAULT_LIFETIME_S, Token, basic_header, fetch_client_token
from app.config.settings import OAuthClient, RegistrySettings
from app.fetch import FetchError, HttpClient, tls_context
from app.registry.errors import RegistryUnavailable

_MAX_REPLY_BYTES = 256 * 1024
#: A registry that refuses every token must not make us ask for one with every look-up.
_MIN_AGE_S = 10.0
_NO_TOKEN = "The gateway cannot get a token for the schema registry"


class Login:
    """Gives the headers for each request to the registry. It is safe to share between threads."""

    def __init__(
        self, settings: RegistrySettings, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.tls = client_tls(settings)
        self._clock = clock
        self._headers = dict(settings.bearer.headers) if settings.bearer else {}
        self._tokens: RefreshingCache[None, Token] | None = None
        login = settings.bearer.login if settings.bearer else None
        if isinstance(login, OAuthClient):
            http = HttpClient(max_bytes=_MAX_REPLY_BYTES, tls=self.tls)
            self._tokens = RefreshingCache(
                lambda _: _fetch_token(http, login),
                max_age_s=DEFAULT_LIFETIME_S,
                late=RegistryUnavailable(f"{_NO_TOKEN}: no reply came in time"),
                clock=clock,
            )
        elif login:
            self._headers["Authorization"] = f"Bearer {login}"
        elif settings.credentials:
            self._headers["Authorization"] = basic_header(*settings.credentials)

    def headers(self) -> Mapping[str, str]:
        """Raises RegistryUnavailable if a token is needed and none can be had."""
        if self._tokens is None:
            return self._headers
        entry, now = self._tokens.peek(None), self._clock()
        token = entry.value
        if token is None or now >= entry.loaded_at + token.lifetime_s:
            # Any later token will do, also one that another thread has already asked for.
            token = self._tokens.confirmed(None, since=math.nextafter(entry.loaded_at, math.inf))
        elif now >= max(entry.loaded_at + token.lifetime_s / 2, entry.failed_at + _MIN_AGE_S):
            self._tokens.refresh(None, seen=entry)
        return {**self._headers, "Authorization": token.header}

    def renew(self, refused: Mapping[str, str]) -> bool:
        """After a 401 for these headers, get a new token. Return whether there is another now."""
        if self._tokens is None:
            return False
        token = self._tokens.confirmed(None, since=self._clock() - _MIN_AGE_S)
        return token.header != refused["Authorization"]


def client_tls(settings: RegistrySettings) -> ssl.SSLContext | None:
    """Return None if the registry needs neither a trust store nor a client certificate."""
    if not (settings.ca_file or settings.ca_pem or settings.client_pem):
        return None
    context = tls_context(settings.ca_file, settings.ca_pem)
    if settings.client_pem:
        # Python takes a key only from a file, so the file's copy has a password that is never kept.
        password, pem = secrets.token_hex(32).encode(), serialization.Encoding.PEM
        key = serialization.load_pem_private_key(settings.client_pem, None)
        encryption = serialization.BestAvailableEncryption(password)
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, encryption))
            for certificate in x509.load_pem_x509_certificates(settings.client_pem):
                file.write(certificate.public_bytes(pem))
            context.load_cert_chain(file.name, password=password)
    return context


def _fetch_token(http: HttpClient, client: OAuthClient) -> Token:
    """Use the client credentials grant, as Confluent's own client does."""
    form = {"scope": client.scope} if client.scope else {}
    try:
        return fetch_client_token(http, client.token_url, client.client_id, client.secret, form)
    except FetchError as error:
        raise RegistryUnavailable(f"{_NO_TOKEN}: {error}") from None
