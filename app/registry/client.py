"""Reads a Confluent-compatible schema registry. Nothing is ever registered."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
import requests

from app.codec.errors import InvalidSchema
from app.codec.schema.parse import Schema, parse_schema
from app.config import RegistrySettings
from app.publish.errors import RegistryUnavailable, UnknownSchema

T = TypeVar("T")

_TIMEOUTS_S = (1.0, 5.0)
_MOST_REPLY_BYTES = 4 * 1024 * 1024
_MOST_VERSIONS = 100
_MOST_REFERENCES = 100
#: Any other 404 comes from a wrong URL or a proxy, and says nothing about the schema.
_ABSENT_CODES = (40401, 40402, 40403)

#: One object for each text, so that what is compiled for a schema survives a refresh.
_parse = lru_cache(maxsize=2048)(parse_schema)


@dataclass(frozen=True, slots=True)
class Registered:
    id: int
    schema: Schema
    #: Unknown for a schema that was fetched by id.
    version: int | None


class _Reference(msgspec.Struct):
    subject: str
    version: int


class _Text(msgspec.Struct, kw_only=True):
    schema: str
    schemaType: str | None = None  # the registry's spelling
    references: list[_Reference] | None = None


class _Version(_Text):
    id: int
    version: int


class _Error(msgspec.Struct):
    error_code: int


class _Unreadable(RegistryUnavailable):
    """The registry has answered, but with a schema that cannot be parsed."""


class RegistryClient:
    """Every method raises UnknownSchema or RegistryUnavailable."""

    def __init__(self, settings: RegistrySettings) -> None:
        self._settings = settings
        self._urls = list(settings.urls)

    def subjects(self) -> list[str]:
        return self._get("/subjects", list[str], "subjects")

    def by_id(self, schema_id: int) -> Registered:
        what = f"schema with id {schema_id}"
        if not 0 <= schema_id < 2**31:
            raise UnknownSchema(f"The registry has no {what}")
        reply = self._get(f"/schemas/ids/{schema_id}", _Text, what)
        return Registered(schema_id, self._schema(reply, what), None)

    def version(self, subject: str, version: int | None) -> Registered:
        """A version of None means the latest."""
        reply = self._version(subject, version)
        what = f"version {reply.version} of {subject}"
        return Registered(reply.id, self._schema(reply, what), reply.version)

    def versions(self, subject: str) -> list[Registered]:
        """The newest versions that can be used, newest first."""
        numbers = self._get(f"{_path(subject)}/versions", list[int], f"subject {subject}")
        usable = []
        for number in sorted(numbers, reverse=True)[:_MOST_VERSIONS]:
            with suppress(UnknownSchema, _Unreadable):
                usable.append(self.version(subject, number))
        return usable

    def _version(self, subject: str, version: int | None) -> _Version:
        what = f"version {version} of {subject}" if version else f"subject {subject}"
        return self._get(f"{_path(subject)}/versions/{version or 'latest'}", _Version, what)

    def _schema(self, reply: _Text, what: str) -> Schema:
        if reply.schemaType not in (None, "AVRO"):
            raise UnknownSchema(f"The registry's {what} is not an Avro schema")
        texts: dict[tuple[str, int], str] = {}
        self._gather(reply, texts, set())
        try:
            return _parse(reply.schema, tuple(texts.values()))
        except InvalidSchema as error:
            raise _Unreadable(f"The registry's {what} cannot be used: {error}") from None

    def _gather(
        self, reply: _Text, texts: dict[tuple[str, int], str], seen: set[tuple[str, int]]
    ) -> None:
        """Collect the schemas that `reply` refers to, each after those that it needs."""
        for reference in reply.references or ():
            key = reference.subject, reference.version
            if key not in seen and len(seen) < _MOST_REFERENCES:
                seen.add(key)
                referred = self._version(*key)
                self._gather(referred, texts, seen)
                texts[key] = referred.schema

    def _get(self, path: str, type_: type[T], what: str) -> T:
        for url in tuple(self._urls):
            try:
                status, body = self._download(url + path)
                if status == 200:
                    return msgspec.json.decode(body, type=type_)
                problem = f"it answered {status}"
                if status == 404 and _error_code(body) in _ABSENT_CODES:
                    raise UnknownSchema(f"The registry has no {what}")
            except (msgspec.DecodeError, UnicodeDecodeError):
                problem = "its reply is not of the expected form"
            except requests.exceptions.SSLError:
                problem = "TLS failed"
            except requests.RequestException:
                problem = "it cannot be reached"
            # The next look-up starts with a server that has not just failed.
            self._urls = [*(other for other in self._urls if other != url), url]
        raise RegistryUnavailable(f"The schema registry could not give the {what}: {problem}")

    def _download(self, url: str) -> tuple[int, bytes]:
        # As bytes, since requests would encode text as Latin-1.
        auth: Any = tuple(part.encode() for part in self._settings.credentials or ()) or None
        with requests.get(
            url,
            headers={"Accept": "application/vnd.schemaregistry.v1+json, application/json"},
            auth=auth,
            verify=self._settings.ca_file or True,
            timeout=_TIMEOUTS_S,
            stream=True,
        ) as response:
            body = bytearray()
            for piece in response.iter_content(64 * 1024):
                body += piece
                if len(body) > _MOST_REPLY_BYTES:
                    break
            return response.status_code, bytes(body)


def _path(subject: str) -> str:
    return f"/subjects/{quote(subject, safe='')}"


def _error_code(body: bytes) -> int | None:
    try:
        return msgspec.json.decode(body, type=_Error).error_code
    except msgspec.DecodeError:
        return None
