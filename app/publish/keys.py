"""A key as it was sent into the key that will be stored, which is the one that gets authorized."""

from functools import lru_cache

import msgspec
from msgspec import Raw

from app.auth.sender import Sender
from app.codec.binary.stored_key import StoredKey, key_schema_id, read_stored_key, stored_key
from app.codec.errors import InvalidRecord
from app.codec.json.encoder import Encoder, decode_text
from app.codec.schema.types import NO_DEFAULT, Record, null_of
from app.codec.stats import ConversionStats, ReadOptions
from app.errors import CheckFailed
from app.overload.deadline import Deadline
from app.publish.model import Owner
from app.registry.catalog import Catalog

_MAX_CACHED_BYTES = 512


def string_key(text: Raw, path: str) -> tuple[StoredKey, ConversionStats]:
    """Plain UTF-8 with no frame, as Kafka's StringSerializer writes it."""
    decoded, stats = decode_text(text, path)
    return StoredKey(decoded.encode(), None), stats


def json_key(
    encoder: Encoder, text: Raw, path: str, options: ReadOptions, sender: Sender
) -> tuple[StoredKey, ConversionStats]:
    key, stats = _encode(encoder, bytes(text), path, options, sender.default_project)
    if sender.is_radar and key.fields and key.fields.get("projectId", "") is None:
        expected = "a project, since the token has no default project"
        raise InvalidRecord.at(f"{path}.projectId", expected)
    return key, stats


def record_set_key(
    encoder: Encoder, ids: Owner, options: ReadOptions, default_project: str | None
) -> tuple[StoredKey, ConversionStats]:
    root = encoder.source.root
    if not isinstance(root, Record):
        raise InvalidRecord.at("key", "a record as the topic's key schema, for a RecordSet")
    members = {"projectId": ids.project, "userId": ids.user, "sourceId": ids.source}
    text = msgspec.json.encode({name: id_ for name, id_ in members.items() if name in root.fields})
    return _encode(encoder, text, "key", options, default_project)


def quarantined_key(
    catalog: Catalog, data: bytes, deadline: Deadline | None = None, *, is_string: bool
) -> StoredKey:
    """Read a key that already has its stored form."""
    if is_string:
        return StoredKey(data, None)
    return read_stored_key(catalog.by_id(key_schema_id(data), deadline).schema, data)


def _encode(
    encoder: Encoder, text: bytes, path: str, options: ReadOptions, default_project: str | None
) -> tuple[StoredKey, ConversionStats]:
    """A sender uses the same keys again and again, so their stored forms are remembered."""
    # An inline schema has a new encoder for each request.
    if len(text) <= _MAX_CACHED_BYTES and encoder.is_compiled:
        # The path holds the key's position in its batch, so with it the cache would seldom match.
        # A fault or a dropped member must be reported by that path, so such a key is read again.
        try:
            key, stats = _convert_cached(encoder, text, "key", options, default_project)
            if not stats.ignored:
                return key, stats
        except CheckFailed:
            pass
    return _convert(encoder, text, path, options, default_project)


def _convert(
    encoder: Encoder, text: bytes, path: str, options: ReadOptions, default_project: str | None
) -> tuple[StoredKey, ConversionStats]:
    root = encoder.source.root
    field = root.fields.get("projectId") if isinstance(root, Record) else None
    # A schema that cannot hold a null project gets the default one before it is read.
    needs_project = field and null_of(field.type) is NO_DEFAULT
    fill = {"projectId": default_project} if needs_project and default_project else None
    data, stats = encoder.encode(Raw(text), path, options, fill)
    return stored_key(encoder.target.root, data, default_project), stats


_convert_cached = lru_cache(maxsize=4096)(_convert)
