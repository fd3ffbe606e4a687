"""The registry's schemas, cached, and the choice of the one in which a record is stored.

Any version of a topic's subject is taken. A key is always stored as sent, because its bytes choose
its partition and name it for compaction. So is a value, unless the codec can prove that moving it
to the latest version is harmless. A schema from elsewhere is taken only if it can move.

Clients read the registry themselves, so they can know a version before this cache does. Whatever
would be wrong in that case is decided only on a latest version that the registry has confirmed.
"""

import logging
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import lru_cache
from typing import TypeAlias, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from app.cache import RefreshingCache
from app.codec.binary.checker import Checker
from app.codec.errors import InvalidSchema, TooLarge, Unmappable
from app.codec.json.encoder import Encoder
from app.codec.limits import MAX_INLINE_SCHEMA_BYTES
from app.codec.schema.parse import Schema, parse_schema
from app.config import RegistrySettings
from app.overload.deadline import Deadline
from app.registry.client import Registered, RegistryClient
from app.registry.errors import RegistryUnavailable, UnknownSchema, UnreadableSchema, UnusableSchema

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

checker = lru_cache(maxsize=1024)(Checker)
_parse_inline = lru_cache(maxsize=64)(parse_schema)


class Version(Struct, frozen=True):
    """A version of the topic's own subject. None is the latest."""

    number: int | None


LATEST = Version(None)
#: How a client names the schema of its records: by id, by its text, or by version.
SchemaName: TypeAlias = int | str | Version


class Route(Struct, frozen=True):
    """How records that were sent in one schema are stored."""

    #: The id of the schema in which they were sent, or its text if the registry does not have it.
    sent: int | str
    stored: Registered
    encoder: Encoder
    #: Set if the records are meant for the latest version, and the registry cannot say which that
    #: is. The route then has the last version that it did confirm.
    outage: str | None = None


class Catalog:
    """While the registry answers, nothing that is served is older than `refresh_s`.

    Each method blocks while the registry is asked. One that is given no deadline has a new one.
    """

    def __init__(self, settings: RegistrySettings, client: RegistryClient | None = None) -> None:
        client = client or RegistryClient(settings)
        self._refresh_s = settings.refresh_s

        def cache(load: Callable[[K], V]) -> RefreshingCache[K, V]:
            late = RegistryUnavailable("The schema registry did not answer in time")
            return RefreshingCache(load, max_age_s=settings.refresh_s, late=late)

        def version(key: tuple[str, int | None]) -> Registered:
            found = client.version(*key)
            self._note_id(key[0], found)
            return found

        self._ids: dict[tuple[str, int | None], int] = {}
        self._by_id = cache(client.by_id)
        self._by_version = cache(version)
        self._versions = cache(client.versions)
        self._has_subject = cache(client.has_subject)
        self._first_met_at = lru_cache(maxsize=4096)(lambda _subject, _schema: time.monotonic())

    @property
    def healthy(self) -> bool:
        return self._by_version.healthy

    def by_id(self, schema_id: int, deadline: Deadline | None = None) -> Registered:
        return self._by_id.get(schema_id, deadline)

    def has_subject(self, subject: str, deadline: Deadline | None = None) -> bool:
        return self._has_subject.get(subject, deadline)

    def versions(self, subject: str) -> list[Registered]:
        """Return the subject's versions, newest first."""
        return self._history(subject, self._by_version.get((subject, None)), Deadline())

    def schema(self, name: int | str, deadline: Deadline | None = None) -> Schema:
        """Return the schema with this id, or of this text."""
        if isinstance(name, int):
            return self.by_id(name, deadline).schema
        if len(name) > MAX_INLINE_SCHEMA_BYTES:
            raise TooLarge(f"An inline schema is longer than {MAX_INLINE_SCHEMA_BYTES} characters")
        try:
            return _parse_inline(name)
        except InvalidSchema as error:
            raise UnusableSchema(f"An inline schema cannot be used: {error}") from None

    def route(
        self,
        subject: str,
        name: SchemaName,
        received_at: float,
        deadline: Deadline,
        *,
        is_binary: bool = False,
    ) -> Route:
        """Choose the stored schema for a request that arrived at `received_at`.

        Binary values are never rewritten, so they stay in their own version, as keys do.
        """
        if name == LATEST:
            return self._latest_route(subject, received_at, deadline, is_binary)
        latest = self._by_version.get((subject, None), deadline)
        if isinstance(name, Version):
            is_latest = name.number == latest.version
            sent = latest if is_latest else self._by_version.get((subject, name.number), deadline)
            is_ahead = (sent.version or 0) > (latest.version or 0)
            may_move = _may_move(subject, is_binary) and not is_ahead
            return _route(subject, sent, latest, moves=may_move and _can_move(sent, latest))
        if name == latest.id:
            return _route(subject, latest, latest)
        try:
            schema = self.schema(name, deadline)
        except UnknownSchema as error:
            raise UnknownSchema(f"{error}. The latest id of {subject} is {latest.id}") from None
        try:
            # The schema may be a version that is newer than the cached latest one.
            met_at = self._first_met_at(subject, hash(name))
            return self._named_route(subject, name, schema, met_at, deadline, is_binary)
        except UnusableSchema:
            # It may have been registered since then.
            return self._named_route(subject, name, schema, received_at, deadline, is_binary)

    def _latest_route(
        self, subject: str, received_at: float, deadline: Deadline, is_binary: bool
    ) -> Route:
        """The route of a request that names no version, and so means the latest.

        The sender may know a newer version than our cache does, so the registry is asked each time.
        If it is down, JSON is read in the last version that it confirmed: JSON names its fields, so
        a record of a newer version is noticed. Binary values could fit the older version and mean
        something else, so they are refused.
        """
        known = self._by_version.peek((subject, None))
        fallback = None if is_binary or isinstance(known.error, UnreadableSchema) else known.value
        if fallback and known.failed_at > received_at - self._refresh_s:
            # The registry has failed lately. It is asked again, but no record waits for it.
            deadline = Deadline(0)
        try:
            latest = self._by_version.confirmed((subject, None), deadline, since=received_at)
        except RegistryUnavailable as error:
            if fallback is None or isinstance(error, UnreadableSchema):
                raise
            return replace(_route(subject, fallback, fallback), outage=str(error))
        return _route(subject, latest, latest)

    def _named_route(
        self,
        subject: str,
        name: int | str,
        schema: Schema,
        since: float,
        deadline: Deadline,
        is_binary: bool,
    ) -> Route:
        latest = self._by_version.confirmed((subject, None), deadline, since=since)
        may_move = _may_move(subject, is_binary)
        if may_move and isinstance(name, str) and schema.shape == latest.schema.shape:
            return _route(subject, latest, latest)
        sent = self.by_id(name, deadline) if isinstance(name, int) else None
        if may_move and sent and _can_move(sent, latest):
            return _route(subject, sent, latest, moves=True)
        if known := _version_named(name, schema, self._history(subject, latest, deadline)):
            return _route(subject, known, latest, moves=may_move and _can_move(known, latest))
        what = f"The schema with id {name}" if isinstance(name, int) else "The inline schema"
        reason = "binary values are not moved"
        try:
            if isinstance(name, int):
                encoder = _borrowed(schema, latest.schema, latest.id)
            else:
                # A client's own text gets no generated code.
                encoder = Encoder(schema, latest.schema, latest.id, compiled=False, foreign=True)
            if not is_binary:
                _refuse_write_rules(subject, latest)
                return Route(name, latest, encoder)
        except Unmappable as obstacle:
            reason = str(obstacle)[:300]
        raise UnusableSchema(
            f"{what} is not a version of {subject}, and does not map to the latest: {reason}"
        )

    def _note_id(self, subject: str, found: Registered) -> None:
        """A version's id changes only if the registry has lost its data and been filled again."""
        before = self._ids.get((subject, found.version), found.id)
        self._ids[subject, found.version] = found.id
        if before != found.id:
            log.error(
                "The id of version %s of %s has changed from %d to %d, as if the registry was "
                "restored with other ids. Clients that still send the old id may be refused, and "
                "consumers may misread the records that are stored under it.",
                *(found.version, subject, before, found.id),
            )

    def _history(self, subject: str, latest: Registered, deadline: Deadline) -> list[Registered]:
        known = self._versions.get(subject, deadline)
        if any(entry.id == latest.id for entry in known):
            return known
        return self._versions.confirmed(subject, deadline, since=time.monotonic())


@lru_cache(maxsize=1024)
def _compiled(sent: Schema, stored: Schema, schema_id: int) -> Encoder | None:
    """Return None unless the move between the two schemas is harmless."""
    with suppress(Unmappable):
        return Encoder(sent, stored, schema_id, compiled=True)
    return None


@lru_cache(maxsize=1024)
def _borrowed(sent: Schema, stored: Schema, schema_id: int) -> Encoder:
    return Encoder(sent, stored, schema_id, compiled=True, foreign=True)


def _can_move(sent: Registered, latest: Registered) -> bool:
    return _compiled(sent.schema, latest.schema, latest.id) is not None


def _may_move(subject: str, is_binary: bool) -> bool:
    return not (is_binary or subject.endswith("-key"))


def _version_named(
    name: int | str, schema: Schema, versions: list[Registered]
) -> Registered | None:
    """Find the version with this id, or the one that an inline schema stands for.

    Of several that differ only in docs and the like, that is the one with the same docs, or else
    the oldest. So the answer stays the same when somebody registers a version with other docs.
    """
    if isinstance(name, int):
        return next((version for version in versions if version.id == name), None)
    alike = [version for version in reversed(versions) if version.schema.shape == schema.shape]
    return min(alike, key=lambda each: each.schema.annotations != schema.annotations, default=None)


def _route(subject: str, sent: Registered, latest: Registered, *, moves: bool = False) -> Route:
    _refuse_write_rules(subject, sent, latest)
    stored = latest if moves else sent
    encoder = _compiled(sent.schema, stored.schema, stored.id)
    if encoder is None:
        raise UnusableSchema(f"The schema with id {stored.id} is nested too deeply to be used")
    return Route(sent.id, stored, encoder)


def _refuse_write_rules(subject: str, *versions: Registered) -> None:
    for version in versions:
        if version.write_rule:
            raise UnusableSchema(
                f"{subject} has a rule of type {version.write_rule[:50]} for writing. The gateway "
                "cannot apply it, and does not store the values without it"
            )
