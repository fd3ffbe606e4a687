"""Turns a token's text into a sender.

The `iss` claim chooses, once and for all, both the keys that may have signed the token and the way
its claims are read. So a provider's keys never vouch for RADAR or for another provider, and a token
in a provider's name is never read as RADAR's.
"""

import re
import threading
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import msgspec
from cachetools import FIFOCache
from joserfc import jws
from joserfc.errors import JoseError

from app.auth.claims import Claims, text
from app.auth.errors import TokenRejected
from app.auth.key_sources import (
    KeySources,
    SourceHealth,
    provider_key_sources,
    radar_key_sources,
    refresh_all,
)
from app.auth.provider_tokens import ProviderTokens
from app.auth.radar_tokens import RadarTokens
from app.auth.sender import Sender
from app.auth.signing_keys import SigningKey
from app.config import AuthSettings
from app.config.public_keys import ALGORITHMS
from app.overload.deadline import Deadline

MAX_TOKEN_CHARS = 64 * 1024
#: This holds about 10,000 of ManagementPortal's tokens.
CACHE_CHARS = 6 * 1024 * 1024

_COMPACT = re.compile(r"[\w-]+\.[\w-]+\.[\w-]+", re.ASCII)
_NOT_A_JWT = "The token is not a signed JWT"

# RFC 9864 has newer names for this algorithm. Only the token's issuer could act on the warning.
warnings.filterwarnings("ignore", "EdDSA is deprecated")


class _Registry(jws.JWSRegistry):
    # joserfc's 512 leaves no room for a header that carries a certificate.
    max_header_length = 8192
    max_signature_length = 2048


class _ClaimsReader(Protocol):
    """Each method may raise `TokenRejected`. None of them looks at the signature."""

    def check(self, claims: Claims, now_epoch_s: float) -> None:
        """Raise unless this is an access token for this gateway, and valid now."""

    def holder(self, claims: Claims) -> Sender:
        """Say whose token it is, without matching it against the rules."""

    def sender(self, claims: Claims) -> Sender:
        """Say whose token it is, and which rules it meets."""


class _Issuer(NamedTuple):
    reader: _ClaimsReader
    keys: KeySources


class _Verified(NamedTuple):
    sender: Sender
    keys: KeySources
    signed_by: SigningKey
    chars: int


class Verifier:
    """Safe to share between threads. It starts no thread and fetches nothing until first used."""

    def __init__(
        self,
        settings: AuthSettings,
        *,
        epoch: Callable[[], float] = time.time,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self._settings = settings
        self._epoch = epoch
        self._radar = _Issuer(RadarTokens(settings), radar_key_sources(settings, monotonic))
        self._providers = {
            provider.issuer: _Issuer(
                ProviderTokens(provider, settings.leeway_s),
                provider_key_sources(provider, monotonic),
            )
            for provider in settings.providers
        }
        self._all_keys = [issuer.keys for issuer in (self._radar, *self._providers.values())]
        self._registry = _Registry(algorithms=ALGORITHMS, strict_check_header=False)
        self._cache: FIFOCache[str, _Verified] = FIFOCache(CACHE_CHARS, lambda entry: entry.chars)
        self._cache_lock = threading.Lock()

    def cached(self, token: str) -> Sender | None:
        """Return the sender of a token that was verified earlier, if it is still valid."""
        with self._cache_lock:
            known = self._cache.get(token)
        if (
            known
            and self._epoch() < known.sender.expires_at_epoch_s
            and known.keys.still_has(known.signed_by)
        ):
            return known.sender
        return None

    def verify(self, token: str, deadline: Deadline | None = None) -> Sender:
        """Raises `TokenRejected` or `KeysUnavailable`, and nothing else.

        It blocks while the keys are fetched. Without a deadline, it has a new one.
        """
        deadline = deadline or Deadline()
        if known := self.cached(token):
            return known
        signature, claims = self._parse(token)
        reader, keys = self._issuer_of(claims)
        has_signed = partial(self._has_signed, signature)
        # The claims come first, so that a token which no key could save never gets a 503.
        try:
            reader.check(claims, self._epoch())
        except TokenRejected as rejection:
            # An expired token is the commonest reason why a phone's data is missing.
            holder = reader.holder(claims)
            if not keys.vouch_for(has_signed, deadline):
                raise self._naming_issuer(rejection, claims) from None
            rejection.sender = holder
            raise
        key = keys.find(has_signed, deadline)
        if key is None or not keys.still_has(key):
            no_key = TokenRejected("The token's signature matches no known key")
            raise self._naming_issuer(no_key, claims)
        sender = reader.sender(claims)
        with self._cache_lock:
            self._cache[token] = _Verified(sender, keys, key, len(token))
        return sender

    @property
    def healthy(self) -> bool:
        """Whether no key source is failing."""
        return all(keys.healthy for keys in self._all_keys)

    def sources(self) -> list[SourceHealth]:
        """Return the state of each key source, and fetch nothing."""
        return [source for keys in self._all_keys for source in keys.health()]

    def refresh(self) -> list[SourceHealth]:
        """Fetch every source now, which takes about 10 s at most, and return their state."""
        refresh_all(self._all_keys)
        return self.sources()

    def _issuer_of(self, claims: Claims) -> _Issuer:
        name, settings = text(claims.get("iss")) or "", self._settings
        if provider := self._providers.get(name):
            return provider
        if settings.accepts_radar and (not settings.issuers or name in settings.issuers):
            return self._radar
        raise TokenRejected(f"The token's issuer {name[:200]!a} is not accepted")

    def _naming_issuer(self, rejection: TokenRejected, claims: Claims) -> TokenRejected:
        """A provider's token is read as RADAR's if its issuer is misspelt in the settings."""
        name = text(claims.get("iss"))
        if not (name and self._providers) or name in (*self._providers, *self._settings.issuers):
            return rejection
        return TokenRejected(
            f"The token's issuer {name[:200]!a} is not one of auth.providers, so it was read as "
            f"RADAR's. {rejection}"
        )

    def _parse(self, token: str) -> tuple[jws.CompactSignature, dict[str, Any]]:
        if len(token) > MAX_TOKEN_CHARS or not _COMPACT.fullmatch(token):
            raise TokenRejected(_NOT_A_JWT)
        try:
            signature = jws.extract_compact(token.encode(), registry=self._registry)
            header = signature.headers()
            algorithm, has_extensions = header["alg"], "crit" in header or "b64" in header
            self._registry.check_header(header)
            claims = msgspec.json.decode(signature.payload, type=dict[str, Any])
        except Exception:
            # joserfc raises TypeError, RecursionError and others on a header of the wrong shape.
            raise TokenRejected(_NOT_A_JWT) from None
        if algorithm not in ALGORITHMS:
            raise TokenRejected(f"The token's algorithm is not one of {', '.join(ALGORITHMS)}")
        if has_extensions:
            raise TokenRejected("The token needs a JWS extension that is not supported")
        return signature, claims

    def _has_signed(self, signature: jws.CompactSignature, key: SigningKey) -> bool:
        if signature.headers()["alg"] not in key.algorithms:
            return False
        try:
            return jws.validate_compact(signature, key.jwk, registry=self._registry)
        except (JoseError, ValueError):
            return False
