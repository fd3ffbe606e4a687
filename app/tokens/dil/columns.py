"""The output schema: read from `ms.output.schema` or inferred, and written as Avro's."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import avro.errors
import avro.schema

AVRO_NAME = re.compile("[A-Za-z_][A-Za-z0-9_]*")
INTEGER_BITS = {"int": 32, "long": 64}
DATE_KINDS = ("date", "timestamp", "time")
_SCALAR_KINDS = ("string", "boolean", "bytes", "int", "long", "float", "double", *DATE_KINDS)
_ALIASES = {"integer": "int", "number": "double"}


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    kind: str
    nullable: bool = False
    doc: str = ""
    type_name: str = ""
    # A record's columns, or the one that describes an array's items or a map's values.
    members: tuple["Column", ...] = ()
    symbols: tuple[str, ...] = ()


def avro_name(key: str) -> str:
    name = re.sub("[^A-Za-z0-9_]", "_", key)
    return name if AVRO_NAME.fullmatch(name) else f"_{name}"


def fits(number: int, kind: str) -> bool:
    bound = 1 << (INTEGER_BITS[kind] - 1)
    return -bound <= number < bound


def scalar_kind(name: Any) -> str:
    kind = _ALIASES.get(str(name).lower(), str(name).lower())
    if kind not in _SCALAR_KINDS:
        raise ValueError(f"the type must be {', '.join(_SCALAR_KINDS)}, record, array, map or enum")
    return kind


def parse_columns(definitions: Any) -> tuple[Column, ...]:
    if not isinstance(definitions, list):
        raise ValueError("expected an array of columns")
    columns: dict[str, Column] = {}
    for definition in definitions:
        if not isinstance(definition, dict) or not isinstance(definition.get("columnName"), str):
            raise ValueError("each column needs a columnName")
        name = avro_name(definition["columnName"])
        try:
            if name in columns:
                raise ValueError("is defined twice")
            columns[name] = _column(name, definition)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return tuple(columns.values())


def _column(name: str, definition: Any) -> Column:
    if isinstance(definition, str):
        return Column(name, scalar_kind(definition))
    data_type = definition.get("dataType") if isinstance(definition, dict) else None
    if not isinstance(data_type, dict):
        raise ValueError("needs a dataType object")
    nullable = str(definition.get("isNullable", False)).lower()
    if nullable not in ("true", "false"):
        raise ValueError("isNullable must be true or false")
    kind = str(data_type.get("type")).lower()
    members: tuple[Column, ...] = ()
    symbols = data_type.get("symbols") if kind == "enum" else []
    if kind == "record":
        members = parse_columns(data_type.get("values"))
    elif kind in ("array", "map"):
        members = (_column(name, data_type.get("items" if kind == "array" else "values")),)
    elif kind != "enum":
        kind = scalar_kind(kind)
    if not isinstance(symbols, list):
        raise ValueError("an enum needs an array of symbols")
    return Column(
        name,
        kind,
        nullable == "true",
        str(definition.get("comment") or ""),
        avro_name(str(data_type.get("name") or name)),
        members,
        tuple(map(str, symbols)),
    )


def infer_columns(
    records: list[dict[str, Any]], overrides: Mapping[str, str]
) -> tuple[Column, ...]:
    """Columns that hold all of `records`, whose keys are Avro names already."""
    samples: dict[str, list[Any]] = {}
    for record in records:
        for name, value in record.items():
            samples.setdefault(name, []).append(value)
    return tuple(
        _infer(name, values + [None] * (len(values) < len(records)), overrides)
        for name, values in samples.items()
    )


def _infer(name: str, samples: list[Any], overrides: Mapping[str, str]) -> Column:
    values = [value for value in samples if value is not None]
    nullable = not values or len(values) < len(samples)
    types = {type(value) for value in values}
    if types == {dict}:
        members = infer_columns(values, overrides)
        return Column(name, "record", nullable, type_name=name, members=members)
    if types == {list}:
        items = _infer(name, [item for value in values for item in value], overrides)
        return Column(name, "array", nullable, members=(items,))
    if types == {int}:
        wide_enough = (kind for kind in INTEGER_BITS if all(fits(value, kind) for value in values))
        kind = next(wide_enough, "string")
    elif types and types <= {int, float}:
        kind = "double"
    else:
        kind = "boolean" if types == {bool} else "string"
    # A scalar column holds an object or array as null.
    return Column(name, overrides.get(name, kind), nullable or bool(types & {dict, list}))


def avro_schema(record: Column, namespace: str) -> avro.schema.Schema:
    try:
        return avro.schema.parse(json.dumps(_avro_type(record, namespace)))
    except avro.errors.AvroException:
        raise ValueError(
            "is not a valid Avro schema; look for a repeated or reserved type name or a bad symbol"
        ) from None


def _avro_type(column: Column, namespace: str) -> Any:
    named = {"type": column.kind, "name": column.type_name}
    if namespace:
        named["namespace"] = namespace
    result: Any
    match column.kind:
        case "record":
            inner = f"{namespace}.{column.type_name}".lstrip(".")
            fields = [
                {"name": member.name, "type": _avro_type(member, inner)}
                | ({"doc": member.doc} if member.doc else {})
                for member in column.members
            ]
            result = {**named, "fields": fields}
        case "enum":
            result = {**named, "symbols": column.symbols}
        case "array":
            result = {"type": "array", "items": _avro_type(column.members[0], namespace)}
        case "map":
            result = {"type": "map", "values": _avro_type(column.members[0], namespace)}
        case kind:
            result = "long" if kind in DATE_KINDS else kind
    return ["null", result] if column.nullable else result
