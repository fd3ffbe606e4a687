"""The registry's schemas, cached, and the encoder for each way in which a client can name one."""

import time
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import TypeVar

from app.codec.binary.checker import Checker
from app.codec.encoder import Encoder
from app.codec.errors import InvalidSchema, Lossy, TooLarge, Unmappable
from app.codec.limits import MAX_INLINE_SCHEMA_BYTES
from app.codec.schema.parse import Schema, parse_schema
from app.config import RegistrySettings
from app.ingest.cache import Cache
from app.publish.errors import RegistryUnavailable, UnknownSchema, UnusableSchema
from app.registry.client import Registered, RegistryClient

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_WAIT_S = 2.0
_JUST_NOW_S = 1e-6

checker = lru_cache(maxsize=1024)(Checker)
_parse_inline = lru_cache(maxsize=64)(parse_schema)


@lru_cache(maxsize=1024)
def _compiled(source: Schema, target: Schema, schema_id: int) -> Encoder | tuple[bool, str]:
    """The encoder, or else whether only a loss stands in its way, and why there is none."""
    try:
        return Encoder(source, target, schema_id, compiled=True)
    except Unmappable as refusal:
        return isinstance(refusal, Lossy), str(refusal)


def own_encoder(registered: Registered) -> Encoder:
    """Writes records in the schema in which they were sent."""
    encoder = _compiled(registered.schema, registered.schema, registered.id)
    if not isinstance(encoder, Encoder):
        raise UnusableSchema(f"The schema with id {registered.id} cannot be used: {encoder[1]}")
    return encoder


class Catalog:
    """While the registry answers, nothing that is served is older than `refresh_s`."""

    def __init__(self, settings: RegistrySettings) -> None:
        client = RegistryClient(settings)

        def cache(load: Callable[[K], V]) -> Cache[K, V]:
            late = RegistryUnavailable("The schema registry did not answer in time")
            return Cache(
                load, max_age_s=settings.refresh_s, wait_s=_WAIT_S, late=late, outlives_outage=True
            )

        def version(key: tuple[str, int | None]) -> Registered:
            return client.version(*key)

        self._by_id = cache(client.by_id)
        self._by_version = cache(version)
        self._versions = cache(client.versions)
        self._refresh_s = settings.refresh_s
        self._first_met_at = lru_cache(maxsize=4096)(lambda _subject, _schema: time.monotonic())

    @property
    def healthy(self) -> bool:
        return self._by_version.healthy

    def version(self, subject: str, version: int = 0) -> Registered:
        """A version of 0 or less means the latest."""
        return self._by_version.get((subject, version if version > 0 else None))

    def has_subject(self, subject: str) -> bool:
        try:
            self.version(subject)
        except UnknownSchema:
            return False
        return True

    def encoder(self, subject: str, named: int | str) -> Encoder:
        """For records that were sent with a schema id, or with a schema's text."""
        if isinstance(named, str):
            return self._inline_encoder(subject, named)
        latest = self.version(subject)
        if named == latest.id:
            return own_encoder(latest)
        return self.mapped(subject, self._by_id.get(named))

    def mapped(self, subject: str, sent: Registered) -> Encoder:
        """Writes in the subject's latest schema, unless that would change a value."""
        latest = self._latest_for(subject, sent.schema)
        encoder = _compiled(sent.schema, latest.schema, latest.id)
        if isinstance(encoder, Encoder):
            return encoder
        lossy, reason = encoder
        if lossy and sent.id in (known.id for known in self._history(subject, latest)):
            return own_encoder(sent)
        raise _unmappable(f"The schema with id {sent.id}", subject, reason)

    def version_of(self, subject: str, schema_id: int) -> int | None:
        latest = self.version(subject)
        known = [latest] if latest.id == schema_id else self._history(subject, latest)
        return next((entry.version for entry in known if entry.id == schema_id), None)

    def _latest_for(self, subject: str, sent: Schema) -> Registered:
        """The latest version, as of no earlier than the first time that `sent` was met.

        Clients read the registry themselves and can see a new version before the cache does.
        Mapping it back to the cached one would drop its new fields.
        """
        latest = self.version(subject)
        if latest.schema.shape == sent.shape:
            return latest
        met_at = self._first_met_at(subject, hash(sent.shape))
        max_age_s = min(self._refresh_s, max(_JUST_NOW_S, time.monotonic() - met_at))
        return self._by_version.get((subject, None), max_age_s)

    def _history(self, subject: str, latest: Registered) -> list[Registered]:
        known = self._versions.get(subject)
        if any(entry.id == latest.id for entry in known):
            return known
        return self._versions.get(subject, _JUST_NOW_S)

    def _inline_encoder(self, subject: str, text: str) -> Encoder:
        what = f"The inline {subject.rpartition('-')[2]} schema"
        if len(text) > MAX_INLINE_SCHEMA_BYTES:
            raise TooLarge(f"{what} is longer than {MAX_INLINE_SCHEMA_BYTES} characters")
        try:
            schema = _parse_inline(text)
        except InvalidSchema as error:
            raise UnusableSchema(f"{what} cannot be used: {error}") from None
        latest = self._latest_for(subject, schema)
        is_latest = schema.shape == latest.schema.shape
        for known in [latest] if is_latest else self._history(subject, latest):
            if known.schema.shape == schema.shape:
                return self.mapped(subject, known)
        try:
            return Encoder(schema, latest.schema, latest.id, compiled=False)
        except Unmappable as refusal:
            raise _unmappable(what, subject, str(refusal)) from None


def _unmappable(what: str, subject: str, reason: str) -> UnusableSchema:
    return UnusableSchema(f"{what} does not map to the latest version of {subject}: {reason[:300]}")
