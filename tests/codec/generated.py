"""Seeded random schemas, later versions of them, and damage to their values."""

import copy
import itertools

from tests.codec.support import array, enum, fixed, map_of

PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
ODD_VALUES = (
    *(None, True, 0, -1, 2**31, 2**63, 10**40, 1.0, 1.5, 1e39, -0.0),
    *("", "12", "1.5", "NaN", "-Infinity", "true", "S0", "Ā", "null"),
    *([], [1], {}, {"null": None}, {"int": 1}, {"double": None}, {"string": "a", "int": 1}),
    *({"float": "NaN"}, {"string": None}, {"unknown": 1}),
)
_DEFAULTS = {"null": None, "boolean": True, "int": 3, "long": 4, "float": 0.5, "double": 1.5}
_DEFAULTS |= {"bytes": "ÿ", "string": "default"}
_AWKWARD_NAMES = ("class", "value", "f0", "a b); x=(1", "é", "{x}", "__init__")


def random_schema(pick):
    names, defined = (f"n.T{number}" for number in itertools.count()), []

    def type_(depth, open_records):
        kind = pick.choice(("primitive",) * 4 + ("enum", "fixed", "again"))
        if depth < 4 and pick.random() < 0.6 - depth / 8:
            kind = pick.choice(("record", "array", "map", "union", "union", "recursive"))
        if kind == "again" and defined:
            return pick.choice(defined)
        if kind == "recursive" and open_records:
            name = pick.choice(open_records)
            return pick.choice((["null", name], array(name)))
        if kind in ("enum", "fixed"):
            defined.append(name := next(names))
            symbols = [f"S{number}" for number in range(pick.choice((1, 3, 70)))]
            return enum(*symbols, name=name) if kind == "enum" else fixed(pick.randrange(4), name)
        if kind in ("array", "map"):
            return (array if kind == "array" else map_of)(type_(depth + 1, open_records))
        if kind == "union":
            branches = pick.sample(PRIMITIVES, pick.randrange(1, 4))
            if isinstance(other := type_(depth + 1, open_records), list):
                return other
            return branches if other in branches else [*branches, other]
        return record(depth, open_records) if kind == "record" else pick.choice(PRIMITIVES)

    def record(depth, open_records):
        name, fields = next(names), []
        for at in range(pick.randrange(0 if depth else 1, 6)):
            field = {"name": f"m{at}", "type": type_(depth + 1, [*open_records, name])}
            if at == 0 and pick.random() < 0.2:
                field["name"] = pick.choice(_AWKWARD_NAMES)
            first = field["type"][0] if isinstance(field["type"], list) else field["type"]
            if first in PRIMITIVES and pick.random() < 0.4:
                field["default"] = _DEFAULTS[first]
            fields.append(field)
        defined.append(name)
        return {"type": "record", "name": name, "fields": fields}

    schema = record(0, []) if pick.random() < 0.9 else type_(0, [])
    # A schema of "bytes" alone is not stored as plain Avro, and has tests of its own.
    return "string" if schema == "bytes" else schema


def evolved(schema, pick):
    """A version to which the schema maps without loss."""
    if not (isinstance(schema, dict) and "fields" in schema):
        return schema
    wider = {"int": ("long", "double", ["long", "null"]), "float": ("double", ["null", "float"])}
    wider |= {"string": (["string", "null"],), "boolean": (["null", "boolean"],)}
    fields = []
    for field in schema["fields"]:
        if field["type"] in PRIMITIVES and "default" not in field:
            type_ = pick.choice((field["type"], *wider.get(field["type"], ())))
        else:
            type_ = evolved(field["type"], pick)
        fields.append(field | {"type": type_})
    added = {"name": "added", "type": ["null", "int"], "default": None}
    fields.insert(pick.randrange(len(fields) + 1), added)
    return schema | {"fields": fields}


def damaged(value, pick):
    """The value with one part replaced, removed, unwrapped or added."""
    root = [copy.deepcopy(value)]
    parent, key = root, 0
    while isinstance(parent[key], dict | list) and parent[key] and pick.random() < 0.85:
        parent = parent[key]
        key = pick.choice(list(parent)) if isinstance(parent, dict) else pick.randrange(len(parent))
    action = pick.random()
    if action < 0.15 and parent is not root:
        del parent[key]
    elif action < 0.25 and isinstance(parent, dict):
        parent["extra"] = pick.choice(ODD_VALUES)
    elif action < 0.45 and isinstance(parent[key], dict) and parent[key]:
        parent[key] = next(iter(parent[key].values()))
    else:
        parent[key] = pick.choice(ODD_VALUES)
    return root[0]
