"""Avro's types, reduced to what encoding and mapping need. Aliases play no part.

`logical` holds the properties that say what a value means, such as a logical type and its scale,
as text that is only ever compared. `constraint` is what that logical type demands of each value.

A *datum* is a value that has been checked against its type: a record is the list of its fields'
datums, an enum the index of its symbol, and a union the pair of a branch's index and its datum.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Final, TypeAlias

from app.codec.schema.logical import Constraint

Datum: TypeAlias = Any
NO_DEFAULT: Final = object()

INTEGER_RANGES: Final = {"int": range(-(2**31), 2**31), "long": range(-(2**63), 2**63)}
#: The pairs of numeric types in which the second holds every value of the first.
PROMOTIONS: Final = {("int", "long"), ("int", "double"), ("float", "double")}
#: Numbers from this size on round to infinity as a 32-bit float.
FLOAT_OVERFLOW: Final = 2.0**128 - 2.0**103


@dataclass(frozen=True, slots=True)
class Primitive:
    name: str
    logical: str = field(default="", compare=False)
    constraint: Constraint | None = field(default=None, compare=False)


@dataclass(eq=False, slots=True)
class Fixed:
    name: str
    size: int
    logical: str = ""
    constraint: Constraint | None = None


@dataclass(eq=False, slots=True)
class Enum:
    name: str
    #: Each symbol with its index.
    symbols: dict[str, int]
    logical: str = ""
    constraint: None = None


@dataclass(eq=False, slots=True)
class Array:
    items: "Type"
    logical: str = ""
    name: str = "array"


@dataclass(eq=False, slots=True)
class Map:
    items: "Type"
    logical: str = ""
    name: str = "map"


@dataclass(eq=False, slots=True)
class Field:
    name: str
    type: "Type"
    logical: str = ""
    default: Datum = NO_DEFAULT

    def for_null(self, *, present: bool) -> Datum:
        """Return the datum for a null (`present`) or missing member, or else NO_DEFAULT."""
        null = null_of(self.type)
        prefers_null = self.default is NO_DEFAULT or (present and null is not NO_DEFAULT)
        return null if prefers_null else self.default


@dataclass(eq=False, slots=True)
class Record:
    name: str
    logical: str = ""
    fields: dict[str, Field] = field(default_factory=dict, repr=False)


class Union:
    __slots__ = ("branches", "labels", "null", "others")
    name = "union"
    logical = ""

    def __init__(self, branches: list["Type"]) -> None:
        self.branches = branches
        #: The index of the null branch, if there is one.
        self.null = branches.index(NULL) if NULL in branches else None
        #: The indexes of the branches that are not null.
        self.others = [index for index in range(len(branches)) if index != self.null]
        short = [branch.name.rpartition(".")[2] for branch in branches]
        uses = Counter(short)
        #: Maps the names that a JSON wrapper may use to branch indexes. A short name is left out if
        #: two branches share it.
        self.labels = {name: index for index, name in enumerate(short) if uses[name] == 1}
        self.labels.update({branch.name: index for index, branch in enumerate(branches)})

    def branch_named(self, label: str) -> int | None:
        """Return the index of the branch that a JSON wrapper names.

        If the only non-null branch is a number, a narrower type's name also selects it. For
        example, "int" selects a long.
        """
        if len(self.others) == 1 and (label, self.branches[self.others[0]].name) in PROMOTIONS:
            return self.others[0]
        return self.labels.get(label)


Type: TypeAlias = Primitive | Fixed | Enum | Array | Map | Record | Union

NULL: Final = Primitive("null")
STRING: Final = Primitive("string")
BYTES: Final = Primitive("bytes")


def null_of(type_: Type) -> Datum:
    """The datum for null, or NO_DEFAULT if the type has none."""
    if isinstance(type_, Union) and type_.null is not None:
        return type_.null, None
    return None if type_ == NULL else NO_DEFAULT


def children(type_: Type) -> list[Type]:
    match type_:
        case Record():
            return [member.type for member in type_.fields.values()]
        case Union():
            return type_.branches
        case Array() | Map():
            return [type_.items]
    return []


def nesting(type_: Type, known: dict[Type, float] | None = None) -> float:
    """How many levels the JSON of a value can have: infinity for a recursive type."""
    known = {} if known is None else known
    if type_ not in known:
        known[type_] = float("inf")
        inner = max((nesting(child, known) for child in children(type_)), default=0)
        known[type_] = inner + (not isinstance(type_, Primitive | Fixed | Enum))
    return known[type_]


def fixed_size(type_: Type, known: dict[Type, int | None]) -> int | None:
    """Return a type's size if all its values have that size and any such bytes are valid."""
    if isinstance(type_, Primitive):
        return {"null": 0, "float": 4, "double": 8}.get(type_.name)
    if isinstance(type_, Fixed):
        return None if type_.constraint else type_.size
    if isinstance(type_, Record) and type_ not in known:
        known[type_] = None
        sizes = [fixed_size(child, known) for child in children(type_)]
        known[type_] = None if None in sizes else sum(filter(None, sizes))
    return known.get(type_)


_DESCRIPTIONS: Final = {
    "int": "an int (a whole number of 32 bits)",
    "long": "a long (a whole number of 64 bits)",
    "float": "a float (a number within ±3.4e38)",
    "double": "a double (a number)",
    "boolean": "a boolean",
    "string": "a string",
    "bytes": "bytes (text with one Latin-1 character per byte)",
    "null": "null",
}


def describe(type_: Type) -> str:
    """The type in words, to follow "expected"."""
    match type_:
        case Primitive():
            return _DESCRIPTIONS[type_.name]
        case Fixed():
            return f"a fixed of {type_.size} bytes (text with one Latin-1 character per byte)"
        case Enum():
            return f"a symbol of the enum {type_.name}"
        case Array():
            return "an array"
        case Map():
            return "a map (an object)"
        case Record():
            return f"a record {type_.name} (an object)"
    return "a union of " + ", ".join(branch.name for branch in type_.branches)
