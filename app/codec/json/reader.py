"""The general path's first half: any accepted JSON into a datum, or the faults by field path."""

from decimal import Decimal
from typing import Any

from app.codec.conversions import as_single
from app.codec.errors import Fault, InvalidRecord
from app.codec.json.scalars import NON_FINITE, UNFIT, Number, read_scalar
from app.codec.limits import MAX_ITEMS, too_many_items
from app.codec.notes import Notes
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

_NUMERIC = ("int", "long", "float", "double")
_LONGEST_NAME = 100


class Reader:
    """Reads one key or value."""

    def __init__(self, root: str, notes: Notes) -> None:
        self._root = root
        self._notes = notes
        self._path: list[str | int] = []
        self._faults: list[Fault] = []
        self._absent = 0

    def read(self, type_: Type, value: Any) -> Datum:
        datum = self._value(type_, value)
        if self._faults:
            raise InvalidRecord(self._faults)
        return datum

    def _where(self) -> str:
        steps = (
            f"[{step}]" if isinstance(step, int) else f".{step[:_LONGEST_NAME]}"
            for step in self._path
        )
        return self._root + "".join(steps)

    def _fail(self, expected: str) -> None:
        self._faults.append(Fault(self._where(), expected))
        if len(self._faults) >= self._notes.most_faults:
            raise InvalidRecord(self._faults)

    def _ignore(self, names: list[str]) -> None:
        room = self._notes.most_faults
        for name in names[:room]:
            self._notes.ignore(f"{self._where()}.{name[:_LONGEST_NAME]}")
        self._notes.ignored += len(names[room:])

    def _value(self, type_: Type, value: Any) -> Datum:
        if isinstance(type_, Primitive | Fixed | Enum):
            if (datum := read_scalar(type_, value)) is not UNFIT:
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
            self._ignore([name for name in members if name not in type_.fields])
        # Each `{}` of a wide record costs as much as if all its members had been sent.
        self._absent += max(0, len(type_.fields) - len(members))
        if self._absent > MAX_ITEMS:
            raise too_many_items(self._root)
        datums = []
        for name, field in type_.fields.items():
            self._path.append(name)
            datums.append(self._field(field, members.get(name), name in members))
            self._path.pop()
        return datums

    def _default(self, field: Field) -> Datum:
        return field.default

    def _field(self, field: Field, value: Any, present: bool) -> Datum:
        default = self._default(field)
        if value is None:
            null = null_of(field.type)
            if null is not NO_DEFAULT and (present or default is NO_DEFAULT or default == null):
                return null
            if default is NO_DEFAULT:
                found = "null" if present else "missing"
                return self._fail(f"{describe(field.type)}, but it is {found}")
        elif default is NO_DEFAULT or not _is_unknown_symbol(field.type, value):
            return self._value(field.type, value)
        self._notes.defaulted += 1
        return default

    def _union(self, type_: Union, value: Any) -> Datum:
        if isinstance(value, dict):
            label = next(iter(value), "")
            index = type_.labels.get(label)
            if index is None:
                return self._fail(f"{describe(type_)}, with the branch named by the first member")
            if len(value) > 1:
                self._ignore(list(value)[1:])
            value = value[label]
        else:
            index = bare_branch(type_, value)
        if value is None and type_.null is not None:
            return type_.null, None
        if index is None:
            return self._fail(describe(type_))
        return index, self._value(type_.branches[index], value)


def _is_unknown_symbol(type_: Type, value: object) -> bool:
    return isinstance(type_, Enum) and type(value) is str and value not in type_.symbols


def bare_branch(type_: Union, value: object) -> int | None:
    """The branch for a value that came without a wrapper."""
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
    fitting = [(i, branch) for i, branch in kinds if read_scalar(branch, value) is not UNFIT]
    if len(fitting) > 1 and isinstance(value, int | Number):
        # The first branch that keeps the number, or else the one that rounds it least.
        fitting.sort(key=lambda pair: _rounding(pair[1], value))
    return next((index for index, _ in fitting or kinds), None)


def _rounding(branch: Primitive | Fixed | Enum, number: int | Number) -> int:
    if branch.name not in ("float", "double"):
        return 0
    stored = as_single(number) if branch.name == "float" else float(number)
    sent = Decimal(number) if isinstance(number, int) else Decimal(float(number))
    return 0 if Decimal(stored) == sent else 1 if branch.name == "double" else 2
