"""RADAR's real schemas, read in place from `../shared`."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from tests.support.shared import shared

OBSERVATION_KEY = "org.radarcns.kafka.ObservationKey"
AGGREGATE_KEY = "org.radarcns.kafka.AggregateKey"
ACCELERATION = "org.radarcns.passive.phone.PhoneAcceleration"
QUESTIONNAIRE = "org.radarcns.active.questionnaire.Questionnaire"

_PRIMITIVES = {"null", "boolean", "int", "long", "float", "double", "bytes", "string"}


@cache
def record_schemas() -> dict[str, dict[str, Any]]:
    """Each record schema by full name, complete in itself as a registry holds it."""
    folder: Path = shared("radar-schemas")
    files = [json.loads(path.read_bytes()) for path in sorted(folder.rglob("*.avsc"))]
    tops = {_full(file["name"], file["namespace"]): file for file in files}
    return {name: _inlined(top, "", tops, set()) for name, top in tops.items() if "fields" in top}


def _full(name: str, namespace: str) -> str:
    return name if "." in name else f"{namespace}.{name}"


def _inlined(type_: Any, namespace: str, tops: dict[str, Any], defined: set[str]) -> Any:
    if isinstance(type_, list):
        return [_inlined(branch, namespace, tops, defined) for branch in type_]
    if isinstance(type_, str):
        name = _full(type_, namespace)
        if type_ in _PRIMITIVES or name in defined:
            return type_ if type_ in _PRIMITIVES else name
        return _inlined(tops[name], namespace, tops, defined)
    type_ = dict(type_)
    if "name" in type_:
        name = _full(type_["name"], type_.get("namespace", namespace))
        defined.add(name)
        namespace, _, type_["name"] = name.rpartition(".")
        type_["namespace"] = namespace
    for member in ("items", "values"):
        if member in type_:
            type_[member] = _inlined(type_[member], namespace, tops, defined)
    if "fields" in type_:
        type_["fields"] = [
            field | {"type": _inlined(field["type"], namespace, tops, defined)}
            for field in type_["fields"]
        ]
    return type_
