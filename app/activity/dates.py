"""Reads from stored records when they were measured, and counts them by day."""

import math
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import pairwise
from typing import cast

from app.codec.binary.walker import Walker
from app.codec.binary.wire import FRAME_BYTES, read_datum, read_varint
from app.codec.schema.parse import Schema
from app.codec.schema.types import Record, Type, Union
from app.registry.client import Registered
from workers.messages import Run
from workers.telemetry.activity.format import DAY_MS, MAX_AHEAD_MS, Counts, first_kept_day

#: The first of these that has a usable value dates a record, as in RADAR's own export.
_TIME_FIELDS = (
    ("value", "time"),
    ("key", "timeStart"),
    ("key", "start"),
    ("value", "dateTime"),
    ("value", "date"),
    ("value", "timeReceived"),
    ("value", "timeCompleted"),
)
#: A larger number is taken to be in a smaller unit. As seconds since 1970 this is the year 5138,
#: and as milliseconds it is 1973, so no real time is ambiguous.
_MAX_SECONDS = 1e11
_DAY_S = DAY_MS // 1000


class _TimeField:
    """One top-level field of a record schema. Its methods take valid, framed Avro."""

    def __init__(self, record: Record, name: str, *, is_in_key: bool) -> None:
        self.is_in_key = is_in_key
        self._type = record.fields[name].type
        types = [field.type for field in record.fields.values()]
        self._before = types[: list(record.fields).index(name)]
        self._sizes: dict[Type, int | None] = {}

    def read(self, data: bytes | None) -> float | None:
        if data is None:
            return None
        type_name, at = self._locate(data)
        if type_name == "double":
            number: float = struct.unpack_from("<d", data, at)[0]
            return number if math.isfinite(number) else None
        if type_name == "long":
            return read_varint(data, at)[0]
        if type_name == "string":
            with suppress(ValueError):
                moment = datetime.fromisoformat(str(read_datum(type_name, data, at)[0]))
                return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        return None

    def read_all(self, values: list[bytes]) -> list[float] | None:
        """Read a usable double that has the same place in every value, or else return None."""
        type_name, at = self._locate(values[0])
        # The field has the same place in all values if the bytes before it are the same in all.
        # That is so if they are the same in the two values that sort first and last.
        if type_name != "double" or min(values)[:at] != max(values)[:at]:
            return None
        unpack = _double_at(at).unpack_from
        numbers = [unpack(value)[0] for value in values]
        return numbers if math.isfinite(sum(numbers)) else None

    def _locate(self, data: bytes) -> tuple[str, int]:
        """Return the name of the type that the field has in this record, and where it starts."""
        at = FRAME_BYTES
        for type_ in self._before:
            at = Walker(data, "", self._sizes).skip(type_, at)
        if not isinstance(self._type, Union):
            return self._type.name, at
        index, at = read_varint(data, at)
        return self._type.branches[index].name, at


@lru_cache(maxsize=256)
def _double_at(offset: int) -> struct.Struct:
    return struct.Struct(f"<{offset}xd")


@lru_cache(maxsize=1024)
def _time_fields(key: Schema | None, value: Schema | None) -> list[_TimeField]:
    roots = {"key": key and key.root, "value": value and value.root}
    return [
        _TimeField(root, name, is_in_key=side == "key")
        for side, name in _TIME_FIELDS
        if isinstance(root := roots[side], Record) and name in root.fields
    ]


def measured_times(
    owners: Sequence[Sequence[Run]], key: Registered | None, value: Registered | None
) -> list[list[float]]:
    """For each owner's runs, return the times of the records that have one, in any unit."""
    fields = _time_fields(key.schema if key else None, value.schema if value else None)
    values: list[bytes | None] = []
    ends = [0]
    for runs in owners:
        for run in runs:
            values += run.values
        ends.append(len(values))
    is_plain = fields and values and all(values) and not fields[0].is_in_key
    if is_plain and (times := fields[0].read_all(cast(list[bytes], values))):
        return [times[start:end] for start, end in pairwise(ends)]
    return [list(_each_time(fields, runs)) if fields else [] for runs in owners]


def _each_time(fields: list[_TimeField], runs: Sequence[Run]) -> Iterator[float]:
    for run in runs:
        for data in run.values:
            for field in fields:
                if (time := field.read(run.key if field.is_in_key else data)) is not None:
                    yield time
                    break


def add_dates(counts: Counts, times: list[float], now_ms: int) -> None:
    """Fill in the members of `counts` that say when its records were measured.

    Only the days that the console can show are kept, so absurd dates take no memory.
    """
    if not times:
        return
    times.sort()
    if times[-1] > _MAX_SECONDS:
        times = sorted(map(_as_seconds, times))
    start = bisect_left(times, first_kept_day(now_ms) * _DAY_S)
    end = bisect_right(times, (now_ms + MAX_AHEAD_MS) / 1000)
    counts.dated, counts.days = len(times), {}
    counts.clock_ms = _as_ms(times[-1])
    counts.newest_ms = _as_ms(times[end - 1]) if end else 0
    while start < end:
        day = int(times[start] // _DAY_S)
        stop = bisect_left(times, (day + 1) * _DAY_S, start, end)
        counts.days[day], start = stop - start, stop


def _as_seconds(time: float) -> float:
    """RADAR's schemas count seconds, but TicWatch's count milliseconds and Polar's nanoseconds."""
    for units_in_a_second in (1, 1e3, 1e6, 1e9):
        if time < _MAX_SECONDS * units_in_a_second:
            return time / units_in_a_second
    return _MAX_SECONDS


def _as_ms(time_s: float) -> int:
    """The result is at least 1, because the activity's format uses 0 for "never"."""
    return int(time_s * 1000) if time_s > 0.001 else 1
