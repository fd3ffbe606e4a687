"""JSON values, from a job file or from a provider: parsing, walking and finding by name."""

import json
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import msgspec

MAX_DEPTH = 32


def parse_json(text: str) -> Any:
    """Parse strict JSON that is shallow enough to walk. Errors quote none of the text."""
    too_deep = ValueError(f"JSON is nested deeper than {MAX_DEPTH} levels")
    try:
        document = msgspec.json.decode(text)
    except RecursionError:
        raise too_deep from None
    except msgspec.DecodeError as error:
        raise ValueError(f"not strict JSON ({error})") from None
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        level = [child for value in level for child in _children(value)]
        if not level:
            return document
    raise too_deep


def _children(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else []


def walk(value: Any) -> Iterator[Any]:
    """Yield the value and everything inside it, in document order."""
    yield value
    for child in _children(value):
        yield from walk(child)


def strings_in(value: Any) -> list[str]:
    return [item for item in walk(value) if isinstance(item, str) and item]


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def at_path(value: Any, path: str) -> Any:
    """Follow a dotted path, in which a number indexes an array. None if it leads nowhere."""
    for step in path.split("."):
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and re.fullmatch("[0-9]{1,9}", step):
            value = value[int(step)] if int(step) < len(value) else None
        else:
            return None
    return value


def first_text(value: Any, *paths: str) -> str:
    """Return, as text, the first scalar that one of the paths leads to and that is not empty."""
    found = (at_path(value, path) for path in paths)
    return next((as_text(item) for item in found if item and is_scalar(item)), "")


def is_scalar(value: Any) -> bool:
    return isinstance(value, str | int | float)


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


@lru_cache(maxsize=1024)
def fold(name: str) -> str:
    """Return the form that `refresh_token`, `refreshToken` and `Refresh-Token` have in common."""
    return re.sub("[^a-z0-9]", "", name.lower())


def member(value: Any, name: str) -> Any:
    """Return an object's member under any spelling of `name`, or None."""
    if not isinstance(value, dict):
        return None
    if name in value:
        return value[name]
    wanted = fold(name)
    return next((item for key, item in value.items() if fold(key) == wanted), None)


def text_member(value: Any, name: str) -> str | None:
    found = member(value, name)
    return found if isinstance(found, str) and found.strip() else None
