"""The key sources, and when each is fetched.

Fetches run in background threads, one at a time for each source. Only a request whose signature
matches no known key ever waits for one. A failed fetch leaves the last good keys in place.
"""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import urlsplit

from app.auth.errors import KeysUnavailable
from app.auth.fetch import DEADLINE_S, Download
from app.auth.signing_keys import KeySetError, SigningKey, key_from_der, parse_key_set
from app.config import AuthSettings

log = logging.getLogger(__name__)

REFRESH_S = 300.0
#: Anyone can send an unknown signature, so the fetches that it causes are rationed.
UNKNOWN_SIGNATURE_S = 30.0
RETRY_S = 1.0
BACKGROUND_RETRY_S = 10.0
_WAIT_S = DEADLINE_S + 0.5


@dataclass(frozen=True, slots=True)
class SourceHealth:
    #: The URL without credentials or query, or "static".
    name: str
    keys: int
    #: Since the last good fetch. None before the first, and for static keys.
    age_s: float | None
    #: Why the last fetch failed; None if it did not.
    error: str | None


@dataclass(slots=True, eq=False)
class Source:
    name: str
    download: Callable[[], bytes] | None = None
    #: Replaced whole, so that it can be read without the lock.
    keys: frozenset[SigningKey] = frozenset()
    error: str | None = None
    fetching: bool = False
    loaded_at_s: float | None = None
    ended_at_s: float = -math.inf
    probed_at_s: float = -math.inf

    def due_at_s(self) -> float:
        if self.download is None or self.fetching:
            return math.inf
        return self.ended_at_s + (BACKGROUND_RETRY_S if self.error else REFRESH_S)


class Keyring:
    def __init__(self, settings: AuthSettings, monotonic: Callable[[], float]) -> None:
        self._monotonic = monotonic
        self._sources = [Source(_redacted(url), Download(url)) for url in settings.key_urls]
        if settings.static_keys:
            static = frozenset(map(key_from_der, settings.static_keys))
            self._sources.insert(0, Source("static", keys=static))
        self._changed = threading.Condition()
        self._due_at_s = -math.inf

    def refresh_if_due(self) -> None:
        """Start the fetches that are due. Never waits for one."""
        if self._monotonic() >= self._due_at_s:
            with self._changed:
                for source in self._sources:
                    if self._monotonic() >= source.due_at_s():
                        self._start(source)
                self._reschedule()

    def refresh(self) -> None:
        """Fetch every source now, and wait for the outcomes."""
        with self._changed:
            for source in self._sources:
                self._start(source)
            self._changed.wait_for(lambda: not any(s.fetching for s in self._sources), _WAIT_S)

    def find(self, signed_by: Callable[[SigningKey], bool]) -> tuple[Source, SigningKey] | None:
        """The key that made a signature. `KeysUnavailable` if a failing source may have it."""
        tried: set[SigningKey] = set()
        began_s = self._monotonic()
        awaited: list[Source] | None = None
        ends = time.monotonic() + _WAIT_S
        while True:
            # Noted before the keys are read, so that no fetch can end unseen in between.
            with self._changed:
                pending = [source for source in awaited or () if source.fetching]
                failing = any(source.error for source in self._sources)
            for source in self._sources:
                for key in source.keys - tried:
                    if signed_by(key):
                        self.refresh_if_due()
                        return source, key
                    tried.add(key)
            if awaited is None:
                awaited = self._probe(began_s)
            elif not pending and not failing:
                return None
            elif not pending or not self._wait_for_any(pending, ends - time.monotonic()):
                raise KeysUnavailable("The keys that verify tokens cannot be fetched at present")

    def loaded(self) -> list[SigningKey]:
        """The keys at hand. Fetches nothing."""
        return [key for source in self._sources for key in source.keys]

    def health(self) -> list[SourceHealth]:
        with self._changed:
            now_s = self._monotonic()
            return [
                SourceHealth(
                    source.name,
                    len(source.keys),
                    None if source.loaded_at_s is None else now_s - source.loaded_at_s,
                    source.error,
                )
                for source in self._sources
            ]

    def _probe(self, began_s: float) -> list[Source]:
        """Start the fetches that an unknown signature may cause. Returns the ones to wait for."""
        awaited = []
        with self._changed:
            now_s = self._monotonic()
            for source in self._sources:
                if source.error:
                    # One request waits for each retry, so a stalled server cannot take all threads.
                    if now_s >= source.ended_at_s + RETRY_S and self._start(source):
                        awaited.append(source)
                    continue
                if source.loaded_at_s is None or now_s >= source.due_at_s():
                    self._start(source)
                elif (
                    source.ended_at_s <= began_s
                    and now_s >= source.probed_at_s + UNKNOWN_SIGNATURE_S
                    and self._start(source)
                ):
                    source.probed_at_s = now_s
                awaited.append(source)
        return awaited

    def _wait_for_any(self, pending: list[Source], timeout_s: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not all(s.fetching for s in pending), timeout_s)

    def _reschedule(self) -> None:
        self._due_at_s = min((source.due_at_s() for source in self._sources), default=math.inf)

    def _start(self, source: Source) -> bool:
        if source.download is None or source.fetching:
            return False
        source.fetching = True
        arguments = (source, source.download)
        try:
            threading.Thread(target=self._fetch, args=arguments, name="keys", daemon=True).start()
        except RuntimeError:
            self._finish(source, None, "no thread could be started")
        return True

    def _fetch(self, source: Source, download: Callable[[], bytes]) -> None:
        try:
            keys = parse_key_set(download())
        except KeySetError as error:
            self._finish(source, None, str(error))
        except Exception as error:
            # Whatever happened, the flight has to end. Its text may quote the URL.
            self._finish(source, None, f"the request failed with {type(error).__name__}")
        else:
            # A well-formed set is believed even when empty: that is how a last key is withdrawn.
            self._finish(source, keys, None if keys else "the reply has no usable key")

    def _finish(
        self, source: Source, keys: frozenset[SigningKey] | None, error: str | None
    ) -> None:
        with self._changed:
            previous, source.error = source.error, error
            source.ended_at_s = self._monotonic()
            if keys is not None:
                source.keys, source.loaded_at_s = keys, source.ended_at_s
            source.fetching = False
            self._reschedule()
            self._changed.notify_all()
        if error and error != previous:
            log.warning("Cannot fetch token keys from %s: %s", source.name, error)
        elif previous and not error:
            log.info("Fetched token keys from %s again", source.name)


def _redacted(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
