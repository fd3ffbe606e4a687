"""The JSON forms that each Avro scalar type accepts. No conversion may change a value."""

import math
import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from functools import partial
from typing import Final

from app.codec.schema.types import FLOAT_OVERFLOW, INTEGER_RANGES, Datum, Enum, Fixed, Primitive

INVALID: Final = object()
NON_FINITE: Final = ("NaN", "Infinity", "-Infinity")

_INTEGER = re.compile(r"[+-]?[0-9]{1,100}")
_NUMBER = re.compile(r"[+-]?(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][+-]?[0-9]++)?")


class Number(str):
    """The text of a JSON number with a fraction or exponent. A float could lose a long's digits."""

    __slots__ = ()


def read_scalar(type_: Primitive | Fixed | Enum, value: object) -> Datum:
    """The datum for a JSON value, or INVALID."""
    if isinstance(type_, Primitive):
        return _READERS[type_.name](value)
    if isinstance(type_, Enum):
        return type_.symbols.get(value, INVALID) if type(value) is str else INVALID
    data = _bytes(value)
    return data if data is not INVALID and len(data) == type_.size else INVALID


def _exact(number: Number) -> Decimal | None:
    try:
        return Decimal(number)
    except InvalidOperation:
        return None


def _integer(allowed: range, value: object) -> Datum:
    if type(value) is str and _INTEGER.fullmatch(value):
        value = int(value)
    elif type(value) is Number and abs(float(value)) < 2.0**64:
        exact = _exact(value)
        if exact is not None and exact == int(exact):
            value = int(exact)
    return value if type(value) is int and value in allowed else INVALID


def _real(overflow: float, value: object) -> Datum:
    if type(value) is str:
        if value in NON_FINITE:
            return float(value)
        if not _NUMBER.fullmatch(value := value.strip()):
            return INVALID
    elif type(value) is not int and type(value) is not Number:
        return INVALID
    try:
        number = float(value)
    except OverflowError:
        return INVALID
    return number if abs(number) < overflow else INVALID


def _boolean(value: object) -> Datum:
    if isinstance(value, int | Number):
        number = _exact(value) if isinstance(value, Number) else value
        return bool(number) if number in (0, 1) else INVALID
    return {"true": True, "false": False}.get(value, INVALID) if type(value) is str else INVALID


def _string(value: object) -> Datum:
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value) if isinstance(value, str | int) else INVALID


def _bytes(value: object) -> Datum:
    try:
        match value:
            case str() if type(value) is str:
                return value.encode("latin-1")
            # This is how JavaScript clients serialize a Buffer.
            case {"type": "Buffer", "data": list(data), **rest} if not rest:
                if all(type(byte) is int for byte in data):
                    return bytes(data)
    except ValueError:
        pass
    return INVALID


_READERS: Final[dict[str, Callable[[object], Datum]]] = {
    "null": lambda value: None if value is None else INVALID,
    "boolean": _boolean,
    "int": partial(_integer, INTEGER_RANGES["int"]),
    "long": partial(_integer, INTEGER_RANGES["long"]),
    "float": partial(_real, FLOAT_OVERFLOW),
    "double": partial(_real, math.inf),
    "string": _string,
    "bytes": _bytes,
}
