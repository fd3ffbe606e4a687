"""The general path's reader: it turns any accepted JSON into a datum, or lists the faults."""

import struct
from decimal import Decimal
from typing import Any

from app.codec.errors import Fault, InvalidRecord, path_step
from app.codec.json.scalars import INVALID, NON_FINITE, Number, read_scalar
from app.codec.limits import MAX_ITEMS, too_many_items
from app.codec.schema.types import (
    BYTES,
    NO_DEFAULT,
    STRING,
    Array,
    Datum,
    Enum,
    Field,
    Fixed,
    Map,
    Primitive,
    Record,
    Type,
    Union,
    describe,
    null_of,
)
from app.codec.stats import MAX_IGNORED_PATHS, ConversionStats, ReadOptions

_NUMERIC = ("int", "long", "float", "double")


class _Repeated(str):
    """Replaces an object that repeats a member with different values, and holds that name."""

    __slots__ = ()


def json_object(pairs: list[tuple[str, Any]]) -> object:
    """The JSON parser's `object_pairs_hook`. By itself, it would keep the last of two members."""
    members = dict(pairs)
    if len(members) < len(pairs):
        for name, value in pairs:
            if value is not members[name] and repr(value) != repr(members[name]):
                return _Repeated(name)
    return members


class Reader:
    """Reads one key or value."""

    def __init__(self, root: str, options: ReadOptions) -> None:
        self._root = root
        self._options = options
        self._path: list[str | int] = []
        self._faults: list[Fault] = []
        self._ignored_paths: list[str] = []
        self._absent = self._ignored = self._defaulted = 0

    def read(self, type_: Type, value: Any) -> Datum:
        datum = self._value(type_, value)
        if self._faults:
            raise InvalidRecord(self._faults)
        return datum

    def stats(self, replaced: int) -> ConversionStats:
        paths = tuple(self._ignored_paths)
        return ConversionStats(self._ignored, self._defaulted, replaced, 1, paths)

    def _where(self, *member: str) -> str:
        steps = (f"[{s}]" if isinstance(s, int) else path_step(s) for s in (*self._path, *member))
        return self._root + "".join(steps)

    def _fail(self, expected: str, *member: str) -> None:
        self._faults.append(Fault(self._where(*member), expected))
        if len(self._faults) >= self._options.max_faults:
            raise InvalidRecord(self._faults)

    def _unknown_members(self, names: list[str], expected: str) -> None:
        if self._options.drop_unknown:
            self._ignored += len(names)
            room = MAX_IGNORED_PATHS - len(self._ignored_paths)
            self._ignored_paths += map(self._where, names[:room])
        else:
            for name in names:
                self._fail(expected, name)

    def _value(self, type_: Type, value: Any) -> Datum:
        if type(value) is _Repeated:
            # The name could be a map's key, which is data, so only a field's name is given.
            field = [value] if isinstance(type_, Record) and value in type_.fields else []
            return self._fail("one value for each member, but a name is repeated", *field)
        if isinstance(type_, Primitive | Fixed | Enum):
            if (datum := read_scalar(type_, value)) is not INVALID:
                if type_.constraint and not type_.constraint.allows(datum):
                    return self._fail(type_.constraint.expected)
                return datum
        elif isinstance(type_, Union):
            return self._union(type_, value)
        elif isinstance(type_, Record):
            if isinstance(value, dict):
                return self._record(type_, value)
        elif isinstance(type_, Array):
            if isinstance(value, list):
                return self._items(type_, value)
        elif isinstance(value, dict):
            # A map's keys are data, so a path gives the entry's position instead.
            return dict(zip(value, self._items(type_, value.values()), strict=True))
        return self._fail(describe(type_))

    def _items(self, type_: Array | Map, values: Any) -> list[Datum]:
        items = []
        self._path.append(0)
        for index, value in enumerate(values):
            self._path[-1] = index
            items.append(self._value(type_.items, value))
        self._path.pop()
        return items

    def _record(self, type_: Record, members: dict[str, Any]) -> Datum:
        if not members.keys() <= type_.fields.keys():
            unknown = [name for name in members if name not in type_.fields]
            self._unknown_members(unknown, f"no such member, since {type_.name} has no such field")
        # Missing members count towards the limit, since filling them in takes as much work as
        # reading them.
        self._absent += max(0, len(type_.fields) - len(members))
        if self._absent > MAX_ITEMS:
            raise too_many_items(self._root)
        datums = []
        for name, field in type_.fields.items():
            self._path.append(name)
            datums.append(self._field(field, members.get(name), present=name in members))
            self._path.pop()
        return datums

    def _field(self, field: Field, value: Any, *, present: bool) -> Datum:
        if value is not None:
            return self._value(field.type, value)
        datum = field.for_null(present=present)
        if datum is NO_DEFAULT:
            found = "null" if present else "missing"
            return self._fail(f"{describe(field.type)}, but it is {found}")
        self._defaulted += datum != null_of(field.type)
        return datum

    def _union(self, type_: Union, value: Any) -> Datum:
        index = type_.branch_named(next(iter(value))) if value and type(value) is dict else None
        if index is None:
            index = bare_branch(type_, value)
        else:
            label, *extra = value
            self._unknown_members(extra, "no second member in the wrapper of a union")
            value = value[label]
        if value is None and type_.null is not None:
            return type_.null, None
        if index is None:
            hint = ", with the branch named by the first member" if type(value) is dict else ""
            return self._fail(describe(type_) + hint)
        return index, self._value(type_.branches[index], value)


def bare_branch(type_: Union, value: object) -> int | None:
    """Choose the union branch for a value that has no wrapper such as `{"string": ...}`."""
    if len(type_.others) == 1:
        # The only non-null branch accepts everything that it would accept outside a union.
        # A client can then go on sending the same JSON after a field has become nullable.
        only = type_.branches[type_.others[0]]
        if isinstance(only, Record):
            fits = type(value) is dict and (not value or not only.fields.keys().isdisjoint(value))
        elif isinstance(only, Primitive | Fixed | Enum):
            fits = read_scalar(only, value) is not INVALID
        else:
            fits = False
        if fits:
            return type_.others[0]
    branches = list(enumerate(type_.branches))
    if isinstance(value, list):
        return next((index for index, branch in branches if isinstance(branch, Array)), None)
    if isinstance(value, bool):
        names: tuple[str, ...] = ("boolean",)
    else:
        names = _NUMERIC if isinstance(value, int | Number) or value in NON_FINITE else ()
    kinds: list[tuple[int, Primitive | Fixed | Enum]] = []
    if type(value) is str:
        kinds += [
            (index, branch)
            for index, branch in branches
            if isinstance(branch, Fixed | Enum)
            or (isinstance(branch, Primitive) and branch in (STRING, BYTES))
        ]
    kinds += [(i, b) for i, b in branches if isinstance(b, Primitive) and b.name in names]
    fitting = [(i, branch) for i, branch in kinds if read_scalar(branch, value) is not INVALID]
    if len(fitting) > 1 and isinstance(value, int | Number):
        # Take the first branch that keeps the number, or else the one that rounds it least.
        fitting.sort(key=lambda pair: _rounding(pair[1], value))
    return next((index for index, _ in fitting or kinds), None)


def _rounding(branch: Primitive | Fixed | Enum, number: int | Number) -> int:
    if branch.name not in ("float", "double"):
        return 0
    stored = float(number)
    if branch.name == "float":
        (stored,) = struct.unpack("<f", struct.pack("<f", stored))
    sent = Decimal(number) if isinstance(number, int) else Decimal(float(number))
    return 0 if Decimal(stored) == sent else 1 if branch.name == "double" else 2
