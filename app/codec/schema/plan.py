"""A plan says how datums of one schema become bytes of another.

The general path follows a plan with `write`; the compiled path turns the same plan into source.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from app.codec.binary.wire import VARINTS, sized
from app.codec.schema.types import Datum, Enum, Fixed, Primitive, Union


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
    #: For each target field, the position of its source field and a plan, or its default's bytes.
    steps: list["tuple[int, Plan] | bytes"] = field(default_factory=list)
    #: Source fields that the target lacks, by position. They are checked, but not stored.
    dropped: list["tuple[int, Plan]"] = field(default_factory=list)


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


def write(plan: Plan, datum: Datum, out: bytearray, most_bytes: int) -> None:
    """Append a datum's encoding to `out`. Raises OverflowError once that passes `most_bytes`."""
    if len(out) > most_bytes:
        raise OverflowError
    if isinstance(plan, Scalar):
        out += plan.encode(datum)
    elif isinstance(plan, Fields):
        for step in plan.steps:
            if isinstance(step, bytes):
                out += step
            else:
                write(step[1], datum[step[0]], out, most_bytes)
    elif isinstance(plan, Branches):
        write(plan.plans[datum[0]], datum[1], out, most_bytes)
    elif isinstance(plan, Tagged):
        out += plan.tag
        write(plan.inner, datum, out, most_bytes)
    else:
        if datum:
            out += VARINTS[len(datum)]
        for item in datum:
            if plan.is_map:
                out += sized(item.encode())
            write(plan.each, datum[item] if plan.is_map else item, out, most_bytes)
        out.append(0)
