"""The properties syntax of Commons Configuration, which is not that of java.util.Properties."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

# Java's String.trim removes these.
_BLANKS = "".join(map(chr, range(0x21)))
_KEY = re.compile(r"((?:[^\\=:\s]|\\.)*+)\s*+[=:]?", re.ASCII | re.DOTALL)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.?)", re.DOTALL)
_PIECE = re.compile(r"((?:[^\\,]|\\.?)*+),", re.DOTALL)
_ESCAPED = {"t": "\t", "n": "\n", "r": "\r", "f": "\f", "b": "\b"}


@dataclass(frozen=True, slots=True)
class Entry:
    key: str = field(repr=False)
    value: str = field(repr=False)
    # DIL trims around every unescaped comma and then collapses backslashes once more.
    value_in_dil: str = field(repr=False)
    line: int
    # This is the template or the file of defaults that holds the line. It is empty for the job.
    file: str

    @property
    def place(self) -> str:
        return f"line {self.line} of {self.file}" if self.file else f"line {self.line}"


# Thousands of jobs may include one template.
@lru_cache(maxsize=8)
def parse_entries(text: str, file: str = "") -> tuple[Entry, ...]:
    """Raises ValueError, which names the line."""
    return tuple(_entry(number, line, file) for number, line in _logical_lines(text))


def _entry(number: int, line: str, file: str) -> Entry:
    match = _KEY.match(line)
    assert match, "the pattern matches the empty string"
    raw = line[match.end() :].strip(_BLANKS)
    try:
        return Entry(_unescape(match[1]), _unescape(raw), _as_dil_reads(raw), number, file)
    except ValueError as error:
        raise ValueError(f"line {number}: {error}") from None


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    parts: list[str] = []
    first = 0
    for number, physical in enumerate(re.split("\r\n|\r|\n", text), start=1):
        if "\0" in physical:
            raise ValueError(f"line {number}: has a NUL character; save the file as UTF-8")
        line = physical.strip(_BLANKS)
        if not line or line[0] in "#!":
            continue
        if not parts:
            first = number
        if (len(line) - len(line.rstrip("\\"))) % 2:
            parts.append(line[:-1])
        else:
            yield first, "".join([*parts, line])
            parts = []
    if parts:
        raise ValueError(f"line {first}: the file ends inside a continued line")


def _unescape(raw: str) -> str:
    def character(match: re.Match[str]) -> str:
        escape = match[1]
        if escape == "u":
            raise ValueError("\\u needs four hexadecimal digits; write a backslash as \\\\")
        return chr(int(escape[1:], 16)) if len(escape) > 1 else _ESCAPED.get(escape, escape)

    try:
        # Java writes a character past U+FFFF as two escapes.
        return _ESCAPE.sub(character, raw).encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        raise ValueError("a \\u escape is half of a surrogate pair") from None


def _as_dil_reads(raw: str) -> str:
    if "," not in raw:
        return _unescape(raw)
    pieces = (piece.strip(_BLANKS) for piece in _PIECE.findall(raw + " ,"))
    return _unescape(",".join(pieces)).replace("\\\\", "\\")
