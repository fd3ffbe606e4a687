"""Plans how records that were sent in one schema are stored in another, if that is safe.

Only the schema changes that this module lists count as safe. Two things must hold:

1. Every field that was sent is stored under its name, with the same value and logical type.
2. The target accepts all JSON that the source accepts, and reads it with the same meaning. A
   reply names the stored schema's id, and some clients send their next records under that id.

The second rule does not apply to a `foreign` source, which is a schema that is not a version of
the target's subject. Its records would otherwise be refused.
"""

import re
from collections.abc import Sequence

from app.codec.binary.wire import VARINTS
from app.codec.errors import Unmappable, path_step
from app.codec.limits import MAX_GROWTH_BYTES
from app.codec.schema.parse import Schema
from app.codec.schema.plan import Branches, Fields, Items, Plan, Tagged, scalar_plan, write
from app.codec.schema.types import (
    NO_DEFAULT,
    NULL,
    Array,
    Datum,
    Enum,
    Field,
    Fixed,
    Map,
    Record,
    Type,
    Union,
    children,
)

_ROOT = "value"


def plan_mapping(source: Schema, target: Schema, *, foreign: bool) -> Plan:
    """Plan the conversion. If it is not safe, raise Unmappable with the field at fault."""
    same = source.shape == target.shape
    return _Planner(foreign=foreign).checked_plan(source.root, source.root if same else target.root)


def extends(sent: Schema, later: Schema, *, binary: bool, faulty_paths: Sequence[str] = ()) -> bool:
    """Whether a value that was invalid in `sent` may be read with `later` instead.

    It may if everything that `sent` defined keeps its meaning. In JSON, the fields at
    `faulty_paths` may have changed their type, but not their logical type.
    """
    try:
        if binary:
            return _same_layout(sent.root, later.root, True, set())
        _ReplayPlanner(faulty_paths).checked_plan(sent.root, later.root)
    except (Unmappable, RecursionError):
        return False
    return True


class _Planner:
    def __init__(self, *, foreign: bool = False) -> None:
        self._foreign = foreign
        self._records: dict[tuple[Record, Record, str], Fields] = {}
        self._field_pairs: list[tuple[Field, Field, Plan, str]] = []

    def checked_plan(self, source: Type, target: Type) -> Plan:
        try:
            plan = self._plan(source, target, _ROOT)
            # Defaults are compared last, because a recursive type's plan is incomplete until then.
            for field_pair in self._field_pairs:
                self._check_defaults(*field_pair)
        except RecursionError:
            raise Unmappable("the schemas are nested too deeply") from None
        return plan

    def _plan(self, source: Type, target: Type, path: str) -> Plan:
        if isinstance(target, Union):
            return self._into_union(source, target, path)
        if type(source) is type(target):
            if source.logical != target.logical:
                raise _refusal(path, "changes its logical type")
            if isinstance(source, Record) and isinstance(target, Record):
                return self._record(source, target, path)
            if isinstance(source, Array | Map) and isinstance(target, Array | Map):
                each = self._plan(source.items, target.items, f"{path}[]")
                return Items(each, is_map=isinstance(source, Map))
            if plan := scalar_plan(source, target):
                return plan
            if isinstance(source, Enum | Fixed):
                lost = "loses a symbol" if isinstance(source, Enum) else "changes its size"
                raise _refusal(path, lost)
        raise _refusal(path, f"changes from {source.name} to {target.name}")

    def _into_union(self, source: Type, target: Union, path: str) -> Plan:
        union = source if isinstance(source, Union) else Union([source])
        if union.null is not None and target.null is None:
            raise _refusal(path, "can no longer be null")
        if not (self._foreign or source is target or _is_read_alike(source, union, target)):
            raise _refusal(path, "changes to a union that would read its JSON differently")
        indexes = {(type(branch), branch.name): at for at, branch in enumerate(target.branches)}
        # Where each side has one branch besides null, those two need not have the same name.
        only = target.others[0] if len(union.others) == len(target.others) == 1 else None
        plans: list[Plan] = []
        for branch in union.branches:
            if (index := indexes.get((type(branch), branch.name), only)) is None:
                raise _refusal(path, f"can no longer be {branch.name}")
            plans.append(Tagged(VARINTS[index], self._plan(branch, target.branches[index], path)))
        return Branches(union, plans) if source is union else plans[0]

    def _record(self, source: Record, target: Record, path: str) -> Plan:
        key = source, target, self._scope(path)
        if key in self._records:
            return self._records[key]
        plan = self._records[key] = Fields(len(source.fields))
        for name in source.fields:
            if name not in target.fields:
                raise _refusal(path + path_step(name), "is removed or renamed")
        positions = {name: at for at, name in enumerate(source.fields)}
        for name, field in target.fields.items():
            field_path = path + path_step(name)
            if (sent := source.fields.get(name)) is None:
                plan.steps.append(self._new_field(field, field_path))
                continue
            if sent.logical != field.logical:
                raise _refusal(field_path, "changes its logical type")
            step = self._plan(sent.type, field.type, field_path)
            plan.steps.append((positions[name], step))
            if sent is not field and not self._foreign:
                self._field_pairs.append((sent, field, step, field_path))
        return plan

    def _scope(self, path: str) -> str:
        """Return the part of a cached plan's key that depends on the path. Only replay has one."""
        return ""

    def _new_field(self, field: Field, path: str) -> bytes:
        if field.default is NO_DEFAULT:
            raise _refusal(path, "is not sent and has no default")
        return _default_bytes(_own_plan(field), field.default, path)

    def _check_defaults(self, sent: Field, stored: Field, plan: Plan, path: str) -> None:
        """A member that is missing or null must stand for the same value in both schemas."""
        for present in (False, True):
            before, after = sent.for_null(present=present), stored.for_null(present=present)
            if before is not NO_DEFAULT and (
                after is NO_DEFAULT
                or _default_bytes(plan, before, path)
                != _default_bytes(_own_plan(stored), after, path)
            ):
                raise _refusal(path, "changes its default")


class _ReplayPlanner(_Planner):
    """Only checks a pair of schemas. Its plans have gaps, and are never used to write a record."""

    def __init__(self, faulty_paths: Sequence[str]) -> None:
        super().__init__()
        self._faulty = {re.sub(r"\[\d+\]", "[]", path) for path in faulty_paths}

    def _plan(self, source: Type, target: Type, path: str) -> Plan:
        if path not in self._faulty:
            return super()._plan(source, target, path)
        before, after = _parts(source), _parts(target)
        if _logical_types(before) != _logical_types(after):
            raise _refusal(path, "changes its logical type")
        for sent in before:
            records = [part for part in after if isinstance(part, Record)]
            if isinstance(sent, Record):
                for record in [r for r in records if r.name == sent.name] or records:
                    self._record(sent, record, path)
        return Fields(0)

    def _scope(self, path: str) -> str:
        return path if any(faulty.startswith(path) for faulty in self._faulty) else ""

    def _new_field(self, field: Field, path: str) -> bytes:
        # A new field needs no default here. A value that lacks it is refused when it is read.
        return b""

    def _check_defaults(self, sent: Field, stored: Field, plan: Plan, path: str) -> None:
        if not self._scope(path):
            super()._check_defaults(sent, stored, plan, path)


def _refusal(path: str, reason: str) -> Unmappable:
    return Unmappable(f"{path.removeprefix(_ROOT).removeprefix('.') or 'the top level'} {reason}")


def _own_plan(field: Field) -> Plan:
    return _Planner().checked_plan(field.type, field.type)


def _default_bytes(plan: Plan, datum: Datum, path: str) -> bytes:
    out = bytearray()
    try:
        write(plan, datum, out, MAX_GROWTH_BYTES)
    except OverflowError:
        raise _refusal(path, "has a default that is too large") from None
    return bytes(out)


def _is_read_alike(source: Type, union: Union, target: Union) -> bool:
    """Whether `target` reads each JSON value of `source` into the corresponding branch."""
    if source == NULL:
        return True
    # An added branch could capture a value without a wrapper: a string branch would take "3", which
    # was read as an int before.
    if len(union.others) != len(target.others):
        return False
    for at, index in zip(union.others, target.others, strict=True):
        sent, stored = union.branches[at], target.branches[index]
        labels = [label for label, named in union.labels.items() if named == at]
        if source is union and any(target.branch_named(label) != index for label in labels):
            return False
        if len(union.others) > 1:
            # An enum's new symbol could likewise capture a value from another branch.
            if isinstance(sent, Enum) and getattr(stored, "symbols", {}).keys() - sent.symbols:
                return False
        elif isinstance(sent, Record):
            # A record without a wrapper must not look like a wrapper.
            known = union.labels if source is union else {}
            if (target.labels.keys() - known) & sent.fields.keys():
                return False
    # A map without a wrapper can always be mistaken for a wrapper, since it may have any key.
    return not isinstance(source, Map)


def _parts(type_: Type) -> list[Type]:
    """The type and all types inside it, without entering a record."""
    inner = [] if isinstance(type_, Record) else children(type_)
    return [type_, *(part for child in inner for part in _parts(child))]


def _logical_types(types: list[Type]) -> set[tuple[str, str]]:
    return {(type_.name, type_.logical) for type_ in types if type_.logical}


def _same_layout(sent: Type, later: Type, at_end: bool, seen: set[tuple[Type, Type, bool]]) -> bool:
    """Whether `later` only appends symbols, branches and, where `at_end` holds, fields."""
    if type(sent) is not type(later) or sent.logical != later.logical:
        return False
    if isinstance(sent, Record) and isinstance(later, Record):
        if (sent, later, at_end) in seen:
            return True
        seen.add((sent, later, at_end))
        old, new = ([(f.name, f.logical) for f in r.fields.values()] for r in (sent, later))
        if old != (new[: len(old)] if at_end else new):
            return False
        ends = [at_end and at == len(old) - 1 for at in range(len(old))]
    elif isinstance(sent, Union) and isinstance(later, Union):
        old_names, new_names = ([branch.name for branch in u.branches] for u in (sent, later))
        if old_names != new_names[: len(old_names)]:
            return False
        ends = [at_end] * len(old_names)
    elif isinstance(sent, Enum) and isinstance(later, Enum):
        return sent.symbols.items() <= later.symbols.items()
    elif isinstance(sent, Fixed) and isinstance(later, Fixed):
        return sent.size == later.size
    elif isinstance(sent, Array | Map):
        ends = [False]
    else:
        return sent == later
    pairs = zip(children(sent), children(later), ends, strict=False)
    return all(_same_layout(before, after, end, seen) for before, after, end in pairs)
