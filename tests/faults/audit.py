"""Compares what the senders were told with what Kafka holds."""

import struct
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from tests.faults.traffic import NO_ANSWER, Attempt, value_bytes
from tests.support.samples import avro_datum
from tests.support.site import OBSERVATION_KEY


@dataclass
class Audit:
    #: Records, by the status that their batch got.
    records: Counter[int] = field(default_factory=Counter)
    #: Broken promises, by kind. Empty if all were kept.
    violations: Counter[str] = field(default_factory=Counter)
    #: Records that got a 5xx and are stored all the same, or even twice, which is allowed.
    stored_despite_failure: int = 0
    repeated_despite_failure: int = 0
    slowest_s: float = 0.0


@cache
def _sender(key: bytes) -> str:
    return avro_datum(OBSERVATION_KEY, key)["userId"]


def audit(attempts: Iterable[Attempt], messages: Iterable[Any]) -> Audit:
    """`messages` must come in each partition's own order."""
    result = Audit()
    wrong = result.violations
    #: For each sender and number, its place among that sender's stored records.
    places: defaultdict[str, dict[int, int]] = defaultdict(dict)
    repeated: defaultdict[str, set[int]] = defaultdict(set)
    for message in messages:
        sender = _sender(message.key())
        own = places[sender]
        number = int(struct.unpack_from("<d", message.value(), 5)[0])
        wrong["altered"] += message.value()[5:] != value_bytes(number)
        if number in own:
            repeated[sender].add(number)
        own.setdefault(number, len(own))
    latest: defaultdict[str, int] = defaultdict(lambda: -1)
    for attempt in attempts:
        found = [places[attempt.sender].pop(number, None) for number in attempt.numbers]
        stored = [place for place in found if place is not None]
        twice = len(repeated[attempt.sender].intersection(attempt.numbers))
        refused = 400 <= attempt.status < 500
        result.records[attempt.status] += len(found)
        result.slowest_s = max(result.slowest_s, attempt.seconds)
        wrong["no answer in time"] += attempt.status == NO_ANSWER
        wrong["good batch blamed"] += refused and not attempt.spoiled
        if refused or attempt.spoiled:
            wrong["refused but stored"] += len(stored)
            wrong["bad batch accepted"] += attempt.status == 200
        elif attempt.status == 200:
            wrong["lost"] += len(found) - len(stored)
            wrong["stored twice"] += twice
            for place in stored:
                wrong["out of order"] += place < latest[attempt.sender]
                latest[attempt.sender] = place
        else:
            result.stored_despite_failure += len(stored)
            result.repeated_despite_failure += twice
    wrong["never sent"] = sum(map(len, places.values()))
    result.violations = +wrong
    return result
