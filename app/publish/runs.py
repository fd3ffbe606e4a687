"""Stored keys and values into the runs that Kafka gets, with invalid values set aside."""

import time
from collections.abc import Sequence

from app.auth.sender import Sender
from app.codec.binary.stored_key import StoredKey
from app.codec.errors import MalformedJson
from app.codec.json.repairs import unmarked
from app.publish.model import (
    RECORD_OVERHEAD_BYTES,
    Batch,
    EncodedBatch,
    Form,
    Group,
    Owner,
    Submission,
)
from app.publish.rules import shared_bytes
from app.publish.values import EncodedValues, InvalidValue
from app.quarantine.format import FORMAT, Quarantined, TokenFacts, entry_value
from app.registry.catalog import Route
from workers.messages import ANY_PARTITION, Run


def build_runs(
    submission: Submission,
    batch: Batch,
    keys: Sequence[StoredKey | None],
    encoded: EncodedValues,
    quarantine: str | None,
    route: Route | None,
) -> EncodedBatch:
    """The valid records keep their order, and the quarantine entries follow in theirs."""
    valid: list[tuple[int, Run]] = []
    entries: list[tuple[int, Run]] = []
    invalid = list(reversed(encoded.invalid))
    start = 0
    for group, key in zip(batch.groups, keys, strict=True):
        data, end = key.data if key else None, start + group.count
        partition = batch.partition_of(group)
        while start < end:
            if invalid and invalid[-1].position == start:
                assert quarantine
                value = _entry(submission, batch, group, key, invalid.pop(), route)
                submission.budget.charge(len(value))
                sent = bytes(batch.values[start])
                entries.append((start, Run(quarantine, data, [value], sent_value=sent)))
                start += 1
                continue
            stop = min(end, invalid[-1].position) if invalid else end
            # Kafka scatters records with no key and no partition. Only a run of one record can
            # have headers or a timestamp.
            if (data is None and partition is None) or group.headers or group.timestamp_ms:
                stop = start + 1
                submission.budget.charge(3 * RECORD_OVERHEAD_BYTES)
            run = Run(
                submission.topic,
                data,
                encoded.values[start:stop],
                ANY_PARTITION if partition is None else partition,
                [(h.name, h.value) for h in group.headers] if group.headers else None,
                group.timestamp_ms or 0,
            )
            valid.append((start, run))
            start = stop
    positions, runs = zip(*valid, *entries, strict=True) if start else ((), ())
    return EncodedBatch(runs, positions, list(map(_size_bytes, runs)), len(batch.values))


def _size_bytes(run: Run) -> int:
    return sum(map(len, filter(None, run.values))) + shared_bytes(run) * len(run.values)


def _entry(
    submission: Submission,
    batch: Batch,
    group: Group,
    key: StoredKey | None,
    invalid: InvalidValue,
    route: Route | None,
) -> bytes:
    sent, fault = bytes(batch.values[invalid.position]), invalid.faults[0]
    is_binary = batch.form is Form.BINARY
    try:
        text = None if is_binary else unmarked(sent).decode()
    except UnicodeDecodeError:
        raise MalformedJson(f"records[{invalid.position}] has text that is not UTF-8") from None
    entry = Quarantined(
        format=FORMAT,
        topic=submission.topic,
        request_id=submission.request_id,
        index=invalid.position,
        time_ms=time.time_ns() // 1_000_000,
        path=fault.path,
        reason=str(fault),
        partition=batch.partition_of(group),
        headers=list(group.headers) if group.headers else None,
        token=_token_facts(submission.sender, Owner.of(key and key.fields)),
        sent_schema=route.sent if route else None,
        json=text,
        binary=sent if is_binary else None,
    )
    return entry_value(entry)


def _token_facts(sender: Sender, owner: Owner) -> TokenFacts:
    provider = None if sender.is_radar else sender.issuer
    subject = sender.user if provider or owner.user is None else None
    return TokenFacts(subject, provider, sender.client_id, sender.issued_at_epoch_s)
