"""msgspec types that decode Avro's standard JSON form, with or without the wrappers of unions.

They refuse every other spelling. Record fields are named `f0`, `f1`, ... by position; a union
wrapper has `b0`, `b1`, ... in the order of `wrapper_labels`.
"""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta

from app.codec.json.bare import bare_kinds
from app.codec.schema.types import (
    INTEGER_RANGES,
    NO_DEFAULT,
    Array,
    Enum,
    Fixed,
    Map,
    Primitive,
    Record,
    Type,
    Union,
    null_of,
)

_REAL = float | Literal["NaN", "Infinity", "-Infinity"]
_PRIMITIVES: dict[str, Any] = {
    "null": type(None),
    "boolean": bool,
    "float": _REAL,
    "double": _REAL,
    "string": str,
    "bytes": str,
    **{name: Annotated[int, Meta(ge=r[0], le=r[-1])] for name, r in INTEGER_RANGES.items()},
}


def wrapper_labels(union: Union) -> list[tuple[str, int]]:
    """Return each name that a union's JSON wrapper may use, with the index of its branch."""
    return [(label, index) for label, index in union.labels.items() if index != union.null]


def typed_entries(type_: Type) -> list[tuple[Any, bool]]:
    """Return the types to try in turn on a list of records that each have a key and a value.

    Each comes with whether it demands every member. If not, one may be missing if it then stands
    for null.
    """
    builders = [_Builder(sparse=False), _Builder(sparse=True)]
    types = [builder.entries(type_) for builder in builders]
    if builders[0].could_unwrap_records:
        builders += [_Builder(sparse, unwraps_records=True) for sparse in (False, True)]
        types += [builder.entries(type_) for builder in builders[2:]]
    return [(each, not builder.sparse) for each, builder in zip(types, builders, strict=True)]


def _struct(fields: list[Any], names: list[str]) -> Any:
    return msgspec.defstruct(
        "Typed",
        fields,
        rename={field[0]: name for field, name in zip(fields, names, strict=True)},
        kw_only=True,
        forbid_unknown_fields=True,
        gc=False,
    )


class _Builder:
    def __init__(self, sparse: bool, *, unwraps_records: bool = False) -> None:
        """msgspec cannot tell two kinds of object apart, so a union takes a wrapper or a record."""
        self.sparse = sparse
        self.could_unwrap_records = False
        self._unwraps_records = unwraps_records
        self._records: dict[Record, Any] = {}

    def entries(self, type_: Type) -> Any:
        entry = _struct([("key", msgspec.Raw), ("value", self._typed(type_))], ["key", "value"])
        return list.__class_getitem__(entry)

    def _typed(self, type_: Type) -> Any:
        match type_:
            case Primitive():
                return _PRIMITIVES[type_.name]
            case Fixed():
                return Annotated[str, Meta(min_length=type_.size, max_length=type_.size)]
            case Enum():
                return Literal[tuple(type_.symbols)] if type_.symbols else str
            case Array():
                return list.__class_getitem__(self._typed(type_.items))
            case Map():
                return dict.__class_getitem__((str, self._typed(type_.items)))
            case Record():
                return self._records.get(type_) or self._record(type_)
        return self._union(type_)

    def _record(self, record: Record) -> Any:
        fields: list[Any] = []
        for at, field in enumerate(record.fields.values()):
            null = null_of(field.type)
            # Any other default is left to the general path, which counts its use.
            is_null = null is not NO_DEFAULT and field.for_null(present=False) == null
            fields.append((f"f{at}", Any, None) if self.sparse and is_null else (f"f{at}", Any))
        struct = self._records[record] = _struct(fields, list(record.fields))
        # The types are set afterwards, so that a field can have the record's own type.
        for at, field in enumerate(record.fields.values()):
            struct.__annotations__[f"f{at}"] = self._typed(field.type)
        return struct

    def _union(self, union: Union) -> Any:
        labels = wrapper_labels(union)
        branches = {index: self._typed(union.branches[index]) for index in union.others}
        fields: list[Any] = []
        for at, (_, index) in enumerate(labels):
            field = f"b{at}", branches[index] if union.null is None else branches[index] | None
            fields.append(field if len(labels) == 1 else (*field, UNSET))
        accepted = _struct(fields, [label for label, _ in labels])
        for kind in bare_kinds(union):
            if isinstance(union.branches[kind.branch], Record):
                self.could_unwrap_records = True
                accepted = branches[kind.branch] if self._unwraps_records else accepted
            else:
                accepted |= kind.narrowed or branches[kind.branch]
        return accepted if union.null is None else accepted | None
