"""Stored keys and values into the runs that Kafka gets, with invalid values set aside."""

from collections.abc import Sequence

from app.codec.binary.stored_key import StoredKey
from app.publish.entries import Entries
from app.publish.model import RECORD_OVERHEAD_BYTES, Batch, EncodedBatch, Submission
from app.publish.rules import shared_bytes
from app.publish.values import EncodedValues, require_within
from workers.messages import ANY_PARTITION, Run


def build_runs(
    submission: Submission,
    batch: Batch,
    keys: Sequence[StoredKey | None],
    encoded: EncodedValues,
    entries: Entries | None,
    max_bytes: int,
) -> EncodedBatch:
    """The valid records keep their order, and the quarantine entries follow them."""
    valid: list[tuple[int, Run]] = []
    # The invalid values are taken out one by one, so that the entries can reuse their memory.
    invalid = encoded.invalid
    start = 0
    for group, key in zip(batch.groups, keys, strict=True):
        data, end = key.data if key else None, start + group.count
        partition = batch.partition_of(group)
        # Kafka scatters records with no key and no partition. Only a run of one record can have
        # headers, a timestamp or an answer of its own.
        is_scattered = data is None and partition is None
        are_apart = is_scattered or group.headers or group.timestamp_ms or batch.answers_each_record
        while start < end:
            if invalid and invalid[0].position == start:
                assert entries
                entries.add(group, data, invalid.popleft())
                start += 1
                continue
            stop = min(end, invalid[0].position) if invalid else end
            if are_apart:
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
    runs = [run for _, run in valid] + (entries.runs() if entries else [])
    positions = [position for position, _ in valid] + [None] * (len(runs) - len(valid))
    sizes_bytes = list(map(_size_bytes, runs))
    # Of a quarantine entry, only what the client sent counts, and not what the gateway adds.
    sent_bytes = sum(sizes_bytes[: len(valid)]) + (entries.sent_bytes if entries else 0)
    require_within(sent_bytes, max_bytes)
    return EncodedBatch(runs, positions, sizes_bytes, len(batch.values))


def _size_bytes(run: Run) -> int:
    return sum(map(len, filter(None, run.values))) + shared_bytes(run) * len(run.values)
