"""msgspec types that decode Avro's standard JSON form and refuse every other spelling.

The one exception is the union values without a wrapper that `bare_kinds` lists.

Record fields are named `f0`, `f1`, ... by position; a union wrapper has `b0`, `b1`, ... in the
order of `wrapper_labels`.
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


def typed_entries(type_: Type, *, sparse: bool) -> Any:
    """A list of records that each have a key, a value of this type and no other member.

    With `sparse`, a member may be missing if it then stands for null.
    """
    entry = _struct([("key", msgspec.Raw), ("value", _typed(type_, {}, sparse))], ["key", "value"])
    return list.__class_getitem__(entry)


def _typed(type_: Type, records: dict[Record, Any], sparse: bool) -> Any:
    match type_:
        case Primitive():
            return _PRIMITIVES[type_.name]
        case Fixed():
            return Annotated[str, Meta(min_length=type_.size, max_length=type_.size)]
        case Enum():
            return Literal[tuple(type_.symbols)] if type_.symbols else str
        case Array():
            return list.__class_getitem__(_typed(type_.items, records, sparse))
        case Map():
            return dict.__class_getitem__((str, _typed(type_.items, records, sparse)))
        case Record():
            return records.get(type_) or _record(type_, records, sparse)
    return _union(type_, records, sparse)


def _struct(fields: list[Any], names: list[str]) -> Any:
    return msgspec.defstruct(
        "Typed",
        fields,
        rename={field[0]: name for field, name in zip(fields, names, strict=True)},
        kw_only=True,
        forbid_unknown_fields=True,
        gc=False,
    )


def _record(record: Record, records: dict[Record, Any], sparse: bool) -> Any:
    fields: list[Any] = []
    for at, field in enumerate(record.fields.values()):
        null = null_of(field.type)
        # Any other default is left to the general path, which counts its use.
        optional = sparse and null is not NO_DEFAULT and field.for_null(present=False) == null
        fields.append((f"f{at}", Any, None) if optional else (f"f{at}", Any))
    struct = records[record] = _struct(fields, list(record.fields))
    # The types are set afterwards, so that a field can have the record's own type.
    for at, field in enumerate(record.fields.values()):
        struct.__annotations__[f"f{at}"] = _typed(field.type, records, sparse)
    return struct


def _union(union: Union, records: dict[Record, Any], sparse: bool) -> Any:
    labels = wrapper_labels(union)
    branches = {index: _typed(union.branches[index], records, sparse) for index in union.others}
    fields: list[Any] = []
    for at, (_, index) in enumerate(labels):
        field = f"b{at}", branches[index] if union.null is None else branches[index] | None
        fields.append(field if len(labels) == 1 else (*field, UNSET))
    accepted = _struct(fields, [label for label, _ in labels])
    for kind in bare_kinds(union):
        accepted |= kind.narrowed or branches[kind.branch]
    return accepted if union.null is None else accepted | None
