"""`ms.parameters`, and the `{{name}}` variables that refer to them."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from app.tokens.dil.master_keys import MasterKeys
from app.tokens.dil.properties import MAX_EXPANDED_CHARACTERS, Properties
from app.tokens.documents import as_text, is_scalar, map_strings, parse_json
from app.tokens.errors import as_config_error

VARIABLE = re.compile(r"\{\{([A-Za-z0-9_.$-]++)\}\}")


class _Definition(msgspec.Struct):
    name: str
    type: str = "list"
    value: Any = None


class Variables:
    """Substitutes `{{name}}` in one pass, and remembers which names it met."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self._budget = MAX_EXPANDED_CHARACTERS
        self.used: set[str] = set()

    def fill(self, text: str, encode: Callable[[str], str] = str, *, secret: bool = False) -> str:
        """A `secret` may hold braces by chance: there an unknown name stays as it is."""

        def value_of(match: re.Match[str]) -> str:
            name = match[1]
            if name not in self._values:
                if secret:
                    return match[0]
                raise ValueError(f"{match[0]} names nothing in ms.parameters")
            self.used.add(name)
            value = encode(as_text(self._values[name]))
            self._budget -= len(value)
            if self._budget < 0:
                raise ValueError(f"variables expand past {MAX_EXPANDED_CHARACTERS} characters")
            return value

        return VARIABLE.sub(value_of, text)


def load_parameters(
    properties: Properties, master_keys: MasterKeys, overrides: Mapping[str, str]
) -> dict[str, Any]:
    definitions = properties.json("ms.parameters", list[_Definition], "[]")
    with as_config_error("ms.parameters"):
        values = _values(definitions, master_keys) | dict(overrides)
        variables = Variables(values)
        secrets = set(master_keys.decrypted.values())
        filled: dict[str, Any] = map_strings(
            values, lambda text: variables.fill(text, secret=text in secrets)
        )
    return {
        name: value
        for name, value in filled.items()
        if not (name.startswith("tmp") and name in variables.used)
    }


def _values(definitions: list[_Definition], master_keys: MasterKeys) -> dict[str, Any]:
    values = {}
    for definition in definitions:
        try:
            values[definition.name] = _value(definition, master_keys)
        except (ValueError, msgspec.ValidationError) as error:
            raise ValueError(f"{definition.name}: {error}") from None
    return values


def _value(definition: _Definition, master_keys: MasterKeys) -> Any:
    value = definition.value
    match definition.type.lower():
        case "list":
            # Later items are for incremental extracts, and a token job is always a full one.
            if isinstance(value, list):
                value = value[0] if value else None
            if value is not None and not is_scalar(value):
                raise ValueError("an object needs the type jsonobject")
            return "" if value is None else master_keys.decrypt(as_text(value))
        case "primitive":
            if not is_scalar(value):
                raise ValueError("a primitive must be a string, a number or a boolean")
            return value
        case "object":
            return _values(msgspec.convert(value, list[_Definition]), master_keys)
        case "jsonobject" | "jsonarray" as kind:
            literal = parse_json(value) if isinstance(value, str) else value
            if not isinstance(literal, dict if kind == "jsonobject" else list):
                raise ValueError(f"the value is not a {kind}")
            return literal
    raise ValueError("the type must be list, primitive, object, jsonobject or jsonarray")
