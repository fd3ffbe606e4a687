"""The YAML file as sections of text values.

It is composed into nodes and never constructed. Only nodes that a setting asks for are visited,
so aliases cannot expand, and YAML's guesses at types play no part.
"""

import difflib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from app.config.errors import ConfigError
from app.config.values import MAX_FILE_BYTES, Value

T = TypeVar("T")
D = TypeVar("D")

_STANDARD_TAG = "tag:yaml.org,2002:"
_NAME = re.compile(r"[\w.-]{1,100}")
_MAX_MERGES = 32
#: Each entry may be an alias of one long value.
_MAX_ENTRIES = 200


def read_document(path: Path, warnings: list[str]) -> "Section":
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is larger than {MAX_FILE_BYTES} bytes")
    try:
        root = yaml.compose(content, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        raise ConfigError(f"{path} is not valid YAML: {_describe(error)}") from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise ConfigError(f"{path} is not UTF-8 text, or holds a control character") from None
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply") from None
    if not isinstance(root, MappingNode):
        raise ConfigError(f"{path} must hold the sections server, kafka and auth")
    return Section("", root, warnings)


def _describe(error: yaml.MarkedYAMLError) -> str:
    problem = error.problem or ""
    if "'\\t'" in problem:
        problem = "YAML allows no tab here; use spaces"
    elif re.search("alias|tag|anchor|cannot start", f"{error.context} {problem}"):
        problem = "only a quoted value may start with one of * & ! % @ `"
    else:
        # PyYAML quotes what it found, which may be part of a password. Its token names are safe.
        problem = re.sub(r"""\s*(, but found )?['"](?![<:,\]}]).*""", "", problem)
    mark = error.problem_mark
    return f"line {mark.line + 1}, column {mark.column + 1}: {problem}" if mark else problem


def _is_null(node: Node) -> bool:
    return node.tag == _STANDARD_TAG + "null"


def _check_length(name: str, node: MappingNode | SequenceNode) -> None:
    if len(node.value) > _MAX_ENTRIES:
        raise ConfigError(f"{name} has more than {_MAX_ENTRIES} entries")


def _scalar(name: str, node: Node) -> Value:
    if not isinstance(node, ScalarNode):
        raise ConfigError(f"{name} must be a single value; quote one that starts with [ or {{")
    if not node.tag.startswith(_STANDARD_TAG):
        raise ConfigError(f"{name} starts with !, which YAML reads as a tag; quote it")
    return Value(name, node.value)


class Section:
    """A mapping of the file. Null counts as absent. `close` refuses the keys nobody asked for."""

    def __init__(self, name: str, node: Node | None, warnings: list[str]) -> None:
        self.name = name
        self.warnings = warnings
        self._asked: list[str] = []
        self._merges = 0
        self._nodes = {} if node is None else self._entries(node)

    def _entries(self, node: Node) -> dict[str, Node]:
        where = self.name or "the file"
        if not isinstance(node, MappingNode):
            raise ConfigError(f"{where} must be a section of `name: value` lines")
        _check_length(where, node)
        merged: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if key.tag == _STANDARD_TAG + "merge":
                for source in value.value if isinstance(value, SequenceNode) else [value]:
                    self._merges += 1
                    if self._merges > _MAX_MERGES:
                        raise ConfigError(f"{where} merges more than {_MAX_MERGES} sections")
                    merged = self._entries(source) | merged
                continue
            is_bare = node.flow_style and _is_null(value) and not value.value
            if is_bare or not isinstance(key, ScalarNode) or not _NAME.fullmatch(key.value):
                # Not quoted: `password:secret` is a key, and so is the end of `{password: a,b}`.
                raise ConfigError(f"{where}: line {line} is not of the form `name: value`")
            if key.value in own:
                # The Helm chart repeats single values. A repeated section or list would
                # discard all that the first one holds.
                name = self._name_of(key.value)
                if not isinstance(own[key.value], ScalarNode):
                    raise ConfigError(f"{name} is repeated on line {line}; join the two")
                self.warnings.append(f"{name} is repeated; the last one counts")
            own[key.value] = value
        return merged | own

    def _name_of(self, key: str) -> str:
        return f"{self.name}.{key}" if self.name else key

    def _take(self, key: str) -> Node | None:
        self._asked.append(key)
        node = self._nodes.get(key)
        return None if node is None or _is_null(node) else node

    def section(self, key: str) -> "Section":
        return Section(self._name_of(key), self._take(key), self.warnings)

    def value(self, key: str) -> Value | None:
        node = self._take(key)
        return None if node is None else _scalar(self._name_of(key), node)

    def get(self, key: str, convert: Callable[[Value], T], default: D) -> T | D:
        value = self.value(key)
        return default if value is None else convert(value)

    def values(self, key: str) -> list[Value]:
        """The items of a list. A single value is a list of one."""
        node, name = self._take(key), self._name_of(key)
        if isinstance(node, SequenceNode):
            _check_length(name, node)
            items = enumerate(node.value)
            return [_scalar(f"{name}[{i}]", item) for i, item in items if not _is_null(item)]
        return [] if node is None else [_scalar(name, node)]

    def ignore(self, key: str, reason: str) -> None:
        if value := self.value(key):
            self.warnings.append(value.ignored(reason))

    def properties(self) -> Iterator[tuple[str, Value]]:
        """Every entry of a free-form section, with lists joined by commas as Kafka has them."""
        for key in self._nodes:
            items = self.values(key)
            if sum(len(item.text) for item in items) > MAX_FILE_BYTES:
                raise ConfigError(f"{self._name_of(key)} is longer than {MAX_FILE_BYTES} bytes")
            if items:
                yield key, Value(self._name_of(key), ",".join(item.text for item in items))

    def close(self) -> None:
        known = {key.lower(): key for key in self._asked}
        for key in self._nodes:
            if key not in self._asked:
                close = difflib.get_close_matches(key.lower(), known, n=1)
                hint = f"did you mean {known[close[0]]}?" if close else "check its indentation"
                raise ConfigError(f"{self._name_of(key)} is not a setting; {hint}")
