"""One line of the report of `check`."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

Level = Literal["ok", "warning", "problem"]

_MAX_NAMES = 8


class Finding(NamedTuple):
    level: Level
    part: str
    text: str
    fix: str | None = None


def listed(names: Iterable[str], *, in_full: bool) -> str:
    """Join names for a line, and unless `in_full`, give only the number of those past a few."""
    ordered = sorted(names)
    if in_full or len(ordered) <= _MAX_NAMES:
        return ", ".join(ordered)
    return f"{', '.join(ordered[:_MAX_NAMES])} and {len(ordered) - _MAX_NAMES} more (see --all)"
