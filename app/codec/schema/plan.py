"""A plan says how datums of one schema become bytes of another.

The general path follows a plan with `write`; the compiled path turns the same plan into source.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from app.codec.binary.wire import VARINTS, sized
from app.codec.schema.types import PROMOTIONS, Datum, Enum, Fixed, Primitive, Type, Union

_ENCODERS: dict[str, Callable[[Datum], bytes]] = {
    "null": lambda _: b"",
    "boolean": struct.Struct("?").pack,
    "int": VARINTS.__getitem__,
    "long": VARINTS.__getitem__,
    "float": struct.Struct("<f").pack,
    # The datum of a float is the number as it was sent, so 0.1 stays 0.1 as a double.
    "double": struct.Struct("<d").pack,
    "string": lambda text: sized(text.encode()),
    "bytes": sized,
}


@dataclass(eq=False, slots=True)
class Scalar:
    source: Primitive | Fixed | Enum
    target: Primitive | Fixed | Enum
    encode: Callable[[Datum], bytes]


@dataclass(eq=False, slots=True)
class Items:
    each: "Plan"
    is_map: bool


@dataclass(eq=False, slots=True)
class Fields:
    #: The number of fields that the source has.
    source_count: int
    #: For each target field, the position of its source field and a plan, or its default's bytes.
    steps: list["tuple[int, Plan] | bytes"] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Branches:
    """The source is a union, with one plan for each of its branches."""

    source: Union
    plans: list["Plan"]


@dataclass(eq=False, slots=True)
class Tagged:
    """The target is a union, and `tag` is the index of the branch that is written."""

    tag: bytes
    inner: "Plan"


Plan: TypeAlias = Scalar | Items | Fields | Branches | Tagged


def scalar_plan(source: Type, target: Type) -> Scalar | None:
    """The plan for a pair of scalar types, or None if some value would not survive."""
    match source, target:
        case Primitive(), Primitive():
            # Values are checked only against the source's logical type. A promotion, such as int to
            # long, is therefore ruled out if the target's logical type allows only some values.
            is_promoted = (source.name, target.name) in PROMOTIONS and not target.constraint
            if source == target or is_promoted:
                return Scalar(source, target, _ENCODERS[target.name])
        case Enum(), Enum() if source.symbols.keys() <= target.symbols.keys():
            indexes = [VARINTS[target.symbols[symbol]] for symbol in source.symbols]
            return Scalar(source, target, indexes.__getitem__)
        case Fixed(), Fixed() if source.size == target.size:
            return Scalar(source, target, bytes)
    return None


def write(plan: Plan, datum: Datum, out: bytearray, max_bytes: int) -> None:
    """Append a datum's encoding to `out`. Raises OverflowError once that passes `max_bytes`."""
    if len(out) > max_bytes:
        raise OverflowError
    if isinstance(plan, Scalar):
        out += plan.encode(datum)
    elif isinstance(plan, Fields):
        for step in plan.steps:
            if isinstance(step, bytes):
                out += step
            else:
                write(step[1], datum[step[0]], out, max_bytes)
    elif isinstance(plan, Branches):
        write(plan.plans[datum[0]], datum[1], out, max_bytes)
    elif isinstance(plan, Tagged):
        out += plan.tag
        write(plan.inner, datum, out, max_bytes)
    else:
        if datum:
            out += VARINTS[len(datum)]
        for item in datum:
            if plan.is_map:
                out += sized(item.encode())
            write(plan.each, datum[item] if plan.is_map else item, out, max_bytes)
        out.append(0)
