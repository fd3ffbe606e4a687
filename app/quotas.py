"""Limits each sender's records and bytes a minute, across a gateway's web workers.

A quota is a token bucket that holds one minute's worth and refills evenly. One number describes
it: the time at which it will be full again. A full bucket needs no entry at all.
"""

import math
import mmap
import time
from collections.abc import Callable

from app.config import Quota
from app.errors import CheckFailed, Reason
from app.publish.model import EncodedBatch, Submission
from app.publish.rules import Rule

_MINUTE_S = 60.0
#: A batch never has to wait for more than this much of the bucket. So even one that is larger than
#: the quota gets through, also behind small ones, and the sender then waits off the debt.
_MAX_NEEDED_S = _MINUTE_S / 2
_ROUNDING_S = 1e-6
_SLOTS = 2**16
_PROBES = 8
_NO_QUOTA = Quota(math.inf, math.inf)


class QuotaExceeded(CheckFailed):
    check = Reason.QUOTA_EXCEEDED

    def __init__(self, limit: float, unit: str, wait_s: float) -> None:
        super().__init__(f"The quota of {limit:.0f} {unit} a minute is spent. Nothing was written.")
        self.retry_after_s = wait_s


class Buckets:
    """A hash table in anonymous memory, which the processes that are forked later all share.

    It has no lock, so a process that is killed leaves nothing held. The price is that two which
    update one bucket in the same microsecond may count only one of their batches.
    """

    def __init__(self, slots: int = _SLOTS) -> None:
        self._slots = slots
        size = slots + _PROBES
        self._names = memoryview(mmap.mmap(-1, 8 * size)).cast("q")
        #: When each slot's buckets of records and of bytes are full, by `time.monotonic()`.
        self.records_full_at = memoryview(mmap.mmap(-1, 8 * size)).cast("d")
        self.bytes_full_at = memoryview(mmap.mmap(-1, 8 * size)).cast("d")

    def slot(self, name: int, now: float) -> int:
        """Find the name's slot, or else take that of the sender with the least to lose."""
        first = name % self._slots
        if self._names[first] == name:
            return first
        nearby = range(first, first + _PROBES)
        for slot in nearby:
            if self._names[slot] == name:
                return slot
        slot = min(nearby, key=lambda s: max(now, self.records_full_at[s], self.bytes_full_at[s]))
        self._names[slot], self.records_full_at[slot], self.bytes_full_at[slot] = name, now, now
        return slot


class WithinQuota(Rule):
    def __init__(
        self, default: Quota, buckets: Buckets, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._default = default
        self._buckets = buckets
        self._clock = clock

    def check_batch(self, submission: Submission, batch: EncodedBatch) -> None:
        if not submission.dry_run:
            self._charge(submission, batch.records, sum(batch.sizes_bytes))

    def undo_batch(self, submission: Submission, batch: EncodedBatch) -> None:
        self._charge(submission, -batch.records, -sum(batch.sizes_bytes))

    def _charge(self, submission: Submission, records: int, size_bytes: int) -> None:
        sender = submission.sender
        default = _NO_QUOTA if sender.is_client or sender.is_replay else self._default
        own = sender.quota_for(submission.topic) or default
        max_records = own.records_per_minute or default.records_per_minute or math.inf
        max_bytes = own.bytes_per_minute or default.bytes_per_minute or math.inf
        if max_records == max_bytes == math.inf:
            return
        now, buckets = self._clock(), self._buckets
        # Forked processes hash alike. Each of a sender's quotas has its own buckets.
        slot = buckets.slot(hash((sender.identity, max_records, max_bytes)), now)
        records_s, bytes_s = _MINUTE_S * records / max_records, _MINUTE_S * size_bytes / max_bytes
        if records > 0:
            # A batch that can be divided may not overdraw the quota, as a large one otherwise may.
            most_s = math.inf if submission.is_divisible else _MAX_NEEDED_S
            records_wait_s = _wait_s(buckets.records_full_at[slot] - now, min(records_s, most_s))
            bytes_wait_s = _wait_s(buckets.bytes_full_at[slot] - now, min(bytes_s, most_s))
            if records_wait_s > max(bytes_wait_s, _ROUNDING_S):
                raise QuotaExceeded(max_records, "records", records_wait_s)
            if bytes_wait_s > _ROUNDING_S:
                raise QuotaExceeded(max_bytes, "bytes", bytes_wait_s)
        _add(buckets.records_full_at, slot, now, records_s)
        _add(buckets.bytes_full_at, slot, now, bytes_s)


def _wait_s(full_in_s: float, needed_s: float) -> float:
    return max(0.0, full_in_s) + needed_s - _MINUTE_S


def _add(full_at: "memoryview[float]", slot: int, now: float, cost_s: float) -> None:
    # No call comes between the read and the write, so Python does not switch threads there.
    before = full_at[slot]
    full_at[slot] = (before if before > now else now) + cost_s
