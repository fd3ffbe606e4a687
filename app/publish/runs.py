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
    runs: list[Run] = []
    positions: list[int | None] = []
    sizes_bytes: list[int] = []
    # The invalid values are taken out one by one, so that the entries can reuse their memory.
    invalid, topic, start = encoded.invalid, submission.topic, 0
    for group, key in zip(batch.groups, keys, strict=True):
        data, end, time_ms = key.data if key else None, start + group.count, group.timestamp_ms or 0
        partition = ANY_PARTITION if (chosen := batch.partition_of(group)) is None else chosen
        headers = [(h.name, h.value) for h in group.headers] if group.headers else None
        # Kafka scatters records with no key and no partition. Only a run of one record can have
        # headers or a timestamp.
        is_scattered = data is None and chosen is None
        are_apart = is_scattered or headers or time_ms or batch.answers_each_record
        while start < end:
            if invalid and invalid[0].position == start:
                assert entries
                entries.add(group, data, invalid.popleft())
                start += 1
                continue
            stop = min(end, invalid[0].position) if invalid else end
            values = encoded.values[start:stop]
            if are_apart and len(values) > 1:
                submission.budget.charge(3 * RECORD_OVERHEAD_BYTES * len(values))
                runs += [Run(topic, data, [value], partition, headers, time_ms) for value in values]
                positions += range(start, stop)
                shared = shared_bytes(runs[-1])
                sizes_bytes += [shared + len(value or b"") for value in values]
            else:
                runs.append(run := Run(topic, data, values, partition, headers, time_ms))
                positions.append(start)
                sizes_bytes.append(_size_bytes(run))
            start = stop
    # Of a quarantine entry, only what the client sent counts, and not what the gateway adds.
    require_within(sum(sizes_bytes) + (entries.sent_bytes if entries else 0), max_bytes)
    for run in entries.runs() if entries else ():
        runs.append(run)
        positions.append(None)
        sizes_bytes.append(_size_bytes(run))
    return EncodedBatch(runs, positions, sizes_bytes, len(batch.values))


def _size_bytes(run: Run) -> int:
    return sum(map(len, filter(None, run.values))) + shared_bytes(run) * len(run.values)
