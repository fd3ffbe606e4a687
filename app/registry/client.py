"""Reads a Confluent-compatible schema registry. Nothing is ever registered."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from app.codec.errors import InvalidSchema
from app.codec.schema.parse import Schema, parse_schema
from app.config import RegistrySettings
from app.fetch import Fetched, FetchError, HttpClient
from app.registry.errors import RegistryUnavailable, UnknownSchema, UnreadableSchema
from app.registry.login import Login

T = TypeVar("T")

_ACCEPT = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
_TIMEOUT_S = 5.0
#: A stalled server must leave time to ask the next one.
_TIMEOUT_WITH_STANDBY_S = 1.5
_RETRY_PAUSE_S = 0.2
_PASSING_STATUSES = (429, 502, 503, 504)
_MAX_REPLY_BYTES = 4 * 1024 * 1024
_MAX_REFERENCES = 500
_PARALLEL_VERSIONS = 8
#: Confluent's codes for a subject, a version and an id that do not exist.
_ABSENT_CODES = (40401, 40402, 40403)

#: One object for each text, so that what is compiled for a schema survives a refresh.
_parse = lru_cache(maxsize=2048)(parse_schema)


@dataclass(frozen=True, slots=True)
class Registered:
    id: int
    schema: Schema
    #: Unknown for a schema that was fetched by id.
    version: int | None
    #: The type of a rule, such as ENCRYPT, with which Confluent's serializers change each value.
    write_rule: str | None = None


class _Reference(msgspec.Struct):
    subject: str
    version: int


class _Rule(msgspec.Struct):
    kind: str | None = None
    mode: str | None = None
    type: str | None = None
    disabled: bool | None = None


class _RuleSet(msgspec.Struct, rename="camel"):
    domain_rules: list[_Rule] | None = None
    encoding_rules: list[_Rule] | None = None


class _Text(msgspec.Struct, kw_only=True, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[_Reference] | None = None
    rule_set: _RuleSet | None = None


class _Version(_Text):
    id: int
    version: int


class _Error(msgspec.Struct):
    error_code: int


class RegistryClient:
    """Every method raises UnknownSchema or RegistryUnavailable."""

    def __init__(self, settings: RegistrySettings) -> None:
        self._urls = settings.urls
        self._login = Login(settings)
        self._http = HttpClient(
            max_bytes=_MAX_REPLY_BYTES, tls=self._login.tls, use_https_proxy=False
        )

    def subjects(self) -> list[str]:
        return self._get("/subjects", list[str], "subjects")

    def by_id(self, schema_id: int) -> Registered:
        what = f"schema with id {schema_id}"
        if not 0 <= schema_id < 2**31:
            raise UnknownSchema(f"The registry has no {what}")
        reply = self._get(f"/schemas/ids/{schema_id}", _Text, what)
        return Registered(schema_id, self._schema(reply, what), None, _write_rule(reply))

    def version(self, subject: str, version: int | None) -> Registered:
        """A version of None means the latest."""
        reply = self._version(subject, version)
        schema = self._schema(reply, f"version {reply.version} of {subject}")
        return Registered(reply.id, schema, reply.version, _write_rule(reply))

    def version_numbers(self, subject: str, *, with_deleted: bool = False) -> list[int]:
        query = "?deleted=true" if with_deleted else ""
        return self._get(f"{_path(subject)}/versions{query}", list[int], f"subject {subject}")

    def id_of(self, subject: str, version: int, *, deleted: bool) -> int:
        """Return the id of a version, even if its schema cannot be read."""
        return self._version(subject, version, "?deleted=true" if deleted else "").id

    def has_subject(self, subject: str) -> bool:
        """This also finds aliases and subjects in a context, which the registry does not list."""
        with suppress(UnknownSchema):
            return bool(self.version(subject, None))
        return False

    def versions(self, subject: str) -> list[Registered]:
        """Return every version that can be read, newest first."""
        numbers = self.version_numbers(subject)

        def readable(number: int) -> Registered | None:
            with suppress(UnknownSchema, UnreadableSchema):
                return self.version(subject, number)
            return None

        with ThreadPoolExecutor(_PARALLEL_VERSIONS) as threads:
            return list(filter(None, threads.map(readable, sorted(numbers, reverse=True))))

    def _version(self, subject: str, version: int | None, query: str = "") -> _Version:
        what = f"version {version} of {subject}" if version else f"subject {subject}"
        return self._get(f"{_path(subject)}/versions/{version or 'latest'}{query}", _Version, what)

    def _schema(self, reply: _Text, what: str) -> Schema:
        if reply.schema_type not in (None, "AVRO"):
            raise UnknownSchema(f"The registry's {what} is not an Avro schema")
        texts: dict[tuple[str, int], str] = {}
        try:
            self._gather_references(reply, texts, set())
            return _parse(reply.schema, tuple(texts.values()))
        except InvalidSchema as error:
            raise UnreadableSchema(f"The registry's {what} cannot be used: {error}") from None

    def _gather_references(
        self, reply: _Text, texts: dict[tuple[str, int], str], seen: set[tuple[str, int]]
    ) -> None:
        """Collect the schemas that `reply` refers to, each after those that it needs."""
        for reference in reply.references or ():
            key = reference.subject, reference.version
            if key not in seen:
                seen.add(key)
                if len(seen) > _MAX_REFERENCES:
                    raise InvalidSchema(f"it has more than {_MAX_REFERENCES} references")
                # A reference stays valid when its version is soft-deleted.
                referred = self._version(*key, "?deleted=true")
                self._gather_references(referred, texts, seen)
                texts[key] = referred.schema

    def _get(self, path: str, type_: type[T], what: str) -> T:
        """Try each server in turn, and once more after a failure that may pass."""
        attempts = [(url, False) for url in self._urls]
        while attempts:
            url, is_retry = attempts.pop(0)
            time.sleep(_RETRY_PAUSE_S if is_retry else 0)
            has_standby = any(other != url for other, _ in attempts)
            timeout_s = _TIMEOUT_WITH_STANDBY_S if has_standby else _TIMEOUT_S
            try:
                reply = self._fetch(url + path, timeout_s)
                if reply.status == 200:
                    return msgspec.json.decode(reply.body, type=type_)
                if reply.status == 404 and self._means_absent(reply, url, timeout_s):
                    raise UnknownSchema(f"The registry has no {what}")
                problem, may_pass = f"it answered {reply.status}", reply.status in _PASSING_STATUSES
            except (msgspec.DecodeError, UnicodeDecodeError):
                problem, may_pass = "its reply is not of the expected form", False
            except FetchError as error:
                was_cut_short = error.failure == "timeout" and has_standby
                problem, may_pass = str(error), error.failure == "broken" or was_cut_short
            if may_pass and not is_retry:
                attempts.append((url, True))
            # The next look-up starts with a server that has not just failed.
            self._urls = (*(other for other in self._urls if other != url), url)
        raise RegistryUnavailable(f"The schema registry could not give the {what}: {problem}")

    def _means_absent(self, reply: Fetched, url: str, timeout_s: float) -> bool:
        """A 404 can also come from a wrong URL or a proxy, and then says nothing of the schema.

        Older versions of Apicurio give the plain code 404 for a missing subject, as Confluent does
        for a wrong URL. That code is believed if the same URL lists its subjects.
        """
        code = _error_code(reply.body)
        if code == 404:
            return self._fetch(f"{url}/subjects", timeout_s).status == 200
        return code in _ABSENT_CODES

    def _fetch(self, url: str, timeout_s: float) -> Fetched:
        login = self._login.headers()
        reply = self._http.get(url, {**_ACCEPT, **login}, timeout_s=timeout_s)
        # A token can be withdrawn before it expires.
        if reply.status == 401 and self._login.renew(login):
            return self._http.get(url, {**_ACCEPT, **self._login.headers()}, timeout_s=timeout_s)
        return reply


class RegistrySnapshot(RegistryClient):
    """Asks each question once. It is for commands, which want one view and end soon."""

    def __init__(self, settings: RegistrySettings) -> None:
        super().__init__(settings)
        self._replies: dict[str, Any] = {}

    def _get(self, path: str, type_: type[T], what: str) -> T:
        if path not in self._replies:
            self._replies[path] = super()._get(path, type_, what)
        reply: T = self._replies[path]
        return reply


def _write_rule(reply: _Text) -> str | None:
    rule_set = reply.rule_set or _RuleSet()
    for rule in (rule_set.domain_rules or []) + (rule_set.encoding_rules or []):
        changes_values = rule.kind == "TRANSFORM" or (rule.type or "").startswith("ENCRYPT")
        if changes_values and rule.mode != "READ" and not rule.disabled:
            return rule.type or "TRANSFORM"
    return None


def _path(subject: str) -> str:
    return f"/subjects/{quote(subject, safe='')}"


def _error_code(body: bytes) -> int | None:
    try:
        return msgspec.json.decode(body, type=_Error).error_code
    except msgspec.DecodeError:
        return None
