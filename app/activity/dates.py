"""Reads from stored records when they were measured, and counts them by day."""

import math
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import cast

from app.codec.binary.walker import Walker
from app.codec.binary.wire import FRAME_BYTES, read_datum, read_varint
from app.codec.schema.parse import Schema
from app.codec.schema.types import Record, Type, Union, fixed_size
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
#: As seconds since 1970 this is the year 5138, and as milliseconds 1973.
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
        self._has_fixed_place = not isinstance(self._type, Union) and all(
            fixed_size(type_, self._sizes) is not None for type_ in self._before
        )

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
        # If the lowest and the highest value begin with the same bytes, then all of them do.
        is_aligned = self._has_fixed_place or min(values)[:at] == max(values)[:at]
        if type_name != "double" or not is_aligned:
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
    runs: Sequence[Run], key: Registered | None, value: Registered | None
) -> list[float]:
    """Return the time of each record that has one, in the order of the runs and in any unit."""
    fields = _time_fields(key.schema if key else None, value.schema if value else None)
    times: list[float] = []
    for run in runs if fields else ():
        is_plain = all(run.values) and not fields[0].is_in_key
        if is_plain and (found := fields[0].read_all(cast(list[bytes], run.values))):
            times += found
            continue
        for data in run.values:
            for field in fields:
                if (time := field.read(run.key if field.is_in_key else data)) is not None:
                    times.append(time)
                    break
    return times


def add_dates(counts: Counts, times: list[float], now_ms: int) -> None:
    """Only the days that the console can show are kept, so absurd dates take no memory."""
    if not times:
        return
    times.sort()
    per_second = _units_per_second(times[-1])
    if _units_per_second(times[0]) != per_second:
        times, per_second = sorted(time / _units_per_second(time) for time in times), 1
    per_day = _DAY_S * per_second
    start = bisect_left(times, first_kept_day(now_ms) * per_day)
    end = bisect_right(times, (now_ms + MAX_AHEAD_MS) / 1000 * per_second)
    counts.dated, counts.days = len(times), {}
    counts.clock_ms = _as_ms(times[-1] / per_second)
    counts.newest_ms = _as_ms(times[end - 1] / per_second) if end else 0
    while start < end:
        day = int(times[start] // per_day)
        stop = bisect_left(times, (day + 1) * per_day, start + 1, end)
        counts.days[day], start = stop - start, stop


def _units_per_second(time: float) -> int:
    """RADAR's schemas count seconds, but TicWatch's count milliseconds and Polar's nanoseconds."""
    for per_second in (1, 10**3, 10**6):
        if time < _MAX_SECONDS * per_second:
            return per_second
    return 10**9


def _as_ms(time_s: float) -> int:
    """A time of 0 would mean never."""
    return int(min(time_s, _MAX_SECONDS) * 1000) if time_s > 0.001 else 1
