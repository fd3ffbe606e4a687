"""The embedded services, with topics and request bodies for tests."""

import itertools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

import schemas
from app.config import Settings, load_settings
from tests.support.gateway import gateway_file
from tests.support.samples import avro_datum

OBSERVATION_KEY = json.loads(schemas.read("observation_key"))
HEART_RATE = json.loads(schemas.read("heart_rate"))
JSON_V2 = "application/vnd.kafka.avro.v2+json"
BINARY = "application/vnd.radarbase.avro.v1+binary"

_numbers = itertools.count()


def key(user: str = "u-1", source: str = "s-1", project: str | None = "radar") -> dict[str, Any]:
    """An ObservationKey in JSON, by default one that the issuer's default token may write."""
    return {"projectId": project and {"string": project}, "userId": user, "sourceId": source}


def pulse(time: float = 1.0, **members: Any) -> dict[str, Any]:
    """A HeartRate in JSON."""
    return {"time": time, "beatsPerMinute": 60.0, "confidence": None} | members


@dataclass(frozen=True)
class Topic:
    name: str
    key_schema: Any
    value_schema: Any
    key_id: int | None
    value_id: int
    broker: Any

    def batch(self, *values: Any, key: Any = key(), **members: Any) -> dict[str, Any]:  # noqa: B008
        """A request body in which the values share one key."""
        ids = {"key_schema_id": self.key_id, "value_schema_id": self.value_id}
        return ids | {"records": [{"key": key, "value": value} for value in values]} | members

    def messages(self) -> list[Any]:
        return self.broker.read(self.name)

    def keys(self) -> list[Any]:
        return [avro_datum(self.key_schema, message.key()) for message in self.messages()]

    def values(self) -> list[Any]:
        return [avro_datum(self.value_schema, message.value()) for message in self.messages()]


@dataclass(frozen=True)
class Site:
    """The broker and the registry may be the embedded ones or real ones."""

    broker: Any
    registry: Any
    issuer: Any

    def topic(self, value: Any = HEART_RATE, key: Any = OBSERVATION_KEY, **options: Any) -> Topic:
        """A new topic. With a `key` of None it has no key subject.

        A running gateway may take 2 s to notice it.
        """
        name = f"topic_{next(_numbers)}"
        self.broker.create_topic(name, **options)
        key_id = None if key is None else self.registry.register(f"{name}-key", json.dumps(key))
        value_id = self.registry.register(f"{name}-value", json.dumps(value))
        return Topic(name, key, value, key_id, value_id, self.broker)

    def gateway_file(self, **sections: Any) -> dict[str, Any]:
        return gateway_file(self.broker.bootstrap, self.registry.url, self.issuer.url, **sections)

    def settings(self, directory: Path, **sections: Any) -> Settings:
        path = directory / "gateway.yml"
        path.write_text(yaml.safe_dump(self.gateway_file(**sections), sort_keys=False))
        return load_settings(path, environ={})

    def headers(self, content_type: str = JSON_V2, **claims: Any) -> dict[str, str]:
        token = self.issuer.token(**claims)
        return {"Authorization": f"Bearer {token}", "Content-Type": content_type}
