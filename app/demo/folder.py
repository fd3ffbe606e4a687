"""Finds the topics in a developer's folder, or in a checkout of RADAR-Schemas."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import avro.constants
import msgspec

import schemas
from app.codec.errors import InvalidSchema
from app.codec.schema.files import read_schema_file
from app.codec.schema.parse import parse_schema
from app.demo.registry import SUBJECT

_TOPIC_FILE = re.compile(r"(.*)-(key|value)\.avsc", re.IGNORECASE)


class _SpecifiedTopic(msgspec.Struct):
    topic: str | None = None
    value_schema: str | None = None
    key_schema: str | None = None


class _Specification(msgspec.Struct):
    data: list[_SpecifiedTopic] = []


def source_files(folder: Path) -> list[Path]:
    """The specifications are in the order of their versions, so the newest has the last word."""
    specifications = sorted(
        # The topics under `stream` are written by Kafka Streams, and no client posts to them.
        (path for path in folder.glob("specifications/*/*.y*ml") if path.parent.name != "stream"),
        key=lambda path: ([int(n) for n in re.findall(r"[0-9]+", path.stem)], path),
    )
    files = [*sorted(folder.glob("commons/**/*.avsc")), *sorted(folder.glob("*.[aA][vV][sS][cC]"))]
    # Editors and archives leave hidden files, such as ._steps-value.avsc.
    return [path for path in (*specifications, *files) if not path.name.startswith(".")]


class Folder:
    """What the files say now. Each schema is complete in itself, as a registry holds it."""

    def __init__(self, folder: Path) -> None:
        #: The schemas of each subject, oldest first.
        self.subjects: dict[str, list[str]] = {}
        #: One line for each file that cannot be used.
        self.faults: list[str] = []
        self._documents: dict[Path, Any] = {}
        self._files_of_types: dict[str, Path] = {}
        self._used: set[Path] = set()
        files = source_files(folder)
        for path in (path for path in files if path.suffix.lower() == ".avsc"):
            with self._reporting(path):
                self._read(path)
        for path in (path for path in files if path.suffix.lower() != ".avsc"):
            with self._reporting(path):
                self._add_specification(path)
        own = [path for path in files if path.parent == folder]
        named = {path: found for path in own if (found := _TOPIC_FILE.fullmatch(path.name))}
        for path, found in named.items():
            if path in self._documents:
                with self._reporting(path):
                    self.subjects[_subject(found[1], found[2].lower())] = [self._complete(path)]
        self._add_default_keys({f"{found[1]}-{found[2].lower()}" for found in named.values()})
        for path in sorted(self._documents.keys() & own - named.keys() - self._used):
            self.faults.append(f"{path}: no topic uses it. To make one, name it TOPIC-value.avsc")

    def _add_default_keys(self, with_a_file: set[str]) -> None:
        """A topic whose own key file is faulty does not get RADAR's key in its place."""
        for subject in list(self.subjects):
            topic, _, side = subject.rpartition("-")
            if side == "value" and f"{topic}-key" not in with_a_file:
                self.subjects.setdefault(f"{topic}-key", [self._default_key()])
            elif side == "key" and f"{topic}-value" not in {*with_a_file, *self.subjects}:
                self.faults.append(f"{subject}.avsc makes no topic without {topic}-value.avsc")

    def _default_key(self) -> str:
        """A checkout has RADAR's own file, whose docs its apps' schemas have too."""
        path = self._files_of_types.get("org.radarcns.kafka.ObservationKey")
        return json.dumps(self._documents[path]) if path else schemas.read("observation_key")

    @contextmanager
    def _reporting(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (InvalidSchema, msgspec.DecodeError, OSError) as error:
            self.faults.append(f"{path}: {' '.join(str(error).split())}")
        except RecursionError:
            self.faults.append(f"{path}: it is nested too deeply")

    def _read(self, path: Path) -> None:
        document = self._documents[path] = _document(path)
        if isinstance(document, dict) and isinstance(document.get("name"), str):
            self._files_of_types[_full_name(document["name"], document.get("namespace"))] = path

    def _add_specification(self, path: Path) -> None:
        for each in msgspec.yaml.decode(path.read_bytes(), type=_Specification).data:
            for side, name in (("value", each.value_schema), ("key", each.key_schema)):
                if each.topic and name:
                    with self._reporting(path):
                        self._add_version(_subject(each.topic, side), name)

    def _add_version(self, subject: str, name: str) -> None:
        full_name = f"org.radarcns{name}" if name.startswith(".") else name
        if full_name not in self._files_of_types:
            raise InvalidSchema(f"{subject} needs {full_name}, which no readable file defines")
        text = self._complete(self._files_of_types[full_name])
        self.subjects[subject] = [*(t for t in self.subjects.get(subject, ()) if t != text), text]

    def _complete(self, path: Path) -> str:
        text = json.dumps(self._inlined(self._documents[path], None, set(), "the schema"))
        parse_schema(text)
        return text

    def _inlined(self, type_: Any, namespace: object, defined: set[str], place: str) -> Any:
        """Put the definition of each type from another file at its first use."""
        match type_:
            case list():
                return [self._inlined(branch, namespace, defined, place) for branch in type_]
            case str() if type_ not in avro.constants.PRIMITIVE_TYPES:
                names = _full_name(type_, namespace), type_
                if not defined.isdisjoint(names):
                    return type_
                if not (path := next(filter(None, map(self._files_of_types.get, names)), None)):
                    raise InvalidSchema(f"{place} has the type {type_!r}, which no file defines")
                self._used.add(path)
                # A type whose file gives it no namespace must not inherit that of its user.
                return self._inlined({"namespace": ""} | self._documents[path], "", defined, place)
            case {"type": "record" | "error" | "enum" | "fixed", "name": str(name)}:
                defined.add(name := _full_name(name, type_.get("namespace", namespace)))
                if not isinstance(fields := type_.get("fields"), list):
                    return type_
                inner = name.rpartition(".")[0]
                return type_ | {"fields": [self._field(each, inner, defined) for each in fields]}
            case {"type": "array" | "map"}:
                members = type_.keys() & {"items", "values"}
                return type_ | {
                    m: self._inlined(type_[m], namespace, defined, place) for m in members
                }
        return type_

    def _field(self, field: Any, namespace: str, defined: set[str]) -> Any:
        match field:
            case {"name": str(name), "type": type_}:
                inlined = self._inlined(type_, namespace, defined, f"the field {name}")
                return field | {"type": inlined}
        raise InvalidSchema(f"a field needs a name and a type: {json.dumps(field)[:100]}")


def _document(path: Path) -> Any:
    try:
        return json.loads(read_schema_file(path))
    except json.JSONDecodeError:
        raise InvalidSchema("its member `schema` is not JSON") from None


def _subject(topic: str, side: str) -> str:
    if not SUBJECT.fullmatch(f"{topic}-{side}"):
        rule = "start with a letter or a digit, and have only those and . _ -"
        raise InvalidSchema(f"the topic's name {topic!r} must {rule}")
    return f"{topic}-{side}"


def _full_name(name: str, namespace: object) -> str:
    return name if "." in name or not namespace else f"{namespace}.{name}"
