"""The requests that are measured, with the bytes that each should leave in Kafka."""

import gzip
import json
import random
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tests.support import radar
from tests.support.samples import framed, record_set, standard_bytes
from tests.support.site import BINARY, JSON_V2, Site, Topic, key

USER, SOURCE = (str(uuid.UUID(int=random.Random(n).getrandbits(128))) for n in (1, 2))


@dataclass(frozen=True, slots=True)
class Load:
    name: str
    topic: Topic
    body: bytes
    headers: dict[str, str]
    key: bytes
    values: list[bytes]


def acceleration(pick: random.Random, at: int) -> dict[str, Any]:
    time = round(1.7e9 + at * 0.0198, 3)
    value = {"time": time, "timeReceived": round(time + pick.random(), 3)}
    return value | {axis: round(pick.uniform(-1, 1), 8) for axis in "xyz"}


def _questionnaire(pick: random.Random, at: int) -> dict[str, Any]:
    time = round(1.7e9 + at * 60.5, 3)
    replies: list[object] = [{"int": 3}, {"string": "Several days"}, {"double": 0.75}, {"int": 250}]
    replies.append({"string": f"I slept for {pick.randrange(3, 11)} hours"})
    answers = [
        {
            "questionId": {"string": f"phq8_{number}"},
            "value": reply,
            "startTime": time + 5 * number,
            "endTime": time + 5 * number + 4.125,
        }
        for number, reply in enumerate(replies)
    ]
    times = {"time": time, "timeCompleted": time + 31.5, "timeNotification": {"double": time - 90}}
    return times | {"name": "PHQ8", "version": "0.4.2", "answers": answers}


def make_loads(site: Site) -> dict[str, Load]:
    def load(
        name: str,
        count: int,
        schema_name: str = radar.ACCELERATION,
        sample: Callable[[random.Random, int], dict[str, Any]] = acceleration,
        *,
        binary: bool = False,
    ) -> Load:
        schemas = radar.record_schemas()
        topic = site.topic(schemas[schema_name], schemas[radar.OBSERVATION_KEY])
        assert topic.key_id
        pick = random.Random(count)
        forms = [sample(pick, at) for at in range(count)]
        values = [standard_bytes(topic.value_schema, form) for form in forms]
        headers = site.headers(BINARY if binary else JSON_V2, sub=USER, sources=[SOURCE])
        if binary:
            body = record_set(values, source=SOURCE)
        else:
            batch = topic.batch(*forms, key=key(USER, SOURCE))
            body = json.dumps(batch, separators=(",", ":")).encode()
        if count > 1:
            body, headers["Content-Encoding"] = gzip.compress(body, 6), "gzip"
        stored_key = framed(topic.key_id, standard_bytes(topic.key_schema, key(USER, SOURCE)))
        stored = [framed(topic.value_id, value) for value in values]
        return Load(name, topic, body, headers, stored_key, stored)

    return {
        "json": load("JSON, 1,000", 1000),
        "binary": load("RecordSet, 1,000", 1000, binary=True),
        "questionnaire": load("Questionnaire, 1,000", 1000, radar.QUESTIONNAIRE, _questionnaire),
        "single": load("JSON, 1", 1),
        "large": load("JSON, 10,000", 10_000),
    }
