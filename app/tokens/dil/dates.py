"""Reads dates written in the Joda patterns that job files use."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

_PART = re.compile(r"'((?:[^']|'')*+)'|([A-Za-z])\2*+|.", re.DOTALL)
_BY_LETTER = {
    "y": "%Y",
    "Y": "%Y",
    "M": "%m",
    "d": "%d",
    "D": "%j",
    "E": "%a",
    "H": "%H",
    "h": "%I",
    "a": "%p",
    "m": "%M",
    "s": "%S",
    "S": "%f",
    "Z": "%z",
    "X": "%z",
    "z": "%Z",
}
_BY_RUN = {"yy": "%y", "YY": "%y", "MMM": "%b", "MMMM": "%B", "EEEE": "%A"}


@dataclass(frozen=True, slots=True)
class DateFormat:
    # None stands for ISO 8601.
    strptime_format: str | None
    zone: tzinfo

    def epoch_ms(self, text: str) -> int:
        try:
            if self.strptime_format is None:
                moment = datetime.fromisoformat(text)
            else:
                moment = datetime.strptime(text, self.strptime_format)
                if "%y" not in self.strptime_format.lower():
                    moment = moment.replace(year=1970)
            return round(moment.replace(tzinfo=moment.tzinfo or self.zone).timestamp() * 1000)
        except (ValueError, OverflowError):
            raise ValueError("is not a date in the expected format") from None


@lru_cache(maxsize=32)
def date_format(pattern: str, zone: tzinfo) -> DateFormat:
    if pattern.lower() == "iso":
        return DateFormat(None, zone)
    parts = []
    for match in _PART.finditer(pattern):
        quoted, letter = match.groups()
        if letter is None:
            literal = match[0] if quoted is None else quoted.replace("''", "'") or "'"
            parts.append(literal.replace("%", "%%"))
            continue
        directive = _BY_RUN.get(match[0]) or _BY_LETTER.get(letter)
        if directive is None or directive in parts:
            raise ValueError(f"the date pattern's letter {letter} is unsupported or repeated")
        parts.append(directive)
    return DateFormat("".join(parts), zone)


def time_zone(name: str) -> tzinfo:
    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError, TypeError, RecursionError):
        raise ValueError("the time zone is unknown") from None
