"""The day on which a record counts, through the routes and with Kafka in memory."""

import random
import time
from collections import Counter

import pytest

from app import create_app
from app.terminal import utc_text
from tests.console.support import load, parts_of, rows_in
from tests.proxy.caller import CLIENT, Caller, pulse_bytes, record_schema, v3_record
from tests.support import radar
from tests.support.memory_kafka import MemoryKafka
from tests.support.samples import Sampler, record_set
from tests.support.site import BINARY, OBSERVATION_KEY, Site, key, pulse

DAY = 86400
NOON = (time.time() // DAY - 5) * DAY + DAY / 2
DATE = utc_text(NOON)[:10]


@pytest.fixture
def site(site):
    return Site(MemoryKafka(), site.registry, site.issuer)


@pytest.fixture
def make_caller(site, tmp_path):
    return lambda: Caller(site, create_app(site.settings(tmp_path), site.broker).test_client())


def counted(site):
    return rows_in(load(parts_of(site.broker.activity)))


def test_every_way_in_counts_a_backlog_on_its_own_days(site, topic, make_caller):
    caller = make_caller()
    caller.post(topic, topic.batch(pulse(NOON), pulse(NOON - DAY), pulse(NOON + 60)))
    caller.post(topic, record_set([pulse_bytes(NOON - DAY), pulse_bytes(NOON)]), BINARY)
    caller.stream(topic, v3_record(NOON))

    (row,) = counted(site)
    assert row["measured_days"] == {utc_text(NOON - DAY)[:10]: 2, DATE: 4}
    assert (row["last_measured"], row["dated_by_arrival"]) == (utc_text(NOON + 60), 0)


NULLABLE = ["null", "double"]
DATED = {
    "milliseconds": ({"time": "double"}, {"time": NOON * 1e3}),
    "nanoseconds": ({"name": "string", "time": "double"}, {"name": "H10", "time": NOON * 1e9}),
    "a long": ({"time": "long"}, {"time": int(NOON * 1000)}),
    "a union": ({"time": NULLABLE}, {"time": {"double": NOON}}),
    "a local time": ({"dateTime": "string"}, {"dateTime": f"{DATE}T23:59:00"}),
    "a time zone": (
        {"dateTime": "string"},
        {"dateTime": f"{utc_text(NOON + DAY)[:10]}T01:00+09:00"},
    ),
    "a date": ({"date": "string", "timeReceived": "double"}, {"date": DATE, "timeReceived": 1.0}),
    "time comes first": (
        {"timeReceived": "double", "time": "double"},
        {"timeReceived": 1.0, "time": NOON},
    ),
    "a null": (
        {"time": NULLABLE, "timeCompleted": "double"},
        {"time": None, "timeCompleted": NOON},
    ),
    "not a number": (
        {"time": "double", "timeReceived": "double"},
        {"time": "NaN", "timeReceived": NOON},
    ),
    "not a date": (
        {"date": "string", "timeReceived": "double"},
        {"date": "soon", "timeReceived": NOON},
    ),
}


@pytest.mark.parametrize(("fields", "value"), DATED.values(), ids=DATED)
def test_the_first_usable_field_dates_a_record(site, make_caller, fields, value):
    topic = site.topic(record_schema(**fields))

    assert make_caller().post(topic, topic.batch(value, value)).status_code == 200

    assert [(row["measured_days"], row["attention"]) for row in counted(site)] == [({DATE: 2}, [])]


@pytest.mark.parametrize(
    ("name", "type_", "time_"), [("timeStart", "double", NOON), ("start", "long", int(NOON * 1000))]
)
def test_a_windows_key_dates_its_record(site, make_caller, name, type_, time_):
    key_schema = OBSERVATION_KEY | {
        "fields": [*OBSERVATION_KEY["fields"], {"name": name, "type": type_}]
    }
    topic = site.topic(record_schema(timeReceived="double"), key_schema)

    make_caller().post(topic, topic.batch({"timeReceived": 1.0}, key=key() | {name: time_}))

    assert counted(site)[0]["measured_days"] == {DATE: 1}


@pytest.mark.parametrize(
    ("schema", "value"), [(record_schema(steps="int"), {"steps": 1}), ("string", "a")]
)
def test_a_record_with_no_time_is_dated_by_its_arrival(site, make_caller, schema, value):
    topic = site.topic(schema)

    make_caller().post(topic, topic.batch(value))

    (row,) = counted(site)
    assert row["measured_days"] == {row["last_stored"][:10]: 1} and row["dated_by_arrival"] == 1
    assert (row["last_measured"], row["state"]) == (row["last_stored"], "sending")


@pytest.mark.parametrize("seed", range(3))
def test_each_owners_days_are_exact_wherever_the_time_stands(site, make_caller, seed):
    topic, draw = site.topic(record_schema(name="string", time=NULLABLE)), random.Random(seed)
    records, expected = [], Counter()
    for _ in range(60):
        user, names = draw.choice(["ana", "ben"]), draw.choice([["a"], ["a", "b"], ["a", "long"]])
        for _ in range(draw.randrange(1, 6)):
            time_ = NOON - draw.uniform(0, 9 * DAY)
            value = {"name": draw.choice(names), "time": {"double": time_}}
            records.append({"key": key(user), "value": value})
            expected[user, utc_text(time_)[:10]] += 1

    make_caller().post(topic, topic.batch(records=records), **CLIENT)

    days = {(r["user"], day): n for r in counted(site) for day, n in r["measured_days"].items()}
    assert days == expected


def test_absurd_dates_take_no_memory_and_hide_no_real_one(site, topic, make_caller):
    draw = random.Random(0)
    times = [NOON + DAY * days for days in range(-20_000, 20_000, 7) if not -95 < days < 8]
    times += [draw.choice([-1, 1]) * 10 ** draw.uniform(25, 308) for _ in range(1000)]

    make_caller().post(topic, topic.batch(*map(pulse, [*times, NOON, 0.0])))

    (row,) = counted(site)
    assert (row["measured_days"], row["last_measured"]) == ({DATE: 1}, utc_text(NOON))
    assert row["records"] == len(times) + 2 and len(parts_of(site.broker.activity)[0][1]) < 150


def test_every_radar_schema_with_a_time_is_dated_by_it(site, make_caller):
    schemas = radar.record_schemas().values()
    dated = [s for s in schemas if "time" in (field["name"] for field in s["fields"])]
    topics = [site.topic(schema) for schema in dated]
    caller = make_caller()
    for topic in topics:
        sampler = Sampler(topic.value_schema, 1, extreme=False)
        values = [sampler.sample()[0] | {"time": NOON} for _ in range(3)]
        assert caller.post(topic, topic.batch(*values)).status_code == 200

    assert [row["measured_days"] for row in counted(site)] == [{DATE: 3}] * 200
