"""Reads a job file with its includes and the `*.properties` defaults above it."""

import os
import re
from itertools import islice
from pathlib import Path

from app.tokens.dil.properties import Properties
from app.tokens.dil.syntax import Entry, parse_entries
from app.tokens.errors import BadConfiguration
from app.tokens.files import read_text

MAX_CHARACTERS = 256 * 1024
MAX_FILES = 32
JOB_ROOT_VARIABLE = "SLUICEGATE_JOB_ROOT"


def read_properties(job_file: Path) -> Properties:
    if job_file.suffix.lower() in (".conf", ".json"):
        raise BadConfiguration("HOCON jobs (.conf, .json) are not supported; write a .pull file")
    # Links stay unresolved: a mounted ConfigMap links to a directory that changes its name.
    path = Path(os.path.abspath(job_file))
    reader = _Reader()
    entries = reader.read(path, "")
    for directory in _directories_with_defaults(path.parent):
        found = [
            candidate
            for candidate in sorted(directory.glob("[!.]*.properties"))
            if os.path.realpath(candidate) not in reader.seen
        ]
        if len(found) > 1:
            names = ", ".join(candidate.name for candidate in found)
            raise BadConfiguration(f"{directory} has more than one file of defaults: {names}")
        for defaults in found:
            entries = reader.read(defaults, f"defaults in {defaults}: ") | entries
    return Properties(entries, path.parent)


def _directories_with_defaults(directory: Path) -> list[Path]:
    root = Path(os.path.abspath(os.environ.get(JOB_ROOT_VARIABLE) or directory))
    return [directory, *(parent for parent in directory.parents if parent.is_relative_to(root))]


class _Reader:
    """Holds the limits, which apply to all the files of one job together."""

    def __init__(self) -> None:
        self.seen: list[str] = []
        self._characters = 0
        self._include_lines = 0

    def read(self, path: Path, place: str) -> dict[str, Entry]:
        entries: dict[str, Entry] = {}
        self._add(path, place, entries, including=())
        return entries

    def _add(
        self, path: Path, place: str, entries: dict[str, Entry], including: tuple[str, ...]
    ) -> None:
        real = os.path.realpath(path)
        try:
            if real in including:
                raise ValueError("the file includes itself")
            for entry in parse_entries(self._text(path, real)):
                if entry.key.lower() == "include":
                    for included in self._included(entry, entries, path.parent):
                        self._add(included, f"include {included}: ", entries, (*including, real))
                elif entry.key in entries:
                    raise ValueError(_repeated(entry, entries[entry.key]))
                else:
                    entries[entry.key] = entry
        except ValueError as error:
            raise BadConfiguration(f"{place}{error}") from None

    def _included(self, entry: Entry, earlier: dict[str, Entry], directory: Path) -> list[Path]:
        self._include_lines += 1
        if self._include_lines > MAX_FILES:
            raise ValueError(f"a job may have at most {MAX_FILES} include lines")
        properties = Properties(earlier | {"include": entry}, directory)
        names = filter(None, map(str.strip, properties.text("include").split(",")))
        return [properties.local_path("include", name) for name in islice(names, MAX_FILES)]

    def _text(self, path: Path, real: str) -> str:
        self.seen.append(real)
        if len(self.seen) > MAX_FILES:
            raise ValueError(f"a job may read at most {MAX_FILES} files")
        text = read_text(path, MAX_CHARACTERS)
        self._characters += len(text)
        if self._characters > MAX_CHARACTERS:
            raise ValueError(f"a job's files may hold at most {MAX_CHARACTERS} characters in all")
        return text


def _repeated(entry: Entry, earlier: Entry) -> str:
    # The pieces of a value whose continuation broke become keys, and may be secret.
    if re.fullmatch(r"[a-z]+(\.[A-Za-z]+)+", entry.key):
        return f"line {entry.line}: {entry.key} is already set on line {earlier.line}"
    return (
        f"line {entry.line}: repeats the key of line {earlier.line}; "
        "if these lines continue a value, end the line before each with \\"
    )
