"""Plans the mapping from the schema that was sent to the schema that is stored.

A mapping never changes a value. Where RADAR-Gateway would narrow a number, write base64 or put
a default in a value's place, the pair is `Lossy`; where it would refuse, `Unmappable`.
"""

from dataclasses import dataclass

from app.codec.binary.wire import VARINTS
from app.codec.conversions import conversion
from app.codec.errors import Lossy, Unmappable
from app.codec.limits import MAX_GROWTH_BYTES
from app.codec.schema.plan import Branches, Fields, Items, Plan, Scalar, Tagged, write
from app.codec.schema.types import (
    BYTES,
    NO_DEFAULT,
    NULL,
    STRING,
    Array,
    Enum,
    Field,
    Fixed,
    Map,
    Primitive,
    Record,
    Type,
    Union,
)

_NUMBERS = {Primitive(name) for name in ("int", "long", "float", "double")}


@dataclass(frozen=True, slots=True)
class Mapping:
    plan: Plan
    #: The paths of the fields that the target lacks.
    dropped: tuple[str, ...]


def plan_mapping(source: Type, target: Type) -> Mapping:
    planner = _Planner()
    try:
        plan = planner.plan(source, target, "")
    except RecursionError:
        raise Unmappable("the schemas are nested too deeply") from None
    if planner.loss:
        raise planner.loss
    return Mapping(plan, tuple(planner.dropped))


class _Planner:
    def __init__(self) -> None:
        #: The first loss. Planning goes on after it, because a refusal elsewhere outweighs it.
        self.loss: Lossy | None = None
        self.dropped: list[str] = []
        self._records: dict[tuple[Record, Record], Fields] = {}

    def plan(self, source: Type, target: Type, path: str) -> Plan:
        if isinstance(source, Union):
            if _stay_apart(source, target):
                return Branches(source, [self.plan(b, target, path) for b in source.branches])
        elif isinstance(target, Union):
            index = _branch_for(source, target)
            if index is not None:
                return Tagged(VARINTS[index], self.plan(source, target.branches[index], path))
        elif isinstance(source, Record) and isinstance(target, Record):
            return self._records.get((source, target)) or self._record(source, target, path)
        elif isinstance(source, Array | Map) and isinstance(target, type(source)):
            assert isinstance(target, Array | Map)
            each = self.plan(source.items, target.items, f"{path}[]")
            return Items(each, is_map=isinstance(source, Map))
        elif (
            isinstance(source, Primitive | Fixed | Enum)
            and isinstance(target, Primitive | Fixed | Enum)
            and (encode := conversion(source, target))
        ):
            return Scalar(source, target, encode)
        reason = f"{path[1:] or 'the top level'} is {source.name} but is stored as {target.name}"
        if not _converts_with_loss(source, target):
            raise Unmappable(reason)
        return self._lose(reason)

    def _lose(self, reason: str) -> Plan:
        self.loss = self.loss or Lossy(reason)
        return Fields()

    def _record(self, source: Record, target: Record, path: str) -> Plan:
        plan = self._records[source, target] = Fields()
        sent = {name: (at, field.type) for at, (name, field) in enumerate(source.fields.items())}
        for name, field in target.fields.items():
            if name in sent:
                at, type_ = sent.pop(name)
                plan.steps.append((at, self._field(type_, field, f"{path}.{name}")))
            elif field.default is NO_DEFAULT:
                raise Unmappable(f"{path}.{name}"[1:] + " is not sent and has no default")
            else:
                plan.steps.append(self._default_bytes(field, f"{path}.{name}"))
        for name, (at, type_) in sent.items():
            self.dropped.append(f"{path}.{name}")
            plan.dropped.append((at, self.plan(type_, type_, "")))
        return plan

    def _field(self, source: Type, target: Field, path: str) -> Plan:
        try:
            return self.plan(source, target.type, path)
        except Unmappable as refusal:
            if target.default is NO_DEFAULT:
                raise
            return self._lose(str(refusal))

    def _default_bytes(self, field: Field, path: str) -> bytes:
        out = bytearray()
        try:
            # A planner of its own, since this one may be midway through the field's type.
            plan = _Planner().plan(field.type, field.type, path)
            write(plan, field.default, out, MAX_GROWTH_BYTES)
        except OverflowError:
            raise Unmappable(f"the default of {path[1:]} is too large") from None
        return bytes(out)


def _stay_apart(source: Union, target: Type) -> bool:
    """Whether the target still tells the union's branches apart, as 1 from "1"."""
    sent = {branch.name for branch in source.branches if branch != NULL}
    stored = {branch.name for branch in target.branches} if isinstance(target, Union) else set()
    return len(sent) <= 1 or sent <= stored


def _branch_for(source: Type, target: Union) -> int | None:
    """The branch of the source's own kind and name, or else the union's only other one."""
    for index, branch in enumerate(target.branches):
        if type(branch) is type(source) and branch.name == source.name:
            return index
    others = [index for index, branch in enumerate(target.branches) if branch != NULL]
    return others[0] if len(others) == 1 and source != NULL else None


def _converts_with_loss(source: Type, target: Type) -> bool:
    if isinstance(target, Enum):
        return (isinstance(source, Enum) or source == STRING) and "UNKNOWN" in target.symbols
    if target == STRING:
        return isinstance(source, Fixed) or source == BYTES
    return source in _NUMBERS and target in _NUMBERS
