"""The audit must see each kind of broken promise."""

from types import SimpleNamespace

import pytest

from tests.faults.audit import Audit, audit
from tests.faults.kinds import Kind
from tests.faults.phone import NO_ANSWER, Attempt, Batch, Phone, value_bytes
from tests.faults.soak import BROKEN_PROMISE, TOO_SLOW, Soak, Step
from tests.support.samples import framed, standard_bytes
from tests.support.site import OBSERVATION_KEY, key

TOPIC = SimpleNamespace(name="t", key_id=1, value_id=2)
OWN_KEY = framed(1, standard_bytes(OBSERVATION_KEY, key()))


def batch(numbers, due_status, statuses, fault=Kind.NONE):
    return Batch(numbers, due_status, tuple(Attempt(each, numbers, fault) for each in statuses))


BATCHES = [
    batch(range(2), 200, (200,)),
    batch(range(-1, 0), 422, (503, 422)),
    batch(range(2, 4), 200, (502, 200), Kind.GATEWAY),
    batch(range(4, 5), 200, (504,)),
]


def message(value, stored_key=OWN_KEY):
    data = framed(2, value_bytes(value)) if isinstance(value, int) else value
    return SimpleNamespace(key=lambda: stored_key, value=lambda: data)


def audited(stored, batches=BATCHES, **members):
    phone = Phone(TOPIC, "radar", "u-1", "s-1", batches=batches, **members)
    return audit([phone], lambda _: [m if hasattr(m, "key") else message(m) for m in stored])


@pytest.mark.parametrize(
    ("stored", "violations"),
    [
        ([0, 1, 2, 3], {}),
        ([0, 1, 3, 2, 3, 4, 2], {}),
        ([0, 2, 3], {"lost": 1}),
        ([0, 1, 1, 2, 3], {"stored twice for no reason": 1}),
        ([1, 0, 2, 3], {"out of order": 1}),
        ([0, 1, -1, 2, 3], {"refused but stored": 1}),
        ([0, 1, 2, 3, 9], {"never sent": 1}),
        ([0, 1, 2, framed(2, value_bytes(3) + b"!")], {"altered": 1}),
        ([0, 1, 2, framed(9, value_bytes(3))], {"wrong schema id": 1}),
        ([0, 1, 2, message(3, framed(9, OWN_KEY[5:]))], {"foreign key": 1, "lost": 1}),
    ],
)
def test_the_audit_names_what_is_wrong(stored, violations):
    assert audited(stored).violations == violations


@pytest.mark.parametrize(
    ("change", "old", "new", "violations"),
    [
        ("added", (2, b""), (3, b"\x02"), {}),
        ("added", (3, b"\x00"), (3, b"\x02"), {}),
        ("added", (2, b""), (2, b""), {"wrong schema id": 1}),
        ("added", (2, b""), (3, b"\x00"), {"altered": 1}),
        ("renamed", (2, b""), (3, b""), {}),
        ("renamed", (3, b""), (3, b""), {"wrong schema id": 1}),
    ],
)
def test_the_audit_follows_a_schema_change(change, old, new, violations):
    stored = [framed(id_, value_bytes(n) + tail) for n, (id_, tail) in enumerate((old, new))]
    result = audited(stored, BATCHES[:1], change=change, new_id=3, upgraded_at=1)
    assert result.violations == violations


@pytest.mark.parametrize(
    ("statuses", "schema_ids", "in_both"),
    [((504, 200), (2, 3), 1), ((504, 200), (2, 3, 3), 0), ((200,), (2, 3), 1)],
)
def test_a_copy_in_each_schema_is_a_duplicate_too(statuses, schema_ids, in_both):
    stored = [framed(id_, value_bytes(0) + bytes(id_ - 2)) for id_ in schema_ids]
    result = audited(stored, [batch(range(1), 200, statuses, Kind.BROKER)], new_id=3)
    assert result.without_key.in_both_schemas == in_both
    assert result.violations == {"stored twice after a broker's fault": 1}


def test_a_status_that_is_neither_due_nor_an_outage_is_named():
    batches = [batch(range(1), 200, (401, 502, 200)), batch(range(-1, 0), 403, (422,))]
    assert audited([0], batches).violations == {"401 in place of 200": 1, "422 in place of 403": 1}


def test_duplicates_are_counted_apart_for_phones_with_a_key():
    result = audited([0, 1, 2, 2, 3], sends_retry_key=True)
    assert result.with_key.per_million(result.with_key.duplicated.total()) == 250_000
    assert (result.with_key.resent.total(), result.without_key.acknowledged) == (2, 0)


def test_each_duplicate_of_a_grown_batch_counts_for_the_fault_that_its_attempt_met():
    attempts = (
        Attempt(200, range(1), Kind.REPLY, reply_lost=True),
        Attempt(504, range(3), Kind.BROKER),
        Attempt(200, range(6), Kind.NONE),
    )
    result = audited([*range(6), *range(6)], [Batch(range(6), 200, attempts)])
    assert +result.without_key.resent == {Kind.REPLY: 1, Kind.BROKER: 2}
    assert +result.without_key.duplicated == {Kind.REPLY: 1, Kind.BROKER: 2, Kind.NONE: 3}
    assert result.violations == {
        "stored twice after a broker's fault": 2,
        "stored twice for no reason": 3,
    }


@pytest.mark.parametrize("statuses", [(200,), (504, 200), (504, 504)])
@pytest.mark.parametrize(
    ("fault", "exit_code"), [(Kind.BROKER, BROKEN_PROMISE), (Kind.GATEWAY, 0), (Kind.REPLY, 0)]
)
def test_a_duplicate_fails_the_run_if_a_broker_caused_it(statuses, fault, exit_code):
    result = audited([0, 0], [batch(range(1), 200, statuses, fault)])
    assert +result.without_key.duplicated == {fault: 1}
    assert Soak([], result).exit_code() == exit_code


@pytest.mark.parametrize(("seconds", "exit_code"), [(8.9, 0), (9.1, TOO_SLOW)])
def test_an_answer_must_come_within_nine_seconds(seconds, exit_code):
    result = audited([0], [Batch(range(1), 200, (Attempt(200, range(1), seconds=seconds),))])
    assert Soak([], result).exit_code() == exit_code


def test_slowness_has_another_exit_code_than_a_lost_record():
    quick, slow = ([Step(0, 0, "fault", recovery_s, 0, 0)] for recovery_s in (1, 6))
    unanswered = audited([0], [batch(range(1), 200, (NO_ANSWER, 200))])
    assert Soak(quick, Audit()).exit_code() == 0
    assert Soak(slow, Audit()).exit_code() == Soak(quick, unanswered).exit_code() == TOO_SLOW
    assert Soak(slow, audited([])).exit_code() == BROKEN_PROMISE
