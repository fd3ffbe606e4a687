"""From a gateway's totals, through the topic's records, to a reader's sums."""

import random
import time
import tracemalloc
from collections import Counter
from pathlib import Path

import pytest
from msgspec import msgpack

from tests.console.support import alive, event, load, parts_of, pick, rows_in, written
from workers.telemetry.activity.format import totals_value
from workers.telemetry.activity.recorder import expired_keys
from workers.telemetry.activity.totals import Totals
from workers.topics.reader import KafkaRecord


@pytest.mark.parametrize("seed", range(5))
def test_sums_are_exact_despite_restarts_evictions_and_repeated_writes(seed):
    draw, sent, topic = random.Random(seed), Counter(), []
    gateways = [Totals(max_bytes=5000) for _ in range(3)]
    for _ in range(600):
        user, name, at = f"u{draw.randrange(20)}", f"t{draw.randrange(4)}", draw.randrange(3)
        gateways[at].add([event(user, draw.randrange(72), records=3, topic=name)])
        sent[user, name] += 3
        if draw.random() < 0.1:
            # Kafka took this write, but its answer was lost.
            topic += [(key, value) for _, key, value in gateways[at].unwritten()]
        elif draw.random() < 0.2:
            topic += written(gateways[at])
            gateways[at] = gateways[at] if draw.random() < 0.8 else Totals(max_bytes=5000)
    topic += [record for gateway in gateways for record in written(gateway)]
    late_copies = draw.sample(topic, 50)

    for records in (topic, topic + late_copies, dict(topic).items()):
        rows = rows_in(load(records))
        assert {(row["user"], row["topic"]): row["records"] for row in rows} == sent


def test_memory_is_bounded_whether_or_not_kafka_takes_writes():
    def fill(totals, is_kafka_up):
        for user in range(300):
            if totals.is_full:
                return
            totals.add(event(f"u{user}", records=1, topic=f"topic_{n}") for n in range(220))
            if is_kafka_up:
                written(totals)

    for is_kafka_up in (True, False):
        tracemalloc.start()
        totals = Totals(max_bytes=300_000)
        fill(totals, is_kafka_up)
        held_bytes = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert held_bytes < 450_000 and totals.is_full != is_kafka_up


def test_one_user_cannot_make_projects_without_end():
    rows = rows_in(load(parts_of(event("ana", records=1, project=f"p{n}") for n in range(99))))

    assert len(rows) == 17 and sum(row["records"] for row in rows) == 99


def test_one_users_day_has_a_bounded_number_of_rows():
    rows = rows_in(load(parts_of(event("ana", records=1, topic=f"t{n}") for n in range(1200))))

    assert len(rows) == 1001 and sum(row["records"] for row in rows) == 1200


def test_an_erased_part_is_not_written_again():
    totals = Totals()
    totals.add([event("ana", records=5), event("ben", records=5)])
    topic = written(totals)
    store, anas_key = load(topic), topic[0][0]

    totals.forget({anas_key})
    assert pick(rows_in(load([(anas_key, None)], store)), "user") == [("ben",)]
    totals.add([event("ana", records=1), event("ben", records=1)])

    assert pick(rows_in(load(written(totals), store)), "user", "records") == [
        ("ana", 1),
        ("ben", 6),
    ]


def test_days_older_than_ninety_are_hidden_and_then_deleted():
    parts = parts_of(event("ana", 24 * days, records=days) for days in (92, 91, 90, 1))

    assert pick(rows_in(load(parts)), "records") == [(91,)]
    records = [KafkaRecord(0, 0, *part) for part in parts]
    assert expired_keys(records, int(time.time() * 1000)) == {key for key, _ in parts[:2]}


def test_records_in_other_formats_are_counted_and_left_out():
    whose = event("ana")[0]
    others = [
        b"\xff",
        msgpack.encode([2, whose, 1, {}]),
        totals_value(whose, 1, msgpack.encode("text")),
        totals_value(whose, 1, msgpack.encode({"s": {"t": [2**63 - 1]}})),
    ]

    store = load(
        [*zip(b"a b c d".split(), others, strict=True), *parts_of([event("ben", records=1)])]
    )

    assert len(store.unreadable) == 4 and pick(rows_in(store), "user") == [("ben",)]


def refused(hours_ago, **more):
    return event("ana", hours_ago, check="forbidden", **more)


def stored(hours_ago, **more):
    return event("ana", hours_ago, records=1, **more)


STATES = {
    "recent success": ([stored(23)], "sending"),
    "old success": ([stored(25)], "silent"),
    "refused since": ([stored(2), refused(1)], "stuck"),
    "refused and then gone quiet": ([stored(300), refused(200)], "stuck"),
    "recovered": ([refused(2), stored(1)], "sending"),
    "another topic works": ([refused(2), stored(1, topic="other")], "stuck"),
    "another source works": ([refused(2), stored(1, source="other")], "stuck"),
    "gave the batch up": ([refused(30), stored(1, topic="other")], "sending"),
    "new token": ([refused(2, source=""), stored(1)], "sending"),
    "new token, second project": ([refused(2, source="", project="a"), stored(1)], "sending"),
    "only the watch works": ([refused(2, source=""), stored(1, topic="watch")], "stuck"),
}


@pytest.mark.parametrize(("events", "state"), STATES.values(), ids=STATES)
def test_who_is_stuck_and_who_is_silent(events, state):
    rows = rows_in(load([*parts_of(events), alive()]))

    states = {row["state"] for row in rows if row["project"] == "radar"}
    assert state == next(each for each in ("stuck", "silent", "sending") if each in states)


def test_the_sum_stays_exact_as_todays_totals_change_and_days_pass(monkeypatch):
    totals, store, real_ns = Totals(), None, time.time_ns()
    # One count reaches the topic late, as from a gateway that was cut off.
    for hours_ago, late_hours in (
        (96, 0),
        (95, 0),
        (72, 0),
        (48, 0),
        (48, 32),
        (1, 0),
        (0, 0),
        (0, 0),
    ):
        totals.add([event("ana", hours_ago + late_hours, records=1)])
        now_ns = real_ns - hours_ago * 36 * 10**11
        monkeypatch.setattr(time, "time_ns", lambda now_ns=now_ns: now_ns)
        store = load(written(totals), store)

    (row,) = rows_in(store)
    assert row["records"] == sum(row["measured_days"].values()) == 8


def test_what_version_0_2_recorded_opens_whole_and_is_dated_by_arrival(monkeypatch):
    value = bytes.fromhex((Path(__file__).parent / "written_by_0.2.hex").read_text())
    monkeypatch.setattr(time, "time_ns", lambda: (20800 * 86400 + 7200) * 10**9)

    rows = {row["topic"]: row for row in rows_in(load([(b"key", value)]))}

    assert pick(rows.values(), "topic", "records", "quarantined", "refusals", "stuck") == [
        ("light", 0, 0, 1, True),
        ("pulse", 7, 0, 0, False),
        ("steps", 120, 3, 2, False),
    ]
    steps = rows["steps"]
    assert (steps["measured_days"], steps["dated_by_arrival"]) == ({"2026-12-13": 120}, 120)
    assert (steps["last_measured"], steps["last_stored"][-9:]) == (
        "2026-12-13T01:00:00Z",
        "01:00:01Z",
    )
    assert steps["last_refusal"]["path"] == "records[0].value.time"
