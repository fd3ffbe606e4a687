"""The values that Avro's logical types allow.

Dates and timestamps must also lie in the years 1 to 9999, and a duration within 999,999,999 days,
because Python's consumers fail on any other. As Avro prescribes, a logical type that is unknown or
wrongly declared is ignored.
"""

import re
import struct
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from app.codec.binary.wire import read_sized, read_varint

_DAY_S = 86_400
#: The days of the years 1 to 9999, counted from 1970.
_DAYS = range(-719_162, 2_932_897)
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_UNSCALED = "the unscaled number as big-endian bytes, not as text"


class Constraint(NamedTuple):
    #: The allowed values in words, to follow "expected".
    expected: str
    #: Takes an int, a str or bytes, whichever the underlying type has.
    allows: Callable[[Any], object]

    def require(self, value: object) -> object:
        """Return the value if it is allowed. Otherwise raise ValueError."""
        if not self.allows(value):
            raise ValueError
        return value


def constraint_of(type_name: str, properties: Mapping[str, Any]) -> Constraint | None:
    """Return the constraint on a primitive or fixed type with these properties, if it has one."""
    name, size = properties.get("logicalType"), properties.get("size")
    if name == "decimal" and type_name in ("bytes", "fixed"):
        precision, scale = properties.get("precision"), properties.get("scale", 0)
        if type(precision) is int and type(scale) is int and 0 <= scale <= precision:
            expected = f"a decimal of at most {precision} digits ({_UNSCALED})"
            return Constraint(expected, partial(_is_decimal, precision))
    if name == "duration" and size == 12:
        return Constraint("a duration of at most 999,999,999 days", _is_duration)
    return _CONSTRAINTS.get((type_name, str(name)))


def _is_decimal(precision: int, data: bytes) -> bool:
    unscaled = abs(int.from_bytes(data, signed=True))
    # A schema may declare a huge precision, for which the power of ten would take very long. A
    # number of at most three bits for each digit is below 8**precision, and fits without that test.
    return bool(data) and (unscaled.bit_length() <= 3 * precision or unscaled < 10**precision)


def _is_big_decimal(data: bytes) -> bool:
    try:
        unscaled, at = read_sized(data, 0)
        return bool(unscaled) and read_varint(data, at, 32)[1] == len(data)
    except (IndexError, ValueError):
        return False


def _is_duration(data: bytes) -> bool:
    months, days, milliseconds = struct.unpack("<III", data)
    return bool(30 * months + days + milliseconds // (1000 * _DAY_S) <= 999_999_999)


def _time(unit: str, per_second: int) -> Constraint:
    return Constraint(f"a time of day in {unit}", range(_DAY_S * per_second).__contains__)


def _timestamp(unit: str, per_second: int) -> Constraint:
    allowed = range(_DAYS.start * _DAY_S * per_second, _DAYS.stop * _DAY_S * per_second)
    return Constraint(f"{unit} since 1970, within the years 1 to 9999", allowed.__contains__)


_CONSTRAINTS = {
    ("bytes", "big-decimal"): Constraint("a big-decimal (a number and a scale)", _is_big_decimal),
    ("string", "uuid"): Constraint("a UUID with its four hyphens", _UUID.fullmatch),
    ("int", "date"): Constraint("days since 1970, within the years 1 to 9999", _DAYS.__contains__),
    ("int", "time-millis"): _time("milliseconds", 10**3),
    ("long", "time-micros"): _time("microseconds", 10**6),
    ("long", "timestamp-millis"): _timestamp("milliseconds", 10**3),
    ("long", "timestamp-micros"): _timestamp("microseconds", 10**6),
    ("long", "local-timestamp-millis"): _timestamp("milliseconds", 10**3),
    ("long", "local-timestamp-micros"): _timestamp("microseconds", 10**6),
}
