"""The YAML file as sections of text values.

It is composed into nodes and never constructed. Only nodes that a setting asks for are visited,
so aliases cannot expand, and YAML's guesses at types play no part.
"""

import difflib
import re
from collections.abc import Iterator
from pathlib import Path

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from app.config.errors import ConfigError
from app.config.syntax import ODD_SPACE, RETYPE, TYPOGRAPHIC, compose
from app.config.values import MAX_FILE_BYTES, Value

_STANDARD_TAG = "tag:yaml.org,2002:"
_NAME = re.compile(r"[\w.-]{1,100}")
#: Any text on one line. `Section.patterns` checks such keys itself, since they are no secrets.
_ANY_NAME = re.compile(r".{1,300}")
_MAX_MERGES = 32
#: Lists are bounded because each entry can be an alias that repeats one long value.
_MAX_ENTRIES = 200


def read_document(path: Path, more: Value, warnings: list[str]) -> "Section":
    """`more` is YAML text whose settings are added to the file's, and take precedence."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is larger than {MAX_FILE_BYTES} bytes")
    root = compose(str(path), content)
    if not isinstance(root, MappingNode):
        raise ConfigError(f"{path} must hold the sections server, kafka and auth")
    override = compose(more.name, more.text.encode())
    if not isinstance(override, MappingNode | None):
        raise more.error("must hold sections of the file as YAML, and not a file's name")
    return Section("", root, warnings, override=override)


def _is_null(node: Node) -> bool:
    return node.tag == _STANDARD_TAG + "null"


def _check_length(name: str, node: MappingNode | SequenceNode, limit: int = _MAX_ENTRIES) -> None:
    if len(node.value) > limit:
        raise ConfigError(f"{name} has more than {limit} entries")


def _scalar(name: str, node: Node) -> Value:
    if not isinstance(node, ScalarNode):
        raise ConfigError(f"{name} must be a single value; quote one that starts with [ or {{")
    if not node.tag.startswith(_STANDARD_TAG):
        raise ConfigError(f"{name} starts with !, which YAML reads as a tag; quote it")
    if not node.style and TYPOGRAPHIC.search(node.value):
        raise ConfigError(f"{name} {RETYPE}, or put straight quotes around it if it is meant")
    return Value(name, node.value)


class Section:
    """A mapping of the file. Null counts as absent. `close` refuses any key that was not read.

    A `strict` section refuses an entry that is null or repeated. The values and lists of `override`
    replace those of `node`, and sections that both have are merged in the same way.
    """

    def __init__(
        self,
        name: str,
        node: Node | None,
        warnings: list[str],
        keys: re.Pattern[str] = _NAME,
        *,
        strict: bool = False,
        override: Node | None = None,
    ) -> None:
        self.name = name
        self.line = node.start_mark.line + 1 if node else None
        self._strict = strict
        self._keys = keys
        self.warnings = warnings
        self._asked: list[str] = []
        self._merges = 0
        self._nodes = {} if node is None else self._entries(node)
        self._overrides: dict[str, Node] = {}
        for key, new in self._entries(override).items() if override else ():
            if isinstance(new, MappingNode) and isinstance(self._nodes.get(key), MappingNode):
                self._overrides[key] = new
            elif not _is_null(new):
                self._nodes[key] = new

    def _entries(self, node: Node) -> dict[str, Node]:
        where = self.name or "the file"
        if not isinstance(node, MappingNode):
            place = f" (line {self.line})" if self._strict else ""
            raise ConfigError(f"{where} must be a section of `name: value` lines{place}")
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
            if isinstance(key, ScalarNode) and not key.style and TYPOGRAPHIC.search(key.value):
                raise ConfigError(f"{where}: line {line} {RETYPE}")
            is_bare = node.flow_style and _is_null(value) and not value.value
            if is_bare or not isinstance(key, ScalarNode) or not self._keys.fullmatch(key.value):
                # The message leaves the key out, since it can be a secret: YAML takes
                # `password:secret` for a key, and also the `b` of `{password: a,b}`.
                has_odd_space = isinstance(key, ScalarNode) and re.search(ODD_SPACE, key.value)
                cause = "; it has a no-break space" if has_odd_space else ""
                raise ConfigError(f"{where}: line {line} is not of the form `name: value`{cause}")
            if self._strict and _is_null(value):
                raise ConfigError(f"{self._name_of(key.value)} has no value on line {line}")
            if key.value in own:
                # The Helm chart repeats single values. A repeated section or list would
                # discard all that the first one holds.
                name = self._name_of(key.value)
                if self._strict:
                    raise ConfigError(f"{name} is repeated on line {line}")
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

    def section(self, key: str, keys: re.Pattern[str] = _NAME) -> "Section":
        name, node, override = self._name_of(key), self._take(key), self._overrides.get(key)
        return Section(name, node, self.warnings, keys, strict=self._strict, override=override)

    def sections(self, key: str, limit: int) -> Iterator["Section"]:
        """The items of a list of sections. Each of them is strict."""
        node, name = self._take(key), self._name_of(key)
        if node is None:
            return
        if not isinstance(node, SequenceNode):
            line = node.start_mark.line + 1
            raise ConfigError(f"{name} must be a list; start each item with `- ` (line {line})")
        _check_length(name, node, limit)
        for position, item in enumerate(node.value):
            yield Section(f"{name}[{position}]", item, self.warnings, strict=True)

    def mapping(self, key: str, names: re.Pattern[str]) -> dict[str, Value] | None:
        """A section of single values whose names the operator chooses, or None if it is absent."""
        if (node := self._take(key)) is None:
            return None
        inner = Section(self._name_of(key), node, self.warnings, names, strict=True)
        return {name: _scalar(inner._name_of(name), item) for name, item in inner._nodes.items()}

    def patterns(self, key: str) -> list[tuple[str, "Section"]]:
        """The sections within one whose keys are topic names, with `*` and `?` as wildcards."""
        outer = self.section(key, _ANY_NAME)
        names = (Value(f"{outer.name}: the name {text!r}", text) for text in outer._nodes)
        return [(name.topic_pattern(), outer.section(name.text)) for name in names]

    def value(self, key: str) -> Value | None:
        node = self._take(key)
        return None if node is None else _scalar(self._name_of(key), node)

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
