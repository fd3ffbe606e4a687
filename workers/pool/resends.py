"""Remembers the records that Kafka stored for a post that got no 200, for the resend to take over.

What is remembered is a *prefix*: the first records of one key in one batch, as their number and
their digest. A later batch of the same sender that begins with those records gets their offsets,
and writes only the rest. It must be a prefix, because Android resends the head of its queue, which
may have grown.

Taking a prefix over removes it, so every 200 has a stored copy of its own. Forgetting one can only
repeat records, and never lose them. With `retries.keyFromBody`, the records of a post that did get
its 200 are remembered as well.
"""

import hashlib
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, repeat

from msgspec import Struct, msgpack

from workers.messages import UNKNOWN, Produce, Run, Span, count_records, encode, split_spans
from workers.pool.recent import RecentValues

#: This holds the prefixes of the largest batch, even if each of its records has another key.
MAX_BYTES = 96 * 1024 * 1024
#: How many prefixes are kept that have their key and their first record in common.
_MAX_ALIKE = 16


class Stored(Struct, gc=False):
    """Where the first records of a run are in Kafka. They may be all of them, or none."""

    spans: Sequence[Span]
    timestamp_ms: int
    #: How many of them have had a 200.
    answered: int = 0


class _Prefix(Struct, array_like=True, gc=False):
    records: int
    digest: bytes
    spans: list[Span]
    #: The broker's time for each run.
    timestamps_ms: list[int]
    answered: int


_decode_prefixes = msgpack.Decoder(list[_Prefix]).decode


class Resends:
    """Both methods take the runs that one batch has for one partition, in their order."""

    def __init__(self, window_s: float) -> None:
        self._window_s = window_s
        self._lock = threading.Lock()
        #: Holds lists of prefixes under the names that `_name` gives. It also holds an empty value
        #: under each origin that has any, so that no digest is computed for other senders' batches.
        self._prefixes = RecentValues(MAX_BYTES)

    def remember(self, batch: Produce, runs: Sequence[Run], stored: Sequence[Stored]) -> None:
        expires_at_epoch_s = time.time() + self._window_s
        for positions in _by_key(runs) if batch.origin else ():
            spans: list[Span] = []
            for at in positions:
                spans += stored[at].spans
                # Records that follow a failed one are written again, which keeps their order.
                if count_records(stored[at].spans) < len(runs[at].values):
                    break
            if not (records := count_records(spans)):
                continue
            own = [runs[at] for at in positions]
            times = [stored[at].timestamp_ms for at in positions] if batch.answers_each_run else []
            answered = sum(stored[at].answered for at in positions)
            prefix = _Prefix(records, _digest(own, records), spans, times, answered)
            name = _name(batch, own)
            with self._lock:
                alike = [*self._get(name), prefix][-_MAX_ALIKE:]
                self._put(name, alike, expires_at_epoch_s)
                self._prefixes.put(batch.origin, b"", expires_at_epoch_s)

    def take_over(self, batch: Produce, runs: Sequence[Run]) -> dict[int, Stored]:
        """Return what is stored already, by the position of its run, and forget it."""
        if self._prefixes.get(batch.origin) is None:
            return {}
        found = {}
        for positions in _by_key(runs):
            if not (prefix := self._take(batch, own := [runs[at] for at in positions])):
                continue
            each_run = split_spans(prefix.spans, [len(run.values) for run in own])
            times, answered = chain(prefix.timestamps_ms, repeat(UNKNOWN)), prefix.answered
            for at, spans, timestamp_ms in zip(positions, each_run, times, strict=False):
                if spans:
                    found[at] = Stored(spans, timestamp_ms, min(answered, count_records(spans)))
                    answered -= found[at].answered
        return found

    def _take(self, batch: Produce, runs: Sequence[Run]) -> _Prefix | None:
        """Remove and return the longest prefix with which these runs of one key begin."""
        name, records = _name(batch, runs), sum(len(run.values) for run in runs)
        with self._lock:
            alike = self._get(name)
            fitting = (
                p for p in alike if p.records <= records and p.digest == _digest(runs, p.records)
            )
            prefix = max(fitting, key=lambda each: each.records, default=None)
            if prefix:
                alike.remove(prefix)
            # What this batch writes will replace the key's earlier records in a compacted topic.
            # A batch that took those over afterwards would be acknowledged, and have no effect.
            if batch.is_compacted or not alike:
                self._prefixes.remove(name)
            elif prefix:
                self._put(name, alike, time.time() + self._window_s)
        return prefix

    def _get(self, name: bytes) -> list[_Prefix]:
        return _decode_prefixes(encoded) if (encoded := self._prefixes.get(name)) else []

    def _put(self, name: bytes, alike: list[_Prefix], expires_at_epoch_s: float) -> None:
        # The encoder's result keeps spare room, which a copy does not.
        self._prefixes.put(name, bytes(memoryview(encode(alike))), expires_at_epoch_s)


def _by_key(runs: Sequence[Run]) -> Iterable[list[int]]:
    """Group the runs' positions by their key."""
    positions: dict[tuple[bytes | None, int], list[int]] = {}
    for at, run in enumerate(runs):
        positions.setdefault((run.key, run.partition), []).append(at)
    return positions.values()


def _name(batch: Produce, runs: Sequence[Run]) -> bytes:
    """Name the place of the prefixes that these runs of one key could take over.

    The first record is part of the name, so that a key can have many prefixes and each is found at
    once. In a compacted topic it is not, since a key's prefixes must be forgotten together there.
    """
    first = None if batch.is_compacted else next(_records(runs))
    terms = batch.origin, batch.may_be_repeated, batch.answers_each_run
    return _sha256((terms, runs[0].topic, runs[0].partition, runs[0].key, first))


def _records(runs: Sequence[Run]) -> Iterator[object]:
    """Yield each record with all that its sender chose, however the records are cut into runs."""
    for run in runs:
        if run.headers or run.timestamp_ms:
            yield run.values[0], run.headers, run.timestamp_ms
        else:
            yield from run.values


def _digest(runs: Sequence[Run], records: int) -> bytes:
    return _sha256(list(islice(_records(runs), records)))


def _sha256(content: object) -> bytes:
    return hashlib.sha256(encode(content)).digest()
