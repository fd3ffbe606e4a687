"""Stored keys and values into the runs that Kafka gets, with invalid values set aside."""

import hashlib
import time
import zlib
from collections.abc import Sequence

from msgspec import msgpack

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
from app.quarantine.format import FORMAT, Quarantined, TokenFacts, entry_value, new_key
from app.registry.catalog import Route
from workers.messages import ANY_PARTITION, Quarantine, Run
from workers.topics.shared import QUARANTINE


def build_runs(
    submission: Submission,
    batch: Batch,
    keys: Sequence[StoredKey | None],
    encoded: EncodedValues,
    quarantine: Quarantine | None,
    route: Route | None,
) -> EncodedBatch:
    """The valid records keep their order, and the quarantine entries follow in theirs."""
    valid: list[tuple[int, Run]] = []
    entries: list[tuple[int, Run]] = []
    invalid = list(reversed(encoded.invalid))
    start = overhead_bytes = 0
    for group, key in zip(batch.groups, keys, strict=True):
        data, end = key.data if key else None, start + group.count
        partition = batch.partition_of(group)
        while start < end:
            if invalid and invalid[-1].position == start:
                assert quarantine
                entry = _entry(submission, batch, group, key, invalid.pop(), route)
                run = _entry_run(entry, quarantine.partitions)
                submission.budget.charge(size_bytes := _size_bytes(run))
                overhead_bytes += size_bytes - entry.sent_bytes
                entries.append((start, run))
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
    sizes_bytes = list(map(_size_bytes, runs))
    return EncodedBatch(runs, positions, sizes_bytes, len(batch.values), overhead_bytes)


def _entry_run(entry: Quarantined, partitions: int) -> Run:
    """The entries of one key share a partition, which keeps their order."""
    sent = entry.key, entry.json, entry.binary, entry.partition, entry.headers, entry.timestamp_ms
    digest = hashlib.blake2b(msgpack.encode(sent), digest_size=16).digest()
    partition = zlib.crc32(entry.key or b"") % partitions
    return Run(QUARANTINE.name, new_key(), [entry_value(entry)], partition, sent_digest=digest)


def _size_bytes(run: Run) -> int:
    return sum(map(len, filter(None, run.values))) + shared_bytes(run) * len(run.values)


def _entry(
    submission: Submission,
    batch: Batch,
    group: Group,
    key: StoredKey | None,
    invalid: InvalidValue,
    route: Route | None,
) -> Quarantined:
    sent, fault = bytes(batch.values[invalid.position]), invalid.faults[0]
    is_binary = batch.form is Form.BINARY
    try:
        text = None if is_binary else unmarked(sent).decode()
    except UnicodeDecodeError:
        raise MalformedJson(f"records[{invalid.position}] has text that is not UTF-8") from None
    return Quarantined(
        format=FORMAT,
        topic=submission.topic,
        key=key.data if key else None,
        request_id=submission.request_id,
        index=invalid.position,
        time_ms=time.time_ns() // 1_000_000,
        path=fault.path,
        reason=str(fault),
        partition=batch.partition_of(group),
        headers=list(group.headers) if group.headers else None,
        timestamp_ms=group.timestamp_ms,
        token=_token_facts(submission.sender, Owner.of(key and key.fields)),
        sent_schema=route.sent if route else None,
        json=text,
        binary=sent if is_binary else None,
    )


def _token_facts(sender: Sender, owner: Owner) -> TokenFacts:
    is_implied = sender.is_radar and not sender.is_client and sender.user == owner.user
    return TokenFacts(
        None if is_implied else sender.user,
        None if sender.is_radar else sender.issuer,
        sender.client_id,
        sender.issued_at_epoch_s,
        sender.is_client,
        sender.sources,
        sender.grants.participant_projects + sender.grants.staff_projects,
    )
