"""How a scalar of one Avro type is written as another, for the pairs that keep every value."""

import math
import struct
from collections.abc import Callable
from decimal import Decimal
from typing import Final

from app.codec.binary.wire import VARINTS, sized
from app.codec.schema.types import BYTES, STRING, Datum, Enum, Fixed, Primitive

_FLOAT = struct.Struct("<f")
_DOUBLE = struct.Struct("<d")


def as_single(number: Datum) -> float:
    """The number as a 32-bit float holds it."""
    return float(_FLOAT.unpack(_FLOAT.pack(float(number)))[0])


def _java_text(number: float, digits: str) -> bytes:
    """A number as Java's `toString` writes it, so that topics keep their present spelling."""
    if not math.isfinite(number):
        text = "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"
    elif number == 0 or 1e-3 <= abs(number) < 1e7:
        text = repr(float(digits))
    else:
        mantissa, exponent = f"{Decimal(digits).normalize():E}".split("E")
        text = f"{mantissa}{'' if '.' in mantissa else '.0'}E{int(exponent)}"
    return sized(text.encode())


def _float_text(datum: Datum) -> bytes:
    number = as_single(datum)
    for precision in range(1, 10):
        digits = f"{number:.{precision}g}"
        if abs(float(digits)) <= 3.4028235e38 and as_single(digits) == number:
            break
    return _java_text(number, digits)


def _integer_text(number: Datum) -> bytes:
    return sized(b"%d" % number)


_PRIMITIVE_PAIRS: Final[dict[tuple[str, str], Callable[[Datum], bytes]]] = {
    ("null", "null"): lambda _: b"",
    ("boolean", "boolean"): lambda flag: b"\1" if flag else b"\0",
    ("int", "int"): VARINTS.__getitem__,
    ("int", "long"): VARINTS.__getitem__,
    ("int", "double"): _DOUBLE.pack,
    ("int", "string"): _integer_text,
    ("long", "long"): VARINTS.__getitem__,
    ("long", "string"): _integer_text,
    ("float", "float"): _FLOAT.pack,
    ("float", "double"): lambda number: _DOUBLE.pack(as_single(number)),
    ("float", "string"): _float_text,
    ("double", "double"): _DOUBLE.pack,
    ("double", "string"): lambda number: _java_text(float(number), repr(float(number))),
    ("string", "string"): lambda text: sized(text.encode()),
    ("bytes", "bytes"): sized,
}


def conversion(
    source: Primitive | Fixed | Enum, target: Primitive | Fixed | Enum
) -> Callable[[Datum], bytes] | None:
    """The encoder for a pair of types, or None if some value would not survive."""
    match source, target:
        case Primitive(), Primitive():
            return _PRIMITIVE_PAIRS.get((source.name, target.name))
        case Enum(symbols=sent), Enum(symbols=stored) if sent.keys() <= stored.keys():
            return [VARINTS[stored[symbol]] for symbol in sent].__getitem__
        case Enum(symbols=sent), _ if target == STRING:
            return [sized(symbol.encode()) for symbol in sent].__getitem__
        case Fixed(size=sent_size), Fixed(size=stored_size) if sent_size == stored_size:
            return bytes
        case Fixed(), _ if target == BYTES:
            return sized
    return None
