"""A small simulated study that shows each reason for a call.

Everything is a real post through the gateway. Each phone first sends its earlier days as a backlog.
"""

import json
import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import click
import requests

import schemas
from app.demo.stage import Stage
from app.terminal import utc_text
from workers.telemetry.activity.recorder import WRITE_EVERY_S
from workers.telemetry.pipe import GATHER_S

PROJECT = "simulated-sleep-study"

_DAY_S = 86400
_POST_EVERY_S = 30.0
#: Each topic's device, its records on a full day, and the days between two such days.
_TOPICS = {
    "phone_step_count": ("phone", 24, 1),
    "phone_light": ("phone", 48, 1),
    "weekly_questionnaire": ("phone", 1, 7),
    "watch_pulse": ("watch", 48, 1),
}
_READING = {
    "type": "record",
    "name": "Reading",
    "namespace": "sluicegate.demo",
    "fields": [{"name": "time", "type": "double"}, {"name": "value", "type": "float"}],
}


@dataclass(frozen=True, slots=True)
class _Participant:
    user: str
    #: This field and the next two count days before today.
    enrolled: int
    away: range = range(0)
    fault_since: int = 0
    fault: str | None = None

    def source(self, device: str) -> str:
        return self.user.replace("participant", device)

    def has(self, fault: str, days_ago: float = 0) -> bool:
        return self.fault == fault and days_ago < self.fault_since


_PARTICIPANTS = (
    _Participant("participant-01", 40),
    _Participant("participant-02", 40, range(16, 20), 3, "invalid light"),
    _Participant("participant-03", 38),
    _Participant("participant-04", 35, range(0), 9, "dead watch"),
    _Participant("participant-05", 33, range(0), 12, "withdrawn"),
    _Participant("participant-06", 31, range(8, 10)),
    _Participant("participant-07", 30, range(20, 21), 1, "expired token"),
    _Participant("participant-08", 26),
    _Participant("participant-09", 22, range(0), 5, "watch in 1970"),
    _Participant("participant-10", 17, range(11, 12)),
    _Participant("participant-11", 12),
    _Participant("participant-12", 6, range(7), 7, "not paired"),
)


@contextmanager
def simulated_study(scene: Stage) -> Iterator[None]:
    """Send the backlogs, and keep the phones posting until the `with` block ends."""
    for topic in _TOPICS:
        scene.broker.create_topic(topic)
        scene.registry.register(f"{topic}-key", schemas.read("observation_key"))
    ids = {topic: scene.registry.register(f"{topic}-value", _READING) for topic in _TOPICS}
    scene.issuer.subjects[PROJECT] = [_subject(*each) for each in enumerate(_PARTICIPANTS)]
    phones, stopped = _Phones(scene, ids), threading.Event()
    phones.send_backlogs()
    phones.send_latest()
    # Until the gateway has written its counts, the console would say that nobody has sent.
    time.sleep(GATHER_S + WRITE_EVERY_S)

    def keep_posting() -> None:
        while not stopped.wait(_POST_EVERY_S):
            with suppress(requests.RequestException):
                phones.send_latest()

    threading.Thread(target=keep_posting, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def _subject(id_: int, who: _Participant) -> dict[str, Any]:
    devices = () if who.fault in ("not paired", "withdrawn") else ("phone", "watch")
    return {
        "id": id_,
        "login": who.user,
        "status": "DISCONTINUED" if who.fault == "withdrawn" else "ACTIVATED",
        "enrollmentDate": utc_text(time.time() - who.enrolled * _DAY_S),
        "sources": [{"sourceId": who.source(d), "sourceTypeModel": d.title()} for d in devices],
    }


class _Phones:
    def __init__(self, scene: Stage, schema_ids: dict[str, int]) -> None:
        self._scene, self._schema_ids = scene, schema_ids
        self._session, self._draw = requests.Session(), random.Random(7)

    def send_backlogs(self) -> None:
        # The gateway takes a moment to notice new topics.
        deadline, url = time.monotonic() + 30, f"{self._scene.url}/topics/{list(_TOPICS)[-1]}"
        headers = {"Authorization": f"Bearer {self._scene.issuer.token()}"}
        while not self._session.get(url, headers=headers, timeout=30).ok:
            if time.monotonic() > deadline:
                raise click.ClickException("The gateway does not take the simulated study's data.")
            time.sleep(0.2)
        for who in _PARTICIPANTS:
            days = [day for day in range(who.enrolled, -1, -1) if day not in who.away]
            shares = {day: self._draw.triangular(0.2, 1.1, 1) for day in days}
            for topic, (_, records, every) in _TOPICS.items():
                counts = {d: max(1, int(records * shares[d])) for d in days if d % every == 0}
                ages = [day + at / n for day, n in counts.items() for at in range(n)]
                self._post(who, topic, [age for age in ages if not who.has("expired token", age)])

    def send_latest(self) -> None:
        for who in _PARTICIPANTS:
            for topic in (topic for topic, (_, _, every) in _TOPICS.items() if every == 1):
                self._post(who, topic, [0], is_expired=who.has("expired token"))

    def _post(
        self, who: _Participant, topic: str, ages_days: list[float], *, is_expired: bool = False
    ) -> None:
        """Send those of the records that the participant's fault lets them make."""
        scene, now, device = self._scene, time.time(), _TOPICS[topic][0]
        key = {"projectId": {"string": PROJECT}, "userId": who.user, "sourceId": who.source(device)}
        records = []
        for age in ages_days:
            value: dict[str, object] = {"time": now - age * _DAY_S, "value": 60.0}
            if topic == "phone_light" and who.has("invalid light", age):
                value["value"] = "dark"
            if device == "watch" and who.has("watch in 1970", age):
                value["time"] = 3600.0
            is_dead = device == "watch" and who.has("dead watch", age)
            if not (is_dead or who.has("withdrawn", age) or who.has("not paired", age)):
                records.append({"key": key, "value": value})
        if not records:
            return
        token = scene.issuer.token(
            sub=who.user,
            roles=[f"{PROJECT}:ROLE_PARTICIPANT"],
            sources=[who.source("phone"), who.source("watch")],
            **{"iat": int(now) - 7200, "exp": int(now) - 3600} if is_expired else {},
        )
        ids = {"key_schema_id": scene.key_schema_id, "value_schema_id": self._schema_ids[topic]}
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        url, body = f"{scene.url}/topics/{topic}", json.dumps(ids | {"records": records})
        self._session.post(url, body, headers=headers, timeout=30)
