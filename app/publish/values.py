"""A batch's values into their stored bytes. An invalid one is reported, and never altered."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

from msgspec import Raw, Struct, field

from app.codec.binary.wire import frame
from app.codec.errors import Fault, InvalidRecord, TooLarge
from app.codec.json.encoder import Encoder
from app.codec.json.envelope import ABSENT, NULL
from app.codec.json.slices import SLICE_BYTES
from app.codec.stats import NO_STATS, ConversionStats, ReadOptions
from app.publish.model import RECORD_OVERHEAD_BYTES, Batch, Budget, Form, Group, SlicedBatch
from app.registry.catalog import Route, checker


def require_within(size_bytes: int, max_bytes: int) -> None:
    if size_bytes > max_bytes:
        raise TooLarge(f"The batch takes more than {max_bytes} bytes as Avro")


class ValueMeter:
    """Adds up a batch's encoded values as they are made, since defaults can multiply its size."""

    def __init__(self, budget: Budget, max_bytes: int) -> None:
        self.budget = budget
        self.max_bytes = max_bytes
        self._size_bytes = 0

    def add(self, size_bytes: int) -> None:
        self._size_bytes += size_bytes
        require_within(self._size_bytes, self.max_bytes)
        self.budget.charge(size_bytes)


class InvalidValue(Struct, frozen=True):
    position: int
    faults: Sequence[Fault]


class EncodedValues(Struct, frozen=True):
    #: None is a tombstone. What stands at the position of an invalid value is never sent.
    values: list[bytes | None]
    invalid: deque[InvalidValue] = field(default_factory=deque)
    stats: ConversionStats = NO_STATS


def encode_slices(
    meter: ValueMeter, batch: SlicedBatch, encoder: Encoder, max_records: int
) -> Batch | None:
    """Take the compiled path. None if anything is unusual or wrong, which a full parse names."""
    values: list[bytes] = []
    keys: list[Raw] = []
    counts: list[int] = []
    size_bytes = 0
    for text in batch.slices:
        encoded = encoder.encode_slice(text)
        if (
            not encoded
            or len(values) + len(encoded[1]) > max_records
            or size_bytes > meter.max_bytes
        ):
            meter.budget.charge(-size_bytes - len(values) * RECORD_OVERHEAD_BYTES)
            return None
        values += encoded[1]
        for key, count in encoded[0]:
            if keys and key == keys[-1]:
                counts[-1] += count
            else:
                keys.append(key.copy())
                counts.append(count)
        size_bytes += (added := sum(map(len, encoded[1])))
        meter.budget.charge(added + len(encoded[1]) * RECORD_OVERHEAD_BYTES)
    groups = [Group(None if k == NULL else k, n) for k, n in zip(keys, counts, strict=True)]
    return Batch(
        batch.key_schema, batch.value_schema, groups, values, Form.ENCODED, batch.partition
    )


def encode_values(
    meter: ValueMeter,
    batch: Batch,
    route: Route | None,
    options: ReadOptions,
    *,
    tombstones: bool,
    find_all: bool,
) -> EncodedValues:
    """Stop at `options.max_faults` unless `find_all`. Only tombstones need no route."""
    if batch.form is Form.ENCODED:
        return EncodedValues(batch.values)
    sent = batch.values
    values: list[Any] = [None] * len(sent)
    unchecked: Iterable[int] = range(len(sent))
    if route and batch.form is Form.BINARY:
        meter.budget.charge(2 * sum(map(len, sent)))
        binary = checker(route.stored.schema)
        values, unchecked = binary.framed(sent, route.stored.id), binary.doubtful(sent)
    elif route:
        unchecked = _encode_usual(meter, sent, route.encoder, values)

    def encode(value: Any, path: str) -> tuple[bytes | None, ConversionStats]:
        if route and batch.form is Form.BINARY:
            checked, stats = binary.check(value, path, options)
            return frame(route.stored.id) + checked, stats
        if value == ABSENT:
            raise InvalidRecord.at(path, "a value, but it is missing")
        if route and value != NULL:
            return route.encoder.encode(value, path, options)
        if not tombstones:
            raise InvalidRecord.at(path, "a value; null would erase what the key has stored")
        return None, NO_STATS

    invalid: deque[InvalidValue] = deque()
    total, faults = NO_STATS, 0
    for at in unchecked:
        try:
            values[at], stats = encode(sent[at], batch.value_path.format(at))
        except InvalidRecord as error:
            invalid.append(InvalidValue(at, error.faults))
            faults += len(error.faults)
            if faults >= options.max_faults and not find_all:
                break
            meter.budget.charge(4 * RECORD_OVERHEAD_BYTES)
        else:
            total = total if stats is NO_STATS else total + stats
            meter.add(len(values[at] or b""))
    return EncodedValues(values, invalid, total)


def _encode_usual(
    meter: ValueMeter, sent: list[Raw], encoder: Encoder, values: list[bytes]
) -> Iterator[int]:
    """Encode the values on the compiled path, a slice at a time, and put the results in `values`.

    If that path does not take a slice, yield its positions for the caller to encode one by one.
    """
    ends, start = list(accumulate(map(len, sent), initial=0)), 0
    while start < len(sent):
        stop = max(start + 1, bisect_right(ends, ends[start] + SLICE_BYTES, start) - 1)
        # One value alone gains nothing here, and may be too large to be copied.
        if stop > start + 1 and (encoded := encoder.encode_all(sent[start:stop])):
            meter.add(sum(map(len, encoded)))
            values[start:stop] = encoded
        else:
            yield from range(start, stop)
        start = stop
