"""The requests that are measured, with the bytes that each should leave in Kafka."""

import gzip
import json
import random
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from benchmarks import samples
from tests.support.samples import framed, record_set, standard_bytes
from tests.support.site import BINARY, JSON_V2, Site, Topic, key

_USERS = [str(uuid.UUID(int=random.Random(n).getrandbits(128))) for n in range(1001)]
USER, SOURCE = _USERS[0], _USERS[-1]

#: Turns a topic and its records, each a key and a value in Avro's JSON, into a request's body.
Writer: TypeAlias = Callable[[Topic, list[dict[str, Any]]], bytes]


class Post(NamedTuple):
    body: bytes
    headers: dict[str, str]


@dataclass(frozen=True, slots=True)
class Load:
    name: str
    topic: Topic
    path: str
    #: One for each sender. The connections share them out.
    posts: Sequence[Post]
    connections: int
    #: How many records a post has, and how many of those are valid.
    records: int
    valid_records: int
    #: Every key and value that the posts may leave in the topic.
    keys: Sequence[bytes]
    values: Sequence[bytes]


def _compact(content: object) -> bytes:
    return json.dumps(content, separators=(",", ":")).encode()


def _json(topic: Topic, records: list[dict[str, Any]]) -> bytes:
    return _compact(topic.batch(records=records))


def _record_set(topic: Topic, records: list[dict[str, Any]]) -> bytes:
    values = [standard_bytes(topic.value_schema, record["value"]) for record in records]
    return record_set(values, source=SOURCE)


def _unwrapped(topic: Topic, records: list[dict[str, Any]]) -> bytes:
    return _json(topic, samples.unwrapped(records))


def _inline(topic: Topic, records: list[dict[str, Any]]) -> bytes:
    key_schema, value_schema = json.dumps(topic.key_schema), json.dumps(topic.value_schema)
    return _compact({"key_schema": key_schema, "value_schema": value_schema, "records": records})


def _with_headers(topic: Topic, records: list[dict[str, Any]]) -> bytes:
    headers = [{"name": "origin", "value": "d2F0Y2g="}]
    return _json(topic, [record | {"headers": headers} for record in records])


def _stream(topic: Topic, records: list[dict[str, Any]]) -> bytes:
    ids = {"key": topic.key_id, "value": topic.value_id}
    return b"\n".join(
        _compact({side: {"schema_id": ids[side], "data": record[side]} for side in ids})
        for record in records
    )


_MEDIA_TYPES: dict[Writer, str] = {_record_set: BINARY, _stream: "application/json"}


def make_loads(site: Site) -> dict[str, Load]:
    def load(
        name: str,
        count: int = 1000,
        write: Writer = _json,
        *,
        is_questionnaire: bool = False,
        is_gzipped: bool = False,
        has_many_keys: bool = False,
        invalid: Sequence[int] = (),
        senders: int = 1,
        connections: int = 4,
    ) -> Load:
        topic = site.topic(samples.QUESTIONNAIRE if is_questionnaire else samples.ACCELERATION)
        assert topic.key_id
        pick = random.Random(count)
        sample = samples.questionnaire if is_questionnaire else samples.acceleration
        values = [sample(pick, at) for at in range(count)]
        stored = [framed(topic.value_id, standard_bytes(topic.value_schema, v)) for v in values]
        for at in invalid:
            values[at]["z"] = "none"
        posts = []
        for user in _USERS[:senders]:
            owners = _USERS[:count] if has_many_keys else [user] * count
            records = [
                {"key": key(owner, SOURCE), "value": value}
                for owner, value in zip(owners, values, strict=True)
            ]
            media_type = _MEDIA_TYPES.get(write, JSON_V2)
            body, headers = (
                write(topic, records),
                site.headers(media_type, sub=user, sources=[SOURCE]),
            )
            if has_many_keys:
                headers["Authorization"] = f"Bearer {site.issuer.client_token()}"
            if is_gzipped:
                body, headers["Content-Encoding"] = gzip.compress(body, 6), "gzip"
            posts.append(Post(body, headers))
        keys = [
            framed(topic.key_id, standard_bytes(topic.key_schema, key(user, SOURCE)))
            for user in _USERS[: count if has_many_keys else senders]
        ]
        path = f"/topics/{topic.name}"
        path = f"/v3/clusters/any{path}/records" if write is _stream else path
        return Load(
            name, topic, path, posts, connections, count, count - len(invalid), keys, stored
        )

    return {
        "json": load("JSON, 1,000, gzip", is_gzipped=True),
        "binary": load("RecordSet, 1,000, gzip", write=_record_set, is_gzipped=True),
        "questionnaire": load("Questionnaire, 1,000, gzip", is_questionnaire=True, is_gzipped=True),
        "large": load("JSON, 10,000, gzip", 10_000, is_gzipped=True),
        "plain": load("JSON, 1,000"),
        "fifty": load("JSON, 50", 50, senders=16, connections=16),
        "single": load("JSON, 1", 1, senders=16, connections=64),
        "stream": load("v3 stream, 1,000", write=_stream),
        "unwrapped": load(
            "Unwrapped unions, 1,000, gzip",
            write=_unwrapped,
            is_questionnaire=True,
            is_gzipped=True,
        ),
        "keys": load("Different keys, 1,000", has_many_keys=True),
        "inline": load("Inline schemas, 1,000", write=_inline),
        "headers": load("Headers, 1,000", write=_with_headers),
        "one-invalid": load("One invalid, 1,000", invalid=[500]),
        "all-invalid": load("All invalid, 1,000", invalid=range(1000)),
    }
