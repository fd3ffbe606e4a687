"""A simulated month of 200 participants, with each fault planted. `pytest -s` prints the figures.

Every record is posted through the routes at its simulated time. The list is read each morning, and
by `status` at the end. MONTH_SEEDS sets the number of months.
"""

import os
import random
from collections import Counter
from dataclasses import dataclass, field

import pytest

from app.activity.store import ActivityStore
from app.blocks.format import Block, block_key, block_value
from app.console.attention import Attention
from tests.console.study import DAY, HOUR
from tests.console.support import load
from tests.proxy.caller import CLIENT

DAYS = 30
#: Each fault, and the reason for which it must be listed at the end.
FAULTS = {
    "dead watch": "stopped",
    "dead phone beside a connector": "stopped",
    "lost on day two": "stopped",
    "gave up the weekly task": "stopped",
    "clock in 1970": "wrong_clock",
    "clock in 2035": "wrong_clock",
    "all in quarantine": "quarantined",
    "expired token": "refused",
    "refused watch": "refused",
    "one bad answer": "refused",
    "never paired": "never_sent",
    "watch never sent": "never_sent",
    "withdrawn": None,
    "blocked": None,
}
PLANTED_EACH = 4


@dataclass
class Person:
    user: str
    fault: str | None
    #: These count days from the month's start.
    enrolled: int
    fault_from: int
    offline: range
    new_phone_from: int
    backlog: list = field(default_factory=list)

    def has(self, fault, day):
        return self.fault == fault and day >= self.fault_from


def people(draw):
    faults = [fault for fault in FAULTS for _ in range(PLANTED_EACH)]
    for number, fault in enumerate(faults + [None] * (200 - len(faults))):
        enrolled, fault_from = draw.randrange(10), draw.randrange(16, 26)
        if fault in ("lost on day two", "gave up the weekly task"):
            fault_from = enrolled + 1
        away = draw.randrange(11, 23)
        offline = range(away, away + draw.randrange(2, 7) * (not fault and draw.random() < 0.25))
        new_phone_from = draw.randrange(12, 28) if not fault and draw.random() < 0.15 else 99
        yield Person(f"u{number:03}", fault, enrolled, fault_from, offline, new_phone_from)


def measurements(who, day, draw):
    """Yield the device, the topic and the hours of what is measured on a day."""
    phone = "phone-new" if day >= who.new_phone_from else "phone"
    if who.fault == "dead phone beside a connector":
        yield "fitbit", "connect_fitbit_steps", [6, 12, 18]
    ends_all = ("dead phone beside a connector", "lost on day two", "withdrawn")
    if any(who.has(fault, day) for fault in ends_all):
        return
    yield phone, "steps", [hour + draw.random() for hour in range(0, 23, 3)]
    if not (who.has("dead watch", day) or who.fault == "watch never sent"):
        yield "watch", "pulse", [hour + draw.random() for hour in range(7, 23, 3)]
    yield phone, "daily", [draw.uniform(7, 23)]
    if (day - who.enrolled) % 7 == 0 and not who.has("gave up the weekly task", day):
        # The answer comes at any time in the two days after it is asked for.
        yield phone, "weekly", [draw.uniform(7, 47 if day > who.enrolled else 23)]
    if draw.random() < 0.35:
        yield phone, "irregular", [draw.uniform(7, 23)]


def upload(study, who, day, start_s, draw):
    """Each device sends what it has, late in the evening."""
    who.backlog += [
        (device, topic, start_s + (day * 24 + hour) * HOUR)
        for device, topic, hours in measurements(who, day, draw)
        for hour in hours
    ]
    sent_s = start_s + (day + 1) * DAY - 600
    if day in who.offline:
        return
    batches = {}
    for device, topic, time_s in who.backlog:
        if time_s <= sent_s:
            batches.setdefault((device, topic), []).append(time_s)
    who.backlog = [each for each in who.backlog if each[2] > sent_s]
    for at, ((device, topic), times) in enumerate(batches.items()):
        more, ago_s = CLIENT if device == "fitbit" else {}, study.now - sent_s - at
        if who.has("clock in 1970", day) or who.has("clock in 2035", day):
            times = [time_s - start_s + (0 if "1970" in who.fault else 2.06e9) for time_s in times]
        if who.has("all in quarantine", day):
            times = ["soon"] * len(times)
        if who.has("expired token", day):
            more = {"exp": 1}
        if who.has("refused watch", day):
            more = {"sources": [f"phone-{who.user}"]}
        if who.has("one bad answer", day) and topic == "daily":
            study.post(who.user, topic, ago_s + 0.5, body={"value_schema_id": 9999})
        study.post(who.user, topic, ago_s, times=times, source=device, **more)


@pytest.mark.parametrize("seed", range(int(os.environ.get("MONTH_SEEDS", 1))))
def test_every_planted_fault_is_listed_and_no_daily_or_weekly_stream_is_a_false_alarm(
    study, portal, seed
):
    draw, start_s = random.Random(seed), study.now - DAYS * DAY - 8 * HOUR
    everybody, caches, alarms, mornings = list(people(draw)), study.caches(), Counter(), 0
    activity = []
    with study.at(study.now - start_s):
        caches.activity = ActivityStore()
    for day in range(DAYS):
        for who in everybody:
            if day >= who.enrolled and who.fault != "never paired":
                upload(study, who, day, start_s, draw)
        activity += (written := study.take_activity())
        # A running gateway says every few seconds that it reaches Kafka.
        morning_s = start_s + (day + 1) * DAY + 8 * HOUR
        with study.at(study.now - morning_s):
            load(written, caches.activity).heard_ms[False] = int(morning_s * 1000)
            listed = {
                e.who.name.user: e
                for e in Attention(caches, DAY * 1000, is_rehearsal=False).assess("radar")
            }
        # While a phone is offline its data is missing, so that alarm is true.
        for who in everybody:
            if not who.fault and day >= who.enrolled and day not in who.offline:
                alarms.update(concern.topic for concern in listed[who.user].concerns)
                mornings += 1

    for who in everybody:
        kinds = ["phone", "watch", *["phone-new"] * (who.new_phone_from < DAYS)]
        devices = [f"{kind}-{who.user}" for kind in kinds if who.fault != "never paired"]
        status = "DISCONTINUED" if who.fault == "withdrawn" else "ACTIVATED"
        portal.enrol(who.user, *devices, days_ago=DAYS - who.enrolled + 1, status=status)
        if who.fault == "blocked":
            study.block(block_key("user", who.user), block_value(Block("user", who.user, "Left")))
            assert study.post(who.user) == 403
    study.publish(activity=activity)
    rows = [row for row in study.rows() if row["attention"]]

    regular = [row for row in rows if row["topic"] != "irregular"]
    found = {(row["user"], reason) for row in regular for reason in row["attention"]}
    assert found == {(who.user, FAULTS[who.fault]) for who in everybody if FAULTS.get(who.fault)}
    assert alarms.keys() <= {"irregular"}
    healthy = {who.user for who in everybody if not who.fault}
    print(
        f"\nSeed {seed}: {len(found)} planted participants listed. False alarms on irregular "
        f"streams: {alarms['irregular']} in {mornings:,} healthy participants' mornings, and "
        f"{len(healthy & {row['user'] for row in rows})} of {len(healthy)} on the last day."
    )
