"""A valid record of any schema, in Avro's JSON encoding."""

import time
import uuid
from typing import Any

from app.codec.schema.types import Array, Enum, Fixed, Map, Primitive, Record, Type, Union

#: The ids of the participant whom the demo's tokens name by default.
_IDS = {"projectId": "radar", "userId": "u-1", "sourceId": "s-1"}
_PLAIN: dict[str, object] = {"null": None, "boolean": True, "float": 1.5, "double": 1.5}
#: The first fits a decimal of any precision, and the second a big-decimal.
_BYTES = ("\x01", "\x02\x01\x00")


class NoSample(Exception):
    """Each value of the type would have to contain itself."""


def sample(type_: Type, name: str = "", within: tuple[Type, ...] = ()) -> Any:
    """`name` is that of the field, and `within` holds the records around it."""
    match type_:
        case Record():
            if type_ in within:
                raise NoSample
            return {n: sample(field.type, n, (*within, type_)) for n, field in type_.fields.items()}
        case Union():
            for branch in (type_.branches[index] for index in type_.others):
                if found := _finite_samples(branch, name, within):
                    return {branch.name: found[0]}
            if type_.null is None:
                raise NoSample
            return None
        case Array():
            return _finite_samples(type_.items, name, within)
        case Map():
            values = _finite_samples(type_.items, name, within)
            return {"a": values[0]} if values else {}
        case Enum():
            return next(iter(type_.symbols), None)
        case Fixed():
            return "\0" * type_.size
    return _scalar(type_, name)


def _finite_samples(type_: Type, name: str, within: tuple[Type, ...]) -> list[Any]:
    """Return one sample in a list, or none where a recursive type has to end."""
    try:
        return [sample(type_, name, within)]
    except NoSample:
        return []


def _scalar(type_: Primitive, name: str) -> object:
    """Take the first candidate that the logical type, if there is one, allows."""
    allows = type_.constraint.allows if type_.constraint else lambda _: True
    if type_.name == "string":
        return next(filter(allows, (_IDS.get(name, "text"), str(uuid.UUID(int=1)))))
    if type_.name == "bytes":
        return next(text for text in _BYTES if allows(text.encode("latin-1")))
    # RADAR's times are seconds since 1970, and the console goes by them.
    is_time = type_.name == "double" and name.startswith("time")
    return int(time.time()) if is_time else _PLAIN.get(type_.name, 1)
