"""A token's text into a sender. No Flask."""

import re
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from cachetools import FIFOCache
from joserfc import jws
from joserfc.errors import JoseError

from app.auth.claims import read_sender
from app.auth.errors import TokenRejected
from app.auth.keyring import Keyring, Source, SourceHealth
from app.auth.sender import Sender
from app.auth.signing_keys import ALGORITHMS, SigningKey
from app.config import AuthSettings

MAX_TOKEN_CHARS = 64 * 1024
#: About 10,000 of ManagementPortal's tokens.
CACHE_CHARS = 6 * 1024 * 1024

_COMPACT = re.compile(r"[\w-]+\.[\w-]+\.[\w-]+", re.ASCII)
_NOT_A_JWT = "The token is not a signed JWT"


class _Registry(jws.JWSRegistry):
    # joserfc's 512 leaves no room for a header that carries a certificate.
    max_header_length = 8192
    max_signature_length = 2048


class _Verified(NamedTuple):
    sender: Sender
    source: Source
    key: SigningKey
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
        self._keyring = Keyring(settings, monotonic)
        self._registry = _Registry(algorithms=ALGORITHMS, strict_check_header=False)
        self._cache: FIFOCache[str, _Verified] = FIFOCache(CACHE_CHARS, lambda entry: entry.chars)
        self._cache_lock = threading.Lock()

    def remembered(self, token: str) -> Sender | None:
        """The sender of a token that was verified earlier and still holds."""
        with self._cache_lock:
            known = self._cache.get(token)
        if (
            known
            and self._epoch() < known.sender.expires_at_epoch_s
            and known.key in known.source.keys
        ):
            self._keyring.refresh_if_due()
            return known.sender
        return None

    def verify(self, token: str) -> Sender:
        """Raises `TokenRejected` or `KeysUnavailable`, and nothing else."""
        if known := self.remembered(token):
            return known
        signature, claims = self._parse(token)
        # Claims come first: a token that no key could save causes no fetch and no 503.
        try:
            sender = read_sender(claims, self._settings, self._epoch())
        except TokenRejected as rejection:
            # An expired token is the commonest reason why a phone's data is missing.
            is_genuine = any(self._is_signed_by(signature, key) for key in self._keyring.loaded())
            if is_genuine and isinstance(claims.get("sub"), str):
                rejection.user = claims["sub"]
            raise
        found = self._keyring.find(lambda key: self._is_signed_by(signature, key))
        if found is None:
            raise TokenRejected("The token's signature matches no known key")
        with self._cache_lock:
            self._cache[token] = _Verified(sender, *found, len(token))
        return sender

    def sources(self) -> list[SourceHealth]:
        """The state of each key source. Fetches nothing."""
        return self._keyring.health()

    def refresh(self) -> list[SourceHealth]:
        """Fetch every source now, which takes about 2 s at most, and return their state."""
        self._keyring.refresh()
        return self.sources()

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

    def _is_signed_by(self, signature: jws.CompactSignature, key: SigningKey) -> bool:
        if signature.headers()["alg"] != key.algorithm:
            return False
        try:
            return jws.validate_compact(signature, key.jwk, registry=self._registry)
        except (JoseError, ValueError):
            return False
