"""`ms.derived.fields`: columns computed from the clock, a parameter or the reply."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, time, timedelta, tzinfo
from typing import Any

import msgspec

from app.tokens.dil.columns import Column, avro_name
from app.tokens.dil.dates import DateFormat, date_format, time_zone
from app.tokens.dil.parameters import VARIABLE
from app.tokens.dil.properties import Properties
from app.tokens.documents import as_text, at_path, is_scalar
from app.tokens.errors import as_config_error
from app.tokens.oauth.reply import TokenReply

_COLUMN_KINDS = {
    "string": "string",
    "regexp": "string",
    "int": "int",
    "integer": "int",
    "boolean": "boolean",
    "number": "double",
    "epoc": "long",
}
_DAYS_AGO = re.compile("P([0-9]{1,5})D")


class _Formula(msgspec.Struct):
    type: str
    source: str
    format: str = ""
    timezone: str = ""


class _Definition(msgspec.Struct):
    name: str
    formula: _Formula


@dataclass(frozen=True, slots=True)
class DerivedField:
    column: Column
    source: str
    midnight_zone: tzinfo | None
    pattern: re.Pattern[str] | None
    dates: DateFormat | None

    def source_text(self, issued: TokenReply, parameters: Mapping[str, Any]) -> str:
        # The time of the request, so that publishing a saved reply again gives the same record.
        now_s = issued.token.issued_at_epoch_s
        if self.source.upper() == "CURRENTDATE":
            return str(int(now_s * 1000))
        if days := _DAYS_AGO.fullmatch(self.source):
            day = datetime.fromtimestamp(now_s, self.midnight_zone) - timedelta(int(days[1]))
            return str(int(datetime.combine(day, time(), self.midnight_zone).timestamp() * 1000))
        if variable := VARIABLE.fullmatch(self.source):
            value = parameters.get(variable[1])
        else:
            value = at_path(issued.document, self.source)
            if value is None:
                value = at_path(issued.record, self.source)
        if not is_scalar(value) or value == "":
            raise ValueError("its source is missing or empty")
        return as_text(value)

    def value(self, text: str) -> str | int:
        if self.pattern:
            match = self.pattern.search(text)
            return (match[1] or "") if match else "no match"
        if self.dates:
            return self.dates.epoch_ms(text)
        if self.column.kind == "long" and not re.fullmatch(r"[+-]?[0-9]+(\.[0-9]*)?", text):
            return 0
        return text


def load_derived_fields(
    properties: Properties, parameters: Mapping[str, Any]
) -> tuple[DerivedField, ...]:
    fields = {}
    for definition in properties.json("ms.derived.fields", list[_Definition], "[]"):
        name = avro_name(definition.name)
        with as_config_error(f"ms.derived.fields: {name}"):
            if name in fields:
                raise ValueError("is defined twice")
            fields[name] = _field(name, definition.formula, parameters)
    return tuple(fields.values())


def _field(name: str, formula: _Formula, parameters: Mapping[str, Any]) -> DerivedField:
    kind = formula.type.lower()
    if kind not in _COLUMN_KINDS:
        raise ValueError(f"the type must be {' or '.join(_COLUMN_KINDS)}")
    variable = VARIABLE.fullmatch(formula.source)
    if variable and variable[1] not in parameters:
        raise ValueError(f"{formula.source} names nothing in ms.parameters")
    midnight_zone = dates = None
    if _DAYS_AGO.fullmatch(formula.source):
        midnight_zone = time_zone(formula.timezone or "America/Los_Angeles")
    elif kind == "epoc" and formula.format and formula.source.upper() != "CURRENTDATE":
        dates = date_format(formula.format, time_zone(formula.timezone or "UTC"))
    pattern = _pattern(formula.format) if kind == "regexp" else None
    column = Column(name, _COLUMN_KINDS[kind])
    return DerivedField(column, formula.source, midnight_zone, pattern, dates)


def _pattern(java_pattern: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(re.sub(r"\(\?<(?=[A-Za-z])", "(?P<", java_pattern or "(.*)"))
    except (re.error, RecursionError, OverflowError):
        raise ValueError("the format is not a regular expression that Python reads") from None
    if not pattern.groups:
        raise ValueError("the format needs a group in parentheses")
    return pattern
