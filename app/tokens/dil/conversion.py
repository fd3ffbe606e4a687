"""Converts JSON values to their columns' types. Errors name the column, never the value."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from app.tokens.dil.columns import DATE_KINDS, INTEGER_BITS, Column, avro_name, fits
from app.tokens.dil.dates import DateFormat
from app.tokens.documents import as_text, is_scalar

_NUMBER = re.compile(r"[+-]?([0-9]{1,400}(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
_MAX_VALUES = {"float": 3.4028234663852886e38, "double": math.nextafter(math.inf, 0)}


@dataclass(frozen=True, slots=True)
class Converter:
    date_formats: Mapping[str, DateFormat]
    drop_extra_keys: bool

    def convert(self, value: Any, column: Column, path: str = "") -> Any:
        if column.kind not in ("record", "array", "map") and not is_scalar(value):
            value = None
        if value is None:
            if column.nullable:
                return None
            raise ValueError(f"{path} is missing or null in the reply, but is not nullable")
        if column.kind == "array":
            if not isinstance(value, list):
                raise ValueError(f"{path} is not an array")
            return [self.convert(item, column.members[0], f"{path}[]") for item in value]
        if column.kind in ("record", "map"):
            if not isinstance(value, dict):
                raise ValueError(f"{path} is not an object")
            return self._members(value, column, path)
        try:
            return self._scalar(as_text(value), column)
        except ValueError as error:
            raise ValueError(f"{path} {error}") from None

    def _members(self, value: dict[str, Any], column: Column, path: str) -> dict[str, Any]:
        if column.kind == "map":
            return {
                re.sub(r"[\s$@]", "_", key): self.convert(item, column.members[0], f"{path}[]")
                for key, item in value.items()
            }
        cleaned = clean_keys(value)
        if not self.drop_extra_keys and cleaned.keys() - {item.name for item in column.members}:
            raise ValueError(
                f"{path or 'the record'} has keys outside the schema, "
                "and ms.enable.schema.based.filtering is false"
            )
        return {
            item.name: self.convert(cleaned.get(item.name), item, f"{path}.{item.name}".lstrip("."))
            for item in column.members
        }

    def _scalar(self, text: str, column: Column) -> Any:
        match column.kind:
            case "string":
                return text
            case "bytes":
                return text.encode()
            case "boolean" if text.lower() in ("true", "false"):
                return text.lower() == "true"
            case "enum" if text in column.symbols:
                return text
            case kind if kind in DATE_KINDS:
                return self.date_formats[kind].epoch_ms(text)
            case "int" | "long" | "float" | "double" if _NUMBER.fullmatch(text.strip()):
                return _number(Decimal(text), column.kind)
        raise ValueError(f"cannot be read as {column.kind}")


def _number(number: Decimal, kind: str) -> int | float:
    if kind in INTEGER_BITS:
        if fits(int(number), kind):
            return int(number)
    elif abs(float(number)) <= _MAX_VALUES[kind]:
        return float(number)
    raise ValueError(f"is out of range for {kind}")


def clean_keys(value: dict[str, Any]) -> dict[str, Any]:
    """Rename keys to Avro names. Where two then clash, the one that needed no change wins."""
    cleaned = {avro_name(key): item for key, item in value.items()}
    return {name: value.get(name, item) for name, item in cleaned.items()}


def clean_keys_deeply(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: clean_keys_deeply(item) for name, item in clean_keys(value).items()}
    return [clean_keys_deeply(item) for item in value] if isinstance(value, list) else value
