"""Schema text into types. The `avro` package decides what is a schema."""

import json
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import avro.errors
import avro.name
import avro.schema

from app.codec.errors import InvalidRecord, InvalidSchema
from app.codec.json.reader import Reader, bare_branch
from app.codec.json.scalars import Number
from app.codec.notes import Notes
from app.codec.schema.types import (
    NO_DEFAULT,
    Array,
    Datum,
    Enum,
    Field,
    Fixed,
    Map,
    Primitive,
    Record,
    Type,
    Union,
    describe,
)

# Logical types play no part here, and the warning would put a client's text in the log.
warnings.filterwarnings("ignore", category=avro.errors.IgnoredLogicalType)


@dataclass(frozen=True, eq=False, slots=True)
class Schema:
    root: Type
    #: Equal for two schemas that read every record alike, whatever their layout and docs.
    shape: str


def parse_schema(text: str, references: Sequence[str] = ()) -> Schema:
    """`references` are the schemas that define the names `text` uses, in dependency order."""
    try:
        names = avro.name.Names()
        for reference in references:
            avro.schema.make_avsc_object(json.loads(reference), names)
        builder = _Builder()
        root = builder.build(avro.schema.make_avsc_object(json.loads(text), names))
        for field in list(builder.written_defaults):
            _DefaultReader(builder.written_defaults).settle(field)
    except json.JSONDecodeError as error:
        raise InvalidSchema(f"it is not JSON (line {error.lineno}: {error.msg})") from None
    except RecursionError:
        raise InvalidSchema("it is nested too deeply") from None
    # `avro` meets some malformed schemas with whatever error its code happens to raise.
    except (avro.errors.AvroException, TypeError, ValueError, AttributeError) as error:
        cause: BaseException = error
        while isinstance(cause.__context__, avro.errors.AvroException):
            cause = cause.__context__
        raise InvalidSchema(f"it is not an Avro schema ({str(cause)[:200]})") from None
    return Schema(root, json.dumps(builder.shape))


class _Builder:
    def __init__(self) -> None:
        self.written_defaults: dict[Field, Any] = {}
        self.shape: list[object] = []
        self._named: dict[str, Type] = {}

    def build(self, source: Any) -> Type:
        self.shape.append(source.type)
        if isinstance(source, avro.schema.NamedSchema):
            self.shape.append(source.fullname)
            return self._named.get(source.fullname) or self._build_named(source)
        if isinstance(source, avro.schema.UnionSchema):
            self.shape.append(len(source.schemas))
            return Union([self.build(branch) for branch in source.schemas])
        if source.type == "array":
            return Array(self.build(source.items))
        if source.type == "map":
            return Map(self.build(source.values))
        return Primitive(source.type)

    def _build_named(self, source: Any) -> Type:
        name = source.fullname
        if source.type == "fixed":
            self.shape.append(source.size)
            return self._named.setdefault(name, Fixed(name, source.size))
        if source.type == "enum":
            self.shape.append(list(source.symbols))
            symbols = {symbol: index for index, symbol in enumerate(source.symbols)}
            return self._named.setdefault(name, Enum(name, symbols))
        record = self._named[name] = Record(name)
        self.shape.append([[f.name, f.has_default, f.default] for f in source.fields])
        for member in source.fields:
            # Encoding refuses a lone surrogate, which no reply or log line could carry.
            member.name.encode()
            field = record.fields[member.name] = Field(member.name, self.build(member.type))
            if member.has_default:
                self.written_defaults[field] = member.default
        return record


class _DefaultReader(Reader):
    """Reads defaults, which differ from records in that a union's value has no wrapper."""

    def __init__(self, unsettled: dict[Field, Any]) -> None:
        super().__init__("default", Notes())
        self._unsettled = unsettled

    def settle(self, field: Field) -> None:
        """A default that does not fit, or needs itself, counts as none."""
        written = self._unsettled.pop(field, NO_DEFAULT)
        if written is not NO_DEFAULT:
            text = json.dumps(written, ensure_ascii=False).encode()
            with suppress(InvalidRecord):
                value = json.loads(text, parse_float=Number, parse_constant=str)
                field.default = self.read(field.type, value)

    def _default(self, field: Field) -> Datum:
        _DefaultReader(self._unsettled).settle(field)
        return field.default

    def _union(self, type_: Union, value: Any) -> Datum:
        if isinstance(value, dict):
            objects = (i for i, b in enumerate(type_.branches) if isinstance(b, Record | Map))
            index = next(objects, None)
        else:
            index = type_.null if value is None else bare_branch(type_, value)
        if index is None:
            return self._fail(describe(type_))
        return index, self._value(type_.branches[index], value)
