"""The sources of one issuer's signing keys, and when each is fetched.

Fetches run in the background. A request waits for one only if no known key matches its signature.
A failed fetch leaves the last good keys in place.
"""

import logging
import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, as_completed, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlsplit

from app.auth.errors import KeysUnavailable
from app.auth.key_fetching import NotServed, discover_keys, discovery_url, fetch_keys
from app.auth.signing_keys import KeySetError, SigningKey, key_from_der
from app.cache import CacheEntry, RefreshingCache
from app.config import AuthSettings, ProviderSettings
from app.fetch import FetchError
from app.overload.deadline import MAX_WAIT_S, Deadline

log = logging.getLogger(__name__)

Keys = frozenset[SigningKey]
Clock = Callable[[], float]

_REFRESH_S = 300.0
#: Anyone can send an unknown signature, so it causes a fetch at most this often.
_UNKNOWN_SIGNATURE_S = 30.0
#: How soon a failed fetch is tried again for a request that needs it, and for one that does not.
_RETRY_S = 1.0
_BACKGROUND_RETRY_S = 10.0
_PORTAL_PATH = "/oauth/token_key"
_NO_KEYS = "the reply has no usable key"


@dataclass(frozen=True, slots=True)
class SourceHealth:
    #: The URL without credentials or query, or "static".
    name: str
    keys: int
    #: The time since the last good fetch. It is None before the first, and for static keys.
    age_s: float | None = None
    #: Why the last fetch failed, if it did.
    error: str | None = None
    #: Whether this is a portal that publishes no keys, while another source does.
    is_unused: bool = False
    #: The provider whose keys these are, or None for RADAR's.
    issuer: str | None = None


class KeySource:
    """One URL's keys."""

    def __init__(self, url: str, fetch: Callable[[], Keys], clock: Clock) -> None:
        parts = urlsplit(url)
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self._fetch = fetch
        self._clock = clock
        self._cache: RefreshingCache[None, Keys] = RefreshingCache(
            self._load, max_age_s=_REFRESH_S, late=KeySetError(), clock=clock
        )
        self._lock = threading.Lock()
        self._latest_fetch: Future[None] | None = None
        self._unknown_signature_at = -math.inf

    @property
    def entry(self) -> CacheEntry[Keys]:
        return self._cache.peek(None)

    @property
    def keys(self) -> Keys:
        return self.entry.value or frozenset()

    @property
    def error(self) -> str | None:
        entry = self.entry
        if entry.error:
            return str(entry.error)
        # An empty key set is believed, because that is how a last key is withdrawn.
        return _NO_KEYS if entry.value == frozenset() else None

    def refresh(self, seen: CacheEntry[Keys] | None = None) -> Future[None]:
        try:
            fetch = self._cache.refresh(None, seen=seen)
        except RuntimeError:
            raise KeysUnavailable from None  # No thread could be started.
        if not fetch.done():
            self._latest_fetch = fetch
        return fetch

    def refresh_if_due(self) -> None:
        entry = self.entry
        pause_s = _REFRESH_S if entry.value and not entry.error else _BACKGROUND_RETRY_S
        if self._clock() >= max(entry.loaded_at, entry.failed_at) + pause_s:
            with suppress(KeysUnavailable):
                self.refresh(entry)

    def fetch_for_unknown_signature(self, seen: CacheEntry[Keys]) -> Future[None] | None:
        """Return the fetch to wait for, if any, for a request that has tried the `seen` keys."""
        with self._lock:
            running = self._latest_fetch
            running = None if running is None or running.done() else running
            entry, now = self.entry, self._clock()
            if self.error:
                # Only one request waits for each retry, so a stalled server holds up no others.
                is_due = now >= max(entry.loaded_at, entry.failed_at) + _RETRY_S
                return self.refresh(entry) if is_due and not running else None
            if running or now >= entry.loaded_at + _REFRESH_S:
                return running or self.refresh(entry)
            if entry is not seen or now < self._unknown_signature_at + _UNKNOWN_SIGNATURE_S:
                return None
            self._unknown_signature_at = now
            return self.refresh(entry)

    def _load(self, _: None) -> Keys:
        try:
            keys = self._fetch()
        except Exception as error:
            # Any other error's text may quote the URL, with its credentials.
            is_ours = isinstance(error, KeySetError | FetchError)
            failure = error if is_ours else KeySetError(f"it failed with {type(error).__name__}")
            self._log_change(str(failure))
            raise failure from None
        self._log_change(None if keys else _NO_KEYS)
        return keys

    def _log_change(self, error: str | None) -> None:
        if error and error != self.error:
            log.warning("Cannot fetch token keys from %s: %s", self.name, error)
        elif self.error and not error:
            log.info("Fetched token keys from %s again", self.name)


class KeySources:
    """The keys that vouch for RADAR's tokens, or else for those of one provider."""

    def __init__(
        self,
        sources: Sequence[KeySource],
        clock: Clock,
        static: Keys = frozenset(),
        issuer: str | None = None,
    ) -> None:
        self._sources = sources
        self._clock = clock
        self._static = static
        self._issuer = issuer

    def still_has(self, key: SigningKey) -> bool:
        """Say whether a key is still published, and start the fetches that are due."""
        is_published = key in self._static
        for source in self._sources:
            is_published = is_published or key in source.keys
            source.refresh_if_due()
        return is_published

    def find(
        self, has_signed: Callable[[SigningKey], bool], deadline: Deadline
    ) -> SigningKey | None:
        """Return the key that made a signature. Raises KeysUnavailable if we cannot know."""
        seen, tried = [source.entry for source in self._sources], set[SigningKey]()
        if key := self._search(has_signed, tried):
            return key
        fetches = map(KeySource.fetch_for_unknown_signature, self._sources, seen)
        try:
            key = self._search_after(list(filter(None, fetches)), has_signed, tried, deadline)
        except TimeoutError:
            raise KeysUnavailable from None
        if key is None and not self.healthy:
            raise KeysUnavailable
        return key

    def vouch_for(self, has_signed: Callable[[SigningKey], bool], deadline: Deadline) -> bool:
        """Say whether a known key made a signature. Only a source's first fetch is waited for."""
        tried = set[SigningKey]()
        with suppress(TimeoutError, KeysUnavailable):
            entries = [(source, source.entry) for source in self._sources]
            first = [source.refresh(e) for source, e in entries if e.value is None and not e.error]
            return self._search_after(first, has_signed, tried, deadline) is not None
        return False

    def refresh(self) -> list[Future[None]]:
        return [source.refresh() for source in self._sources]

    @property
    def healthy(self) -> bool:
        return not any(source.error and not self._is_unused(source) for source in self._sources)

    def health(self) -> list[SourceHealth]:
        found = [SourceHealth("static", len(self._static))] if self._static else []
        for source in self._sources:
            entry = source.entry
            age_s = None if entry.value is None else self._clock() - entry.loaded_at
            state = (len(source.keys), age_s, source.error, self._is_unused(source))
            found.append(SourceHealth(source.name, *state, self._issuer))
        return found

    def _is_unused(self, source: KeySource) -> bool:
        """Where Hydra issues the tokens, RADAR's set-up still names a portal that has no keys."""
        entry = source.entry
        return (
            entry.value is None
            and isinstance(entry.error, NotServed)
            and source.name.endswith(_PORTAL_PATH)
            and any(other.keys for other in self._sources)
        )

    def _search_after(
        self,
        fetches: list[Future[None]],
        has_signed: Callable[[SigningKey], bool],
        tried: set[SigningKey],
        deadline: Deadline,
    ) -> SigningKey | None:
        """Search now and after each fetch, so that a slow source does not hold up another."""
        with deadline.waiting() as timeout_s:
            ended = as_completed(fetches, timeout_s)
            while not (key := self._search(has_signed, tried)) and next(ended, None):
                pass
        return key

    def _search(
        self, has_signed: Callable[[SigningKey], bool], tried: set[SigningKey]
    ) -> SigningKey | None:
        untried = self._static.union(*(source.keys for source in self._sources)) - tried
        tried |= untried
        return next(filter(has_signed, untried), None)


def radar_key_sources(settings: AuthSettings, clock: Clock) -> KeySources:
    sources = [KeySource(url, partial(fetch_keys, url), clock) for url in settings.key_urls]
    return KeySources(sources, clock, frozenset(map(key_from_der, settings.static_keys)))


def provider_key_sources(provider: ProviderSettings, clock: Clock) -> KeySources:
    if url := provider.keys_url:
        source = KeySource(url, partial(fetch_keys, url), clock)
    else:
        issuer = provider.issuer
        source = KeySource(discovery_url(issuer), partial(discover_keys, issuer), clock)
    return KeySources([source], clock, issuer=provider.issuer)


def refresh_all(all_sources: Sequence[KeySources]) -> None:
    """Fetch every source at once, and wait for the outcomes."""
    wait([fetch for sources in all_sources for fetch in sources.refresh()], MAX_WAIT_S)
