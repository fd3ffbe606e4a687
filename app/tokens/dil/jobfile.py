"""Reads a job file with its includes and the `*.properties` defaults above it."""

import os
import re
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path

from app.tokens.dil.properties import Properties
from app.tokens.dil.syntax import Entry, parse_entries
from app.tokens.errors import BadConfiguration
from app.tokens.files import read_text

MAX_CHARACTERS = 256 * 1024
MAX_FILES = 32
JOB_ROOT_VARIABLE = "SLUICEGATE_JOB_ROOT"
_JOB_SUFFIXES = (".pull", ".job")

#: Lists a directory's files of defaults. A run of many jobs passes one that remembers its results.
DefaultsFinder = Callable[[Path], list[Path]]


def find_defaults(directory: Path) -> list[Path]:
    return sorted(directory.glob("[!.]*.properties"))


def is_job_file(path: Path) -> bool:
    return path.name.lower().endswith(_JOB_SUFFIXES)


def find_job_files(paths: Iterable[Path]) -> list[Path]:
    """Replace each directory by the job files under it, and list each file once."""
    found: dict[str, Path] = {}
    for path in paths:
        for file in _files_under(path, is_job_file) if os.path.isdir(path) else [path]:
            found.setdefault(os.path.abspath(file), file)
    return list(found.values())


def find_templates(paths: Iterable[Path]) -> list[Path]:
    """List the files under these directories that are neither jobs nor part of a store."""

    def may_be_template(path: Path) -> bool:
        return not is_job_file(path) and path.suffix not in (".avro", ".json", ".lock")

    return [file for path in paths for file in _files_under(path, may_be_template)]


def _files_under(directory: Path, is_wanted: Callable[[Path], bool]) -> list[Path]:
    """A directory that cannot be read is listed itself, so that loading it reports the fault."""
    files: list[Path] = []
    errors: list[OSError] = []
    for parent, directories, names in os.walk(directory, onerror=errors.append):
        # A mounted ConfigMap has a second copy of each file in a hidden directory.
        directories[:] = sorted(name for name in directories if not name.startswith("."))
        visible = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        files += filter(is_wanted, visible)
    return [*files, *(Path(error.filename) for error in errors)]


def read_properties(
    job_file: Path, defaults_in: DefaultsFinder = find_defaults, *, as_template: bool = False
) -> Properties:
    """With `as_template`, a placeholder stands for whatever each job would add to the file."""
    if os.path.isdir(job_file):
        raise BadConfiguration("is not a job file, nor a readable directory of *.pull files")
    if job_file.suffix.lower() in (".conf", ".json"):
        raise BadConfiguration("HOCON jobs (.conf, .json) are not supported; write a .pull file")
    # Links stay unresolved: a mounted ConfigMap links to a directory that changes its name.
    path = Path(os.path.abspath(job_file))
    reader = _Reader()
    entries = reader.read(path, "")
    for directory in _directories_with_defaults(path.parent):
        found = [
            candidate
            for candidate in defaults_in(directory)
            if os.path.realpath(candidate) not in reader.seen
        ]
        if len(found) > 1:
            names = ", ".join(candidate.name for candidate in found)
            raise BadConfiguration(f"{directory} has more than one file of defaults: {names}")
        for defaults in found:
            entries = reader.read(defaults, f"defaults in {defaults}: ") | entries
    if as_template:
        variables = re.findall(
            r"\$\{([\w.-]+)\}", " ".join(entry.value for entry in entries.values())
        )
        for name in (*variables, "extract.table.name"):
            entries.setdefault(name, Entry(name, "_", "_", 0, ""))
    return Properties(entries, path.parent, tuple(reader.seen))


def _directories_with_defaults(directory: Path) -> list[Path]:
    if not os.environ.get(JOB_ROOT_VARIABLE):
        return [directory]
    root = Path(os.path.abspath(os.environ[JOB_ROOT_VARIABLE]))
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
            for entry in parse_entries(self._text(path, real), str(path) if place else ""):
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
    first = earlier.place if earlier.file or not entry.file else f"{earlier.place} of the job file"
    # The pieces of a value whose continuation broke become keys, and may be secret.
    if re.fullmatch(r"[a-z]+(\.[A-Za-z]+)+", entry.key):
        return f"line {entry.line}: {entry.key} is already set on {first}"
    return (
        f"line {entry.line}: repeats the key of {first}; "
        "if these lines continue a value, end the line before each with \\"
    )
