"""Reads a section of the file into the Struct that declares its settings.

A setting is a field annotated with `Setting`. Its type says how the text is read, `msgspec.Meta`
gives the range of a number, and its default is the field's own:

    threads: Annotated[int, Meta(ge=8, le=8192), Setting("threads")] = 1536

The caller supplies the fields that have no `Setting`. msgspec's own errors do not say what to write
and can quote a password, so `Value` checks each text against the declaration first.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar, get_args

import msgspec
from msgspec import Struct, inspect
from msgspec.structs import fields

from app.config.document import Section
from app.config.values import INT32_MAX, Value

S = TypeVar("S", bound=Struct)
Environ = Mapping[str, str]

#: A field with this annotation is left out of `repr`.
SECRET = object()


class SettingsStruct(Struct, frozen=True):
    def __repr__(self) -> str:
        names = (field.name for field in fields(self) if SECRET not in get_args(field.type))
        shown = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"{type(self).__name__}({shown})"


class Setting(Struct, frozen=True):
    #: Its name in the YAML file.
    key: str
    #: Converts the text, or each item of a list, where the field's type does not say how.
    parse: Callable[[Value], object] | None = None
    #: The environment variable that overrides it, since RADAR's Helm chart cannot write every key.
    variable: str | None = None
    #: Whether an item of the list may hold several values, with commas between them.
    has_commas: bool = False


def read_section(section: Section, declared: type[S], environ: Environ, **supplied: object) -> S:
    """Read all of a section. Raises `ConfigError` for a key that is unknown or wrong."""
    return msgspec.convert(read_values(section, declared, environ) | supplied, declared)


def read_values(
    section: Section, declared: type[Struct], environ: Environ, *, close: bool = True
) -> dict[str, Any]:
    """Return the settings that are stated, by field name. `close` refuses any other key."""
    values: dict[str, Any] = {}
    for name, setting, kind in _declarations(declared):
        if isinstance(kind, inspect.VarTupleType):
            items = section.values(setting.key)
            if setting.has_commas:
                items = [part for item in items for part in item.split()]
            if items:
                values[name] = tuple(_convert(item, setting, kind.item_type) for item in items)
        else:
            value = section.value(setting.key)
            if setting.variable and environ.get(setting.variable):
                value = Value(setting.variable, environ[setting.variable])
            if value:
                values[name] = _convert(value, setting, kind)
    if close:
        section.close()
    return values


def missing_keys(declared: type[Struct], stated: Mapping[str, object]) -> list[str]:
    """Return the keys of the settings that have no default and are not stated."""
    missing = {field.name for field in fields(declared) if field.required} - stated.keys()
    return [setting.key for name, setting, _ in _declarations(declared) if name in missing]


@cache
def _declarations(declared: type[Struct]) -> list[tuple[str, Setting, inspect.Type]]:
    """Each setting's field name, declaration and type. An optional type loses its None."""
    found = []
    for field in fields(declared):
        for setting in get_args(field.type):
            if isinstance(setting, Setting):
                kind = inspect.type_info(field.type)
                if isinstance(kind, inspect.UnionType):
                    kind = next(each for each in kind.types if each != inspect.NoneType())
                found.append((field.name, setting, kind))
    return found


def _convert(value: Value, setting: Setting, kind: inspect.Type) -> object:
    match kind:
        case _ if setting.parse:
            return setting.parse(value)
        case inspect.StrType():
            return value.word()
        case inspect.BoolType():
            return value.boolean()
        case inspect.IntType(ge=int(low), le=high):
            return value.integer(low, INT32_MAX if high is None else high)
        case inspect.FloatType(ge=low, le=high) if low is not None and high is not None:
            return value.number(low, high)
    raise TypeError(f"the setting {setting.key} needs a range or a parse function")
