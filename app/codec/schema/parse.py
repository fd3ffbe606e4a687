"""Parses schema text into types. The `avro` package validates it and resolves its names."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import avro.constants
import avro.errors
import avro.name
import avro.schema

from app.codec.errors import InvalidRecord, InvalidSchema
from app.codec.json.reader import Reader, bare_branch
from app.codec.json.scalars import Number
from app.codec.schema.logical import Constraint, constraint_of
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
from app.codec.stats import ReadOptions

#: The properties that say what a value means. The last two are Kafka Connect's.
_LOGICAL = ("logicalType", "precision", "scale", "unit", "connect.name", "connect.parameters")
_STRUCTURAL = ("type", "name", "namespace", "size", "default")
_NESTED = ("fields", "items", "values", "symbols")


@dataclass(frozen=True, eq=False, slots=True)
class Schema:
    root: Type
    #: Equal for two schemas that differ at most in spacing, docs, aliases and the like.
    shape: str
    #: The docs, aliases and other properties in which two schemas of one shape can differ.
    annotations: str


def parse_schema(text: str, references: Sequence[str] = ()) -> Schema:
    """`references` are the schemas that define the names `text` uses, in dependency order."""
    try:
        # Registries hold names that the specification forbids and Java's Avro reads.
        names = _Names(validate_names=False)
        for part in (*references, text):
            reduced = _reduced(json.loads(part))
            source = names.parse(reduced)
        builder, annotations = _Builder(), _annotations(text)
        root = builder.build(source)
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
    return Schema(root, json.dumps(builder.shape), annotations)


def _annotations(text: str) -> str:
    """Collect a schema's docs, aliases and other properties as text that can be compared."""
    found = []

    def note(members: dict[str, Any]) -> dict[str, Any]:
        if own := {name: members[name] for name in members.keys() - {*_STRUCTURAL, *_NESTED}}:
            found.append([str(members.get("name")).rpartition(".")[2], own])
        return members

    json.loads(text, object_hook=note)
    return json.dumps(found, sort_keys=True)


class _Names(avro.name.Names):
    """Resolves names as Java does.

    A short name is looked up in the enclosing namespace and then in none. A schema may repeat a
    definition from one of its references, or from another reference of the same schema.
    """

    def parse(self, schema: Any) -> Any:
        self._earlier = dict(self.names)
        parsed = avro.schema.make_avsc_object(schema, self, validate_names=False)
        for name, first in self._earlier.items():
            if first is not self.names[name] and _shape(first) != _shape(self.names[name]):
                raise ValueError(f"{name} has two different definitions")
        return parsed

    def add_name(self, name_attr: str, space_attr: str | None, new_schema: Any) -> Any:
        """The library refuses a name that is taken, so an earlier part's definition gives way.

        `parse` then checks that the two definitions agree.
        """
        name = avro.name.Name(name_attr, space_attr, self.default_namespace, validate_name=False)
        if name.fullname and self.names.get(name.fullname) is self._earlier.get(name.fullname):
            self.names.pop(name.fullname, None)
        return super().add_name(name_attr, space_attr, new_schema)

    def get_name(self, name_attr: str, space_attr: str | None = None) -> Any:
        return super().get_name(name_attr, space_attr) or super().get_name(name_attr, "")

    def has_name(self, name_attr: str, space_attr: str | None = None) -> bool:
        return self.get_name(name_attr, space_attr) is not None


def _reduced(schema: Any, *, is_field: bool = False) -> Any:
    """The schema without the properties about which `avro` is stricter than Java."""
    if isinstance(schema, list):
        return [_reduced(branch) for branch in schema]
    if not isinstance(schema, dict):
        return schema
    # A scale of zero is the same as none.
    logical = {name: schema[name] for name in _LOGICAL if schema.get(name)}
    kept = {name: schema[name] for name in _STRUCTURAL if name in schema}
    kept["logical"] = json.dumps(logical, sort_keys=True) if logical else ""
    match schema:
        case {"type": type_} if is_field:
            kept["type"] = _reduced(type_)
        case {"type": "record" | "error", "fields": list(fields)}:
            kept["fields"] = [_reduced(field, is_field=True) for field in fields]
        case {"type": "array", "items": inner} | {"type": "map", "values": inner}:
            kept["items" if kept["type"] == "array" else "values"] = _reduced(inner)
        case {"type": "enum", "symbols": list(symbols)}:
            # `avro` takes only ASCII symbols in a nested enum, whatever its options say.
            kept["symbols"] = [f"_{symbol.encode().hex()}" for symbol in symbols]
            kept.pop("default", None)
        case {"type": str(name)} if name not in avro.constants.VALID_TYPES:
            return name
    return kept


class _Builder:
    def __init__(self) -> None:
        self.written_defaults: dict[Field, Any] = {}
        self.shape: list[object] = []
        self._named: dict[str, Type] = {}

    def build(self, source: Any) -> Type:
        logical = _logical(source)
        self.shape += [source.type, logical]
        if isinstance(source, avro.schema.NamedSchema):
            self.shape.append(source.fullname)
            return self._named.get(source.fullname) or self._build_named(source, logical)
        if isinstance(source, avro.schema.UnionSchema):
            self.shape.append(len(source.schemas))
            return Union([self.build(branch) for branch in source.schemas])
        if source.type == "array":
            return Array(self.build(source.items), logical)
        if source.type == "map":
            return Map(self.build(source.values), logical)
        return Primitive(source.type, logical, _constraint(source))

    def _build_named(self, source: Any, logical: str) -> Type:
        name = source.fullname
        if not name.isprintable():
            raise ValueError("a type's name has a character that cannot be printed")
        if source.type == "fixed":
            self.shape.append(source.size)
            fixed = Fixed(name, source.size, logical, _constraint(source))
            return self._named.setdefault(name, fixed)
        if source.type == "enum":
            self.shape.append(list(source.symbols))
            symbols = {bytes.fromhex(s[1:]).decode(): at for at, s in enumerate(source.symbols)}
            return self._named.setdefault(name, Enum(name, symbols, logical))
        record = self._named[name] = Record(name, logical)
        self.shape.append([[f.name, _logical(f), f.has_default, f.default] for f in source.fields])
        for member in source.fields:
            # This raises for an unpaired surrogate, which could not be put in a reply or a log.
            member.name.encode()
            field = Field(member.name, self.build(member.type), _logical(member))
            record.fields[member.name] = field
            if member.has_default:
                self.written_defaults[field] = member.default
        return record


def _shape(source: Any) -> list[object]:
    builder = _Builder()
    builder.build(source)
    return builder.shape


def _logical(source: Any) -> str:
    return source.get_prop("logical") or ""


def _constraint(source: Any) -> Constraint | None:
    properties = json.loads(_logical(source) or "{}")
    return constraint_of(source.type, properties | {"size": source.get_prop("size")})


class _DefaultReader(Reader):
    """Reads defaults, which differ from records in that a union's value has no wrapper."""

    def __init__(self, unsettled: dict[Field, Any]) -> None:
        super().__init__("default", ReadOptions(drop_unknown=True))
        self._unsettled = unsettled

    def settle(self, field: Field) -> None:
        """Set a field's default. One that is invalid or refers to itself is treated as absent."""
        written = self._unsettled.pop(field, NO_DEFAULT)
        if written is not NO_DEFAULT:
            text = json.dumps(written, ensure_ascii=False).encode()
            with suppress(InvalidRecord):
                value = json.loads(text, parse_float=Number, parse_constant=str)
                field.default = self.read(field.type, value)

    def _field(self, field: Field, value: Any, *, present: bool) -> Datum:
        _DefaultReader(self._unsettled).settle(field)
        return super()._field(field, value, present=present)

    def _union(self, type_: Union, value: Any) -> Datum:
        if isinstance(value, dict):
            objects = (i for i, b in enumerate(type_.branches) if isinstance(b, Record | Map))
            index = next(objects, None)
        else:
            index = type_.null if value is None else bare_branch(type_, value)
        if index is None:
            return self._fail(describe(type_))
        return index, self._value(type_.branches[index], value)
