"""A small simulated study, for the console to show.

Today's uploads are real posts through the gateway. The days before are invented, and written
straight to the activity topic, since a gateway counts everything under the day it arrives.
"""

import json
import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import requests

import schemas
from app.config import load_settings
from app.demo.stage import Stage
from app.pool import command_config
from workers.telemetry.activity.format import (
    DAY_MS,
    NONE,
    ActivityKey,
    Counts,
    Increment,
    LastRefusal,
)
from workers.telemetry.activity.totals import Totals
from workers.topics.admin import Admin
from workers.topics.shared import ACTIVITY, TopicWriter

PROJECT = "simulated-sleep-study"

_POST_EVERY_S = 30.0
#: Each topic's device, and its records on a full day.
_TOPICS = {
    "phone_step_count": ("phone", 1400),
    "phone_battery_level": ("phone", 290),
    "phone_light": ("phone", 4300),
    "watch_pulse": ("watch", 8600),
}
_READING = {
    "type": "record",
    "name": "Reading",
    "namespace": "sluicegate.demo",
    "fields": [{"name": "time", "type": "double"}, {"name": "value", "type": "float"}],
}


@dataclass(frozen=True, slots=True)
class Phone:
    user: str
    #: This field and those below count days before today.
    enrolled: int
    silent_since: int | None = None
    expired_since: int | None = None
    #: The days on which the phone was offline.
    away: range = range(0)


PHONES = (
    Phone("participant-01", 40),
    Phone("participant-02", 40, away=range(16, 20)),
    Phone("participant-03", 38),
    Phone("participant-04", 35, silent_since=5),
    Phone("participant-05", 33),
    Phone("participant-06", 31, away=range(8, 10)),
    Phone("participant-07", 30, expired_since=2),
    Phone("participant-08", 26),
    Phone("participant-09", 22),
    Phone("participant-10", 17, away=range(11, 12)),
    Phone("participant-11", 12),
    Phone("participant-12", 6),
)


@contextmanager
def simulated_study(scene: Stage) -> Iterator[None]:
    """Keep the phones posting until the `with` block ends. Raises SharedTopicError."""
    for topic in _TOPICS:
        scene.broker.create_topic(topic)
        scene.registry.register(f"{topic}-key", schemas.read("observation_key"))
    ids = {topic: scene.registry.register(f"{topic}-value", _READING) for topic in _TOPICS}
    stopped = threading.Event()
    posting = threading.Thread(target=_keep_posting, args=(scene, ids, stopped), daemon=True)
    posting.start()
    try:
        _write_history(scene)
        yield
    finally:
        stopped.set()


def _keep_posting(scene: Stage, schema_ids: dict[str, int], stopped: threading.Event) -> None:
    with requests.Session() as session:
        # The gateway takes a moment to notice new topics.
        while not stopped.wait(0.2):
            with suppress(requests.RequestException):
                last = f"{scene.url}/topics/{list(_TOPICS)[-1]}"
                if session.get(last, headers=_headers(scene, PHONES[0]), timeout=10).ok:
                    break
        while not stopped.is_set():
            for phone in (each for each in PHONES if each.silent_since is None):
                for topic, schema_id in schema_ids.items():
                    url, body = (
                        f"{scene.url}/topics/{topic}",
                        _batch(scene, phone, topic, schema_id),
                    )
                    with suppress(requests.RequestException):
                        session.post(url, body, headers=_headers(scene, phone), timeout=10)
            stopped.wait(_POST_EVERY_S)


def _headers(scene: Stage, phone: Phone) -> dict[str, str]:
    expired = {}
    if phone.expired_since is not None:
        expiry = int(time.time()) - phone.expired_since * 86400
        expired = {"iat": expiry - 3600, "exp": expiry}
    token = scene.issuer.token(
        sub=phone.user,
        user_name=phone.user,
        roles=[f"{PROJECT}:ROLE_PARTICIPANT"],
        sources=sorted({_source(phone, topic) for topic in _TOPICS}),
        **expired,
    )
    return {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}


def _source(phone: Phone, topic: str) -> str:
    return phone.user.replace("participant", _TOPICS[topic][0])


def _batch(scene: Stage, phone: Phone, topic: str, schema_id: int) -> str:
    key = {
        "projectId": {"string": PROJECT},
        "userId": phone.user,
        "sourceId": _source(phone, topic),
    }
    values = ({"time": time.time() - age, "value": random.uniform(40, 90)} for age in (2, 1, 0))
    records = [{"key": key, "value": value} for value in values]
    ids = {"key_schema_id": scene.key_schema_id, "value_schema_id": schema_id}
    return json.dumps(ids | {"records": records})


def _write_history(scene: Stage) -> None:
    totals, draw = Totals(), random.Random(7)
    today = time.time_ns() // 1_000_000 // DAY_MS
    for phone in PHONES:
        for days_ago in range(phone.enrolled, 0, -1):
            totals.add(_invented_day(phone, days_ago, today - days_ago, draw))
    config = command_config(load_settings(scene.config_file, environ={}))
    Admin(config).ensure_topic(ACTIVITY)
    writer = TopicWriter(config, ACTIVITY.name, keep_trying_s=30)
    writer.write((key, value) for _, key, value in totals.unwritten())


def _invented_day(
    phone: Phone, days_ago: int, day: int, draw: random.Random
) -> Iterator[Increment]:
    if days_ago in phone.away or days_ago <= (phone.silent_since or 0):
        return
    whose, at_ms = ActivityKey(day, False, NONE, PROJECT, phone.user), (day + 1) * DAY_MS - 600_000
    share, has_bad_signal = draw.triangular(0.15, 1, 0.9), draw.random() < 0.015
    for topic, (_, records) in _TOPICS.items():
        if days_ago <= (phone.expired_since or 0):
            yield whose, NONE, topic, _refused("token_rejected", "The token has expired", at_ms, 96)
            continue
        source = _source(phone, topic)
        yield whose, source, topic, Counts(int(records * share * draw.uniform(0.8, 1)), at_ms)
        if has_bad_signal and topic == "watch_pulse":
            message = "The body did not arrive in time"
            yield whose, NONE, topic, _refused("upload_timeout", message, at_ms - 3_600_000, 3)


def _refused(check: str, message: str, at_ms: int, count: int) -> Counts:
    return Counts(refusals={check: count}, last_refusal=LastRefusal(at_ms, check, None, message))
