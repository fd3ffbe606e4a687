"""Seeded pairs of versions of a schema, with harmless and harmful changes at any depth."""

import copy
import itertools

from tests.codec.support import MICROS, MILLIS, array, decimal, enum, logical, map_of

DATE = logical("int", "date")
#: Each scalar type with the types that a later version may give it.
_LATER_SCALARS = [
    ("int", ["long", "long", "double", "float", "string", DATE]),
    ("long", ["int", "double", "string", MILLIS]),
    ("float", ["double", "double", "string"]),
    ("double", ["float", "string"]),
    ("boolean", ["int", "string"]),
    ("string", ["bytes", "int"]),
    ("bytes", ["string", decimal(10, 2)]),
    (DATE, ["int", "long", logical("int", "time-millis")]),
    (MILLIS, [MICROS, "long"]),
    (decimal(10, 2), [decimal(10, 4), decimal(12, 2), "bytes"]),
]
_DEFAULTS = {"int": 0, "long": 0, "float": 0.5, "double": 0.5, "boolean": False, "string": ""}


def draw_versions(pick):
    """A record schema, and a later version with one or two changes. Both are valid Avro."""
    names = (f"T{number}" for number in itertools.count())
    old = _record(pick, names, 0)
    new = copy.deepcopy(old)
    for _ in range(pick.choice((1, 1, 2))):
        record = pick.choice(list(_records(new)))
        pick.choice(_CHANGES)(pick, record, pick.choice(record["fields"]), next(names))
    return old, new


def _type(pick, names, depth):
    kind = pick.choice("ssssenu" + "ramn" * (depth < 3))
    if kind == "e":
        return enum("A", "B", "UNKNOWN", name=next(names))
    if kind == "u":
        return pick.sample(["null", "int", "string", "double"], 3)
    if kind == "r":
        return _record(pick, names, depth + 1)
    if kind == "s" or depth > 3:
        return pick.choice(_LATER_SCALARS)[0]
    inner = _type(pick, names, depth + 1)
    if kind == "n":
        return inner if isinstance(inner, list) else ["null", inner]
    return array(inner) if kind == "a" else map_of(inner)


def _record(pick, names, depth):
    name = next(names)
    fields = [_field(pick, f"f{at}", _type(pick, names, depth)) for at in range(pick.randint(2, 4))]
    return {"type": "record", "name": name, "fields": fields}


def _field(pick, name, type_, chance_of_default=0.3):
    field = {"name": name, "type": type_}
    if pick.random() < chance_of_default:
        if isinstance(type_, str):
            field |= {"default": _DEFAULTS[type_]} if type_ in _DEFAULTS else {}
        elif isinstance(type_, list):
            field |= {"default": None} if type_[0] == "null" else {}
        elif "UNKNOWN" in type_.get("symbols", ()):
            field["default"] = "UNKNOWN"
    return field


def _records(type_):
    if isinstance(type_, list):
        inner = type_
    elif isinstance(type_, dict) and "fields" in type_:
        yield type_
        inner = [field["type"] for field in type_["fields"]]
    else:
        inner = [type_.get("items"), type_.get("values")] if isinstance(type_, dict) else []
    for each in inner:
        yield from _records(each)


def _later_type(pick, type_):
    for scalar, later in _LATER_SCALARS:
        if type_ == scalar:
            return pick.choice(later)
    if isinstance(type_, list):
        others = [branch for branch in type_ if branch != "null"]
        if len(others) == 1 and not isinstance(inner := _later_type(pick, others[0]), list):
            return pick.choice((["null", inner], ["null", inner], type_[::-1], others[0]))
        wider = ["long" if branch == "int" else branch for branch in type_]
        return pick.choice((wider, type_[::-1], type_[1:], ["null", *others]))
    if "symbols" in type_:
        symbols = [["NEW", *type_["symbols"]], [*type_["symbols"], "NEW"], type_["symbols"][1:]]
        return type_ | {"symbols": list(dict.fromkeys(pick.choice(symbols)))}
    return type_ | {
        key: _later_type(pick, type_[key]) for key in type_.keys() & {"items", "values"}
    }


def _change_type(pick, record, field, name):
    later = _field(pick, field["name"], _later_type(pick, field["type"]), 0.5)
    field.clear()
    field.update(later)


def _make_nullable(pick, record, field, name):
    if not isinstance(field["type"], list):
        field.update(type=["null", field["type"]], default=None)


def _add_field(pick, record, field, name):
    added = _field(pick, name, pick.choice(("int", "string", ["null", "double"])), 0.9)
    record["fields"].insert(pick.randint(0, len(record["fields"])), added)


def _remove_field(pick, record, field, name):
    if len(record["fields"]) > 1:
        record["fields"].remove(field)


def _rename_field(pick, record, field, name):
    field.update(_field(pick, name, field["type"], 1), aliases=[field["name"]])


def _reorder_fields(pick, record, field, name):
    record["fields"].reverse()


def _rename_record(pick, record, field, name):
    record["name"] = name


_CHANGES = (
    *[_change_type] * 4,
    *(_make_nullable, _add_field, _remove_field, _rename_field, _reorder_fields, _rename_record),
)
