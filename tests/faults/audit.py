"""Compares what the phones were told with what Kafka holds.

It reads each topic once, and keeps one byte for each record that was sent.
"""

import base64
import json
import struct
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from tests.faults.kinds import Kind
from tests.faults.phone import (
    DEFAULT_BATTERY,
    NO_ANSWER,
    PULSES,
    SENT_BATTERY,
    Batch,
    Phone,
    value_bytes,
)
from tests.support.samples import framed, standard_bytes
from tests.support.site import OBSERVATION_KEY, key

#: The gateway promises an answer within this time.
ANSWER_S = 9
#: The statuses with which the gateway may answer any batch during an outage.
_OUTAGES = (502, 503, 504)
_HEAD = struct.Struct("<5sd")
#: How a record can be stored. The first two are bits, which together give the third.
_IN_OLD_SCHEMA, _IN_NEW_SCHEMA, _IN_BOTH_SCHEMAS, _TWICE_IN_ONE_SCHEMA = 1, 2, 3, 4
_TAILS = [value_bytes(number)[8:] for number in range(PULSES)]


@dataclass
class Tally:
    """Records, as their phones see them."""

    acknowledged: int = 0
    lost: int = 0
    #: Those that were sent more than once, by the fault that their failed attempt met.
    resent: Counter[Kind] = field(default_factory=Counter)
    #: Those that are stored more than once, likewise. If a record was sent only once, the Kafka
    #: client has repeated it, and it counts for the fault that its only attempt met.
    duplicated: Counter[Kind] = field(default_factory=Counter)
    #: How many of the duplicated records have one copy in each version of their schema.
    in_both_schemas: int = 0

    def per_million(self, records: int) -> float:
        return 1e6 * records / max(1, self.acknowledged)


@dataclass
class Audit:
    with_key: Tally = field(default_factory=Tally)
    without_key: Tally = field(default_factory=Tally)
    #: Posts, by their status.
    statuses: Counter[int] = field(default_factory=Counter)
    #: Stored records, by the version of their schema.
    versions: Counter[int] = field(default_factory=Counter)
    quarantined: int = 0
    #: Broken promises about records and statuses, by kind. Empty if all were kept.
    violations: Counter[str] = field(default_factory=Counter)
    slowest_s: float = 0.0
    #: Posts that were not answered within ANSWER_S of the end of their upload.
    late_posts: int = 0


class _Stored:
    """What Kafka holds of one phone."""

    def __init__(self, phone: Phone) -> None:
        self.phone = phone
        sent = max((batch.numbers.stop for batch in phone.batches), default=0)
        #: How each number is stored. Zero if it is not.
        self.copies = bytearray(sent)
        #: How far 0, 1, 2 and so on appear in order. Failed attempts may lie in between.
        self.in_order = 0
        self.upgraded_at = sent if phone.upgraded_at is None else phone.upgraded_at
        # For old and new records: each frame that they may have, and what it adds to the value.
        self.old_frame = framed(phone.topic.value_id, b"")
        self.old, self.new = {self.old_frame: b""}, {}
        if phone.new_id is not None:
            new_frame, is_added = framed(phone.new_id, b""), phone.change == "added"
            self.new[new_frame] = SENT_BATTERY if is_added else b""
            if is_added:
                self.old[new_frame] = DEFAULT_BATTERY


def audit(phones: Iterable[Phone], scan: Callable[[str], Iterable[Any]]) -> Audit:
    """`scan` gives a topic's messages, in each partition's own order."""
    result = Audit()
    by_topic: defaultdict[str, dict[bytes, _Stored]] = defaultdict(dict)
    for phone in phones:
        whole_key = standard_bytes(OBSERVATION_KEY, key(phone.user, phone.source, phone.project))
        by_topic[phone.topic.name][framed(phone.topic.key_id, whole_key)] = _Stored(phone)
    if any(stored.phone.has_bug for by_key in by_topic.values() for stored in by_key.values()):
        _read_quarantine(scan("_sluicegate_quarantine"), by_topic, result)
    for topic, by_key in by_topic.items():
        _read(scan(topic), by_key, result)
        for stored in by_key.values():
            _judge(stored, result)
    result.violations, result.versions = +result.violations, +result.versions
    return result


def _read(messages: Iterable[Any], by_key: dict[bytes, _Stored], result: Audit) -> None:
    wrong, versions = result.violations, [0, 0]
    for message in messages:
        stored, value = by_key.get(message.key()), message.value()
        if stored is None:
            wrong["foreign key"] += 1
            continue
        if value is None or len(value) < _HEAD.size:
            wrong["altered"] += 1
            continue
        frame, time = _HEAD.unpack_from(value)
        if not (0 <= time < len(stored.copies) and time.is_integer()):
            wrong["refused but stored" if time < 0 else "never sent"] += 1
            continue
        number = int(time)
        added = (stored.old if number < stored.upgraded_at else stored.new).get(frame)
        if added is None:
            wrong["wrong schema id"] += 1
        elif value[_HEAD.size :] != _TAILS[number % PULSES] + added:
            wrong["altered"] += 1
        else:
            versions[frame != stored.old_frame] += 1
        schema = _IN_OLD_SCHEMA if frame == stored.old_frame else _IN_NEW_SCHEMA
        is_repeat = stored.copies[number] & (schema | _TWICE_IN_ONE_SCHEMA)
        stored.copies[number] = (
            _TWICE_IN_ONE_SCHEMA if is_repeat else stored.copies[number] | schema
        )
        if number == stored.in_order:
            # An invalid record has no place in the order of the data topic.
            stored.in_order += 1 + stored.phone.is_invalid(number + 1)
    result.versions.update({1: versions[0], 2: versions[1]})


def _read_quarantine(
    messages: Iterable[Any], by_topic: dict[str, dict[bytes, _Stored]], result: Audit
) -> None:
    """An invalid record's value is its number, and its entry counts as its stored copy."""
    for entry in (json.loads(message.value()) for message in messages if message.value()):
        if entry["topic"] not in by_topic:
            continue
        stored = by_topic[entry["topic"]].get(base64.b64decode(entry["key"]))
        number = int(entry.get("json") or base64.b64decode(entry["binary"]))
        if stored is None:
            result.violations["foreign key"] += 1
        elif stored.phone.is_invalid(number) and number < len(stored.copies):
            stored.copies[number] = (
                _TWICE_IN_ONE_SCHEMA if stored.copies[number] else _IN_OLD_SCHEMA
            )
            result.quarantined += 1
        else:
            result.violations["quarantined but never sent as invalid"] += 1


def _judge(stored: _Stored, result: Audit) -> None:
    wrong = result.violations
    tally = result.with_key if stored.phone.sends_retry_key else result.without_key
    lost_before, acknowledged_to = tally.lost, 0
    for batch in stored.phone.batches:
        _judge_statuses(batch, result)
        if batch.due_status != 200:
            continue
        start, stop = batch.numbers.start, batch.numbers.stop
        if all(400 <= attempt.status < 500 for attempt in batch.attempts):
            wrong["refused but stored"] += stop - start - stored.copies.count(0, start, stop)
        if batch.attempts[-1].is_acknowledged:
            acknowledged_to = stop
            tally.acknowledged += stop - start
            tally.lost += stored.copies.count(0, start, stop)
        _judge_duplicates(batch, stored, tally, wrong)
    wrong["lost"] += tally.lost - lost_before
    # A lost record also ends the sequence, and is not counted again here.
    wrong["out of order"] += tally.lost == lost_before and stored.in_order < acknowledged_to


def _judge_duplicates(batch: Batch, stored: _Stored, tally: Tally, wrong: Counter[str]) -> None:
    """A batch grows between attempts, so each part is held against the attempts that had it."""
    start = batch.numbers.start
    for first, attempt in enumerate(batch.attempts):
        stop, repeated = attempt.numbers.stop, batch.attempts[first:-1]
        faults = [each.fault for each in repeated or [attempt]]
        # Of several faults, one that explains a duplicate goes before one that does not.
        fault = max(faults, key=lambda kind: (kind.may_duplicate, kind is not Kind.NONE))
        in_both = stored.copies.count(_IN_BOTH_SCHEMAS, start, stop)
        twice = in_both + stored.copies.count(_TWICE_IN_ONE_SCHEMA, start, stop)
        tally.resent[fault] += stop - start if repeated else 0
        tally.in_both_schemas += in_both
        tally.duplicated[fault] += twice
        if not fault.may_duplicate:
            cause = "after a broker's fault" if fault is Kind.BROKER else "for no reason"
            wrong[f"stored twice {cause}"] += twice
        start = stop


def _judge_statuses(batch: Batch, result: Audit) -> None:
    for attempt in batch.attempts:
        result.statuses[attempt.status] += 1
        result.slowest_s = max(result.slowest_s, attempt.seconds)
        result.late_posts += attempt.status == NO_ANSWER or attempt.seconds > ANSWER_S
        if attempt.status not in (batch.due_status, NO_ANSWER, *_OUTAGES):
            result.violations[f"{attempt.status} in place of {batch.due_status}"] += 1
