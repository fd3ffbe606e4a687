"""The audit must see each kind of broken promise."""

from types import SimpleNamespace

import pytest

from tests.faults.audit import audit
from tests.faults.traffic import Attempt, value_bytes
from tests.support.samples import framed, standard_bytes
from tests.support.site import OBSERVATION_KEY, key

ATTEMPTS = [
    Attempt("u-1", range(2), False, 200, 0.1),
    Attempt("u-1", range(2, 3), True, 422, 0.1),
    Attempt("u-1", range(3, 4), False, 504, 0.1),
]


def message(value):
    data = value_bytes(value) if isinstance(value, int) else value
    stored_key = framed(1, standard_bytes(OBSERVATION_KEY, key()))
    return SimpleNamespace(key=lambda: stored_key, value=lambda: framed(2, data))


@pytest.mark.parametrize(
    ("stored", "violations"),
    [
        ([0, 1], {}),
        ([0, 3, 1], {}),
        ([0, 1, 3, 3], {}),
        ([0], {"lost": 1}),
        ([0, 1, 1], {"stored twice": 1}),
        ([1, 0], {"out of order": 1}),
        ([0, 1, 2], {"refused but stored": 1}),
        ([0, 1, 9], {"never sent": 1}),
        ([0, value_bytes(1) + b"!"], {"altered": 1}),
    ],
)
def test_the_audit_names_what_is_wrong(stored, violations):
    assert audit(ATTEMPTS, map(message, stored)).violations == violations
